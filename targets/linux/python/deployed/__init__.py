"""Runs the payload that this package ships in. It needs NumPy and the board's own runtime."""

from .answers import decoder
from .model import AcceleratorError, Model

__all__ = ["AcceleratorError", "Model", "decoder"]
