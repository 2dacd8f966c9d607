"""What the model's outputs mean, and so how they are scored."""

from recipe_runner.recipe.base import Section


class Task(Section):
    shorthand = "type"

    type: str
    labels: tuple[str, ...] = ()
