"""Slims a graph and plans its memory as the Cortex-M back end would, but links nothing."""

from recipe_runner.backends.cortex_m.compiler.kernel import Core
from recipe_runner.backends.cortex_m.compiler.plans import Plan, plans, refusals
from recipe_runner.devices.mcu.chip import Chip
from recipe_runner.graphs.tflite import flatbuffer
from recipe_runner.graphs.tflite.edges import precision_of
from recipe_runner.graphs.tflite.expand import to_float
from recipe_runner.graphs.tflite.slimming import Slimmer
from recipe_runner.job import Job
from recipe_runner.recipe.units import show
from recipe_runner.survey.records import Chips, Fit, Fits

_START_UP_AND_STACK = 4096  # room kept in each memory for what a plan does not count


def fit_chips(job: Job) -> Fits:
    chips = job.settings(Chips).chips
    graph = flatbuffer.read(job.inputs["model"])
    if precision_of(graph) in ("fp16", "dynamic-range"):
        to_float(graph)
    slimmer = Slimmer(graph, micro=True)
    slimmer.run()
    if refused := refusals(slimmer.graph):
        reasons = dict.fromkeys(f"{each.node.kind}: {each.reason}" for each in refused)
        return Fits(fits=[Fit(runs=False, detail="; ".join(reasons))] * len(chips))
    choices, precision = plans(slimmer.graph, Core()), precision_of(slimmer.graph)
    return Fits(fits=[_fit(choices, precision, chip) for chip in chips])


def _fit(choices: list[Plan], precision: str, chip: Chip) -> Fit:
    ram = max(span.size for span in chip.spans)

    def load(plan: Plan, shrink: int = 1) -> float:
        needs = ((plan.flash_bytes, chip.flash.size), (plan.arena_bytes, ram))
        return max((need / shrink + _START_UP_AND_STACK) / room for need, room in needs)

    plan = next((each for each in choices if load(each) <= 1), min(choices, key=load))
    detail = (
        f"as {precision}, about {show(plan.flash_bytes, 'byte')} of {chip.flash.size >> 10} KiB "
        f"flash and {show(plan.arena_bytes, 'byte')} of {ram >> 10} KiB RAM"
    )
    if precision == "fp32":
        detail += "; as int8, about a quarter"
    fits = load(plan) <= 1
    quarter_fits = precision == "fp32" and load(plan, shrink=4) <= 1
    return Fit(runs=fits, runs_as_int8=quarter_fits and not fits, detail=detail)
