"""Where the artifact is measured."""

from pydantic import Field

from recipe_runner.recipe.base import Section
from recipe_runner.recipe.units import Seconds


class Benchmark(Section):
    shorthand = "device"

    device: str | None = None
    """`gdb://host:port` for a microcontroller; `ssh://user@host:port` or `local` for Linux."""
    duration: Seconds = Field(default=3, gt=0)
    """Linux: how long to time the model, after warming up."""
    soak: Seconds | None = Field(default=None, gt=0)
    """Linux: time it for this long instead, and report `latency_drift` and `throttled` too."""
    timeout: Seconds = Field(default=1200, gt=0)
    """Linux: the longest that one inference, or the building of an engine, may take."""
    python: str = Field(default="python3", min_length=1)
    """Over SSH: the board's interpreter that has NumPy and the runtime."""
