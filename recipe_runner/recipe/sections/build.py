"""How the artifact is built."""

from typing import Literal

from recipe_runner.recipe.sections.accelerator import AcceleratorBuild


class Build(AcceleratorBuild):
    runtime: Literal["aot", "tflm"] = "aot"
    optimize: Literal["speed", "ram", "flash"] = "speed"
