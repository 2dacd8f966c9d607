"""Whether a candidate stays within the recipe's limits on size, speed and share of int8."""

from pkgutil import resolve_name

from recipe_runner.quantization.network import Network, Scheme, integer_share
from recipe_runner.quantization.repair.goal import Goal

# With less than this in int8, a model is not what the recipe asked for.
_LEAST_SHARE = 0.5


class Allowance:
    """A limit that even the all-integer model misses is held to that model's figure."""

    def __init__(self, goal: Goal, network: Network, scheme: Scheme) -> None:
        self._goal = goal
        wanted = _LEAST_SHARE if goal.int8_share is None else goal.int8_share
        self.least_share = min(wanted, integer_share(network.layers, scheme.integer))
        figures = self._figures(network, scheme) or {}
        self._ceilings = {
            name: max(limit, figures[name])
            for name, limit in goal.ceilings.items()
            if name in figures
        }

    def admits(self, network: Network, scheme: Scheme) -> bool:
        if integer_share(network.layers, scheme.integer) < self.least_share:
            return False
        figures = self._figures(network, scheme)
        return figures is not None and all(figures[n] <= x for n, x in self._ceilings.items())

    def _figures(self, network: Network, scheme: Scheme) -> dict[str, float] | None:
        """Predictions; None where the back end could not build it."""
        costs = self._goal.costs
        if not self._goal.ceilings:
            return {}
        quantized = network.quantize(scheme)
        size = {} if quantized.plan else {"model_size": float(len(quantized.content))}
        if costs is None:
            return size
        from recipe_runner.graphs.tflite import flatbuffer

        predicted: dict[str, float] | None = resolve_name(costs.entry)(
            flatbuffer.loads(quantized.content)
        )
        return predicted and {**predicted, **size, "latency": predicted["cycles"] / costs.clock}
