"""Quantization as back ends and stages call it, in the controller."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from recipe_runner.errors import InputError
from recipe_runner.figures import figure
from recipe_runner.quantization import settings
from recipe_runner.quantization.settings import Choices, Family, Request, Result
from recipe_runner.recipe.schema import Recipe
from recipe_runner.recipe.sections.quantize import Precision
from recipe_runner.run import Model, Run, Samples
from recipe_runner.step import Step

_PACKAGE = "recipe_runner.quantization"
_QUANTIZE = f"{_PACKAGE}.worker:quantize"
_CALIBRATED = ("int8", "int16")
_INTEGER = ("int8", "uint8", "int16")

MICRO_PRECISIONS: tuple[Precision, ...] = ("fp32", "int8", "int16")
ACCELERATOR_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")


def check_precision(recipe: Recipe, supported: Sequence[str], target_name: str) -> None:
    precision = recipe.quantize.precision
    if precision and precision not in supported:
        raise InputError(
            f"{target_name} cannot run {precision} models",
            f"Choose from: {', '.join(supported)}.",
            key="quantize.precision",
        )


def quantize_tflite(
    run: Run, model: Model, calibration: Samples | None, *, micro: bool = False
) -> Model:
    """With `micro`, weights that a microcontroller cannot read as they are become fp32."""
    stored = "fp32" if micro else model.precision
    return _quantize(run, model, calibration, "tflite", stored)


def quantize_onnx(run: Run, model: Model, calibration: Samples | None) -> Model:
    """An fp32, fp16 or Q/DQ graph under TensorRT's rules, with the same inputs and outputs."""
    return _quantize(run, model, calibration, "tensorrt", model.precision)


def _quantize(
    run: Run, model: Model, calibration: Samples | None, family: Family, uncalibrated: str
) -> Model:
    section = run.recipe.quantize
    if model.precision in _INTEGER and section.precision in (None, *_CALIBRATED):
        _check_passes_through(run, model)
        return model
    precision = section.precision or (
        "int8" if calibration or section.integer_keys else uncalibrated
    )
    request = Request.model_validate(
        {"family": family, "precision": precision, "choices": Choices.of(section)}
    )
    if precision in _CALIBRATED:
        return _calibrate(run, model, calibration, request)
    if precision != "dynamic-range":
        run.record("int8_share", figure("int8_share", 0, "static", f"The model is {precision}."))
    if precision == model.precision:
        return model
    entry = f"{_PACKAGE}.{model.format}.worker:convert"
    step = Step("quantize", f"convert to {precision}", entry, "core", {"model": model.file})
    return _run(run, model, step, request)


def _check_passes_through(run: Run, model: Model) -> None:
    section = run.recipe.quantize
    if section.precision and section.precision != model.precision.removeprefix("u"):
        raise InputError(
            f"the model is already {model.precision}, so it cannot become {section.precision}",
            "Start from the float model, or remove quantize.",
            key="quantize.precision",
        )
    if unused := [*section.integer_keys, *(["keep_float"] if section.keep_float else [])]:
        run.warn(f"The model is already {model.precision}, so quantize.{unused[0]} has no effect.")


def _calibrate(run: Run, model: Model, calibration: Samples | None, request: Request) -> Model:
    if calibration is None:
        raise InputError(
            f"{request.precision} needs a calibration set, and the recipe has none",
            "Add 'calibration: FOLDER' with a hundred or more typical inputs, or choose a "
            "floating-point precision.",
            key="quantize",
        )
    inputs = {"model": model.file, "calibration": calibration.folder}
    step = Step("quantize", f"quantize to {request.precision}", _QUANTIZE, "core", inputs)
    return _run(run, model, step, request)


def _run(run: Run, model: Model, step: Step, request: Request) -> Model:
    result = run.do(replace(step, settings=request))
    extras = result.folder / settings.EXTRAS
    return Model(
        result.folder / settings.MODEL_FILES[request.family],
        model.format,
        result.value(Result).signature,
        request.precision,
        extras if extras.exists() else None,
    )


def start_clipping(run: Run, evaluation: Samples) -> Callable[[], None]:
    """Measure how much of the evaluation set lies beyond the calibrated ranges, if there are any.

    It only reports: the model is settled by now.
    """
    for step, future in run.steps:
        if step.entry == _QUANTIZE:
            calibrated = future.result().folder / settings.CALIBRATED
            wait = run.start(
                Step(
                    "accuracy",
                    "check the calibrated ranges",
                    f"{_PACKAGE}.clipping:measure",
                    "core",
                    {"calibrated": calibrated, "samples": evaluation.folder},
                    settings=step.settings,
                )
            )

            def finish(wait: Callable[[], object] = wait) -> None:
                wait()

            return finish
    return lambda: None
