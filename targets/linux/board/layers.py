"""Asks the board's runtime where each layer runs, and how long it takes."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from deployed import Model
from deployed.model import Array
from feeding import batches, open_model, tell

RUNS = 5


def litert(model: Model, _row: dict[str, Array]) -> None:
    """Its Python interface has no profiler, so the runner sends each layer as a model."""
    from deployed.litert_engine import LiteRtEngine

    for number, (part, engine) in enumerate(model.parts):
        for index, delegated in enumerate(_delegated(engine)):
            seconds = None
            alone = {**part, "device": part["device"] if delegated else "cpu"}
            # Not every layer can stand alone, or take zeros.
            with suppress(RuntimeError, ValueError):
                file = Path("layers", f"{number}-{index}.tflite")
                seconds = _time_alone(LiteRtEngine(file, alone, model.manifest).interpreter)
            tell("layer", name=f"{number}-{index}", on_cpu=not delegated, seconds=seconds)


def _delegated(engine: Any) -> list[bool]:
    """A delegate's node stands for all the nodes between its inputs and its outputs."""
    listed = engine.interpreter._get_ops_details()
    nodes = [node for node in listed if node["op_name"] != "DELEGATE"]
    taken = [False] * len(nodes)
    for delegate in listed[len(nodes) :]:
        wanted, given = set(delegate["outputs"]), set(delegate["inputs"])
        for index in reversed(range(len(nodes))):
            if wanted.intersection(nodes[index]["outputs"]):
                taken[index] = True
                wanted |= set(nodes[index]["inputs"]) - given
    return taken


def _time_alone(interpreter: Any) -> float:
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], np.zeros(each["shape"], each["dtype"]))
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    return median(times)


def tensorrt(model: Model, row: dict[str, Array]) -> None:
    import tensorrt as trt

    times = defaultdict(list)

    class Profiler(trt.IProfiler):  # type: ignore[misc]
        def report_layer_time(self, name: str, milliseconds: float) -> None:
            times[name].append(milliseconds / 1000)

    engine: Any = model.parts[0][1]
    profiler = engine.context.profiler = Profiler()
    for _ in range(RUNS):
        model.run(row)
    del profiler  # it had to outlive the runs
    for name, seconds in times.items():
        tell("layer", name=name, on_cpu=False, seconds=median(seconds))


def onnxruntime(model: Model, row: dict[str, Array]) -> None:
    from deployed.onnxruntime_engine import OnnxRuntimeEngine

    parts = [part for part, _ in model.parts]
    model.close()
    engines = []
    for part in parts:
        engines.append(
            OnnxRuntimeEngine(model.payload / part["file"], part, model.manifest, profile=True)
        )
        tell("progress")
    model.parts += zip(parts, engines)
    for _ in range(RUNS):
        model.run(row)
    for engine in engines:
        times = defaultdict(list)
        for event in json.loads(Path(engine.session.end_profiling()).read_text()):
            if event["name"].endswith("_kernel_time"):
                name, details = event["name"].removesuffix("_kernel_time"), event["args"]
                times[name, details["op_name"], details["provider"]].append(event["dur"] / 1e6)
        for (name, op, provider), seconds in times.items():
            on_cpu = provider == "CPUExecutionProvider"
            tell("layer", name=name, op=op, on_cpu=on_cpu, seconds=median(seconds))


def rknn(model: Model, row: dict[str, Array]) -> None:
    """At this log level librknnrt prints its own table after a run, which the runner reads."""
    model.run(row)


def main() -> None:
    os.environ["RKNN_LOG_LEVEL"] = "4"
    with open_model() as model:
        profile = {each.__name__: each for each in (litert, tensorrt, onnxruntime, rknn)}
        profile[model.manifest["parts"][0]["engine"]](model, batches(model.manifest)[0])


if __name__ == "__main__":
    main()
