"""What a test needs of the machine. Where it is missing the test skips, but never under CI."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason}, and under CI=true no test may skip", pytrace=False)
    pytest.skip(reason)


def data(*parts):
    """A path within the real models and data."""
    folder = Path(os.environ.get("DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        missing("DATA names no folder of real models and data")
    return folder.resolve().joinpath(*parts)


def program(name):
    return shutil.which(name) or missing(f"{name} is not on PATH")


def referee():
    for name in ("arm-none-eabi-gcc", "llvm-mca", "llvm-objdump"):
        program(name)
    script = data().parent / "tools" / "referee" / "referee.py"
    return script if script.exists() else missing("the referee is not beside DATA")


@cache
def _docker_answers():
    command = [program("docker"), "info"]
    return subprocess.run(command, capture_output=True, timeout=60, check=False).returncode == 0


def docker():
    if not _docker_answers():
        missing("no Docker engine answers")
