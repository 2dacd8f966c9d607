"""The bundle's container: a gzipped tar of plain files, read as a stream and never unpacked."""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from recipe_runner.errors import InputError, VerificationError

MAX_DOCUMENT_BYTES = 64 * 1024 * 1024
MAX_MEMBERS = 100_000
CHUNK = 1024 * 1024
GET_AGAIN = "Do not use it; get the bundle again from its publisher."


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}


def write(path: Path, folder: Path, names: Iterable[str]) -> None:
    with (
        path.open("wb") as raw,
        gzip.GzipFile("", "wb", compresslevel=4, fileobj=raw, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for name in sorted(names):
            member, status = tarfile.TarInfo(name), (folder / name).stat()
            member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
            with (folder / name).open("rb") as content:
                tar.addfile(member, content)


@dataclass
class Contents:
    digests: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    documents: dict[str, bytes] = field(default_factory=dict)


def scan(path: Path, documents: Collection[str]) -> Contents:
    """The digest of every member, and the contents of those named in `documents`."""
    try:
        raw = path.open("rb")
    except OSError as error:
        hint = "Name a bundle, such as out/NAME/TARGET/NAME-TARGET.tar.gz."
        raise InputError(f"cannot read {path}: {error.strerror}", hint) from None
    contents, end = Contents(), 0
    try:
        with raw, gzip.GzipFile(fileobj=raw) as unpacked:
            stream = _Watched(unpacked)
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                for member in tar:
                    _admit(member, contents)
                    _take(tar, member, contents, keep=member.name in documents)
                    end = member.offset_data + member.size
            while stream.read(CHUNK):  # gzip checks its CRC only at the very end
                pass
    except (tarfile.TarError, OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise VerificationError(f"the archive is damaged: {error}", GET_AGAIN) from None
    if stream.last_content > end:
        raise VerificationError("the archive holds data after its last member", GET_AGAIN)
    return contents


def _admit(member: tarfile.TarInfo, contents: Contents) -> None:
    name = member.name
    if {"", ".", ".."} & set(name.split("/")) or "\\" in name or name[1:2] == ":":
        problem = "has a path that could escape the folder it is unpacked in"
    elif name in contents.digests or name in contents.folders:
        problem = "is a duplicate: it is in the archive twice"
    elif member.type not in (tarfile.REGTYPE, tarfile.DIRTYPE) or member.issparse():
        problem = "is a link or a special file"
    elif member.isfile() and member.mode & 0o7000:
        problem = "has a set-id or sticky bit"
    elif member.isdir() and member.size:
        problem = "is a folder with data"
    elif len(contents.digests) + len(contents.folders) >= MAX_MEMBERS:
        problem = f"is past the limit of {MAX_MEMBERS:,} members"
    else:
        return
    raise VerificationError(f"the member {name!r} {problem}", GET_AGAIN)


def _take(tar: tarfile.TarFile, member: tarfile.TarInfo, contents: Contents, keep: bool) -> None:
    stream = tar.extractfile(member)
    if stream is None:
        contents.folders.add(member.name)
        return
    digest = hashlib.sha256()
    if keep:
        if member.size > MAX_DOCUMENT_BYTES:
            raise VerificationError(f"{member.name} is larger than any that is real", GET_AGAIN)
        contents.documents[member.name] = stream.read()
        digest.update(contents.documents[member.name])
    while chunk := stream.read(CHUNK):
        digest.update(chunk)
    contents.digests[member.name] = digest.hexdigest()


class _Watched(io.RawIOBase):
    """Notes where the last byte that is not padding lies: tarfile stops early without a word."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream, self._position, self.last_content = stream, 0, 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        if content := data.rstrip(b"\0"):
            self.last_content = self._position + len(content)
        self._position += len(data)
        return data
