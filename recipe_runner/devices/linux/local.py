"""Measures a payload on this machine, by running the program that ships in it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from recipe_runner.arrays import Arrays
from recipe_runner.devices.linux.manifest import Manifest
from recipe_runner.errors import ToolError
from recipe_runner.job import Job

_DEVICE_TREE = Path("/proc/device-tree/compatible")
_KEY = "benchmark.device"
_TIME_LIMIT = 3600
# With fewer runs, the 99th percentile is just the slowest.
_FEWEST_FOR_P99 = 100


class Measurement(BaseModel):
    """What the payload's measure.py prints."""

    machine: str
    first_seconds: float
    seconds: list[float]
    peak_bytes: int


def measure(job: Job) -> None:
    payload = job.inputs["payload"]
    manifest = Manifest.read(payload)
    if not _is_target(manifest):
        job.warn(
            f"This machine does not identify itself as {manifest.target}: nothing was measured."
        )
        return
    samples = Arrays(job.inputs["samples"])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "samples.npz"
        np.savez(file, *(np.stack([row[spec.name] for row in samples]) for spec in manifest.inputs))
        record(job, manifest, _run(payload / "python" / "measure.py", file))


def _is_target(manifest: Manifest) -> bool:
    own = _DEVICE_TREE.read_text().split("\0") if _DEVICE_TREE.exists() else []
    wanted = manifest.identity.compatible
    return sys.platform == "linux" and (not wanted or not set(wanted).isdisjoint(own))


def _run(program: Path, samples: Path) -> Measurement:
    # -B: the payload must stay as it is. -E: it must not lean on this process's PYTHONPATH.
    command = [sys.executable, "-B", "-E", str(program), str(samples)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_TIME_LIMIT, check=False
        )
    except subprocess.TimeoutExpired:
        raise ToolError("the model hangs on this machine", "Run it by hand.", key=_KEY) from None
    if done.returncode:
        said = done.stdout or done.stderr
        last = said.strip().splitlines()[-1:] or [f"exit code {done.returncode}"]
        raise ToolError(
            f"the payload does not run on this machine: {last[0]}",
            "Install what it lacks, or remove benchmark.device.",
            key=_KEY,
        )
    return Measurement.model_validate_json(done.stdout.splitlines()[-1])


def record(job: Job, manifest: Manifest, measured: Measurement) -> None:
    times, batch = measured.seconds, manifest.batch[1]
    runs = (
        f"{len(times)} runs of the payload's Python package on {measured.machine}, after warming "
        "up, without pre- and post-processing"
    )
    job.record("latency", float(np.median(times)), "device", f"The median of {runs}.")
    tail = "99th percentile" if len(times) >= _FEWEST_FOR_P99 else "slowest"
    slow = float(np.percentile(times, 99)) if len(times) >= _FEWEST_FOR_P99 else max(times)
    job.record("latency_p99", slow, "device", f"The {tail} of {runs}.")
    rate = batch * len(times) / sum(times)
    job.record("throughput", rate, "device", f"Samples a second over {runs}.")
    memory = "The peak resident memory of the process, Python and its libraries included."
    job.record("ram", measured.peak_bytes, "device", memory)
    job.details.facts["measured on"] = measured.machine
    job.details.facts["first inference"] = f"{measured.first_seconds * 1000:.3g} ms"
