"""Turn a trained model and a recipe into a signed, gated bundle for an edge device."""

__version__ = "0.1.0"
