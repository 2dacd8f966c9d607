"""The product as a user runs it: a process, an exit code, text and files."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.engines import STAND_INS
from tests.support.needs import ROOT

DEMO = ROOT / "recipes" / "kws.yaml"


@dataclass
class Finished:
    code: int
    text: str


def run(command, cwd, **variables):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(done.stdout)
    assert "Traceback" not in done.stdout
    return Finished(done.returncode, done.stdout)


@dataclass
class Product:
    """Runs in one folder, on a cache that tests share."""

    folder: Path
    cache: Path

    @property
    def variables(self):
        settings = {"RECIPE_RUNNER_EXECUTOR": "local", "RECIPE_RUNNER_CACHE": self.cache}
        return {**STAND_INS, **settings, "PYTHONPATH": ROOT}

    def __call__(self, *words, **variables):
        command = [sys.executable, "-m", "recipe_runner", *words]
        return run(command, self.folder, **self.variables | variables)

    def report(self, title="kws/stm32f746", out="out"):
        return json.loads((self.folder / out / title / "report.json").read_text())

    def bundles(self, out="out"):
        return sorted((self.folder / out).rglob("*.tar.gz"))
