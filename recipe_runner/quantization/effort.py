"""Bounds on work, counted in MACs and not in seconds, so that every machine does the same."""

import numpy as np

from recipe_runner.quantization.network import Network

_MACS_FOR_A_CALL = 2e5
_MACS_TO_BUILD_A_LAYER = 4e6
_MACS_TO_COPY_A_BYTE = 50


def row_cost(network: Network) -> float:
    return sum(layer.macs + _MACS_FOR_A_CALL for layer in network.layers) + _MACS_FOR_A_CALL


def build_cost(network: Network) -> float:
    """Of writing a variant of it, and loading that into a runtime."""
    size = len(network.float_content())
    return _MACS_TO_BUILD_A_LAYER * len(network.layers) + _MACS_TO_COPY_A_BYTE * size


def affordable_rows(
    network: Network, available: int, macs: float, most: int, fewest: int = 2
) -> list[int]:
    """Positions spread evenly over a set, which is often sorted by class."""
    count = min(max(int(macs / row_cost(network)), fewest), most, available)
    return [int(position) for position in (np.arange(count) + 0.5) * available / count]
