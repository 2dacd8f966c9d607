"""Files of labels."""

import codecs
import json
import re
from pathlib import Path

from recipe_runner.recipe.units import problem

MOST_BYTES = 16 * 2**20
TITLES = ("label", "labels", "class", "classes", "class_name")


def decode_text(raw: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def read_labels(file: str | Path) -> tuple[str, ...]:
    path = Path(file)
    hint = "Name a text file with a label a line, or a JSON list or vocabulary."
    try:
        if path.stat().st_size > MOST_BYTES:
            raise problem(f"{path} is too large to be a list of labels", hint)
        text = decode_text(path.read_bytes())
        labels = _from_json(text) if path.suffix.lower() == ".json" else _from_lines(text)
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise problem(f"{path} cannot be read as labels: {error}", hint) from None
    if not labels or "\0" in text:
        raise problem(f"{path} holds no labels", hint)
    return labels


def _from_lines(text: str) -> tuple[str, ...]:
    lines = [line.strip() for line in re.split(r"[\r\n]", text.rstrip("\x1a")) if line.strip()]
    if lines and lines[0].lower() in TITLES:
        del lines[0]
    numbered = [re.fullmatch(rf"{n}[\s,;:]+(\S.*)", line) for n, line in enumerate(lines)]
    return tuple(match[1] for match in numbered if match) if all(numbered) else tuple(lines)


def _from_json(text: str) -> tuple[str, ...]:
    """A list, {token: index} or {index: label}."""
    content = json.loads(text)
    if isinstance(content, list):
        return tuple(map(str, content))
    if not isinstance(content, dict):
        raise ValueError("it is neither a list nor a mapping")
    by_index = dict(
        (value, key) if isinstance(value, int) else (int(key), value)
        for key, value in content.items()
    )
    if sorted(by_index) != list(range(len(content))):
        raise ValueError("its indices do not run from 0 without a gap")
    return tuple(str(by_index[index]) for index in range(len(content)))
