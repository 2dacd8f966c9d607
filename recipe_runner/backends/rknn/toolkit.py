"""Drives rknn-toolkit2: `prepare` a folder once, then have it `compiled` as often as needed.

Calibration happens in `prepare`, so that every later compile of the folder, whether for a trial,
for shipping or for the simulator, has the same ranges.
"""

import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from pydantic import BaseModel
from ruamel.yaml import YAML

from recipe_runner.arrays import Array, Row
from recipe_runner.backends.rknn import layer_table
from recipe_runner.backends.rknn.marks import Marks, mark
from recipe_runner.backends.rknn.options import CompileOptions
from recipe_runner.backends.rknn.sandbox import Sandbox, sandbox
from recipe_runner.backends.rknn.tracing import FusedNode, Trace
from recipe_runner.graphs.onnx.index import name_nodes

Ranges = Mapping[str, tuple[float, float]]

_SOURCE, _STATE, _GRAPH = "source.onnx", "prepared.json", "graph.onnx"
# The toolkit chooses these names.
_STEP_FILES = ("graph.model", "graph.data", "graph.quantization.cfg")
_FUSED = "check3_fuse_ops.onnx"


class Prepared(BaseModel):
    options: CompileOptions
    marks: Marks
    cpu_tensors: list[str]
    fused: list[FusedNode] = []

    @classmethod
    def read(cls, folder: Path) -> "Prepared":
        return cls.model_validate_json((folder / _STATE).read_bytes())


def prepare(
    folder: Path,
    model: onnx.ModelProto,
    options: CompileOptions,
    rows: Iterable[Mapping[str, Array]] = (),
    cpu_tensors: Collection[str] = (),
) -> None:
    """Fill `folder`. `rows` calibrate an int8 build; the makers of `cpu_tensors` go to the CPU."""
    folder.mkdir(parents=True, exist_ok=True)
    name_nodes(model)
    onnx.save(model, folder / _SOURCE)
    marked, marks = mark(model, options.pixels)
    state = Prepared(options=options, marks=marks, cpu_tensors=sorted(cpu_tensors))
    if options.int8:
        with sandbox(marks) as box:
            toolkit = _load(box, marked, state)
            dataset = _write_dataset(box.folder, marks, rows, folder / "first.npz")
            box.call(toolkit.hybrid_quantization_step1, dataset, rknn_batch_size=_batch(options))
            state.fused = _read_fused(box)
            box.call(toolkit.release)
            for name in _STEP_FILES:
                shutil.move(box.folder / name, folder / name)
    (folder / _STATE).write_text(state.model_dump_json())


def prepare_again(folder: Path, earlier: Path, cpu_tensors: Collection[str]) -> None:
    """Like `earlier`, with its ranges, but with other layers on the CPU."""
    options = Prepared.read(earlier).options
    model = onnx.load(earlier / _SOURCE)
    if not options.int8:
        prepare(folder, model, options, (), cpu_tensors)
        return
    with np.load(earlier / "first.npz") as first:
        names = [feed.spec.name for feed in Prepared.read(earlier).marks.feeds]
        row = dict(zip(names, first.values(), strict=True))
    prepare(folder, model, options, [row], cpu_tensors)
    calibrated = YAML(typ="safe").load(earlier / _STEP_FILES[2])["quantize_parameters"]
    with _editing(folder / _STEP_FILES[2]) as config:
        for name, entry in config["quantize_parameters"].items():
            entry.update(min=calibrated[name]["min"], max=calibrated[name]["max"])


@dataclass
class Compiled:
    table: layer_table.LayerTable
    trace: Trace
    """Which layers of the compiler's table compute each node."""
    _box: Sandbox
    _toolkit: Any
    _state: Prepared

    def export(self, path: Path) -> None:
        self._box.call(self._toolkit.export_rknn, str(path.resolve()))

    def simulate(self, rows: Iterable[Mapping[str, Array]]) -> Iterator[Row]:
        """Rockchip's simulator. It runs the graph just compiled, and cannot load a .rknn file."""
        group: list[Mapping[str, Array]] = []
        for row in rows:
            group.append(row)
            if len(group) == self._state.options.batch:
                yield from self._run(group)
                group = []
        if group:
            yield from self._run(group)

    @cached_property
    def _simulator(self) -> Any:
        self._box.call(self._toolkit.init_runtime)
        return self._toolkit.inference

    def _run(self, group: Sequence[Mapping[str, Array]]) -> Iterator[Row]:
        marks, batch = self._state.marks, self._state.options.batch
        full = [*group, *[group[-1]] * (batch - len(group))]
        inputs = [np.concatenate([feed.for_runtime(row) for row in full]) for feed in marks.feeds]
        formats = ["nhwc" if value.ndim == 4 else "nchw" for value in inputs]
        outputs = self._box.call(self._simulator, inputs, data_format=formats)
        for number in range(len(group)):
            yield {
                spec.name: np.reshape(value, (batch, *spec.shape))[number].astype(spec.dtype)
                for spec, value in zip(marks.outputs, outputs, strict=True)
            }


