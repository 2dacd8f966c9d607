"""The search for quantization settings that keep a model's accuracy."""
