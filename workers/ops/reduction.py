"""REDUCE_*, ARGMAX and ARGMIN."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from workers import dtypes as t
from workers.error_bounds import Precision, ReduceProduct, Tile
from workers.errors import Unpredictable
from workers.kernels.copying import widen_contiguous
from workers.kernels.ordering import from_sort_keys, to_sort_keys, to_tie_keys
from workers.kernels.reduction import iter_reduced_tiles, make_reducer, reduce_axis
from workers.ops.attributes import ACC_TYPE, AXIS, NAN_MODE, ORDER_ZEROS
from workers.ops.axis_rules import AXIS_RULES
from workers.ops.context import NodeContext
from workers.ops.dot_products import get_dot_product_precision
from workers.ops.magnitudes import stack_values_and_magnitudes
from workers.ops.selection import get_comparison_precision
from workers.ops.shape_rules import check_rank_at_most_four, check_ranks_match, describe_shape_mismatch
from workers.ops.table import FIRST, Operand, Rule, Shape, TypeSignature, VersionBound, error_if, op
from workers.ops.type_signatures import FLOATS, FP8, INTEGERS, make_type_signature, make_type_signatures
from workers.tiling import TILE_ELEMENTS
from workers.values import widen_value


def _get_chunk_size(x: np.ndarray) -> int:
    """The number of elements of `x` that take the memory of two float64 tiles."""
    return TILE_ELEMENTS * 16 // x.itemsize


def _get_axis_length(context: NodeContext) -> int:
    return context.input.shape[context.get_attribute(AXIS)]


@error_if("shape_of_axis_not_one", needs=AXIS_RULES, any_rank=True)
def check_reduced_axis_is_one(context: NodeContext) -> str | None:
    axis = context.get_attribute(AXIS)
    if axis < context.output.rank and context.output.shape[axis] != 1:
        return f"output is {context.output}, but the reduced axis {axis} must have length 1"
    return None


def infer_reduced_shape(context: NodeContext) -> list[Shape]:
    axis, shape = context.get_attribute(AXIS), context.input.shape
    return [(*shape[:axis], 1, *shape[axis + 1 :])]


@error_if("reduced_shape_mismatch", needs=(check_ranks_match, check_reduced_axis_is_one))
def check_reduced_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(context, f"reducing {context.input} on axis {context.get_attribute(AXIS)}")


INPUT = (Operand("input", "t", (1, None)),)
REDUCE_RULES = (
    replace(check_rank_at_most_four, before=(0, 80, 1)),
    *AXIS_RULES,
    check_ranks_match,
    check_reduced_axis_is_one,
    check_reduced_shape,
)
declare_reduction = partial(
    op,
    inputs=INPUT,
    outputs=(Operand("output", "t", (1, None)),),
    attributes=(AXIS,),
    infer_shapes=infer_reduced_shape,
    checks=REDUCE_RULES,
)
declare_extremum = partial(
    declare_reduction, types=make_type_signatures(*INTEGERS, t.I64, *FLOATS), attributes=(AXIS, NAN_MODE)
)


@declare_reduction("REDUCE_ALL", types=make_type_signatures(t.BOOL))
@declare_reduction("REDUCE_ANY", types=make_type_signatures(t.BOOL))
def reduce_booleans(context: NodeContext, x: np.ndarray) -> np.ndarray:
    ufunc = np.logical_and if context.op == "REDUCE_ALL" else np.logical_or
    return reduce_axis(x, context.get_attribute(AXIS), make_reducer(ufunc), _get_chunk_size(x), np.bool_)


@declare_extremum("REDUCE_MAX")
@declare_extremum("REDUCE_MIN")
def reduce_extremum(context: NodeContext, x: np.ndarray) -> np.ndarray:
    dtype, is_max = context.input.dtype, context.op == "REDUCE_MAX"
    nan_is_high = is_max == (context.get_attribute(NAN_MODE) != "IGNORE")
    fold = make_reducer(
        np.maximum if is_max else np.minimum, lambda chunk: to_sort_keys(chunk, dtype, nan_is_high)
    )

    def reduce_chunks(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
        return from_sort_keys(fold(chunks, axis), dtype, nan_is_high)

    return reduce_axis(x, context.get_attribute(AXIS), reduce_chunks, _get_chunk_size(x), x.dtype)


def _multiply_in_order(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
    """In the spec's order: an overflow in one chunk times an underflow in the next would be NaN."""
    total = None
    for chunk in chunks:
        if total is not None:
            chunk.swapaxes(axis, 0)[:1] *= total.swapaxes(axis, 0)
        total = np.multiply.reduce(chunk, axis, keepdims=True)
    assert total is not None
    return np.asarray(total)


