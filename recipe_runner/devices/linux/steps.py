"""The controller's side of measuring on a Linux machine."""

from recipe_runner.errors import InputError
from recipe_runner.recipe.schema import Recipe
from recipe_runner.run import Artifact, Run, Samples
from recipe_runner.step import Step

LOCAL = "local"


def check(recipe: Recipe) -> None:
    if recipe.benchmark.device not in (None, LOCAL):
        raise InputError(
            f"a Linux target cannot be measured on '{recipe.benchmark.device}'",
            f"Write '{LOCAL}' for this machine.",
            key="benchmark.device",
        )


def measure(run: Run, artifact: Artifact, samples: Samples) -> None:
    inputs = {"payload": artifact.payload, "samples": samples.folder}
    entry = "recipe_runner.devices.linux.local:measure"
    run.do(Step("benchmark", "measure on this machine", entry, "core", inputs, device=LOCAL))
