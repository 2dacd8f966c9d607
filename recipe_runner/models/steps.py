"""The steps that convert a model, and those that run one on the host."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from recipe_runner.errors import InputError
from recipe_runner.models.formats import TITLES, ModelFile, identify
from recipe_runner.models.settings import Converted, ConvertSettings, Kind, SourceSettings
from recipe_runner.recipe.schema import Recipe
from recipe_runner.run import GraphFormat, Model, Outputs, Run, Samples
from recipe_runner.step import Stage, Step

_PACKAGE = "recipe_runner.models"


class _Reader(NamedTuple):
    """A worker module with `run_source`, and `to_FORMAT` for each format that it writes."""

    module: str
    toolchain: str
    runtime: str


_TENSORFLOW = _Reader("from_tensorflow", "tensorflow", "TensorFlow")
_READERS: dict[Kind, _Reader] = {
    "tflite": _Reader("from_tflite", "core", "LiteRT"),
    "onnx": _Reader("from_onnx", "core", "ONNX Runtime"),
    "pt2": _Reader("from_torch", "torch", "PyTorch"),
    "keras": _TENSORFLOW,
    "h5": _TENSORFLOW,
    "saved_model": _TENSORFLOW,
}


def check(recipe: Recipe) -> None:
    """Refuse a local file that is no model. Loads and fetches nothing."""
    if isinstance(recipe.model.path, Path):
        identify(recipe.model.path, recipe.model.path.name)


def convert(run: Run, format: GraphFormat) -> Model:
    """The source model with static shapes, under its own names and in its own layouts."""
    source = _locate(run)
    reader = _READERS[source.kind]
    if format == "onnx" and source.kind == "tflite":
        reader = _TENSORFLOW._replace(module="tflite_to_onnx")
    first: GraphFormat = "onnx" if source.kind in ("onnx", "pt2") else format
    settings = ConvertSettings(
        **dict(_settings(run, source)),
        signed=source.kind == "tflite" and run.target.backend == "cortex_m",
    )
    title = f"convert the {TITLES[source.kind]} model"
    step = _step(run, source, "convert", title, f"{reader.module}:to_{first}", settings)
    model = _converted(run, replace(step, toolchain=reader.toolchain), first)
    if first == format:
        return model
    entry = f"{_PACKAGE}.onnx_to_tflite:to_tflite"
    step = Step("convert", "convert ONNX to TFLite", entry, "onnx2tf", {"model": model.file})
    return _converted(run, step, format)


def start_source(run: Run, samples: Samples) -> Callable[[], Outputs]:
    """Run the source model in its own framework."""
    source = _locate(run)
    reader = _READERS[source.kind]
    if source.kind == "tflite" and run.target.backend == "cortex_m":
        # Only this toolchain has TFLite Micro, for the models that LiteRT cannot run.
        reader = _Reader(reader.module, "cortex-m", "LiteRT, or else TFLite Micro")
    entry = f"{reader.module}:run_source"
    step = _step(run, source, "accuracy", "run the source model", entry, _settings(run, source))
    inputs = {**step.inputs, "samples": samples.folder}
    wait = run.start(replace(step, toolchain=reader.toolchain, inputs=inputs))
    return lambda: Outputs(wait().folder, "simulated", f"the source model in {reader.runtime}")


def start_on_host(
    run: Run, model: Model, samples: Samples, stage: Stage = "accuracy"
) -> Callable[[], Outputs]:
    """Run a graph just as it is, in LiteRT or ONNX Runtime."""
    reader = _READERS[model.format]
    title = f"run the {model.precision} graph in {reader.runtime}"
    inputs = {"model": model.file, "samples": samples.folder}
    wait = run.start(Step(stage, title, f"{_PACKAGE}.{reader.module}:run_graph", "core", inputs))
    method = f"the {model.precision} {TITLES[model.format]} graph in {reader.runtime} on the host"
    return lambda: Outputs(wait().folder, "simulated", method)


def _locate(run: Run) -> ModelFile:
    wanted = run.recipe.model
    if isinstance(wanted.path, Path):
        path = wanted.path
    else:
        from recipe_runner.models.fetch import fetch

        path = fetch(wanted.path, wanted.sha256)
    source = identify(path, _name(run))
    digest = run.engine.digest(source.path)
    if wanted.sha256 not in (None, digest):
        raise InputError(
            f"{_name(run)} has the digest {digest}, not {wanted.sha256}",
            "If the model changed on purpose, pin the new digest.",
            key="model.sha256",
        )
    run.materials["model"] = digest
    for name, file in source.weights.items():
        run.materials[f"model/{name}"] = run.engine.digest(file)
    return source


def _name(run: Run) -> str:
    return Path(str(run.recipe.model.path).partition("?")[0]).name


def _settings(run: Run, source: ModelFile) -> SourceSettings:
    wanted = run.recipe.model
    if wanted.signature and source.kind != "saved_model":
        cause = f"only a SavedModel has functions to choose from, and this is {TITLES[source.kind]}"
        raise InputError(cause, "Remove this key.", key="model.signature")
    return SourceSettings(
        kind=source.kind,
        inputs=wanted.inputs,
        outputs=wanted.outputs,
        signature=wanted.signature,
        allow_lambda=wanted.allow_lambda,
        weight_files=tuple(source.weights),
    )


def _step(
    run: Run, source: ModelFile, stage: Stage, title: str, entry: str, settings: BaseModel
) -> Step:
    return Step(
        stage,
        title,
        f"{_PACKAGE}.{entry}",
        _READERS[source.kind].toolchain,
        inputs={"model": source.path},
        file_lists={"weights": list(source.weights.values())} if source.weights else {},
        settings=settings,
        context={"name": _name(run)},
    )


def _converted(run: Run, step: Step, format: GraphFormat) -> Model:
    result = run.do(step)
    found = result.value(Converted)
    return Model(result.folder / f"model.{format}", format, found.signature, found.precision)
