"""Absolute and squared error, and the share of the variance that a model explains."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recipe_runner.arrays import Array, Row
from recipe_runner.data.intervals import bootstrap
from recipe_runner.data.tasks.base import Case, Estimate, Metric, Scorer, mean_of
from recipe_runner.errors import InputError

MOST_QUANTITIES = 256
"""A longer target is one quantity, such as a waveform, and has one mean."""


class Errors(NamedTuple):
    """Means over one sample's values."""

    absolute: float
    squared: float
    target: Array
    """A value for each quantity."""
    target_variance: float


class Regression(Scorer):
    metric_name = "R squared"
    chance_level = 0.05
    bounds = (-math.inf, 1.0)

    def decode(self, case: Case, outputs: Sequence[Row]) -> Array:
        own = self.user_decode
        values = [
            self.user_numbers(own, row, "finite numbers") if own else self.output(row)
            for row in outputs
        ]
        return np.asarray(np.mean(values, axis=0, dtype=np.float64)).ravel()

    def mark(self, case: Case, answer: Array, truth: Sequence[float]) -> Errors:
        target = np.asarray(truth)
        if target.size != answer.size:
            cause = f"a target has {target.size} value(s), but the model gives {answer.size}"
            raise InputError(cause, "Give a target for each, or set task.output.", key="task")
        error = answer - target
        quantities = target.reshape(target.size if target.size <= MOST_QUANTITIES else 1, -1)
        means, within = quantities.mean(axis=1), quantities.var(axis=1).mean()
        return Errors(np.abs(error).mean(), (error**2).mean(), means, within)

    def metric(self, marks: Sequence[Errors]) -> Metric:
        _, squared, target, within = (np.array(column) for column in zip(*marks, strict=True))

        def explained(counts: Array) -> float:
            # Each about its own mean: the gap between two quantities is nothing to explain.
            spread = (target - np.average(target, axis=0, weights=counts)) ** 2
            variance = counts @ (within + spread.mean(axis=1))
            varies = variance > 1e-20 * (counts @ (target**2).mean(axis=1))
            return float(1 - counts @ squared / variance) if varies else math.nan

        return explained

    def other_figures(self, marks: Sequence[Errors]) -> dict[str, Estimate]:
        count, squared = len(marks), mean_of([mark.squared for mark in marks])
        metrics: dict[tuple[str, str], Metric] = {
            ("mae", "Mean absolute error"): mean_of([mark.absolute for mark in marks]),
            ("rmse", "Root mean squared error"): lambda counts: math.sqrt(squared(counts)),
        }
        return {
            name: Estimate(
                metric(np.ones(count)), bootstrap(metric, count, (0, math.inf)), count, what
            )
            for (name, what), metric in metrics.items()
        }
