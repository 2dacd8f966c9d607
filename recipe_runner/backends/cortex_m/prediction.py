"""The compiler's rough figures for a graph, for the stages before the build."""

from recipe_runner.backends.cortex_m.compiler.kernel import Core
from recipe_runner.backends.cortex_m.compiler.plans import plan, plans
from recipe_runner.errors import InputError
from recipe_runner.graphs.tflite.graph import Graph

_START_UP_FLASH = 1024
_STACK_AND_STATIC_RAM = 512


def predicted_costs(graph: Graph) -> dict[str, int] | None:
    """The least of each that any plan needs."""
    try:
        every = plans(graph, Core())
    except InputError:
        return None
    arena = min(each.arena_bytes for each in every)
    return {
        "flash": min(each.flash_bytes for each in every) + _START_UP_FLASH,
        "ram": arena + _STACK_AND_STATIC_RAM,
        "arena": arena,
        "cycles": min(each.cycles for each in every),
    }


def predicted_cycles(graph: Graph) -> int | None:
    try:
        return plan(graph, Core(), "speed").cycles
    except InputError:
        return None
