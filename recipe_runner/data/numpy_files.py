"""Reading .npy and .npz a row at a time. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from recipe_runner.arrays import Array
from recipe_runner.errors import InputError, did_you_mean
from recipe_runner.signature import TensorSpec

NPY, ZIP = b"\x93NUM", b"PK\x03\x04"
INPUT_NAMES = ("x", "inputs", "input", "data", "images", "features", "x_test", "arr_0")
ANSWER_NAMES = ("y", "labels", "label", "targets", "target", "y_test", "arr_1")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        hint = "Save it again with numpy.save or numpy.savez."
        raise InputError(f"it is corrupt, or is not a NumPy file: {error}", hint) from None


class StoredArray:
    def __init__(self, stream: IO[bytes]) -> None:
        old = np.lib.format.read_magic(stream) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        self.shape, self._by_column, self.dtype = header(stream)
        self._stream, self._start = stream, stream.tell()
        self._whole: Array | None = None

    def whole(self) -> Array:
        values = self._read(0, prod(self.shape))
        return values.reshape(self.shape, order="F" if self._by_column else "C")

    def row(self, position: int) -> Array:
        if self._by_column:
            # Its rows are scattered over the whole file.
            self._whole = self.whole() if self._whole is None else self._whole
            return np.asarray(self._whole[position])
        count = prod(self.shape[1:])
        return self._read(position * count, count).reshape(self.shape[1:])

    def _read(self, start: int, count: int) -> Array:
        if self.dtype.hasobject:
            hint = "Save arrays of numbers or text, all of one shape."
            raise InputError("it holds pickled Python objects, which are never loaded", hint)
        with _reading():
            self._stream.seek(self._start + start * self.dtype.itemsize)
            values = np.frombuffer(
                self._stream.read(count * self.dtype.itemsize), self.dtype, count
            )
        return values.astype(self.dtype.newbyteorder("="))


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (NPY, ZIP)


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    """By name; that of a .npy is empty."""
    with ExitStack() as files:
        stream = files.enter_context(path.open("rb"))
        zipped = stream.read(4) == ZIP
        stream.seek(0)
        with _reading():
            if zipped:
                archive = files.enter_context(zipfile.ZipFile(stream))
                arrays = {
                    name.removesuffix(".npy"): StoredArray(files.enter_context(archive.open(name)))
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
            else:
                arrays = {"": StoredArray(stream)}
        yield arrays


def first_named(arrays: Mapping[str, StoredArray], names: Sequence[str]) -> str | None:
    folded = {name.lower(): name for name in arrays}
    return next((folded[name.lower()] for name in names if name.lower() in folded), None)


def bind(
    arrays: Mapping[str, StoredArray], inputs: Sequence[TensorSpec], chosen: str | None = None
) -> dict[str, StoredArray]:
    """The array for each of the model's inputs."""
    if len(inputs) == 1:
        names = [chosen] if chosen else [inputs[0].name, *INPUT_NAMES]
        name = first_named(arrays, names)
        others = [name for name in arrays if name.lower() not in ANSWER_NAMES]
        if name is None and len(others) == 1 and not chosen:
            name = others[0]
        if name is None:
            hint = f"Name one with columns.path. {did_you_mean(names[0], list(arrays))}"
            raise InputError(f"it has no array named '{names[0]}'", hint)
        return {inputs[0].name: arrays[name]}
    if missing := [spec.name for spec in inputs if spec.name not in arrays]:
        hint = f"Save a .npz with an array for each of: {', '.join(s.name for s in inputs)}."
        raise InputError(f"it has no array for the model's input '{missing[0]}'", hint)
    return {spec.name: arrays[spec.name] for spec in inputs}
