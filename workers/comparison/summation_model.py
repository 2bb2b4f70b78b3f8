"""The error of conforming sums of given terms: what rounding, flushing and wider operands can explain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workers.comparison.dot_product_terms import Indices, Terms, can_gather_terms, gather_terms
from workers.comparison.interval import MAY_FLUSH
from workers.dtypes import BF16, F32, DType
from workers.interpreter.node_execution import NodeExecution
from workers.ops.context import NodeContext
from workers.values import narrow_to_dtype, widen_value

SAMPLE_TERM_COUNT = 1 << 18
MAX_SAMPLE_SIZE = 1024
MIN_SAMPLE_SIZE = 4
# A longer sum that rounds toward zero drifts past the variance limit on Appendix A's positive data.
MAX_TRUNCATING_LENGTH = 16
# FP32 products may be formed from narrower factors, as three TF32 or BF16 products.
FP32_PRODUCT_ERROR_FACTOR = 4


class SumErrors(NamedTuple):
    """One value for each selected output."""

    reference: np.ndarray
    magnitude: np.ndarray  # the sum of absolute terms
    deviation: np.ndarray  # the standard deviation of the random error
    drift: np.ndarray  # the systematic error that is possible in addition
    in_order_error: np.ndarray  # the signed error of one sum in order


def get_unit_roundoff(dtype: DType) -> float:
    return 2.0 ** (-1 - dtype.fraction_bits)


def get_accumulator_type(context: NodeContext) -> DType:
    default = F32 if context.op == "REDUCE_SUM" and context.input.dtype is BF16 else context.output.dtype
    accumulator: DType = context.attrs.get("acc_type", default)
    return accumulator


def can_model_sums(execution: NodeExecution) -> bool:
    """The spec lets an FP32 accumulator of 8-bit factors be far less precise than FP32."""
    context = execution.context
    has_narrow_factors = context.input.dtype.bits <= 8 and get_accumulator_type(context) is F32
    return can_gather_terms(execution) and not has_narrow_factors


def sample_output_indices(execution: NodeExecution) -> Indices:
    """All outputs, or a seeded sample with about SAMPLE_TERM_COUNT terms."""
    output = execution.context.output
    length = gather_terms(execution, np.unravel_index([0], output.shape)).x.size
    count = min(max(SAMPLE_TERM_COUNT // length, MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE, output.size)
    return np.unravel_index(np.random.default_rng(0).choice(output.size, count, replace=False), output.shape)


def model_sum_errors(execution: NodeExecution, indices: Indices, wider_operands: Sequence[bool]) -> SumErrors:
    """`wider_operands` tells, for each operand, whether the implementation may hold it in a wider type."""
    context, terms = execution.context, gather_terms(execution, indices)
    accumulator, output = get_accumulator_type(context), context.output.dtype
    unit, products = get_unit_roundoff(accumulator), terms.x * terms.w
    # By kernel position and by channel: correlated terms make the partial sums depend on the order.
    orders = [products.reshape(len(products), -1)]
    if min(products.shape[1:]) > 1:
        orders.append(products.swapaxes(1, 2).reshape(orders[0].shape))
    flat, length = orders[0], orders[0].shape[1]
    total, squares = flat.sum(1), _sum_squares(flat)
    reference = total + terms.bias
    partial_sums = [order.cumsum(1) for order in orders]

    # Each rounding adds a variance of at most (unit * value)^2 / 3.
    partial_squares = length * (np.maximum(total**2, reference**2) / 3 + squares / 6)  # a random order
    for sums in partial_sums:
        sum_of_sums, sum_of_squares = np.einsum("ij->i", sums), _sum_squares(sums)
        for offset in (0, terms.bias, -total):  # the bias last, the bias first, and reversed
            offset_squares = sum_of_squares + offset * (2 * sum_of_sums + length * offset)
            partial_squares = np.maximum(partial_squares, offset_squares)
    product_factor = FP32_PRODUCT_ERROR_FACTOR if context.input.dtype is F32 else 1
    variance = unit**2 * (partial_squares + product_factor**2 * squares + length * accumulator.normal_min**2)
    # The sum and the addition of the bias are rounded to the output type, possibly toward zero.
    variance += (2 * get_unit_roundoff(output)) ** 2 * (total**2 + reference**2 + output.normal_min**2)
    variance += _compute_operand_variance(context, terms, squares, wider_operands)
    deviation = np.sqrt(variance / 3)

    in_order_errors = [_sum_in_order(order, accumulator) - total for order in orders]
    in_order_error = np.abs(in_order_errors).max(0)
    stagnation = np.maximum(in_order_error - 2 * deviation, 0)  # a large sum stops absorbing small terms
    term_magnitudes, sum_magnitudes = np.abs(flat), np.abs(partial_sums[0])
    magnitude = term_magnitudes.sum(1)
    flushed_sums = np.minimum(_sum_below(sum_magnitudes, _get_flush_threshold(accumulator)), magnitude)
    drift = 1.25 * stagnation + _compute_flushed_terms(context, terms, flat, term_magnitudes) + flushed_sums
    # The sum, the bias and their total are each rounded to the output type.
    results = np.abs([partial_sums[0][:, -1], terms.bias, partial_sums[0][:, -1] + terms.bias])
    drift += _sum_below(results.T, 2 * _get_flush_threshold(output))
    rounding_bound = unit * (np.einsum("ij->i", sum_magnitudes) + magnitude)
    if length <= MAX_TRUNCATING_LENGTH:
        drift += rounding_bound
    else:  # equal terms have equal rounding errors, which do not average out
        rows = np.flatnonzero(np.abs(total) == magnitude)
        rows = rows[_has_equal_terms(flat[rows], total[rows])]
        drift[rows] += rounding_bound[rows] / 4
    return SumErrors(
        reference, magnitude + np.abs(terms.bias), deviation + stagnation / 20, drift, in_order_errors[0]
    )


def _sum_in_order(rows: np.ndarray, accumulator: DType) -> np.ndarray:
    narrowed = narrow_to_dtype(rows, accumulator)
    if accumulator is F32:  # numpy reorders a reduction by addition, but not one by subtraction
        return -widen_value(np.subtract.reduce(narrowed, 1, initial=0))
    return widen_value(np.add.accumulate(narrowed, 1)[:, -1])


def _has_equal_terms(rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Zeros aside."""
    means = totals / np.count_nonzero(rows, 1)
    return np.asarray(((rows == 0) | (rows == means[:, None])).all(1))


