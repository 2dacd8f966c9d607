"""Precision, calibration and repair."""

from typing import Literal

from recipe_runner.recipe.base import Section


class Quantize(Section):
    shorthand = "precision"

    precision: Literal["fp32", "fp16", "dynamic-range", "int8", "int16"] | None = None
