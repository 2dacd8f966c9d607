"""Takes a .tflite model to ONNX: float if it computes in floats, and Q/DQ if in integers."""

import tempfile
from pathlib import Path

import numpy as np

from recipe_runner.graphs.tflite import flatbuffer
from recipe_runner.graphs.tflite.edges import (
    is_quantized,
    name_edges,
    named_inputs,
    named_outputs,
    precision_of,
)
from recipe_runner.graphs.tflite.editing import copy_graph
from recipe_runner.graphs.tflite.expand import to_float
from recipe_runner.graphs.tflite.graph import Graph, Node, Tensor
from recipe_runner.graphs.tflite.passes.constants import fold_constants
from recipe_runner.graphs.tflite.runner import LiteRT
from recipe_runner.graphs.tflite.signed import to_signed
from recipe_runner.job import Job
from recipe_runner.models import from_onnx, from_tflite
from recipe_runner.models.settings import Converted
from recipe_runner.models.tensorflow.onnx_export import export_tflite, refuse_state


def to_onnx(job: Job) -> Converted:
    graph = from_tflite.load(job)
    source = LiteRT(copy_graph(graph), "builtin")
    if any(n.op == "VAR_HANDLE" for n in graph.nodes) or any(t.is_variable for t in graph.tensors):
        refuse_state()
    precision = precision_of(graph)
    if precision == "uint8":
        to_signed(graph)
    elif precision != "int8":
        to_float(graph)
    fold_constants(graph, LiteRT, expand=False)
    _give_float_edges(graph)
    for position, tensor in enumerate(graph.tensors):
        # tf2onnx goes by names, which a file may repeat or leave out.
        tensor.name = f"{tensor.name.partition(';')[0].replace(':', '_')}_{position}"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.tflite")
        flatbuffer.write(graph, path)
        model = export_tflite(path, list(named_inputs(graph)), list(named_outputs(graph)))
    return from_onnx.finish(job, model, source.run, rounds=precision not in ("fp32", "fp16"))


def _give_float_edges(graph: Graph) -> None:
    """ONNX has nowhere to say what scale an integer input or output has."""
    inputs, outputs = named_inputs(graph), named_outputs(graph)
    for name, tensor in inputs.items():
        if is_quantized(tensor):
            inputs[name] = Tensor(name, tensor.shape, np.dtype(np.float32))
            graph.nodes.insert(0, Node("QUANTIZE", [inputs[name]], [tensor]))
    for name, tensor in outputs.items():
        if is_quantized(tensor):
            outputs[name] = Tensor(name, tensor.shape, np.dtype(np.float32))
            graph.nodes.append(Node("DEQUANTIZE", [tensor], [outputs[name]], version=2))
    name_edges(graph, inputs, outputs)