def _sum_squares(rows: np.ndarray) -> np.ndarray:
    rows = rows.reshape(len(rows), -1)
    return np.asarray(np.vecdot(rows, rows))


def _compute_operand_variance(
    context: NodeContext, terms: Terms, squares: np.ndarray, wider_operands: Sequence[bool]
) -> np.ndarray:
    """Three times the variance from operands that were rounded, or flushed, only to be exposed."""
    variance = np.zeros(len(squares))
    for index, (is_wider, type) in enumerate(zip(wider_operands[:3], context.inputs, strict=False)):
        unit = get_unit_roundoff(type.dtype)
        if is_wider and index == 2:
            variance += (unit * terms.bias) ** 2
        elif is_wider:
            factor, other = (terms.x, terms.w) if index == 0 else (terms.w, terms.x)
            variance += unit**2 * squares + type.dtype.normal_min**2 * _sum_squares(other * (factor == 0))
    return variance


def _get_flush_threshold(dtype: DType) -> float:
    return dtype.normal_min if dtype in MAY_FLUSH else 0.0


def _sum_below(magnitudes: np.ndarray, threshold: float) -> np.ndarray:
    """For each row. Such values are rare, and a masked sum is slow."""
    is_below = (magnitudes < threshold) & (magnitudes > 0)
    return np.asarray(magnitudes.sum(1, where=is_below)) if is_below.any() else np.zeros(len(magnitudes))


def _compute_flushed_terms(
    context: NodeContext, terms: Terms, products: np.ndarray, magnitudes: np.ndarray
) -> np.ndarray:
    """What a sum loses if subnormal factors and products are flushed."""
    threshold = _get_flush_threshold(context.input.dtype)
    is_flushable = magnitudes < _get_flush_threshold(get_accumulator_type(context))
    for factor in (terms.x, terms.w):
        is_flushable |= ((factor < threshold) & (factor > -threshold)).reshape(products.shape)
    is_flushable &= magnitudes > 0
    if not is_flushable.any():
        return np.zeros(len(products))
    lost = products * is_flushable
    return np.asarray(np.minimum(np.abs(lost).sum(1), np.abs(lost.sum(1)) + 3 * np.sqrt(_sum_squares(lost))))
