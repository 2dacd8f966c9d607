"""Check the firmware against TFLite Micro, which says what a model means on such a chip."""

from collections.abc import Sequence

import numpy as np

from recipe_runner.arrays import Array, Row, to_real, to_tensor
from recipe_runner.devices.mcu.mailbox import Mailbox
from recipe_runner.errors import ToolError
from recipe_runner.graphs.probing import relative_error
from recipe_runner.graphs.tflite.graph import Graph
from recipe_runner.graphs.tflite.runner import CannotRun, TfliteMicro
from recipe_runner.job import Job

FLOAT_TOLERANCE = 1e-3
"""Of an output's largest value. Sums run in another order, and with fused multiplies."""
_FACT = "compared with TFLite Micro"


def check_exact(job: Job, graph: Graph, mailbox: Mailbox, rows: Sequence[Row]) -> None:
    """Both sides see the rows in turn after one init, so state is compared too."""
    try:
        oracle = TfliteMicro(job.inputs["model"].read_bytes())
        inputs = [[to_tensor(row[s.name], s) for s in oracle.signature.inputs] for row in rows]
        expected = [oracle.invoke(values) for values in inputs]
    except CannotRun:
        job.details.facts[_FACT] = "no: it cannot run this model"
        job.warn("TFLite Micro cannot run this model, so the firmware was not compared with it.")
        return
    mailbox.reset()
    kinds, worst = _computed_kinds(graph), 0.0
    for number, (values, wanted) in enumerate(zip(inputs, expected, strict=True)):
        actual = mailbox.invoke(values)
        for spec, theirs, ours in zip(oracle.signature.outputs, wanted, actual, strict=True):
            error = _error(to_real(theirs, spec), to_real(ours, spec))
            worst = max(worst, error)
            if error > (FLOAT_TOLERANCE if "f" in kinds else 0) and not {"f", "i"} <= kinds:
                raise ToolError(
                    f"the firmware and TFLite Micro differ in output '{spec.name}' on seeded input "
                    f"{number}, by {error:.2g} of its largest value",
                    "This is a fault in recipe-runner; please report it with the model. Another "
                    "build.optimize, or 'build.runtime: tflm', may avoid it.",
                )
    verdict = f"within {worst:.1e} of the largest output" if worst else "bit for bit the same"
    job.details.facts[_FACT] = f"{verdict} on {len(rows)} seeded inputs"
    if worst > FLOAT_TOLERANCE:
        job.warn(
            f"The firmware is only {verdict} of TFLite Micro: where float layers feed integer "
            "ones, a last bit can become a whole step."
        )


def _error(expected: Array, actual: Array) -> float:
    return 0.0 if np.array_equal(expected, actual) else relative_error(expected, actual)


def _computed_kinds(graph: Graph) -> set[str]:
    """Holds "f" if the graph computes in floating point, and "i" if it rounds to integers."""
    return {
        "f" if tensor.dtype.kind == "f" else "i"
        for node in graph.nodes
        if node.op != "DEQUANTIZE" and not _only_moves(node.op)
        for tensor in node.outputs
        if not tensor.opaque_type
    }


def _only_moves(op: str) -> bool:
    return op in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "SHAPE")
