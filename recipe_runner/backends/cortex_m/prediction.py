"""The compiler's rough figure for a graph's cycles: enough to say what a slimming pass saves."""

from recipe_runner.backends.cortex_m.compiler.kernel import Core
from recipe_runner.backends.cortex_m.compiler.plans import plan
from recipe_runner.errors import InputError
from recipe_runner.graphs.tflite.graph import Graph


def predicted_cycles(graph: Graph) -> int | None:
    try:
        return plan(graph, Core(), "speed").cycles
    except InputError:
        return None
