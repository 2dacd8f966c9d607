"""The back end for Arm Cortex-M microcontrollers."""
