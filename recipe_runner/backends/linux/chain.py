"""Runs the parts of a payload one after the other on the host, for the accuracy check."""

from collections.abc import Callable, Sequence

from recipe_runner.arrays import Arrays, ArrayWriter, Row
from recipe_runner.devices.linux.manifest import Manifest
from recipe_runner.job import Job


def run_samples(job: Job, manifest: Manifest, parts: Sequence[Callable[[Row], Row]]) -> None:
    samples = Arrays(job.inputs["samples"])
    with ArrayWriter(job.out) as outputs:
        for done, tensors in enumerate(samples, 1):
            for run in parts:
                tensors.update(run(tensors))
            outputs.append({s.name: tensors[s.name].reshape(s.shape) for s in manifest.outputs})
            job.progress(done, len(samples))
