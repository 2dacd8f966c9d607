"""Calibration and evaluation sets."""

from pydantic import Field

from recipe_runner.recipe.base import RecipePath, Section


class DataSet(Section):
    shorthand = "path"

    path: RecipePath = Field(exclude=True)


class CalibrationSet(DataSet):
    pass
