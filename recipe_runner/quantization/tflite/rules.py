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
    int16_version: int | None = None
    """The operator's version with int16 activations; None where it has no such kernel."""
    responds_to: Range = EVERYTHING
    int8_output: Grid | None = None
    """The only output grid that its int8 kernel takes."""


_PROBABILITY = Grid(1 / 256, -128)
_UNIT = Grid(1 / 128, 0)
INT16_FIXED_OUTPUT = Grid(1 / 32768, 0)

RULES = {
    "CONV_2D": Rule(Role.WEIGHTED, 4),
    "DEPTHWISE_CONV_2D": Rule(Role.WEIGHTED, 5),
    "FULLY_CONNECTED": Rule(Role.WEIGHTED, 7),
    "TRANSPOSE_CONV": Rule(Role.WEIGHTED, 5),
    "BATCH_MATMUL": Rule(Role.WEIGHTED, 3),
    LSTM: Rule(Role.WEIGHTED),
    "RESHAPE": Rule(Role.MOVES, 1),
    "SQUEEZE": Rule(Role.MOVES, 1),
    "EXPAND_DIMS": Rule(Role.MOVES, 1),
    "TRANSPOSE": Rule(Role.MOVES, 5),
    "SLICE": Rule(Role.MOVES, 4),
    "STRIDED_SLICE": Rule(Role.MOVES, 2),
    "SPLIT": Rule(Role.MOVES, 4),
    "SPLIT_V": Rule(Role.MOVES, 2),
    "PACK": Rule(Role.MOVES, 3),
    "UNPACK": Rule(Role.MOVES, 4),
    "CONCATENATION": Rule(Role.MOVES, 3),
    "PAD": Rule(Role.MOVES, 3),
    "PADV2": Rule(Role.MOVES, 3),
    "MIRROR_PAD": Rule(Role.MOVES),
    "GATHER": Rule(Role.MOVES),
    "GATHER_ND": Rule(Role.MOVES),
    "BROADCAST_TO": Rule(Role.MOVES, 3),
    "DEPTH_TO_SPACE": Rule(Role.MOVES),
    "SPACE_TO_DEPTH": Rule(Role.MOVES),
    "BATCH_TO_SPACE_ND": Rule(Role.MOVES),
    "SPACE_TO_BATCH_ND": Rule(Role.MOVES),
    "RESIZE_NEAREST_NEIGHBOR": Rule(Role.MOVES, 4),
    "RESIZE_BILINEAR": Rule(Role.POOLS),
    "AVERAGE_POOL_2D": Rule(Role.POOLS, 3),
    "MAX_POOL_2D": Rule(Role.POOLS, 3),
    "MAXIMUM": Rule(Role.POOLS, 4),
    "MINIMUM": Rule(Role.POOLS, 4),
    "REDUCE_MAX": Rule(Role.POOLS),
    "REDUCE_MIN": Rule(Role.POOLS),
    "RELU6": Rule(Role.POOLS, 3, Range(0, 6)),  # TFLite Micro clamps and does not rescale
    "RELU": Rule(Role.OTHER, 3, Range(0, inf)),
    "LEAKY_RELU": Rule(Role.OTHER, 2),
    "PRELU": Rule(Role.OTHER),
    "HARD_SWISH": Rule(Role.OTHER, None, Range(-3, inf)),
    "ELU": Rule(Role.OTHER),
    "GELU": Rule(Role.OTHER, None, Range(-4, inf)),
    "ADD": Rule(Role.OTHER, 3),
    "SUB": Rule(Role.OTHER, 5),
    "MUL": Rule(Role.PRODUCT, 4),
    "SQUARED_DIFFERENCE": Rule(Role.OTHER),
    "RSQRT": Rule(Role.OTHER, 3),
    "ABS": Rule(Role.OTHER, 3),
    "MEAN": Rule(Role.OTHER, 3),
    "SUM": Rule(Role.OTHER, 2),
    "ARG_MAX": Rule(Role.OTHER),
    "ARG_MIN": Rule(Role.OTHER),
    "SHAPE": Rule(Role.OTHER, 1, Range(0, 0)),
    "LOGISTIC": Rule(Role.SIGMOID, 3, SIGMOID_RANGE, _PROBABILITY),
    "TANH": Rule(Role.OTHER, 3, Range(-4, 4), _UNIT),
    "SOFTMAX": Rule(Role.OTHER, 3, int8_output=_PROBABILITY),
    "LOG_SOFTMAX": Rule(Role.OTHER, int8_output=Grid(16 / 256, 127)),
    "L2_NORMALIZATION": Rule(Role.OTHER, int8_output=_UNIT),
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
