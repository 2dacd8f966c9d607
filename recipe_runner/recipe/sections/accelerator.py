"""Options of the Linux targets."""

from recipe_runner.recipe.base import Section


class TargetOptions(Section):
    """Keys beside `name` in an entry of `target`."""

    module: str | None = None
    jetpack: str | None = None


class AcceleratorBuild(Section):
    """The keys of `build` that concern Linux targets."""