@contextmanager
def compiled(
    folder: Path, keep_float: Collection[str] = (), ranges: Ranges | None = None
) -> Iterator[Compiled]:
    """Compile a prepared folder, which is only read.

    For int8, the nodes named in `keep_float` run in fp16, and `ranges`, by tensor name, narrow the
    toolkit's own: that gives calibration methods that it lacks.
    """
    state, source = Prepared.read(folder), onnx.load(folder / _SOURCE)
    with sandbox(state.marks) as box:
        if state.options.int8:
            for name in _STEP_FILES:
                shutil.copyfile(folder / name, box.folder / name)
            with _editing(box.folder / _STEP_FILES[2]) as config:
                _narrow(config["quantize_parameters"], state.marks, ranges or {})
                tensors = Trace(source, state.marks, state.fused).tensors_of(keep_float)
                known = sorted(tensors & set(config["quantize_parameters"]))
                config["custom_quantize_layers"] = dict.fromkeys(known, "float16")
            toolkit = box.toolkit()
            box.call(toolkit.hybrid_quantization_step2, *_STEP_FILES)
        else:
            toolkit = _load(box, mark(source, state.options.pixels)[0], state)
            box.call(toolkit.build, do_quantization=False, rknn_batch_size=_batch(state.options))
            state.fused = _read_fused(box)
        table = layer_table.parse(box.log)
        trace = Trace(source, state.marks, state.fused, table.layers)
        try:
            yield Compiled(table, trace, box, toolkit, state)
        finally:
            box.call(toolkit.release)


def _batch(options: CompileOptions) -> int | None:
    return options.batch if options.batch > 1 else None


def _load(box: Sandbox, marked: onnx.ModelProto, state: Prepared) -> Any:
    onnx.save(marked, box.folder / _GRAPH)
    normalization = {}
    if state.options.pixels:  # then it is the only input
        pixels = state.options.pixels
        normalization = {"mean_values": [list(pixels.mean)], "std_values": [list(pixels.std)]}
    toolkit = box.toolkit()
    box.call(
        toolkit.config,
        target_platform=state.options.platform,
        quantized_algorithm=state.options.algorithm,
        op_target=dict.fromkeys(state.cpu_tensors, "cpu") or None,
        **normalization,
    )
    box.call(toolkit.load_onnx, _GRAPH)
    return toolkit


def _write_dataset(
    folder: Path, marks: Marks, rows: Iterable[Mapping[str, Array]], first: Path
) -> str:
    lines = []
    for number, row in enumerate(rows):
        if number == 0:
            np.savez(first, *(row[feed.spec.name] for feed in marks.feeds))
        files = [f"sample{number}_{position}.npy" for position in range(len(marks.feeds))]
        for file, feed in zip(files, marks.feeds, strict=True):
            np.save(folder / file, np.ascontiguousarray(feed.for_calibration(row)))
        lines.append(" ".join(files) + "\n")
    (folder / "dataset.txt").write_text("".join(lines))
    return "dataset.txt"


def _read_fused(box: Sandbox) -> list[FusedNode]:
    return [
        FusedNode(name=node.name, op=node.op_type, inputs=node.input, outputs=node.output)
        for node in onnx.load(box.folder / _FUSED).graph.node
    ]


@contextmanager
def _editing(path: Path) -> Iterator[Any]:
    yaml = YAML(typ="safe")
    config = yaml.load(path)
    yield config
    yaml.dump(config, path)


def _narrow(entries: Mapping[str, Any], marks: Marks, ranges: Ranges) -> None:
    for tensor, (low, high) in ranges.items():
        marked = marks.tensors.get(tensor)
        for name in (marked, f"{marked}_int8", f"{marked}-rs"):
            entry = entries.get(name or "")
            if entry and len(entry["min"]) == 1:
                new = max(entry["min"][0], float(low)), min(entry["max"][0], float(high))
                if new[0] < new[1]:
                    entry.update(min=[new[0]], max=[new[1]])
