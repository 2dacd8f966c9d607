"""How the artifact is built."""

from typing import Literal

from pydantic import Field

from recipe_runner.recipe.base import RecipePath
from recipe_runner.recipe.sections.accelerator import AcceleratorBuild

Goal = Literal["speed", "ram", "flash"]


class Build(AcceleratorBuild):
    runtime: Literal["aot", "tflm"] = "aot"
    """Microcontrollers: `aot` compiles the model to C and links firmware. `tflm` gives a kit for
    your own build of TFLite Micro."""
    optimize: Goal = "speed"
    """Microcontrollers: what to save. Where that plan misses a limit on `flash`, `ram` or `arena`,
    or does not fit the chip, the fastest plan that does is taken."""
    front_end: bool = False
    """Microcontrollers: generate `preprocess` as streaming C, so that the firmware takes raw audio.
    It then counts in every figure, and the evaluation set goes through it."""
    kernels: dict[str, RecipePath] = Field(default_factory=dict, exclude=True)
    """Microcontrollers: your own C file for each custom operator, by the operator's name."""
