"""The step that takes an ONNX model to fp16 or fp32."""

import onnx

from recipe_runner.graphs.onnx.index import GraphIndex, name_nodes, signature_of
from recipe_runner.job import Job
from recipe_runner.quantization.onnx.fp16 import to_fp16
from recipe_runner.quantization.onnx.fp32 import to_fp32
from recipe_runner.quantization.onnx.layers import layers_of
from recipe_runner.quantization.selection import named_layers
from recipe_runner.quantization.settings import MODEL_FILES, Request, Result


def convert(job: Job) -> Result:
    request, model = job.settings(Request), to_fp32(onnx.load(job.inputs["model"]))
    name_nodes(model)
    layers = layers_of(GraphIndex(model), every_tensor=False)
    kept = named_layers(layers, request.choices.keep_float, job.warn)
    if request.precision == "fp16" and request.family != "rknn":  # its compiler does that
        model = to_fp16(model, {layer.name for layer in layers} - kept)
    onnx.save(model, job.out / MODEL_FILES[request.family])
    return Result(signature=signature_of(model))
