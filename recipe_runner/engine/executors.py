"""Chooses where each step runs. An executor is imported and started only once a step needs it."""

import threading

from recipe_runner.engine.executor import Executor
from recipe_runner.engine.listener import Listener, Task
from recipe_runner.engine.local import LocalExecutor
from recipe_runner.engine.options import EngineOptions


class Executors:
    def __init__(self, options: EngineOptions, listener: Listener, stop: threading.Event) -> None:
        self._local = LocalExecutor(listener, stop)

    def check(self, contained: bool) -> None:
        pass

    def prepared_for(self, task: Task, contained: bool) -> Executor:
        self._local.prepare(task)
        return self._local

    def close(self) -> None:
        pass
