"""How the engine is to run steps."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from platformdirs import user_cache_path

ExecutorName = Literal["auto", "local", "docker", "dask"]
EXECUTORS: tuple[ExecutorName, ...] = get_args(ExecutorName)


def default_cache() -> Path:
    return user_cache_path("recipe-runner") / "steps"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Limits:
    """What one step may use. Time is limited everywhere, the rest only in a container."""

    seconds: float = 4 * 3600
    memory: int = 16 << 30
    processes: int = 4096


@dataclass(frozen=True)
class EngineOptions:
    executor: ExecutorName = "auto"
    cache: Path = field(default_factory=default_cache)
    remote_cache: str | None = None
    """An fsspec URL, asked when the local cache lacks a step."""
    remote_read_only: bool = False
    jobs: int = field(default_factory=usable_cores)
    limits: Limits = field(default_factory=Limits)
    scheduler: str | None = None
    """The address of a Dask scheduler."""
