"""From int32 sums to int8 outputs in four to six instructions, rounding as TFLite Micro does.

The reference rounds twice: v = round(sum * M / 2^31), halves up, then v / 2^s, halves away from 0.

RECTIFIED: where all outputs below the zero point are clamped, the second rounding is halves up too,
and the two make one floor: (sum * M + R) >> (31 + s). R is split as j * M + C * 2^32, so that j
joins the bias and C is what SMMLA adds.

SIGNED: SMMLAR(sum, 2M - 2^32, sum) is v. The addend also carries the zero point, the half, and -1
for a negative sum, after which a plain shift rounds away from zero.

GENERAL: SIGNED with a left shift first and a mask on the -1, for multipliers of a half or more.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from recipe_runner.backends.cortex_m.compiler.fixed_point import (
    Multiplier,
    activation_range,
    quantize_multiplier,
    rescale,
)
from recipe_runner.backends.cortex_m.compiler.thumb.assembler import Assembler
from recipe_runner.backends.cortex_m.compiler.thumb.instruction import Address, Value
from recipe_runner.graphs.tflite.graph import Array, Node


class Form(IntEnum):
    """As enum rr_form in requantize.h."""

    RECTIFIED = 0
    SIGNED = 1
    GENERAL = 2


class Scaling(NamedTuple):
    """As struct rr_scaling. Only the GENERAL form stores the last two."""

    multiplier: int
    addend: int
    shift: int
    left_shift: int = 0
    sign_mask: int = 0


class Output(NamedTuple):
    form: Form
    low: int
    high: int

    @property
    def words(self) -> int:
        return 5 if self.form is Form.GENERAL else 3

    @property
    def c_fields(self) -> tuple[str, int, int]:
        return f"RR_{self.form.name}", self.low, self.high


@dataclass(frozen=True)
class Filters:
    """A layer's constants, with zero points and rounding folded in. Each has a row per channel."""

    weights: Array
    biases: Array
    scalings: Array
    output: Output


class _Channel(NamedTuple):
    bias: int
    least: int
    most: int
    """The extremes of the sum, bias included, over all inputs."""
    multiplier: Multiplier


def fold(node: Node, weights: Array) -> Filters | None:
    """None if some channel's sums could overflow. `weights` has a row per output channel."""
    zero_point = node.output.zero_point
    low, high = activation_range(node.options.fusedActivationFunction, node.output)
    channels = _channels(node, weights)
    if low > high or any(c.least < -(2**31) or c.most >= 2**31 for c in channels):
        return None
    for form in list(Form)[low < zero_point :]:
        output = Output(form, low, high)
        fitted = [_fit(channel, output, zero_point) for channel in channels]
        if found := [fit for fit in fitted if fit] if all(fitted) else None:
            biases, scalings, constant = zip(*found, strict=True)
            return Filters(
                weights=np.where(np.array(constant)[:, None], 0, weights).astype(np.int8),
                biases=np.array(biases, np.int64).astype("<i4"),
                scalings=np.array(scalings, np.int64).astype("<i4")[:, : output.words],
                output=output,
            )
    return None


def _channels(node: Node, weights: Array) -> list[_Channel]:
    wide, bias = weights.astype(np.int64), node.optional_input(2)
    biases = -node.input(0).zero_point * wide.sum(axis=1)
    if bias is not None and bias.data is not None:
        biases += bias.data.reshape(-1)
    least = biases + np.minimum(wide * -128, wide * 127).sum(axis=1)
    most = biases + np.maximum(wide * -128, wide * 127).sum(axis=1)
    columns = biases.tolist(), least.tolist(), most.tolist(), _multipliers(node, len(wide))
    return [_Channel(*row) for row in zip(*columns, strict=True)]


