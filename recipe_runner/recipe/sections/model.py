"""The source model."""

from pydantic import Field

from recipe_runner.recipe.base import RecipePath, Section


class ModelSource(Section):
    shorthand = "path"

    path: RecipePath = Field(exclude=True)
    """The model's file or folder."""
