"""The cosine between two models' outputs."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from recipe_runner.arrays import Array, Row


class Similarity:
    """Taken over the whole set, which gives a single number a cosine too, and for the output
    that fares worst, which a large output cannot then hide."""

    def __init__(self) -> None:
        self._products: dict[str, list[Array]] = defaultdict(list)

    def add(self, source: Sequence[Row], artifact: Sequence[Row]) -> None:
        for name, value in source[0].items():
            if name in artifact[0] and artifact[0][name].size == value.size:
                a, b = (
                    np.concatenate([row[name].ravel() for row in rows], dtype=np.float64)
                    for rows in (source, artifact)
                )
                self._products[name].append(np.array([a @ b, a @ a, b @ b]))

    def __len__(self) -> int:
        return max(map(len, self._products.values()), default=0)

    def __call__(self, counts: Array) -> float:
        return min(_cosine(*(counts @ np.array(sums))) for sums in self._products.values())

    @property
    def value(self) -> float:
        return self(np.ones(len(self))) if self else math.nan


def _cosine(both: float, first: float, second: float) -> float:
    if not first or not second:
        return float(first == second)
    return max(-1.0, min(1.0, float(both / math.sqrt(first * second))))
