"""Engines and runs for tests.

The tests' own interpreter stands for the toolchains whose packages it holds. Others are installed.
"""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from recipe_runner.engine.engine import open_engine
from recipe_runner.engine.listener import Silent
from recipe_runner.engine.options import EngineOptions
from recipe_runner.job import Job
from recipe_runner.run import Run
from recipe_runner.toolchains.stand_ins import variable

STAND_INS = {variable(name): sys.executable for name in ("core", "tensorflow", "cortex-m")}


class Recorder(Silent):
    """Keeps what the engine says, and prints the workers' logs for pytest to show on failure."""

    def __init__(self):
        self.ran, self.lines, self.notices, self.counts, self.activities = [], [], [], [], []

    def preparing(self, task, activity):
        self.activities.append(activity)

    def started(self, task, executor, why):
        self.ran.append(task.step.title)

    def progress(self, task, done, total):
        self.counts.append((done, total))

    def log(self, task, line):
        self.lines.append(line)
        print(f"[{task.step.title}] {line}")

    def notice(self, message):
        self.notices.append(message)


@contextmanager
def engine_in(cache, listener=None, **options):
    """A real engine, local unless the options say otherwise. Its results last as its cache does."""
    options = EngineOptions(**{"executor": "local", "cache": Path(cache), **options})
    with mock.patch.dict(os.environ, STAND_INS), open_engine(options, listener or Recorder()) as it:
        yield it


@contextmanager
def run_of(recipe_file, cache, overrides=(), listener=None):
    """The Run of a recipe's first target, on a real engine."""
    from recipe_runner.recipe.loader import load

    plan = load(Path(recipe_file), overrides).plans[0]
    with engine_in(cache, listener) as engine:
        yield Run(plan.recipe, plan.target, plan.recipe.name, engine)


def call(function, out, settings=None, *, file_lists=None, context=None, **inputs):
    """Call a worker's function in this process. Returns its value and its Job."""
    Path(out).mkdir(parents=True, exist_ok=True)
    raw_settings = settings.model_dump(mode="json", by_alias=True) if settings else {}
    job = Job(Path(out), inputs, file_lists or {}, raw_settings, context or {})
    return function(job), job
