"""Feeds a data set to a model, one sample at a time."""

from collections.abc import Callable

from recipe_runner.arrays import Arrays, ArrayWriter, Row
from recipe_runner.errors import InputError
from recipe_runner.job import Job
from recipe_runner.models.settings import HostRun


def write_outputs(job: Job, model: Callable[[Row], Row], runtime: str) -> HostRun:
    samples = Arrays(job.inputs["samples"])
    shapes = None
    with ArrayWriter(job.out) as outputs:
        for done, sample in enumerate(samples, 1):
            row = model(sample)
            shapes = shapes or {name: values.shape for name, values in row.items()}
            require_static(shapes, row)
            outputs.append(row)
            job.progress(done, len(samples))
    return HostRun(runtime=runtime)


def require_static(shapes: dict[str, tuple[int, ...]], row: Row) -> None:
    for name, values in row.items():
        if values.shape != shapes[name]:
            raise InputError(
                f"the shape of output '{name}' depends on the input's values",
                "Cut the post-processing off with model.outputs, and let the task decode.",
                key="model",
            )
