"""Boxes in COCO JSON and in YOLO text."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from recipe_runner.data.records import Box, Objects
from recipe_runner.data.sets.files import Finder, fold, read_text, walk
from recipe_runner.data.sets.listing import Entry, Listing
from recipe_runner.errors import InputError, Place, did_you_mean

_Extent = Annotated[FiniteFloat, Field(ge=0)]
_COCO_HINT = "COCO JSON has images, categories, and annotations with bbox: [x, y, width, height]."
ROUNDING_MARGIN = 0.05


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Category(BaseModel):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, _Extent, _Extent]
    iscrowd: bool | None = False


class _Coco(BaseModel):
    images: list[_Image] = Field(min_length=1)
    annotations: list[_Annotation]
    categories: list[_Category]


def list_coco(file: Path, folder: Path, labels: Sequence[str]) -> Listing:
    coco, place = _read_coco(file), Place(str(file))
    categories = sorted(coco.categories, key=lambda category: category.id)
    used = {note.category_id for note in coco.annotations}
    listing = Listing([], tuple(category.name for category in categories))
    numbers = _class_numbers(categories, used, labels, listing, place)
    boxes: dict[str, list[Box]] = {str(image.id): [] for image in coco.images}
    if len(boxes) < len(coco.images):
        raise InputError("two images have the same id", "Give each its own.", place=place)
    for position, note in enumerate(coco.annotations):
        if str(note.image_id) not in boxes or note.category_id not in numbers:
            cause = f"annotations.{position} names an image or a category that is not listed"
            raise InputError(cause, _COCO_HINT, place=place)
        box = Box(*note.bbox, numbers[note.category_id], bool(note.iscrowd))
        boxes[str(note.image_id)].append(box)
    finder = Finder(folder, file.parent)
    for image in coco.images:
        name = image.file_name.strip().replace("\\", "/")
        path = finder.find(name) or finder.find(name.rpartition("/")[2])
        if path is None:
            hint = "Set path to the folder of images, and annotations to this file."
            raise InputError(f"there is no image '{name}' in {folder}", hint, place=place)
        listing.entries.append(Entry(path, name, Objects(sorted(boxes[str(image.id)]))))
    return listing


def _read_coco(file: Path) -> _Coco:
    try:
        return _Coco.model_validate(json.loads(read_text(file)))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
        raise InputError(cause, _COCO_HINT, place=Place(str(file))) from None
    except (ValueError, RecursionError) as error:
        place = Place(str(file), getattr(error, "lineno", None))
        cause = f"this is not JSON: {getattr(error, 'msg', 'it is too large')}"
        raise InputError(cause, _COCO_HINT, place=place) from None


def _class_numbers(
    categories: Sequence[_Category],
    used: set[int],
    labels: Sequence[str],
    listing: Listing,
    place: Place,
) -> dict[int, int]:
    """The model's class for each category: by name where names match, else by ascending id."""
    by_name = {fold(label): number for number, label in enumerate(labels)}
    strangers = [c.name for c in categories if c.id in used and fold(c.name) not in by_name]
    if labels and not strangers:
        return {c.id: by_name[fold(c.name)] for c in categories if c.id in used}
    if labels:
        cause = f"the category '{strangers[0]}' is not in task.labels"
        if len(labels) != len(categories):
            raise InputError(cause, did_you_mean(strangers[0], labels), place=place)
        listing.warnings.append(
            f"{place}: {cause}, so classes are taken in the order of their ids."
        )
    return {category.id: number for number, category in enumerate(categories)}


def usual_yolo_folder(images: Path) -> Path:
    """YOLO's layout has labels/ where the images' path has images/, or keeps the two together."""
    parts = images.parts
    if "images" in parts:
        last = len(parts) - 1 - parts[::-1].index("images")
        if (twin := Path(*parts[:last], "labels", *parts[last + 1 :])).is_dir():
            return twin
    return images


def list_yolo(images: Mapping[str, Path], folder: Path, classes: int) -> Listing | None:
    """None where no image has a label file. Among labelled ones, such an image has no objects."""
    texts = {_stem(name): path for name, path in walk(folder) if name.lower().endswith(".txt")}
    if not any(_stem(name) in texts for name in images):
        return None
    entries = []
    for name, path in images.items():
        boxes = _read_yolo(texts[_stem(name)], classes) if _stem(name) in texts else []
        entries.append(Entry(path, name, Objects(sorted(boxes), normalized=True)))
    return Listing(entries)


def _stem(name: str) -> str:
    parts = fold(name).rpartition(".")[0].split("/")
    return "/".join([*(p for p in parts[:-1] if p not in ("images", "labels")), parts[-1]])


def _read_yolo(file: Path, classes: int) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if words := line.partition("#")[0].split():
            try:
                boxes.append(_yolo_box([float(word) for word in words], classes))
            except ValueError as error:
                hint = "Write 'class x_center y_center width height', in shares of the image."
                raise InputError(str(error), hint, place=Place(str(file), number)) from None
    return boxes


def _yolo_box(numbers: Sequence[float], classes: int) -> Box:
    label, *shares = numbers
    if len(shares) < 4 or len(shares) % 2:
        raise ValueError(f"this line has {len(numbers)} numbers")
    if not label.is_integer() or not 0 <= label < (classes or math.inf):
        raise ValueError(f"{label:g} is not the number of a class in task.labels")
    if not all(-ROUNDING_MARGIN <= share <= 1 + ROUNDING_MARGIN for share in shares):
        raise ValueError("a coordinate is not between 0 and 1")
    if len(shares) == 4:
        x, y, width, height = shares
        return Box(x - width / 2, y - height / 2, width, height, int(label))
    xs, ys = shares[::2], shares[1::2]  # The outline of a segment.
    return Box(min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys), int(label))