def _multipliers(node: Node, count: int) -> list[Multiplier]:
    quantization = node.input(1).quantization
    products = (
        [node.input(0).scale * scale for scale in quantization.scales] if quantization else []
    )
    if node.op == "FULLY_CONNECTED" and len(products) == 1:
        products = [float(np.float32(products[0]))]  # as the reference kernel has it
    multipliers = [quantize_multiplier(product / node.output.scale) for product in products]
    return multipliers * (count // len(multipliers))


def _fit(channel: _Channel, output: Output, zero_point: int) -> tuple[int, Scaling, bool] | None:
    """The bias, the scaling, and whether the weights are to be dropped."""
    reach = max(-channel.least, channel.most) << max(channel.multiplier.shift, 0)
    fit = _rectified if output.form is Form.RECTIFIED else _signed
    if reach < 2**30 and (direct := fit(channel, output.form, zero_point)):
        return *direct, False
    if reach >= 2**31:
        return None

    # A dead channel's scale or bias is out of all proportion, but it takes few values.
    def level(total: int) -> int:
        return min(max(rescale(total, channel.multiplier) + zero_point, output.low), output.high)

    bottom, top = level(channel.least), level(channel.most)
    if bottom == top:
        return 0, Scaling(0, top, 0), True
    if top - bottom > 1:
        return None
    step = _first(lambda total: level(total) == top, channel.least, channel.most)
    if output.form is Form.RECTIFIED:
        return channel.bias - step, Scaling(1, top, 0), False
    if channel.most - channel.least < 2**23:
        return channel.bias - step, Scaling(0, top << 23, 23), False
    return None


def _first(holds: Callable[[int], bool], fails_at: int, holds_at: int) -> int:
    while holds_at - fails_at > 1:
        middle = (fails_at + holds_at) // 2
        fails_at, holds_at = (fails_at, middle) if holds(middle) else (middle, holds_at)
    return holds_at


def _rectified(channel: _Channel, _: Form, zero_point: int) -> tuple[int, Scaling] | None:
    value, shift = channel.multiplier.value, -channel.multiplier.shift
    if not 1 <= shift <= 23:
        return None
    rounding = 2**30 + (2 * zero_point + 1 << 30 + shift)
    j = 2**30 // (value & -value)  # j * M is an odd multiple of 2^30, and so is R
    if (rounding - j * value) % 2**32:
        j = -j
    return channel.bias + j, Scaling(value, (rounding - j * value) >> 32, shift - 1)


def _signed(channel: _Channel, form: Form, zero_point: int) -> tuple[int, Scaling] | None:
    value, shift = channel.multiplier.value, -channel.multiplier.shift
    if 1 <= shift <= 22:
        addend = 2 * zero_point + 1 << shift - 1
        return channel.bias, Scaling(2 * value - 2**32, addend, shift, sign_mask=-1)
    if shift < 1 and value and form is Form.GENERAL:
        return channel.bias, Scaling(2 * value - 2**32, zero_point, 0, left_shift=-shift)
    return None


def store_outputs(
    asm: Assembler,
    output: Output,
    scaling: Callable[[int], Address],
    sums: Sequence[Value],
    places: Iterable[Callable[[], Address]],
) -> None:
    """Requantize sums that share a scaling, whose words `scaling` locates, and store them."""
    multiplier, addend = asm.op("ldr", scaling(0)), asm.op("ldr", scaling(1))
    scaled = [_scale(asm, output.form, total, multiplier, addend, scaling) for total in sums]
    shift = asm.op("ldr", scaling(2))
    for value, place in zip(scaled, places, strict=True):
        saturated = asm.op("ssat", 8, asm.op("asr", value, shift))
        asm.do("strb", clamp(asm, saturated, output.low, output.high), place())


def _scale(
    asm: Assembler,
    form: Form,
    total: Value,
    multiplier: Value,
    addend: Value,
    scaling: Callable[[int], Address],
) -> Value:
    if form is Form.RECTIFIED:
        return asm.op("smmla", total, multiplier, addend)
    if form is Form.SIGNED:
        nudged = asm.op("add", total, total, "asr #31")
    else:
        total = asm.op("lsl", total, asm.op("ldr", scaling(3)))
        nudged = asm.op("add", total, asm.op("and", asm.op("ldr", scaling(4)), total, "asr #31"))
    return asm.op("smmlar", total, multiplier, asm.op("add", nudged, addend))


def clamp(asm: Assembler, value: Value, low: int, high: int) -> Value:
    """Narrow a saturated byte further. USAT stands in for max(x, 0)."""
    if (low, high) == (-128, 127):
        return value
    above_low = asm.op("usat", 8, asm.add(value, -low))
    if high == 127:
        return asm.add(above_low, low)
    below_high = asm.op("usat", 8, asm.op("rsb", above_low, high - low))
    return asm.op("rsb", below_high, high & 0xFF)
