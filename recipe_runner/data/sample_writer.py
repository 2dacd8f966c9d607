"""Writes a folder of Samples."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from recipe_runner.arrays import ArrayWriter
from recipe_runner.data.pipeline import Prepared
from recipe_runner.data.records import NOTES, PCM, SampleNote


class Write(Protocol):
    def __call__(self, origin: int, sample: Prepared, *, added: bool = False) -> None: ...


@contextmanager
def sample_writer(folder: Path, *, keep_pcm: bool) -> Iterator[Write]:
    with ExitStack() as files:
        rows = files.enter_context(ArrayWriter(folder))
        notes = files.enter_context((folder / NOTES).open("w"))
        pcm = files.enter_context(ArrayWriter(folder / PCM)) if keep_pcm else None

        def write(origin: int, sample: Prepared, *, added: bool = False) -> None:
            digest = hashlib.sha256()
            for row in sample.rows:
                rows.append(row)
                for value in row.values():
                    digest.update(value.tobytes())
            if pcm and sample.pcm is not None:
                pcm.append({PCM: sample.pcm})
            fingerprint = "" if added else digest.hexdigest()[:32]
            note = SampleNote(origin, len(sample.rows), fingerprint, sample.geometry)
            print(json.dumps(note), file=notes)

        yield write
