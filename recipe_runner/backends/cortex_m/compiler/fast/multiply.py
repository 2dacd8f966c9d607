"""The matrix product under every convolution and dense layer. multiply.h is its twin in C.

A tile is three pixels by two channels. A step takes two values of each pixel and one word of
weights: four loads and two SXTB16 fill the slots beside six SMLADs, so the multiplier never waits,
and the weights stay int8. A lone pixel is read as it is, in a tile of one pixel by four channels.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from recipe_runner.backends.cortex_m.compiler.fast.epilogue import store_outputs
from recipe_runner.backends.cortex_m.compiler.fast.requantize import Filters, Output
from recipe_runner.backends.cortex_m.compiler.thumb.assembler import (
    Assembled,
    Assembler,
    Pointer,
    repeat,
)
from recipe_runner.backends.cortex_m.compiler.thumb.instruction import Address, Value
from recipe_runner.graphs.tflite.graph import Array

_LOOP_CYCLES = 4
_MAX_UNROLLED_BYTES = 2300  # leaves room in a 4 KiB I-cache for the gather and the driver


class Product(NamedTuple):
    """As struct rr_product, with what only the generator needs after it."""

    depth: int
    channels: int
    block: int
    """Pixels in the widened columns; 0 for a lone pixel of int8."""
    tile_pixels: int
    tile_channels: int
    shared_scaling: bool
    output: Output
    unroll: int = 0

    @property
    def steps(self) -> int:
        return (self.depth + 1) // 2

    @property
    def groups(self) -> int:
        return -(-self.channels // self.tile_channels)

    @property
    def scaling_bytes(self) -> int:
        """Of one channel, in its group."""
        return 0 if self.shared_scaling else 4 * self.output.words

    @property
    def step_bytes(self) -> int:
        return 2 * self.tile_channels

    @property
    def c_fields(self) -> tuple[object, ...]:
        return (*self[:5], int(self.shared_scaling), self.output.c_fields)


def tile_pixels(pixels: int) -> int:
    """Three, unless two waste less. A step of two pixels takes five cycles, and of three, six."""
    return min((3, 2), key=lambda n: math.inf if n > pixels else -(-pixels // n) * (n + 3))


def product(filters: Filters, pixels: int, tile: int, block: int, byte_cycles: float) -> Product:
    """`byte_cycles` is how many cycles a byte of code must save."""
    channels, depth = filters.weights.shape
    wide = not block and channels >= 4 and (channels % 4 in (0, 3) or channels > 12)
    shared = bool((filters.scalings == filters.scalings[0]).all())
    shape = Product(depth, channels, block, tile, 4 if wide else 2, shared, filters.output)
    tiles = shape.groups * -(-pixels // tile)
    code_per_step = 4 * (tile * (1 + shape.tile_channels) + 3 * shape.tile_channels // 2)

    def cost(unroll: int) -> float:
        trips, rest = _split(shape._replace(unroll=unroll))
        code = code_per_step * (rest + (unroll if trips else 0))
        overflow = 1e9 * max(code - _MAX_UNROLLED_BYTES, 0)
        return tiles * (trips + bool(trips)) * _LOOP_CYCLES + code * byte_cycles + overflow

    return shape._replace(unroll=min(range(2, 64, 1 if block else 2), key=cost))


def _split(shape: Product) -> tuple[int, int]:
    """The trips of the inner loop, and the steps that come after it."""
    whole = shape.steps if shape.block else shape.depth // 4 * 2
    trips = whole // shape.unroll if whole >= 2 * shape.unroll else 0
    return trips, shape.steps - trips * shape.unroll


def pack(shape: Product, filters: Filters, order: list[int]) -> Array:
    """The words that the routine reads, in turn. `order` lists the inputs as the steps take them.

    Each group of channels has biases, weights and scalings; a shared scaling comes first of all.
    A last group that would be short goes back over some channels instead.
    """
    size = shape.tile_channels
    starts = np.minimum(np.arange(shape.groups) * size, max(shape.channels - size, 0))
    members = np.minimum(starts[:, None] + np.arange(size), shape.channels - 1)
    weights = np.pad(filters.weights[:, order], ((0, 0), (0, shape.depth % 2)))[members]
    # Bytes 0 and 2 of a word are one channel's pair, and bytes 1 and 3 the next one's.
    words = weights.reshape(shape.groups, size // 2, 2, shape.steps, 2).transpose(0, 3, 1, 4, 2)
    parts = [
        filters.biases[members],
        np.ascontiguousarray(words).reshape(shape.groups, -1).view("<i4"),
        filters.scalings[members][:, :, : shape.scaling_bytes // 4].reshape(shape.groups, -1),
    ]
    shared = filters.scalings[0] if shape.shared_scaling else filters.scalings[0, :0]
    return np.concatenate([shared, np.hstack(parts).reshape(-1)])


@cache
def multiply_routine(shape: Product) -> Assembled:
    return _Writer(shape).write()


class _Writer:
    """routine(columns, outputs, packed weights, end of the first step's columns)"""

    def __init__(self, shape: Product) -> None:
        self.shape, self.asm = shape, Assembler()
        self.x, self.out, self.w = (Pointer(self.asm, value) for value in self.asm.arguments[:3])
        self.x_step = 4 * shape.block or 2
        self.shared: list[Address] = []

    def write(self) -> Assembled:
        asm, shape, size = self.asm, self.shape, self.shape.tile_channels
        tiles = shape.block // shape.tile_pixels or 1
        group_bytes = size * (4 + shape.scaling_bytes) + shape.steps * shape.step_bytes
        if shape.shared_scaling:
            words = range(shape.output.words)
            self.shared = [asm.spill(asm.op("ldr", self.w.at(4 * n))) for n in words]
            self.w.advance(4 * len(words))
        if tiles > 1:
            x_end, x_start = asm.spill(asm.arguments[3]), asm.spill(self.x.value)
        last_out = asm.spill(asm.add(self.out.value, max(shape.channels - size, 0)))
        channels_left = asm.spill(asm.constant(shape.channels))
        with asm.loop(shape.groups, "bgt"):
            left = asm.add(asm.op("ldr", channels_left), -size)
            asm.do("str", left, channels_left)
            back = asm.op("bic", left, left, "asr #31")
            self.out = Pointer(asm, asm.op("sub", asm.op("ldr", last_out), back))
            if tiles > 1:
                self.x = Pointer(asm, asm.op("ldr", x_start))
                with asm.loop(tiles):
                    sums, done = self._sums()
                    self.x.advance(4 * shape.tile_pixels - done * self.x_step)
                    asm.do("cmp", self.x.value, asm.op("ldr", x_end))
                    self._store(sums, done)
                    self.out.advance(shape.tile_pixels * shape.channels)
                    self.w.advance(-done * shape.step_bytes)
                self.w.advance(group_bytes)
                asm.do("cmp", asm.op("ldr", channels_left), 0)
            else:
                sums, done = self._sums()
                self.x.advance(-done * self.x_step)
                asm.do("cmp", asm.op("ldr", channels_left), 0)
                self._store(sums, done)
                self.w.advance(group_bytes - done * shape.step_bytes)
        tile = f"{shape.tile_pixels} x {size}"
        return asm.finish("multiply", f"{shape.depth} inputs to {shape.channels}, in {tile} tiles")

    def _sums(self) -> tuple[list[list[Value]], int]:
        """The tile's sums by channel and pixel, and the steps by which the pointers moved on."""
        asm, shape = self.asm, self.shape
        trips, rest = _split(shape)
        channels, pixels = range(shape.tile_channels), range(shape.tile_pixels)
        if trips:
            sums = [[asm.op("ldr", self.w.at(4 * c)) for _ in pixels] for c in channels]
            with repeat(asm, trips, self.w, shape.unroll * shape.step_bytes):
                self._steps(sums, shape.unroll, 2 * shape.unroll)
                self.x.advance(shape.unroll * self.x_step)
                self.w.advance(shape.unroll * shape.step_bytes)
        else:
            sums = [[asm.op("ldr", self.w.at(4 * c))] * len(pixels) for c in channels]
        done = trips * shape.unroll
        self._steps(sums, rest, shape.depth - 2 * done)
        return sums, done

    def _steps(self, sums: list[list[Value]], count: int, depth: int) -> None:
        asm, shape = self.asm, self.shape
        inputs = self._columns(count) if shape.block else self._bytes(depth)
        for step in range(count):
            pairs: list[Value] = []
            for word in range(shape.tile_channels // 2):
                offset = 4 * (shape.tile_channels + word) + step * shape.step_bytes
                weights = asm.op("ldr", self.w.at(offset))
                even, odd = asm.op("sxtb16", weights), None
                for pixel in range(shape.tile_pixels):
                    pairs += [] if word else [next(inputs)]
                    self._accumulate(sums[2 * word], pixel, even, pairs[pixel])
                    odd = odd or asm.op("sxtb16", weights, "ror #8")
                    self._accumulate(sums[2 * word + 1], pixel, odd, pairs[pixel])

    def _accumulate(self, sums: list[Value], pixel: int, weights: Value, pair: Value) -> None:
        # A channel's sums all start out as the one register that holds its bias.
        own = sums[pixel] if sums.count(sums[pixel]) == 1 else None
        sums[pixel] = self.asm.op("smlad", weights, pair, sums[pixel], into=own)

    def _columns(self, steps: int) -> Iterator[Value]:
        for step in range(steps):
            for pixel in range(self.shape.tile_pixels):
                yield self.asm.op("ldr", self.x.at(step * self.x_step + 4 * pixel))

    def _bytes(self, depth: int) -> Iterator[Value]:
        asm, whole = self.asm, depth // 4 * 4
        for offset in range(0, whole, 4):
            word = asm.op("ldr", self.x.at(offset))
            yield asm.op("sxtb16", word)
            yield asm.op("sxtb16", word, "ror #8")
        for offset in range(whole, depth, 2):
            pair = asm.op("ldrsb", self.x.at(offset))
            if offset + 1 < depth:
                pair = asm.op("pkhbt", pair, asm.op("ldrsb", self.x.at(offset + 1)), "lsl #16")
            yield pair

    def _store(self, sums: list[list[Value]], done: int) -> None:
        shape = self.shape
        scalings = 4 * shape.tile_channels + (shape.steps - done) * shape.step_bytes
        stored = range(min(shape.tile_channels, shape.channels))

        def word(channel: int, index: int) -> Address:
            if shape.shared_scaling:
                return self.shared[index]
            return self.w.at(scalings + channel * shape.scaling_bytes + 4 * index)

        for channels in [stored] if shape.shared_scaling else [[c] for c in stored]:
            tile = [(c, pixel) for c in channels for pixel in range(shape.tile_pixels)]
            store_outputs(
                self.asm,
                shape.output,
                partial(word, channels[0]),
                [sums[c][pixel] for c, pixel in tile],
                [partial(self.out.at, pixel * shape.channels + c) for c, pixel in tile],
            )
