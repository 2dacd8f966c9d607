"""Graph simplification."""

from recipe_runner.recipe.base import Section


class Slim(Section):
    pass
