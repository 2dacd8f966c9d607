"""Downloads a model. The controller does it, since workers have no network."""

import hashlib
import os
import tempfile
import threading
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from platformdirs import user_cache_path

from recipe_runner.errors import InputError, ToolError
from recipe_runner.recipe.sections.model import HUGGING_FACE

_SECONDS_OF_SILENCE = 60
_CHUNK = 1 << 20
_ONE_AT_A_TIME = threading.Lock()  # a recipe's targets all want the same file


def downloads() -> Path:
    """The folder of fetched models, each named by its digest."""
    return user_cache_path("recipe-runner") / "downloads"


def public(address: str) -> str:
    """The address without its query, which may hold a token."""
    return address.partition("?")[0]


def fetch(address: str, sha256: str | None) -> Path:
    """The model's file, named by its digest. With no digest, take whatever is there now."""
    folder = downloads()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _ONE_AT_A_TIME:
            if sha256 and _is_intact(folder / sha256):
                return folder / sha256
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                partial = Path(scratch, "model")
                with partial.open("wb") as file:
                    digest = _download(address, file)
                _require(address, digest, sha256)
                return partial.replace(folder / digest)
    except HTTPError as error:
        error.close()
        kind = InputError if error.code < 500 and error.code != 429 else ToolError
        raise kind(
            f"{public(address)} answered {error.code} {error.reason}",
            "Check the address. A private Hugging Face repository needs HF_TOKEN.",
            key="model",
        ) from None
    except (OSError, HTTPException, ValueError, OverflowError) as error:
        raise ToolError(
            f"cannot fetch {public(address)}: {getattr(error, 'reason', error)}",
            "Check the network and the disk, or download it yourself and give its path.",
            key="model",
        ) from None


def _is_intact(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == path.name


def _require(address: str, digest: str, wanted: str | None) -> None:
    if wanted and digest != wanted:
        raise InputError(
            f"{public(address)} has the digest {digest}, not {wanted}",
            "If the model changed on purpose, pin the new digest.",
            key="model.sha256",
        )


def _download(address: str, file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    with urlopen(_request(address), timeout=_SECONDS_OF_SILENCE) as response:
        while chunk := response.read(_CHUNK):
            digest.update(chunk)
            file.write(chunk)
        if response.length:
            raise ConnectionError(f"the connection closed {response.length:,} bytes early")
    return digest.hexdigest()


def _request(address: str) -> Request:
    name = HUGGING_FACE.fullmatch(address)
    if name is None:
        return Request(quote(address, safe="%/:=&?~#+!$,;'@()*[]"))
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    revision = quote(name["revision"] or "main", safe="%")
    request = Request(f"{hub}/{name['repo']}/resolve/{revision}/{quote(name['file'])}")
    if token := os.environ.get("HF_TOKEN"):
        # The hub redirects to a storage service, which must not see the token.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    return request
