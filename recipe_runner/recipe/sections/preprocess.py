"""From a file to a model's input."""

from pydantic import JsonValue

Preprocess = tuple[JsonValue, ...]
