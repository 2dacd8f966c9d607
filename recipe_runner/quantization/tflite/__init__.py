"""Quantizing TFLite graphs."""
