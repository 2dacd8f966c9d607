"""95% confidence intervals."""

import math
from collections.abc import Callable

import numpy as np

from recipe_runner.arrays import Array

Z = 1.959963984540054
RESAMPLES = 200
Interval = tuple[float, float]


def wilson(hits: float, count: int) -> Interval:
    """For a share."""
    middle = (hits + Z**2 / 2) / (count + Z**2)
    reach = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    return min(max(0.0, middle - reach), hits / count), max(min(1.0, middle + reach), hits / count)


def tango(lost: int, gained: int, count: int) -> Interval:
    """For (lost - gained) / count: the difference of two shares taken on the same samples.

    Tango's score interval (Statistics in Medicine 17, 1998), which unlike a bootstrap does not
    shrink to nothing when no answer changed.
    """

    def plausible(difference: float) -> bool:
        linear = (2 * count - lost + gained) * difference - lost - gained
        root = math.sqrt(max(0.0, linear**2 + 8 * count * gained * difference * (1 - difference)))
        variance = count * ((root - linear) / (2 * count) + difference * (1 - difference))
        return (lost - gained - count * difference) ** 2 <= Z**2 * variance

    def edge(outside: float) -> float:
        inside = (lost - gained) / count
        for _ in range(50):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if plausible(middle) else (inside, middle)
        return inside

    return edge(-1.0), edge(1.0)


def bootstrap(
    statistic: Callable[[Array], float], count: int, bounds: Interval = (-math.inf, math.inf)
) -> Interval | None:
    """From the standard error over resamples. `statistic` takes how often each sample is drawn,
    and gives NaN where it has no value."""
    random = np.random.default_rng(0)
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    values = [value for value in map(statistic, draws) if math.isfinite(value)]
    if count < 2 or len(values) < 2:
        return None
    value, reach = statistic(np.ones(count, int)), Z * float(np.std(values, ddof=1))
    return max(bounds[0], value - reach), min(bounds[1], value + reach)
