"""Converters mangle names, so a model's edges pass through them under neutral ones."""

from collections.abc import Mapping, Sequence

import onnx


def rename_edges(graph: onnx.GraphProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name the edges in order, and move aside any other tensor that has one of the names."""
    names = {name: f"{name}/inner" for name in (*inputs, *outputs)}
    edges = (value.name for value in (*graph.input, *graph.output))
    names.update(zip(edges, (*inputs, *outputs), strict=True))
    _rename(graph, names)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
