"""Makes chosen nodes of an ONNX graph compute in fp16. Its inputs and outputs stay as they are."""

from collections.abc import Container

import numpy as np
import onnx

from recipe_runner.graphs.onnx.index import GraphIndex, opset, reads
from recipe_runner.quantization.onnx.editing import Draft

_HALF = np.finfo(np.float16)


def to_fp16(model: onnx.ModelProto, chosen: Container[str]) -> onnx.ModelProto:
    """A node stays in fp32 if its operator has no fp16 form, or a constant of its does not fit."""
    index = GraphIndex(model)
    draft, version = Draft(model, index), opset(model)
    halves: dict[str, str] = {}

    def narrowed(name: str) -> str:
        if name not in halves:
            values, half = index.value(name), f"{name}/fp16"
            halves[name] = (
                draft.add("Cast", [name], draft.fresh(half), to=onnx.TensorProto.FLOAT16)
                if values is None
                else draft.constant(half, values.astype(np.float16))
            )
        return halves[name]

    for node in index.nodes:
        inputs, outputs = _operands(node, index, version) if node.name in chosen else ([], [])
        sources = [narrowed(x) if i in inputs else x for i, x in enumerate(node.input)]
        results = {node.output[i]: draft.fresh(f"{node.output[i]}/fp16") for i in outputs}
        draft.keep(node, sources, [results.get(name, name) for name in node.output])
        halves.update(results)
        for name, half in results.items():  # dropped again unless something reads it
            draft.add("Cast", [half], name, to=onnx.TensorProto.FLOAT)
    return draft.model()


def _operands(node: onnx.NodeProto, index: GraphIndex, version: int) -> tuple[list[int], list[int]]:
    """The positions of the inputs and the outputs that become fp16."""
    has_body = any(a.type == onnx.AttributeProto.GRAPH for a in node.attribute)
    if has_body or node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type, version):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, version)
    open_types = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if "tensor(float16)" in constraint.allowed_type_strs
    }
    # Resize's other inputs are coordinates.
    data = node.input[:1] if node.op_type == "Resize" else node.input
    inputs = {
        position: kind
        for position, name in enumerate(data)
        if name and index.dtype(name) == "float32"
        if (kind := schema.inputs[min(position, len(schema.inputs) - 1)].type_str) in open_types
    }
    if not all(_fits(index, name) for name in reads(node)):
        return [], []
    return list(inputs), [
        position
        for position, name in enumerate(node.output)
        if name
        and schema.outputs[min(position, len(schema.outputs) - 1)].type_str in inputs.values()
    ]


def _fits(index: GraphIndex, name: str) -> bool:
    values = index.value(name) if index.dtype(name) == "float32" else None
    if values is None:
        return True
    largest = np.abs(values[np.isfinite(values)]).max(initial=0)
    vanishes = values.size == 1 and 0 < largest < _HALF.smallest_subnormal * 16
    return bool(largest <= _HALF.max and not vanishes)
