"""What the target's fast path may run."""

from recipe_runner.recipe.base import Section


class Operators(Section):
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()


class Delegate(Section):
    ops: Operators = Operators()
