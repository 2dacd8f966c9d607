"""How far tensors stray from the float model's, as error energy over signal energy."""

from collections.abc import Sequence

import numpy as np

from recipe_runner.arrays import Array, Row

HARMFUL_NOISE = 0.03
"""Healthy int8 models stay well below this in their outputs."""
_WORST = 1e6


def relative_noise(reference: Array, values: Array) -> float:
    reference = reference.astype(np.float64).ravel()
    error = np.nan_to_num(values.ravel() - reference, nan=_WORST, posinf=_WORST, neginf=_WORST)
    return min(float(error @ error) / max(float(reference @ reference), 1e-30), _WORST)


class OutputNoise:
    """Each output counts alike, and so do the scores and the boxes within one output.

    Otherwise the larger numbers would hide the loss of the smaller.
    """

    def __init__(self, reference: Sequence[Row], outputs: Sequence[str]) -> None:
        self._parts: list[tuple[str, Array, Array]] = []
        for name in outputs:
            values = _by_channel([row[name] for row in reference])
            scores = (values.min(1, initial=0) >= 0) & (values.max(1, initial=0) <= 1)
            wide = values.shape[1] > len(reference)
            for chosen in (scores, ~scores) if wide else (np.ones_like(scores),):
                if values[chosen].any():
                    self._parts.append((name, chosen, values[chosen]))

    def of(self, rows: Sequence[Row]) -> float:
        """An output that the rows lack is taken to be unchanged."""
        total = sum(
            relative_noise(reference, _by_channel([row[name] for row in rows])[chosen])
            for name, chosen, reference in self._parts
            if name in rows[0]
        )
        return total / max(len(self._parts), 1)


def _by_channel(samples: Sequence[Array]) -> Array:
    """A line for each channel. In a table of detections, that is the shorter side."""
    values = np.stack([np.atleast_1d(np.squeeze(sample)) for sample in samples])
    axis = 1 + int(np.argmin(values.shape[1:]))
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
