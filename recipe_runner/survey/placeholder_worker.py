"""Writes noise that can stand in for a calibration set."""

import numpy as np

from recipe_runner.graphs.probing import probes
from recipe_runner.job import Job
from recipe_runner.signature import Signature

_SAMPLES = 6


def write_noise(job: Job) -> None:
    signature = job.settings(Signature)
    rows = list(probes(signature, _SAMPLES))
    arrays = {spec.name: np.stack([row[spec.name] for row in rows]) for spec in signature.inputs}
    np.savez(job.out / "noise.npz", allow_pickle=False, **arrays)
