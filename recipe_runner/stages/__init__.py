"""The six stages, the same for every target."""
