"""Conversion to and from blocks of values that share a scale, and the two operators that do only that."""

import math
from collections.abc import Iterator

import numpy as np

from workers.dtypes import (
    BF16,
    BLOCK_SCALED,
    BLOCK_SIZE,
    F8E4M3,
    F8UE8M0,
    F32,
    DType,
    get_scale_shape,
)
from workers.error_bounds import BlockScaled, Exact, FromBlock, Precision
from workers.ops.attributes import SCALE_BLOCK_SIZE
from workers.ops.context import NodeContext
from workers.ops.pointwise import check_output_shape
from workers.ops.shape_rules import infer_same_shape
from workers.ops.shared_rules import describe_partial_block, describe_scale_mismatch
from workers.ops.table import PRO_FP, Operand, Shape, TypeSignature, error_if, op
from workers.ops.type_signatures import make_type_signature
from workers.values import Scaled, Value, view_bits, widen_value

SCALE_BIAS = 127
SCALE_NAN = 0xFF


def split_into_blocks(x: np.ndarray, element: DType, wide_type: type = np.float64) -> Scaled:
    """The spec's scales, and the values divided by them in `wide_type`, not yet rounded."""
    single = widen_value(x, np.float32).reshape(-1)
    # Magnitudes order as their bit patterns do, with NaN last.
    largest = np.maximum.reduceat(view_bits(single) & 0x7FFFFFFF, np.arange(0, single.size, BLOCK_SIZE))
    # Anything below `limit` rounds to a finite element. So does `limit` itself in FP8E4M3, as a tie to even.
    limit = element.max + 2.0 ** (math.floor(math.log2(element.max)) - element.fraction_bits - 1)
    ratio = widen_value(largest.view(np.float32)) / limit
    fraction, exponent = np.frexp(ratio)
    if element is F8E4M3:
        exponent -= fraction == 0.5
    patterns = np.where(ratio == 0, 0, (exponent + SCALE_BIAS).clip(0, 2 * SCALE_BIAS))
    scales = np.where(np.isfinite(ratio), patterns, SCALE_NAN).astype(np.uint8).view(F8UE8M0.storage)
    values = single.reshape(-1, BLOCK_SIZE) * (1 / widen_value(scales, wide_type))[:, None]
    return Scaled(values.reshape(x.shape), scales.reshape(*x.shape[:-1], -1))


def get_block_cast_precision(element: DType) -> BlockScaled:
    return BlockScaled(2 if element is F8E4M3 else 1)


def get_layout_precision(context: NodeContext, *_: Value) -> Precision:
    """Of an operator that moves data. It may widen block-scaled values, and quantize them again."""
    element = context.output.dtype.element
    return Exact(rescaled_rule=get_block_cast_precision(element) if element else None)


def expand_scales(scales: np.ndarray) -> np.ndarray:
    return widen_value(scales).repeat(BLOCK_SIZE, axis=-1)


def _iter_signatures() -> Iterator[TypeSignature]:
    for element in BLOCK_SCALED:
        for plain in (BF16, F32):
            extensions = make_type_signature(plain, element=BLOCK_SCALED[element]).extensions
            yield TypeSignature({"element": element, "plain": plain}, (PRO_FP,), extensions, since=(1, 1))


@error_if("unknown_block_size_enum", any_rank=True)
def check_block_size_known(context: NodeContext) -> str | None:
    if (size := context.get_attribute(SCALE_BLOCK_SIZE)) != BLOCK_SIZE:
        return f"block_size is {size}, but must be {BLOCK_SIZE}"
    return None


@error_if("wrong_block_size_dimension", needs=[check_block_size_known])
def check_whole_blocks(context: NodeContext) -> str | None:
    return describe_partial_block("input_data", context.input)


@error_if("rank_mismatch", any_rank=True)
def check_ranks_match(context: NodeContext) -> str | None:
    tensors = (*context.inputs, *context.outputs)
    if len({tensor.rank for tensor in tensors}) > 1:
        return f"{', '.join(map(str, tensors))} must have one rank"
    return None


def infer_block_scaled_shapes(context: NodeContext) -> list[Shape]:
    return [context.input.shape, get_scale_shape(context.input.shape)]


@error_if(
    "scale_shape_mismatch", needs=[check_ranks_match, check_whole_blocks], arm=["InputDimensionMismatch"]
)
def check_scale_shape(context: NodeContext) -> str | None:
    scales = (
        context.get_operand_type("input_scale") if context.has_operand("input_scale") else context.outputs[1]
    )
    return describe_scale_mismatch("input_data", context.input, scales)


RULES = (
    check_block_size_known,
    check_whole_blocks,
    check_ranks_match,
    check_scale_shape,
    check_output_shape,
)


@op(
    "CAST_FROM_BLOCK_SCALED",
    inputs=(Operand("input_data", "element", (1, None)), Operand("input_scale", F8UE8M0, (1, None))),
    outputs=(Operand("output_data", "plain", (1, None)),),
    types=_iter_signatures,
    attributes=[SCALE_BLOCK_SIZE],
    infer_shapes=infer_same_shape,
    checks=RULES,
    precision=FromBlock(),
    bound=lambda context, values, scales: expand_scales(scales),
    since=(1, 1),
)
def cast_from_block_scaled(context: NodeContext, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return widen_value(Scaled(values, scales))


@op(
    "CAST_TO_BLOCK_SCALED",
    inputs=(Operand("input_data", "plain", (1, None)),),
    outputs=(Operand("output_data", "element", (1, None)), Operand("output_scale", F8UE8M0, (1, None))),
    types=_iter_signatures,
    attributes=[SCALE_BLOCK_SIZE],
    infer_shapes=infer_block_scaled_shapes,
    checks=RULES,
    precision=lambda context, x: get_block_cast_precision(context.output.dtype),
    since=(1, 1),
)
def cast_to_block_scaled(context: NodeContext, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    blocks = split_into_blocks(x, context.output.dtype)
    return blocks.values, blocks.scales
