"""Microcontrollers: what describes one, and the two ways to run firmware on it."""
