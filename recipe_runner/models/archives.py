"""Unpacks a tar file safely. Debian 12's Python 3.11.2 lacks tarfile's own filters."""

import os
import shutil
import tarfile
from pathlib import Path

from recipe_runner.errors import InputError


def untar(path: Path, folder: Path) -> None:
    """Symbolic links are made last, so that nothing is written through one."""
    folder = folder.resolve()

    def inside(name: str, place: Path) -> Path:
        if not Path(os.path.realpath(place)).is_relative_to(folder):
            raise InputError(
                f"'{name}' in {path.name} leads outside the archive's folder",
                "Pack the model again with relative paths, and with tar -h to follow links.",
                key="model",
            )
        return place

    def place_of(member: tarfile.TarInfo) -> Path:
        file = inside(member.name, folder / member.name.lstrip("/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    with tarfile.open(path) as archive:
        for member in archive:
            if not member.issym() and (content := archive.extractfile(member)):
                with content, place_of(member).open("wb") as copy:
                    shutil.copyfileobj(content, copy)
        links = {}
        for member in filter(tarfile.TarInfo.issym, archive):
            links[member.name] = place_of(member)
            links[member.name].symlink_to(member.linkname)
    for name, link in links.items():
        inside(name, link)
