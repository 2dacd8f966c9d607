"""The locked environments in which workers run."""
