"""What the TFLite quantization specification says of each operator.

Only operators with integer kernels in both LiteRT and TFLite Micro are listed, or in LiteRT where
TFLite Micro has no kernel at all. Any other stays in float.
"""

from math import inf
from typing import NamedTuple

from recipe_runner.quantization.integers import Grid
from recipe_runner.quantization.network import EVERYTHING, Range, Role
from recipe_runner.quantization.ranges import SIGMOID_RANGE

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


class Rule(NamedTuple):
    role: Role
    int8_version: int
    int16_version: int | None = None
    """None where there is no kernel for int16."""
    responds_to: Range = EVERYTHING
    int8_output: Grid | None = None
    """The only output grid that its int8 kernel takes."""


_PROBABILITY = Grid(1 / 256, -128)
_UNIT = Grid(1 / 128, 0)
INT16_FIXED_OUTPUT = Grid(1 / 32768, 0)

RULES = {
    "CONV_2D": Rule(Role.WEIGHTED, 3, 4),
    "DEPTHWISE_CONV_2D": Rule(Role.WEIGHTED, 3, 5),
    "FULLY_CONNECTED": Rule(Role.WEIGHTED, 4, 7),
    "TRANSPOSE_CONV": Rule(Role.WEIGHTED, 2, 5),
    "BATCH_MATMUL": Rule(Role.WEIGHTED, 2, 3),
    LSTM: Rule(Role.WEIGHTED, 1),
    "RESHAPE": Rule(Role.MOVES, 1, 1),
    "SQUEEZE": Rule(Role.MOVES, 1, 1),
    "EXPAND_DIMS": Rule(Role.MOVES, 1, 1),
    "TRANSPOSE": Rule(Role.MOVES, 2, 5),
    "SLICE": Rule(Role.MOVES, 2, 4),
    "STRIDED_SLICE": Rule(Role.MOVES, 2, 2),
    "SPLIT": Rule(Role.MOVES, 2, 4),
    "SPLIT_V": Rule(Role.MOVES, 2, 2),
    "PACK": Rule(Role.MOVES, 2, 3),
    "UNPACK": Rule(Role.MOVES, 2, 4),
    "CONCATENATION": Rule(Role.MOVES, 2, 3),
    "PAD": Rule(Role.MOVES, 2, 3),
    "PADV2": Rule(Role.MOVES, 2, 3),
    "MIRROR_PAD": Rule(Role.MOVES, 2),
    "GATHER": Rule(Role.MOVES, 2, 4),
    "GATHER_ND": Rule(Role.MOVES, 1),
    "BROADCAST_TO": Rule(Role.MOVES, 3, 3),
    "DEPTH_TO_SPACE": Rule(Role.MOVES, 2),
    "SPACE_TO_DEPTH": Rule(Role.MOVES, 2),
    "BATCH_TO_SPACE_ND": Rule(Role.MOVES, 2),
    "SPACE_TO_BATCH_ND": Rule(Role.MOVES, 2),
    "RESIZE_NEAREST_NEIGHBOR": Rule(Role.MOVES, 2, 4),
    "RESIZE_BILINEAR": Rule(Role.POOLS, 2),
    "AVERAGE_POOL_2D": Rule(Role.POOLS, 2, 3),
    "MAX_POOL_2D": Rule(Role.POOLS, 2, 3),
    "MAXIMUM": Rule(Role.POOLS, 2, 4),
    "MINIMUM": Rule(Role.POOLS, 2, 4),
    "REDUCE_MAX": Rule(Role.POOLS, 2),
    "REDUCE_MIN": Rule(Role.POOLS, 2),
    "RELU6": Rule(Role.POOLS, 2, 3, Range(0, 6)),  # TFLite Micro clamps and does not rescale
    "RELU": Rule(Role.OTHER, 2, 3, Range(0, inf)),
    "LEAKY_RELU": Rule(Role.OTHER, 2, 2),
    "PRELU": Rule(Role.OTHER, 1),
    "HARD_SWISH": Rule(Role.OTHER, 1, None, Range(-3, inf)),
    "ELU": Rule(Role.OTHER, 1),
    "GELU": Rule(Role.OTHER, 2, None, Range(-4, inf)),
    "ADD": Rule(Role.OTHER, 2, 3),
    "SUB": Rule(Role.OTHER, 2, 5),
    "MUL": Rule(Role.PRODUCT, 2, 4),
    "SQUARED_DIFFERENCE": Rule(Role.OTHER, 2),
    "RSQRT": Rule(Role.OTHER, 2, 3),
    "ABS": Rule(Role.OTHER, 2, 3),
    "MEAN": Rule(Role.OTHER, 2, 3),
    "SUM": Rule(Role.OTHER, 2, 2),
    "ARG_MAX": Rule(Role.OTHER, 2),
    "ARG_MIN": Rule(Role.OTHER, 2),
    "SHAPE": Rule(Role.OTHER, 1, 1, Range(0, 0)),
    "LOGISTIC": Rule(Role.SIGMOID, 2, 3, SIGMOID_RANGE, _PROBABILITY),
    "TANH": Rule(Role.OTHER, 2, 3, Range(-4, 4), _UNIT),
    "SOFTMAX": Rule(Role.OTHER, 2, 3, int8_output=_PROBABILITY),
    "LOG_SOFTMAX": Rule(Role.OTHER, 2, int8_output=Grid(16 / 256, 127)),
    "L2_NORMALIZATION": Rule(Role.OTHER, 2, int8_output=_UNIT),
}


class Filter(NamedTuple):
    """Where a layer with constant weights keeps its operands. The weights are input 1."""

    data: int
    bias: int
    output_axis: int


FILTERS = {
    "CONV_2D": Filter(0, 2, 0),
    "DEPTHWISE_CONV_2D": Filter(0, 2, 3),
    "FULLY_CONNECTED": Filter(0, 2, 0),
    "TRANSPOSE_CONV": Filter(2, 3, 0),
}
