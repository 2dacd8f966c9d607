"""Unpacks a tar file safely. Debian 12's Python 3.11.2 lacks tarfile's own filters."""

import shutil
import tarfile
from pathlib import Path

from recipe_runner.errors import InputError


def untar(path: Path, folder: Path) -> None:
    """Writes only plain files: a link becomes a copy of the member that it names."""
    with tarfile.open(path) as archive:
        for member in archive:
            file = (folder / member.name).resolve()
            if not file.is_relative_to(folder.resolve()):
                raise InputError(
                    f"'{member.name}' in {path.name} lies outside the archive's folder",
                    "Pack the model again, with relative paths.",
                    key="model",
                )
            if content := archive.extractfile(member):
                file.parent.mkdir(parents=True, exist_ok=True)
                with content, file.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
