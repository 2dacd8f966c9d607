"""A set whose files and answers a table lists."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from recipe_runner.data.sets.files import Finder, fold, is_litter
from recipe_runner.data.sets.listing import Entry, Listing
from recipe_runner.data.sets.tables import Record, column_name, read_table
from recipe_runner.errors import InputError, Place, did_you_mean
from recipe_runner.recipe.sections.data import DataSet

PATH_TITLES = (
    *("path", "file", "filename", "file_name", "filepath", "file_path", "fname"),
    *("audio_filepath", "audio_path", "audio", "wav", "wav_filename", "image", "image_path"),
)
CLASS_TITLES = (
    *("label", "class", "category", "class_name", "label_name", "labels", "keyword", "word"),
    *("target", "y", "label_index", "label_id", "class_id"),
)
ANSWER_TITLES = {
    "speech": ("transcript", "transcription", "text", "sentence", "label"),
    "regression": ("target", "value", "y", "label"),
    "anomaly": ("anomaly", "anomalous", *CLASS_TITLES),
}
SPLIT_TITLES = ("split", "set", "subset")


def list_manifest(manifest: Path, section: DataSet, task_type: str | None) -> Listing:
    finder = Finder(*([section.path] if section.path.is_dir() else []), manifest.parent)
    path_titles = _titles(section.columns.path, PATH_TITLES)
    table = read_table(manifest, path_titles, lambda cell: finder.find(cell) is not None)
    if not table.records:
        raise InputError("it lists no samples", "Add a row for each.", place=Place(str(manifest)))
    path_column = _column(table.records, path_titles, required=True)
    answer_titles = _titles(section.columns.label, ANSWER_TITLES.get(task_type or "", CLASS_TITLES))
    answer_column = _column(table.records, answer_titles, required=bool(section.columns.label))
    entries = []
    for place, cells in _in_split(table.records, section.split):
        name = cells.get(path_column, "")
        path = finder.find(name)
        if name and is_litter(re.split(r"[\\/]", name)[-1]):
            continue
        if path is None and next(iter(cells.values()), "").startswith("#"):
            continue
        if path is None:
            cause = f"there is no file '{name}'" if name else "this row names no file"
            raise InputError(cause, f"Paths start from {finder.folders[0]}.", place=place)
        answer = cells.get(answer_column, "") if answer_column else None
        if answer and table.decimal_comma and task_type == "regression":
            answer = answer.replace(",", ".")
        entries.append(Entry(path, name.replace("\\", "/"), answer, place))
    warnings = _repeats(manifest, entries)
    if section.split is None:
        warnings += _mixed_splits(manifest, table.records)
    return Listing(entries, _class_order(table.records, answer_column), warnings)


def _titles(chosen: str | None, usual: Sequence[str]) -> Sequence[str]:
    return [column_name(chosen)] if chosen else usual


def _column(records: Sequence[Record], titles: Sequence[str], *, required: bool) -> str:
    present = dict.fromkeys(title for record in records for title in record.cells)
    column = next((title for title in titles if title in present), "")
    if required and not column:
        hint = did_you_mean(titles[0], list(present))
        raise InputError(f"there is no column '{titles[0]}'", hint, place=records[0].place)
    return column


def _in_split(records: Sequence[Record], split: str | None) -> Sequence[Record]:
    if split is None:
        return records
    column = _column(records, SPLIT_TITLES, required=True)
    chosen = [record for record in records if fold(record.cells.get(column, "")) == fold(split)]
    if not chosen:
        splits = sorted({record.cells.get(column, "") for record in records})
        raise InputError(f"no row is in the split '{split}'", did_you_mean(split, splits))
    return chosen


def _mixed_splits(manifest: Path, records: Sequence[Record]) -> list[str]:
    column = _column(records, SPLIT_TITLES, required=False)
    splits = sorted({fold(cells.get(column, "")) for _, cells in records if column} - {""})
    if len(splits) < 2:
        return []
    return [f"All splits of {manifest.name} are used: {', '.join(splits[:9])}. 'split' takes one."]


def _class_order(records: Sequence[Record], column: str) -> tuple[str, ...]:
    """The classes by their `label_index`, where that numbers them without a gap."""
    names = {cells.get("label_index", ""): cells.get(column, "") for _, cells in records}
    numbers = [str(number) for number in range(len(names))]
    return tuple(names[number] for number in numbers) if set(names) == set(numbers) else ()


def _repeats(manifest: Path, entries: Sequence[Entry]) -> list[str]:
    counts = Counter(entry.path for entry in entries)
    repeated = [entry.name for entry in entries if counts[entry.path] > 1]
    if not repeated:
        return []
    return [f"{manifest.name} lists files more than once, such as {repeated[0]}; each row counts."]
