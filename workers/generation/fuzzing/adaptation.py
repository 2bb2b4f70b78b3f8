"""Fits the single-operator case generators to the tensors of a graph.

A node is drawn around one data operand, its anchor, which is an existing tensor or a new source.
"""

import math
from typing import Any

import numpy as np

from workers.builder.single_node import SingleNodeGraph, create_constant
from workers.data.dot_product_sets import DOT_PRODUCT_OPERATORS, FFTS
from workers.data.seeded import SeededRandom
from workers.dtypes import BOOL, I8, I16, I32, I48
from workers.generation.cases.common import require
from workers.generation.cases.pointwise import BROADCASTING, COMPARISONS
from workers.generation.fuzzing.search_space import DOUBLE_ROUND, Port, SearchSpace
from workers.generation.fuzzing.shapes import draw_dimension, draw_shape
from workers.generation.fuzzing.traced_block import MAX_TENSOR_SIZE, MIN_PEAK, TracedTensor
from workers.ops.table import Shape
from workers.values import widen_value

CONVOLUTIONS = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
MAX_FACTOR_PEAK = 32.0  # keeps the partial sums of an FP16 accumulator finite
MIN_LOCAL_BOUND_FFT_SIZE = 64  # in a smaller FFT, the rounding of a zero coefficient can exceed a local bound


def draw_request(
    port: Port, shape: Shape, anchor: TracedTensor | None, space: SearchSpace, random: SeededRandom
) -> tuple[Shape, dict[str, Any]]:
    """The first input's shape and the attributes with which the operand at `port` has `shape`."""
    op, index = port.op, port.operand_index
    attrs: dict[str, Any] = {}
    if op in BROADCASTING and random.draw_boolean(0.3):
        shape = tuple(random.draw_choice((1, 2, 3, 5)) if size == 1 else size for size in shape)
    elif op in FFTS:
        require(all(size.bit_count() == 1 for size in shape[1:]), "a height and width that are powers of two")
        attrs = {} if math.prod(shape[1:]) >= MIN_LOCAL_BOUND_FFT_SIZE else {"local_bound": False}
    elif op in CONVOLUTIONS:
        return _draw_convolution_request(op, index, shape, random)
    elif op == "MATMUL":
        size = draw_dimension(random, max(MAX_TENSOR_SIZE // 2 // shape[0] // max(shape[1:]), 1))
        return ((shape[0], size, shape[1]), {"columns": shape[2]}) if index else (shape, {"columns": size})
    elif op == "GATHER" and anchor and index:
        require(0 <= anchor.low <= anchor.high < 128, "small indices")
        return (shape[0], int(anchor.high) + random.draw_integer(1, 3), draw_dimension(random, 9)), {
            "rows": shape[1]
        }
    elif op == "SCATTER" and index:
        return (shape[0], shape[1] + random.draw_integer(0, 4), shape[2]), {"rows": shape[1]}
    elif op == "MUL" and port.types["in"] is I32 and anchor:
        attrs["shift"] = random.draw_choice((0, random.draw_integer(1, int(anchor.peak).bit_length() + 16)))
    elif op == "RESCALE":
        source = port.types["in"]
        is_double = source is not I48 and DOUBLE_ROUND not in space.excluded and random.draw_boolean()
        attrs["rounding_mode"] = "DOUBLE_ROUND" if is_double else "SINGLE_ROUND"
        if anchor and source is not I8:
            bits = int(anchor.peak).bit_length() + (1 if anchor.is_exact else 3)
            attrs["input_bits"] = min(max(bits, 2), source.bits)
            attrs |= {"input_unsigned": False} if source is I16 and bits < 16 else {}
    return shape, attrs


def _draw_convolution_request(
    op: str, index: int, shape: Shape, random: SeededRandom
) -> tuple[Shape, dict[str, Any]]:
    is_depthwise = op == "DEPTHWISE_CONV2D"
    if index == 0:
        positions = math.prod(shape if is_depthwise else shape[:-1]) * (6 if op == "TRANSPOSE_CONV2D" else 2)
        max_filters = min(
            MAX_TENSOR_SIZE // positions, 4 if is_depthwise else MAX_TENSOR_SIZE // 9 // shape[-1]
        )
        return shape, {"filters": draw_dimension(random, max(max_filters, 1))}
    if index == 1:
        *kernel, channels, filters = shape if is_depthwise else (*shape[1:], shape[0])
        sizes = (size + random.draw_integer(0, 3) for size in kernel)
        return (1, *sizes, channels), {"kernel": tuple(kernel), "filters": filters}
    *outer, channels = draw_shape(random, 5 if op == "CONV3D" else 4, 24)
    channels, filters = (shape[0], 1) if is_depthwise else (channels, shape[0])
    return (*outer, channels), {"filters": filters, "broadcast_bias": False}


def adjust_value_ranges(case: SingleNodeGraph, port: Port, has_anchor: bool) -> None:
    """Replaces the ranges that a case generator chose for variety by those that the operator requires."""
    if case.op in (*COMPARISONS, "REDUCE_PRODUCT", "CAST"):
        for operand in case.inputs:
            dtype = operand.type.dtype
            operand.value_range = None if dtype.is_float else (dtype.min, dtype.max)
        if case.op == "CAST" and not has_anchor and not dtype.is_float and dtype is not BOOL:
            target = port.types["out"]
            limit = 1 if target is BOOL else min(target.max / 4, dtype.max) if target.is_float else dtype.max
            case[0].value_range = (-limit, limit)
    elif case.op in DOT_PRODUCT_OPERATORS and case[0].type.dtype.is_float:
        for operand in case.inputs:
            operand.value_range = (-MAX_FACTOR_PEAK, MAX_FACTOR_PEAK)


def fit_to_anchor(case: SingleNodeGraph, index: int, anchor: TracedTensor, random: SeededRandom) -> None:
    """Checks the anchor's values, and sets the attributes and operands that depend on them."""
    dtype = anchor.type.dtype
    if case.op in ("RECIPROCAL", "REDUCE_PRODUCT"):
        smallest = float(np.abs(widen_value(anchor.value)).min())
        require(smallest >= max(MIN_PEAK, 0 if anchor.is_exact else anchor.peak / 64), "values far from zero")
        if case.op == "REDUCE_PRODUCT":
            length = anchor.type.shape[case.attrs["axis"]]
            require(
                length * math.log2(max(anchor.peak, 1 / smallest)) <= 13, "partial products that fit FP16"
            )
    elif case.op == "CLAMP":
        values = np.sort(widen_value(anchor.value) if dtype.is_float else anchor.value, None).tolist()
        quarter = len(values) // 4
        low, high = values[random.draw_integer(0, quarter)], values[-1 - random.draw_integer(0, quarter)]
        if random.draw_boolean(0.3) and high > 0:  # ReLU
            low, high = type(low)(0), random.draw_choice((high, type(high)(dtype.max)))
        case.attrs.update(min_val=low, max_val=high)
    elif case.op in COMPARISONS and (case.op == "EQUAL" or random.draw_boolean()):
        # Values of the anchor, so that some pairs are equal.
        other = case[1 - index]
        shape = other.type.shape
        other.value = np.asarray(anchor.value.ravel()[random.draw_integers(0, anchor.value.size - 1, shape)])
        if shape == anchor.type.shape:
            other.value = np.where(random.draw_integers(0, 1, shape), anchor.value, other.value)
    elif case.op == "PAD" and random.draw_boolean():
        case["pad_const"] = create_constant(dtype, [0])