def _multiply_pairwise(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
    """Along the innermost axis, numpy's sequential product is bound by latency. The chunks may be strided."""

    def multiply_halves(chunk: np.ndarray) -> np.ndarray:
        while axis == -1 and (half := chunk.shape[-1] // 2) >= 100:
            first, middle, last = chunk[..., :half], chunk[..., half:-half], chunk[..., -half:]
            # Only the input is FP32, and it must not be overwritten.
            chunk = np.multiply(first, last, out=None if first.dtype == np.float32 else first, dtype=float)
            if middle.size:
                chunk[..., :1] *= middle
        return widen_contiguous(chunk)

    return make_reducer(np.multiply, multiply_halves)(chunks, axis)


def compute_product_bound(context: NodeContext, x: np.ndarray) -> np.ndarray | None:
    """From 1.1 on, the greatest magnitude that a partial product can reach in any order."""
    if context.version < (1, 1):
        return None
    reduce_chunks = make_reducer(np.multiply, lambda chunk: np.maximum(np.abs(widen_value(chunk)), 1))
    return reduce_axis(x, context.get_attribute(AXIS), reduce_chunks, TILE_ELEMENTS, np.float64)


@declare_reduction(
    "REDUCE_PRODUCT",
    types=make_type_signatures(*FLOATS),
    precision=lambda context, x: ReduceProduct(_get_axis_length(context)),
    bound=compute_product_bound,
)
def reduce_product(context: NodeContext, x: np.ndarray) -> np.ndarray:
    axis = context.get_attribute(AXIS)
    if x.dtype == np.float32 and x.flags.c_contiguous and math.prod(x.shape[axis + 1 :]) >= 16:
        return np.multiply.reduce(x, axis, np.float64, keepdims=True)  # row by row: the spec's order
    # Where no partial product can come near float64's limits, any order is accurate.
    is_order_free = x.dtype == np.float32 and float(max(x.max(), -x.min())) < 2.0 ** min(
        800 / _get_axis_length(context), 127
    )
    if is_order_free:
        return reduce_axis(x, axis, _multiply_pairwise, _get_chunk_size(x), np.float64, np.asarray)
    return reduce_axis(x, axis, _multiply_in_order, _get_chunk_size(x), np.float64, widen_contiguous)


def _sum_with_overflow_check(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
    """Every running sum has to fit, not only the last."""
    total = None
    for chunk in chunks:
        if total is not None:
            chunk = np.concatenate([total, chunk], axis)
        if _get_max_magnitude(chunk) * chunk.shape[axis] > np.iinfo(chunk.dtype).max:
            running = chunk.cumsum(axis, chunk.dtype)
            # An addition has wrapped if its result differs in sign from both its operands.
            if ((running ^ chunk) & (running ^ (running - chunk))).min() < 0:
                raise Unpredictable("sum_overflow", f"a running sum of REDUCE_SUM does not fit {chunk.dtype}")
        total = np.add.reduce(chunk, axis, chunk.dtype.type, keepdims=True)
    assert total is not None
    return total


def _get_max_magnitude(x: np.ndarray) -> int:
    return max(int(x.max()), -int(x.min()))


def iter_sum_tiles(context: NodeContext, x: np.ndarray) -> Iterator[Tile]:
    reduce_chunks = make_reducer(np.add, partial(stack_values_and_magnitudes, context))
    for index, (reference, bound) in iter_reduced_tiles(
        x, context.get_attribute(AXIS), reduce_chunks, TILE_ELEMENTS
    ):
        yield Tile(0, index, reference, bound)


def get_reduce_sum_precision(context: NodeContext, x: np.ndarray) -> Precision:
    if context.input.dtype is t.BF16:
        context = replace(context, attrs={**context.attrs, ACC_TYPE.name: t.F32})
    return get_dot_product_precision(context, _get_axis_length(context))


@declare_reduction(
    "REDUCE_SUM",
    types=make_type_signatures(t.I32, t.I64, *FLOATS),
    precision=get_reduce_sum_precision,
    tiles=iter_sum_tiles,
)
def reduce_sum(context: NodeContext, x: np.ndarray) -> np.ndarray:
    axis = context.get_attribute(AXIS)
    if context.input.dtype.is_float:
        return reduce_axis(x, axis, make_reducer(np.add), 2 * TILE_ELEMENTS, np.float64, widen_contiguous)
    is_safe = _get_max_magnitude(x) * _get_axis_length(context) <= context.input.dtype.max
    return reduce_axis(
        x, axis, make_reducer(np.add) if is_safe else _sum_with_overflow_check, _get_chunk_size(x), x.dtype
    )


def infer_index_shape(context: NodeContext) -> list[Shape]:
    axis, shape = context.get_attribute(AXIS), context.input.shape
    return [shape[:axis] + shape[axis + 1 :]]


def _make_index_rules(name: str) -> tuple[Rule, ...]:
    def check_rank(context: NodeContext) -> str | None:
        if context.output.rank != context.input.rank - 1:
            return f"output is {context.output}, but must have one axis fewer than input {context.input}"
        return None

    def check_shape(context: NodeContext) -> str | None:
        return describe_shape_mismatch(context, f"{context.input} without axis {context.get_attribute(AXIS)}")

    rank_rule = Rule(f"{name}_output_rank_mismatch", check_rank, any_rank=True)
    shape_rule = Rule(f"{name}_output_shape_mismatch", check_shape, (*AXIS_RULES, rank_rule))
    return *AXIS_RULES, rank_rule, shape_rule


def _iter_index_signatures(*extensions: str, since: VersionBound = FIRST) -> Iterator[TypeSignature]:
    for index, dtypes in ((t.I32, (t.I8, t.I16)), (t.I64, (*INTEGERS, t.I64))):
        for dtype in (*dtypes, *FLOATS, *FP8):
            int16 = ("EXT-INT16",) if dtype is t.I16 else ()
            yield make_type_signature(dtype, *extensions, *int16, since=since, index=index)


declare_index_reduction = partial(
    op,
    inputs=INPUT,
    outputs=(Operand("output", "index"),),
    attributes=(AXIS, NAN_MODE),
    infer_shapes=infer_index_shape,
    precision=get_comparison_precision,
)


@declare_index_reduction(
    "ARGMAX",
    types=_iter_index_signatures,
    checks=(replace(check_rank_at_most_four, before=(0, 70)), *_make_index_rules("argmax")),
)
@declare_index_reduction(
    "ARGMIN",
    types=partial(_iter_index_signatures, "EXT-ARGMIN", since=(1, 1)),
    checks=_make_index_rules("argmin"),
    since=(1, 1),
)
def find_first_extremum(context: NodeContext, x: np.ndarray) -> np.ndarray:
    dtype, is_max = context.input.dtype, context.op == "ARGMAX"
    nan_is_high = is_max == (context.get_attribute(NAN_MODE) != "IGNORE")
    ufunc, is_better = (np.maximum, np.greater) if is_max else (np.minimum, np.less)
    order_zeros = context.get_attribute(ORDER_ZEROS)

    def reduce_chunks(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
        parts = (
            _find_first_best_key(to_tie_keys(chunk, dtype, nan_is_high, order_zeros), axis, ufunc)
            for chunk in chunks
        )
        best, index, processed_count = next(parts)
        for other, other_index, length in parts:
            index = np.where(is_better(other, best), other_index + np.int64(processed_count), index)
            best, processed_count = ufunc(best, other), processed_count + length
        return index

    indices = reduce_axis(
        x, context.get_attribute(AXIS), reduce_chunks, _get_chunk_size(x), context.output.dtype.storage
    )
    return indices.reshape(context.output.shape)


def _find_first_best_key(keys: np.ndarray, axis: int, ufunc: np.ufunc) -> tuple[np.ndarray, np.ndarray, int]:
    """The best key along `axis`, the index of its first occurrence, and the length of the axis."""
    length = keys.shape[axis]
    if axis == -1:
        index = (np.argmax if ufunc is np.maximum else np.argmin)(keys, -1, keepdims=True)
        return np.take_along_axis(keys, index, -1), index, length
    # np.argmax would transpose the keys, and then run a short loop for each output.
    best = ufunc.reduce(keys, axis, keepdims=True)
    countdown = np.arange(length, dtype=np.min_scalar_type(length))[::-1].reshape(-1, *[1] * (-1 - axis))
    return best, length - 1 - ((keys == best).view(np.uint8) * countdown).max(axis, keepdims=True), length
