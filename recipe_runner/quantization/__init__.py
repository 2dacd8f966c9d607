"""Calibration, quantization, diagnosis and repair."""
