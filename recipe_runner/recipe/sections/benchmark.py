"""Where the artifact is measured."""

from recipe_runner.recipe.base import Section


class Benchmark(Section):
    device: str | None = None
    """`gdb://host:port` for a microcontroller; `ssh://user@host` or `local` for Linux."""
