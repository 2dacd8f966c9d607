"""Lists a set in whichever form the recipe gives it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from recipe_runner.data.sets.answers import ANOMALOUS, AnswerReader, implied_labels, label_key
from recipe_runner.data.sets.files import ARRAYS, AUDIO, IMAGES, MANIFESTS, is_litter, sample_files
from recipe_runner.data.sets.listing import Entry, Listing
from recipe_runner.data.sets.manifests import list_manifest
from recipe_runner.errors import InputError
from recipe_runner.recipe.schema import Recipe
from recipe_runner.recipe.sections.data import DataSet
from recipe_runner.recipe.sections.task import Task


def is_array_set(section: DataSet) -> bool:
    return section.path.suffix.lower() in ARRAYS and section.path.is_file()


def list_set(recipe: Recipe, section: DataSet, key: str) -> Listing:
    """Every entry has an answer, or none has. Only calibration can do without sound labels."""
    try:
        listing = _find(recipe, section, strict=key != "calibration")
        if not listing.entries:
            raise InputError(f"{section.path} holds no samples", "Name a set that has some.")
        _refuse_empty_files(listing.entries)
        _read_answers(listing, recipe.task, strict=key != "calibration")
    except InputError as error:
        error.key = error.key or key
        raise
    return listing


def _find(recipe: Recipe, section: DataSet, *, strict: bool) -> Listing:
    task, path = recipe.task, section.path
    task_type = task.type if task else None
    index = section.annotations or path
    if path.suffix.lower() in AUDIO + IMAGES and path.is_file():
        return Listing([Entry(path, path.name)])
    if index.is_file() and index.suffix.lower() != ".json":
        listing = list_manifest(index, section, task_type)
        return _with_boxes(listing, section, task) if task_type == "detection" else listing
    if index.is_file():
        from recipe_runner.data.sets.boxes import list_coco

        return list_coco(index, path if path.is_dir() else path.parent, task.labels if task else ())
    listing = _list_folder(recipe, path)
    if task_type == "detection" or section.annotations:
        return _with_boxes(listing, section, task)
    if strict and task and listing.entries[0].answer is None:
        manifests = [p for p in path.iterdir() if p.suffix.lower() in MANIFESTS]
        manifests = [p for p in manifests if not is_litter(p.name)]
        if len(manifests) == 1 < len(listing.entries):
            return list_manifest(manifests[0], section, task_type)
    return listing


def _list_folder(recipe: Recipe, folder: Path) -> Listing:
    files, others = sample_files(folder, recipe.preprocess)
    classes = _classes(files, folder, recipe.task)
    listing = Listing([Entry(path, name, classes.get(name)) for name, path in files.items()])
    if others:
        listing.warnings.append(
            f"{len(others)} file(s) in {folder} are left out, since the preprocessing does not "
            f"read their kind: {', '.join(others[:3])}."
        )
    return listing


def _classes(files: Mapping[str, Path], folder: Path, task: Task | None) -> dict[str, str]:
    """Each file's class, as its folders tell it."""
    if task and task.type not in ("classification", "anomaly"):
        return {}
    known = {label_key(label) for label in task.labels} if task else set()
    if task and task.type == "anomaly":
        known = known or {"normal", "good", *ANOMALOUS}
    classes = {}
    for name in files:
        *folders, file = name.split("/")
        # DCASE's anomaly sets name their files normal_... and anomaly_...
        prefix = re.split(r"[_\W]", file)[:1] if task and task.type == "anomaly" else []
        candidates: Sequence[str] = [*folders, *prefix] if folders else [*prefix, folder.name]
        named = (part for part in candidates if label_key(part) in known and not part.isdigit())
        classes[name] = next(named, folders[0] if folders else "")
    return classes if any(classes.values()) else {}


def _with_boxes(listing: Listing, section: DataSet, task: Task | None) -> Listing:
    from recipe_runner.data.sets.boxes import list_yolo, usual_yolo_folder

    home = section.path if section.path.is_dir() else section.path.parent
    given = section.annotations if section.annotations and section.annotations.is_dir() else None
    images = {entry.name: entry.path for entry in listing.entries}
    found = list_yolo(images, given or usual_yolo_folder(home), len(task.labels) if task else 0)
    if given and not found:
        hint = "A YOLO label file has its image's name, with .txt for the suffix."
        raise InputError(f"no image has a label file in {given}", hint)
    entries = found.entries if found else [Entry(path, name) for name, path in images.items()]
    return Listing(entries, warnings=listing.warnings)


def _refuse_empty_files(entries: Sequence[Entry]) -> None:
    empty = [e.path for e in entries if not e.path.is_file() or not e.path.stat().st_size]
    if empty:
        more = f", as are {len(empty) - 1} more" if len(empty) > 1 else ""
        state = "empty" if empty[0].is_file() else "a broken link, or no ordinary file"
        raise InputError(f"{empty[0]} is {state}{more}", "Restore it, or take it out of the set.")


def _read_answers(listing: Listing, task: Task | None, *, strict: bool) -> None:
    texts = [entry.answer for entry in listing.entries if isinstance(entry.answer, str)]
    if task and task.labels:
        listing.labels = task.labels
    elif task and task.type in ("anomaly", "regression", "speech"):
        listing.labels = ()
    elif not listing.labels:
        listing.labels = implied_labels(texts)
    if not texts:
        boxes_without_use = not task or task.type != "detection"
        if boxes_without_use:
            _forget_answers(listing)
        return
    reader = AnswerReader(task, listing.labels)
    for entry in listing.entries:
        try:
            entry.answer = reader.read(entry.answer)
        except InputError as error:
            if strict and task:
                cause = error.cause if entry.place else f"{entry.path}: {error.cause}"
                raise InputError(cause, error.hint, place=entry.place) from None
            _forget_answers(listing)
            return


def _forget_answers(listing: Listing) -> None:
    for entry in listing.entries:
        entry.answer = None
