"""The recipe's task as the C++ library takes it. Without a decoder it gives the outputs."""

from dataclasses import asdict, dataclass, field
from math import prod

from recipe_runner.backends.linux.cpp.text import Code, member, record
from recipe_runner.data import images
from recipe_runner.data.tasks.box_decoding import STRIDE_SETS
from recipe_runner.data.tasks.tokens import blank_of, spelling
from recipe_runner.devices.linux.manifest import Manifest
from recipe_runner.recipe.sections.task import Task


@dataclass
class _Table:
    """The output as rows of scores."""

    rows: int = 0
    columns: int = 0
    transposed: bool = False
    height: int = 0
    width: int = 0
    strides: list[int] = field(default_factory=list)


def describe(manifest: Manifest) -> Code:
    if not manifest.task or isinstance(manifest.task["decode"], dict):
        return Code("Task{}")
    task = Task.model_validate(manifest.task)
    output = next((o for o in manifest.outputs if o.name == task.output), manifest.outputs[0])
    decoder = {"classification": "classification", "speech": "ctc"}.get(task.type, task.decode)
    table = _table(task, output.shape, manifest.inputs[0].shape)
    if not table:
        return Code("Task{}")
    return record(
        "Task",
        decoder=member("Decoder", str(decoder)),
        output=output.name,
        labels=_spellings(task, table.columns) if decoder == "ctc" else task.labels,
        **asdict(table),
        normalized=task.boxes.normalized,
        min_score=task.min_score,
        nms_iou=task.nms_iou,
        max_detections=task.max_detections,
    )


def _table(task: Task, shape: tuple[int, ...], image: tuple[int, ...]) -> _Table | None:
    sides, classes = [1, 1, *(side for side in shape if side != 1)][-2:], len(task.labels)
    if task.type == "classification":
        return _Table(1, prod(shape))
    if prod(sides) != prod(shape):
        return None
    if task.type == "speech":
        # Some toolkits leave the blank, which is then last, out of the vocabulary.
        width = next((n for n in (classes, classes + 1) if n in sides), None)
        return _Table(prod(sides) // width, width, sides[1] != width) if width else None
    return _box_table(task, sides, images.input_size(image)) if len(image) >= 3 else None


def _box_table(task: Task, sides: list[int], size: tuple[int, int]) -> _Table | None:
    if task.decode == "yolov8":
        width = 4 + len(task.labels) if task.labels else min(sides)
        if width in sides and width > 4:
            return _Table(prod(sides) // width, width, sides[0] == width, *size)
    if task.decode == "yolox" and sides[1] > 5:
        for strides in STRIDE_SETS:
            if sum(prod(-(-side // stride) for side in size) for stride in strides) == sides[0]:
                return _Table(sides[0], sides[1], False, *size, list(strides))
    return None


def _spellings(task: Task, width: int) -> list[str]:
    """The text that each column adds."""
    blank, tokens = blank_of(task, width), [*task.labels, ""][:width]
    return ["" if number == blank else spelling(token) for number, token in enumerate(tokens)]
