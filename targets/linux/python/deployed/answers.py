"""From one sample's outputs to the answer of the recipe's task, on the CPU."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .model import Array, Json, Model

Outputs = Mapping[str, Array]


def decoder(model: Model) -> Callable[[Outputs], Any]:
    """The function from outputs to a label, a transcript, or rows of x1, y1, x2, y2, score and
    class in the input's pixels. Where the task has no decoding, the outputs stay as they are."""
    task = model.manifest["task"] or {"type": None, "decode": None}
    if isinstance(task["decode"], dict):
        return _own_function(model.payload / "functions" / "decode", task["decode"])

    def decode(outputs: Outputs) -> Any:
        if model.manifest["efficient_nms"] and not model.fell_back:
            columns = [outputs[f"detection_{name}"][0] for name in ("boxes", "scores", "classes")]
            return np.column_stack(columns)[: outputs["num_detections"].item()]
        head = outputs[task.get("output") or model.manifest["outputs"][0]["name"]]
        if task["decode"] in ("yolox", "yolov8"):
            return _detect(head, model.manifest["inputs"][0]["shape"], task)
        by_type = {"classification": _label, "speech": _transcript}
        return by_type[task["type"]](head, task) if task["type"] in by_type else outputs

    return decode


def _label(scores: Array, task: Json) -> str | int:
    if scores.size > 1:
        number = int(scores.argmax())
    else:  # a class number, or the probability of the second of two classes
        number = int(scores.item() > 0.5 if scores.dtype.kind == "f" else scores.item())
    return str(task["labels"][number]) if task["labels"] else number


def _transcript(scores: Array, task: Json) -> str:
    """Greedy CTC."""
    tokens, frames = task["labels"], np.atleast_2d(scores.squeeze())
    if frames.shape[1] not in (len(tokens), len(tokens) + 1):
        frames = frames.T
    best = frames.argmax(axis=1)
    changes = best[np.diff(best, prepend=-1) != 0]
    marked = any(re.fullmatch(r"<(blank|blk|pad|ctc_blank)>|\[pad\]|_", t.lower()) for t in tokens)
    first_is_blank = not (task["blank"] or marked or frames.shape[1] > len(tokens))
    text = ""
    for token in (tokens[n] for n in changes if int(first_is_blank) <= n < len(tokens)):
        if token in ("|", "<space>"):
            text += " "
        elif token != task["blank"] and not re.fullmatch(r"<.+>|\[.+\]|_", token):
            text += token.replace("\N{LOWER ONE EIGHTH BLOCK}", " ")
    return " ".join(text.split())


def _detect(head: Array, shape: list[int], task: Json) -> Array:
    height, width = shape[1:3] if shape[3] in (1, 3) else shape[2:]
    rows = head.reshape(head.shape[-2:]).astype(np.float64)
    if task["decode"] == "yolox":
        x, y, stride = _cells(height, width, len(rows))
        centers = (rows[:, :2] + np.column_stack([x, y])) * stride[:, None]
        sizes = np.exp(rows[:, 2:4].clip(max=20)) * stride[:, None]
        scores = rows[:, 5:] * rows[:, 4:5]
    else:
        columns = 4 + len(task["labels"]) if task["labels"] else min(rows.shape)
        rows = rows.T if len(rows) == columns else rows
        unit = (width, height) if task["boxes"]["normalized"] else 1
        centers, sizes, scores = rows[:, :2] * unit, rows[:, 2:4] * unit, rows[:, 4:]
    best = [centers - sizes / 2, centers + sizes / 2, scores.max(axis=1), scores.argmax(axis=1)]
    return _suppress(np.column_stack(best), task)


def _cells(height: int, width: int, count: int) -> Array:
    for strides in ((8, 16, 32), (8, 16, 32, 64), (16, 32), (4, 8, 16, 32)):
        grids = [np.mgrid[:height:stride, :width:stride].reshape(2, -1) for stride in strides]
        if sum(grid.shape[1] for grid in grids) == count:
            cells = [
                [*grid[::-1] // s, np.full(grid.shape[1], s)] for grid, s in zip(grids, strides)
            ]
            return np.hstack(cells)
    raise ValueError(f"{count} rows are not YOLOX's grids for a {height}x{width} image")


def _suppress(rows: Array, task: Json) -> Array:
    rows = rows[rows[:, 4] > task["min_score"]]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    areas = np.prod(rows[:, 2:4] - rows[:, :2], axis=1)
    alive, kept = np.ones(len(rows), bool), list[int]()
    while alive.any() and len(kept) < task["max_detections"]:
        best = int(alive.argmax())
        kept.append(best)
        sides = np.minimum(rows[:, 2:4], rows[best, 2:4]) - np.maximum(rows[:, :2], rows[best, :2])
        shared = sides.clip(min=0).prod(axis=1)
        overlaps = shared > task["nms_iou"] * (areas + areas[best] - shared)
        alive &= ~(overlaps & (rows[:, 5] == rows[best, 5]))
        alive[best] = False
    return np.asarray(rows[kept])


def _own_function(folder: Path, described: Json) -> Callable[[Outputs], Any]:
    file, _, name = described["function"].rpartition(":")
    spec = importlib.util.spec_from_file_location("task_decode", folder / file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder / file} is not Python")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _within(folder):
        spec.loader.exec_module(module)

    def decode(outputs: Outputs) -> Any:
        with _within(folder):
            return getattr(module, name)(dict(outputs), **described["options"])

    return decode


@contextmanager
def _within(folder: Path) -> Iterator[None]:
    """The function finds its files and modules beside it, as it did in the accuracy check."""
    before = Path.cwd()
    sys.path.insert(0, str(folder))
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
        sys.path.remove(str(folder))
