"""Builds a payload's C++ with its own CMakeLists.txt, against the real ONNX Runtime."""

import os
import shutil
import subprocess
import sys
import wave
from importlib.metadata import version
from pathlib import Path

import numpy as np
from uv import find_uv_bin

from tests.support import needs

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]


def call(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, check=False, timeout=1200, **options
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def succeed(*command, **options):
    done = call(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def onnxruntime_headers():
    """Wheels have none. .ci/run installs conda-forge's package."""
    installed = (needs.ROOT / ".nox" / "ci" / "conda").glob("onnxruntime-cpp*")
    for prefix in filter(None, [os.environ.get("ONNXRUNTIME_ROOT"), *installed]):
        for header in Path(prefix, "include").rglob("onnxruntime_cxx_api.h"):
            return header.parent
    return needs.missing("ONNXRUNTIME_ROOT names no folder with ONNX Runtime's headers")


def onnxruntime_library(folder, machine=None):
    """That of the wheel, under the name that the loader looks for."""
    import onnxruntime

    package = Path(onnxruntime.__file__).parent
    if machine:
        wheel = ["--python-platform", f"{machine}-manylinux_2_34", "--python", sys.executable]
        wanted = ["--no-deps", "--target", folder, f"onnxruntime=={version('onnxruntime')}"]
        succeed(find_uv_bin(), "pip", "install", *wheel, *wanted)
        package = folder / "onnxruntime"
    link = folder / "libonnxruntime.so.1"
    link.symlink_to(next((package / "capi").glob("libonnxruntime.so.*")))
    return link


class Workshop:
    """One build folder for many payloads, so that only what differs is compiled again."""

    def __init__(self, folder, machine=None, settings=(), flags=()):
        self.folder = folder
        self.settings = [
            f"-DONNXRUNTIME_INCLUDE_DIR={onnxruntime_headers()}",
            f"-DONNXRUNTIME_LIBRARY={onnxruntime_library(folder, machine)}",
            "-DCMAKE_BUILD_TYPE=None",
            f"-DCMAKE_CXX_FLAGS={' '.join([*WARNINGS, *flags])}",
            *settings,
        ]

    def build(self, payload):
        """The example program."""
        sources, build = self.folder / "cpp", self.folder / "build"
        for file in (path for path in (payload / "cpp").rglob("*") if path.is_file()):
            copy = sources / file.relative_to(payload / "cpp")
            if not copy.exists() or copy.read_bytes() != file.read_bytes():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        cmake = needs.program("cmake")
        succeed(cmake, "-S", sources, "-B", build, *self.settings)
        succeed(cmake, "--build", build)
        return build / "example"


def write_wav(path, pcm, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.astype("<i2").tobytes())
    return path


def write_picture(path, pixels):
    height, width = pixels.shape[:2]
    header = f"P{6 if pixels.ndim == 3 else 5}\n# a comment\n{width} {height}\n255\n"
    path.write_bytes(header.encode() + pixels.tobytes())
    return path


def answers_in(done):
    lines = done.stdout.splitlines()
    return [line.split(": ", 1)[1] for line in lines if not line.startswith(" ")]


def outputs_in(done, name):
    lines = (line for line in done.stdout.splitlines() if line.startswith(f"  {name} ="))
    return [np.array(line.rpartition("=")[2].split(), np.float32) for line in lines]
