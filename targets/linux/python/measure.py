"""python3 measure.py [SAMPLES.npz]: times this payload's model, and prints the result as JSON.

The file holds an array for each input, in order, with a row for each sample.
"""

from __future__ import annotations

import json
import platform
import sys
import time
from pathlib import Path

import numpy as np
from deployed import AcceleratorError, Model
from deployed.model import Array

WARM_UP_SECONDS, SECONDS = 0.2, 1.0
FEWEST_RUNS, MOST_RUNS = 10, 10_000


def samples(model: Model) -> list[dict[str, Array]]:
    specs, pixels = model.manifest["inputs"], model.manifest["pixels"]
    if len(sys.argv) > 1:
        with np.load(sys.argv[1]) as file:
            arrays = list(file.values())
    else:
        arrays = [np.zeros([1, *spec["shape"]], np.float32) for spec in specs]
    if pixels:
        arrays = [array.astype(pixels["dtype"]) for array in arrays]
    batch = model.manifest["batch"][1]
    return [
        {spec["name"]: np.stack([value] * batch) for spec, value in zip(specs, row)}
        for row in zip(*arrays)
    ]


def timings(model: Model, rows: list[dict[str, Array]], seconds: float, fewest: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < fewest or (time.perf_counter() < end and len(times) < MOST_RUNS):
        row, start = rows[len(times) % len(rows)], time.perf_counter()
        model.run(row)
        times.append(time.perf_counter() - start)
    return times


def peak_memory() -> int:
    """Unlike getrusage's figure, this starts afresh with the program."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def main() -> None:
    with Model(fallback=False) as model:
        rows = samples(model)
        first = timings(model, rows, WARM_UP_SECONDS, 1)[0]
        times = timings(model, rows, SECONDS, FEWEST_RUNS)
    result = {
        "machine": f"{platform.system()} {platform.machine()}",
        "first_seconds": first,
        "seconds": times,
        "peak_bytes": peak_memory(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    try:
        main()
    except AcceleratorError as error:
        print(error)  # on standard output, where no library's last words follow it
        sys.exit(1)
