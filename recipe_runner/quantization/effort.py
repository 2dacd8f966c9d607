"""Bounds on work, counted in MACs and not in seconds, so that every machine does the same."""

import numpy as np

from recipe_runner.quantization.network import Network

_MACS_FOR_A_CALL = 2e5
_FEWEST_ROWS = 2


def row_cost(network: Network) -> float:
    return sum(layer.macs + _MACS_FOR_A_CALL for layer in network.layers) + _MACS_FOR_A_CALL


def affordable_rows(network: Network, available: int, macs: float, most: int) -> list[int]:
    """Positions spread evenly over a set, which is often sorted by class."""
    count = min(max(int(macs / row_cost(network)), _FEWEST_ROWS), most, available)
    return [int(position) for position in (np.arange(count) + 0.5) * available / count]
