"""The operators that have a fast kernel."""

from recipe_runner.backends.cortex_m.compiler.kernel import Kernel, Lowering, Site
from recipe_runner.graphs.tflite.graph import Node

_LOWERINGS: dict[str, Lowering] = {}


def lower_fast(node: Node, site: Site) -> Kernel | None:
    lowering = _LOWERINGS.get(node.op)
    return lowering(node, site) if lowering else None
