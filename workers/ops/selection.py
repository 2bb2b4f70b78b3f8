"""Operators that compare elements or choose between them."""

import math

import numpy as np

from workers.dtypes import BOOL, I8, I16, I32
from workers.error_bounds import Exact, Precision
from workers.errors import Unpredictable
from workers.ops.attributes import NAN_MODE, ORDER_ZEROS, Attribute
from workers.ops.context import NodeContext
from workers.ops.pointwise import (
    BOOLEAN,
    BROADCAST_RULES,
    FLOATS,
    INT64,
    OUTPUT,
    broadcast_short_rows,
    declare_binary,
    declare_unary,
    infer_broadcast_shape,
    make_uniform_signatures,
    replace_output_type,
)
from workers.ops.table import Operand, error_if, op
from workers.values import narrow_to_dtype, view_bits, widen_value

MIN_VAL, MAX_VAL = Attribute("min_val", float), Attribute("max_val", float)
ORDERED = [*make_uniform_signatures(I32), *INT64, *FLOATS]


def _widen_for_comparison(x: np.ndarray) -> np.ndarray:
    """numpy compares 16-bit floats one at a time."""
    return x if x.dtype.kind == "i" else widen_value(x, np.float32)


def get_comparison_precision(context: NodeContext, *_: np.ndarray) -> Precision:
    return Exact(may_order_zeros=context.input.dtype.is_float and context.version >= (1, 1))


def _declare_comparison(name: str, compare: np.ufunc) -> None:
    @declare_binary(name, replace_output_type(BOOL, ORDERED), precision=get_comparison_precision)
    def compare_operands(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        first, second = _widen_for_comparison(a), _widen_for_comparison(b)
        result = np.asarray(compare(first, second))
        if context.get_attribute(ORDER_ZEROS):
            return np.where(first == second, compare(~np.signbit(first), ~np.signbit(second)), result)
        return result


_declare_comparison("EQUAL", np.equal)
_declare_comparison("GREATER", np.greater)
_declare_comparison("GREATER_EQUAL", np.greater_equal)


def _select_bits(condition: np.ndarray, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    """np.where without its branch, whose mispredictions cost ten times as much."""
    return np.asarray(
        ((view_bits(chosen) ^ view_bits(other)) * condition ^ view_bits(other)).view(other.dtype)
    )


@op(
    "SELECT",
    inputs=(Operand("input1", BOOL), Operand("input2", "in"), Operand("input3", "in")),
    outputs=OUTPUT,
    types=[*BOOLEAN, *make_uniform_signatures(I8, I16), *ORDERED],
    infer_shapes=infer_broadcast_shape,
    checks=BROADCAST_RULES,
    elementwise=True,
)
def compute_select(
    context: NodeContext, condition: np.ndarray, chosen: np.ndarray, other: np.ndarray
) -> np.ndarray:
    return _select_bits(*broadcast_short_rows(condition, chosen, other))


def _compute_extremum(context: NodeContext, is_better: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of floats. np.maximum would do, but which of two zeros it returns depends on the processor."""
    first, second = _widen_for_comparison(a), _widen_for_comparison(b)
    nan_means_first = np.isnan(second if context.get_attribute(NAN_MODE) == "IGNORE" else first)
    return _select_bits(is_better(first, second) | nan_means_first, a, b)


@declare_binary("MAXIMUM", ORDERED, attributes=[NAN_MODE])
def compute_maximum(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (
        _compute_extremum(context, np.greater_equal, a, b)
        if context.input.dtype.is_float
        else np.maximum(a, b)
    )


@declare_binary("MINIMUM", ORDERED, attributes=[NAN_MODE])
def compute_minimum(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _compute_extremum(context, np.less, a, b) if context.input.dtype.is_float else np.minimum(a, b)


@error_if("max_smaller_min", any_rank=True)
def check_bounds_ordered(context: NodeContext) -> str | None:
    if (high := context.get_attribute(MAX_VAL)) < (low := context.get_attribute(MIN_VAL)):
        return f"max_val is {high}, below min_val {low}"
    return None


@error_if("bound_is_nan", any_rank=True, since=(1, 0))
def check_bounds_not_nan(context: NodeContext) -> str | None:
    for attribute in (MIN_VAL, MAX_VAL):
        if math.isnan(context.get_attribute(attribute)):
            return f"{attribute.name} is NaN"
    return None


def get_integer_bounds(context: NodeContext) -> tuple[int, int]:
    """Of CLAMP, within the range of its type. 0.x bounds are 32 bits wide, whatever that type."""
    dtype = context.input.dtype
    low, high = [
        int(min(max(context.get_attribute(each), dtype.min), dtype.max)) for each in (MIN_VAL, MAX_VAL)
    ]
    return low, high


@declare_unary(
    "CLAMP",
    [*make_uniform_signatures(I8), *make_uniform_signatures(I16, extensions=("EXT-INT16",)), *FLOATS],
    operand="input",
    attributes=[MIN_VAL, MAX_VAL, NAN_MODE],
    checks=[check_bounds_ordered, check_bounds_not_nan],
)
def compute_clamp(context: NodeContext, x: np.ndarray) -> np.ndarray:
    dtype, bounds = context.input.dtype, (context.get_attribute(MIN_VAL), context.get_attribute(MAX_VAL))
    if not dtype.is_float:
        return np.asarray(x.clip(*map(x.dtype.type, get_integer_bounds(context))))
    if message := check_bounds_not_nan.check(context):  # before 1.0 this is only the REQUIRE of apply_clip
        raise Unpredictable(check_bounds_not_nan.name, message)
    low, high = narrow_to_dtype(np.array(bounds, np.float64), dtype).reshape(2, *[1] * max(x.ndim, 1))
    value = _widen_for_comparison(x)
    above_low = (
        ~(value < _widen_for_comparison(low))
        if context.get_attribute(NAN_MODE) != "IGNORE"
        else value >= _widen_for_comparison(low)
    )
    return _select_bits(value >= _widen_for_comparison(high), high, _select_bits(above_low, x, low)).reshape(
        x.shape
    )
