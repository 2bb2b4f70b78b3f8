"""Interval arithmetic: encloses the outputs that conforming operators can give on uncertain operands."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from workers.comparison.allowed_error import AllowedError, compute_allowed_errors
from workers.comparison.enclosure import (
    ROUNDED_TYPES,
    UNBOUNDED,
    Interval,
    is_same_value,
    is_unbounded,
    round_inward,
    round_outward_to_float32,
)
from workers.comparison.special_values import TABLE_INPUTS
from workers.dtypes import BOOL, I32, I64
from workers.error_bounds import Exact
from workers.errors import Illegal, Unpredictable
from workers.interpreter.node_execution import NodeExecution
from workers.ops.attributes import NAN_MODE, ORDER_ZEROS
from workers.values import narrow_to_dtype, widen_value

# Their outputs do not decrease when an operand, other than an index, increases.
MONOTONIC_OPERATORS = frozenset(
    {
        *(
            "CONCAT",
            "GATHER",
            "IDENTITY",
            "MAX_POOL2D",
            "MAX_POOL2D_ADAPTIVE",
        ),
        *(
            "PAD",
            "REDUCE_ALL",
            "REDUCE_ANY",
            "REDUCE_MAX",
            "REDUCE_MIN",
        ),
        *(
            "RESCALE",
            "RESHAPE",
            "RESIZE",
            "REVERSE",
            "ROW_GATHER",
        ),
        *(
            "SCATTER",
            "SLICE",
            "TILE",
            "TRANSPOSE",
            "VARIABLE_READ",
        ),
        *("VARIABLE_WRITE",),
    }
)
# Sums of products of their operands, with coefficients that are not negative.
MULTILINEAR_OPERATORS = frozenset(
    {
        *(
            "AVG_POOL2D",
            "AVG_POOL2D_ADAPTIVE",
            "CONV2D",
            "CONV3D",
            "DEPTHWISE_CONV2D",
        ),
        *(
            "FULLY_CONNECTED",
            "MATMUL",
            "MATMUL_T",
            "REDUCE_PRODUCT",
            "REDUCE_SUM",
        ),
        *(
            "RESIZE",
            "TRANSPOSE_CONV2D",
        ),
    }
)
# Element-wise operators whose integer results are extreme where the operands are extreme or zero.
PIECEWISE_MONOTONIC_OPERATORS = frozenset(
    {
        *(
            "ABS",
            "ADD",
            "CLAMP",
            "EQUAL",
            "GREATER",
        ),
        *(
            "GREATER_EQUAL",
            "LOGICAL_AND",
            "LOGICAL_NOT",
            "LOGICAL_OR",
            "LOGICAL_XOR",
        ),
        *(
            "MAXIMUM",
            "MINIMUM",
            "NEGATE",
            "SELECT",
            "SUB",
        ),
    }
)
# Of two zeros they may return either.
EXTREMUM_OPERATORS = frozenset(
    {"CLAMP", "MAXIMUM", "MINIMUM", "MAX_POOL2D", "MAX_POOL2D_ADAPTIVE", "REDUCE_MAX", "REDUCE_MIN"}
)


def selects_operand_values(execution: NodeExecution) -> bool:
    """Whether the node only moves, selects or negates floats, so that it commutes with rounding."""
    has_floats = all(type.dtype.is_float for type in execution.context.outputs)
    return has_floats and execution.context.op != "CAST" and execution.is_exact()


def has_negative_zero(execution: NodeExecution) -> bool:
    """Whether the node compares floats, one of which is a -0, so that the spec allows several results."""
    rule = execution.get_precision()
    may_order_zeros = isinstance(rule, Exact) and rule.may_order_zeros
    if not (
        may_order_zeros
        or (execution.context.op in EXTREMUM_OPERATORS and execution.context.input.dtype.is_float)
    ):
        return False
    operands = (widen_value(operand, np.float32) for operand in execution.operands)
    return any((np.signbit(operand) & (operand == 0)).any() for operand in operands)


def _list_zero_orderings(execution: NodeExecution) -> list[NodeExecution]:
    """The execution and, if the spec allows it and an operand has a -0, one that takes +0 as the greater."""
    rule = execution.get_precision()
    if isinstance(rule, Exact) and rule.may_order_zeros and has_negative_zero(execution):
        context = replace(execution.context, attrs={**execution.context.attrs, ORDER_ZEROS.name: True})
        return [execution, replace(execution, context=context)]
    return [execution]


def propagate_intervals(
    execution: NodeExecution, intervals: Sequence[Interval | None]
) -> list[Interval] | None:
    """For each output, the declared-type values that can conform. None if the operator has no enclosure."""
    context = execution.context
    unbounded = [UNBOUNDED] * len(context.outputs)
    if any(interval is UNBOUNDED for interval in intervals):
        return unbounded
    if not _has_enclosure(execution, intervals):
        return None
    try:
        if not any(intervals):
            alternatives = map(compute_allowed_errors, _list_zero_orderings(execution))
            outputs = [_enclose_corners(errors) for errors in zip(*alternatives, strict=True)]
        elif context.op in ("ARGMAX", "ARGMIN"):
            outputs = [_enclose_index(execution, intervals)]
        elif context.op in ("FFT2D", "RFFT2D") or (
            context.op in MULTILINEAR_OPERATORS and not execution.is_exact()
        ):
            outputs = _enclose_multilinear(execution, intervals)
        else:
            outputs = [_enclose_monotonic(execution, intervals)]
    except Illegal, Unpredictable:  # some conforming operands make the result undefined
        return unbounded
    if execution.operator.special_values and context.output.dtype.is_float and context.version >= (1, 0):
        outputs = [_apply_special_values(execution, intervals[0], outputs[0])]
    if context.op in EXTREMUM_OPERATORS and has_negative_zero(execution):
        low, high = outputs[0]
        outputs = [Interval(np.where(low == 0, -0.0, low), np.where(high == 0, 0.0, high))]
    pairs = zip(outputs, context.outputs, strict=True)
    return [
        round_inward(interval, type.dtype, context.version < (1, 0) and not execution.is_exact())
        for interval, type in pairs
    ]


def _apply_special_values(execution: NodeExecution, operand: Interval | None, output: Interval) -> Interval:
    """The operator's table fixes the result where the operand can only be a zero or an infinity."""
    assert execution.operator.special_values
    low, high = operand or (widen_value(execution.operands[0]),) * 2
    for value, result in zip(TABLE_INPUTS, execution.operator.special_values, strict=True):
        if (matches := is_same_value(low, value) & is_same_value(high, value)).any():
            output = Interval(*(np.where(matches, result, end) for end in output))
    return output


def _has_enclosure(execution: NodeExecution, intervals: Sequence[Interval | None]) -> bool:
    context, op = execution.context, execution.context.op
    dtypes = [type.dtype for type in (*context.inputs, *context.outputs)]
    if any(dtype.is_float and dtype not in ROUNDED_TYPES for dtype in dtypes):
        return False
    uncertain = [index for index, interval in enumerate(intervals) if interval]
    if any(context.attrs.get(name) for name in ("input_unsigned", "output_unsigned")):
        return False
    if op == "REDUCE_PRODUCT" and context.version >= (1, 1):  # overflows depend on the order
        return False
    if not uncertain or op in ("ARGMAX", "ARGMIN"):
        return True
    has_float_operands = all(context.inputs[index].dtype.is_float for index in uncertain)
    if op in MONOTONIC_OPERATORS:
        has_indices = op in ("GATHER", "ROW_GATHER", "SCATTER", "RESCALE")
        return I64 not in dtypes and not (has_indices and 1 in uncertain)
    if not execution.operator.elementwise:
        return has_float_operands and (op in MULTILINEAR_OPERATORS or op in ("FFT2D", "RFFT2D"))
    source, target = context.input.dtype, context.output.dtype
    is_wrapping = source.kind == target.kind == "int" and (source.bits > target.bits or source is I32)
    is_monotonic = op in PIECEWISE_MONOTONIC_OPERATORS or (op in ("CAST", "MUL") and not is_wrapping)
    return I64 not in dtypes and (has_float_operands or is_monotonic)


def _replace_operands(execution: NodeExecution, arrays: Sequence[np.ndarray | None]) -> NodeExecution:
    """`arrays` are float64. They stay so for float arithmetic, whose kernels widen their operands anyway."""
    operands, keeps_storage = list(execution.operands), selects_operand_values(execution)
    for index, (array, type) in enumerate(zip(arrays, execution.context.inputs, strict=True)):
        if array is not None and not type.dtype.is_float:
            operands[index] = np.asarray(array.clip(type.dtype.min, type.dtype.max)).astype(
                type.dtype.storage
            )
        elif array is not None:
            operands[index] = (
                narrow_to_dtype(np.asarray(array), type.dtype) if keeps_storage else np.array(array)
            )
    return replace(
        execution, context=execution.context.replace_reader(operands.__getitem__), operands=operands
    )


def _enclose_monotonic(execution: NodeExecution, intervals: Sequence[Interval | None]) -> Interval:
    context = execution.context
    if context.op == "CAST" or context.output.dtype is BOOL:  # these kernels work in float32
        pairs = zip(intervals, context.inputs, strict=True)
        intervals = [
            round_outward_to_float32(each) if each and type.dtype.is_float else each for each, type in pairs
        ]
    corners = (_replace_operands(execution, each) for each in _iter_corners(execution, intervals))
    low, high = _enclose_corners(
        [compute_allowed_errors(each)[0] for corner in corners for each in _list_zero_orderings(corner)]
    )
    if context.op in ("SIN", "COS") and intervals[0]:
        chord_error = (intervals[0].high - intervals[0].low) ** 2 / 8
        low, high = low - chord_error, high + chord_error
    return Interval(low, high)


def _iter_corners(
    execution: NodeExecution, intervals: Sequence[Interval | None]
) -> Iterator[Sequence[np.ndarray | None]]:
    """Operand values among which each output element reaches its extremes."""
    if execution.operator.elementwise:
        yield from itertools.product(*(_list_critical_points(each) if each else [None] for each in intervals))
    else:
        yield from ([interval[end] if interval else None for interval in intervals] for end in (0, 1))
    if execution.context.op == "EQUAL":
        a, b = (
            each or Interval(*[widen_value(value)] * 2)
            for each, value in zip(intervals, execution.operands, strict=True)
        )
        nearest = np.clip(b.low, a.low, a.high)
        yield nearest, np.clip(nearest, b.low, b.high)
    for index, (interval, type) in enumerate(zip(intervals, execution.context.inputs, strict=True)):
        if interval and type.dtype.is_float and (mask := is_unbounded(interval)).any():
            lows = [each.low if each else None for each in intervals]
            yield *lows[:index], np.where(mask, np.nan, interval.low), *lows[index + 1 :]


def _list_critical_points(interval: Interval) -> list[np.ndarray]:
    low, high = interval
    crosses_zero = np.signbit(low) & ~np.signbit(high)
    zeros = [np.where(crosses_zero, zero, low) for zero in (-0.0, 0.0)] if crosses_zero.any() else []
    return [low, high, *zeros]


def _enclose_corners(corners: Sequence[AllowedError]) -> Interval:
    # Between two corners, a bound in ulps doubles at a power of two.
    max_below, max_above = (np.fmax.reduce([corner[side] for corner in corners]) for side in (1, 2))
    lows, highs = [], []
    for reference, below, above in corners:
        errors = (np.minimum(max_below, 2 * below), np.minimum(max_above, 2 * above))
        is_free = np.isinf(below) & np.isinf(above) & ~np.isnan(reference)
        below, above = (np.where(np.isfinite(reference), error, 0) for error in errors)
        lows.append(np.where(is_free, -np.inf, reference - below))
        highs.append(np.where(is_free, np.inf, np.where(above == 0, reference, reference + above)))
    low, high = np.minimum.reduce(lows), np.maximum.reduce(highs)
    # The sign of a zero decides that of a reciprocal.
    low = np.where((low == 0) & np.signbit(np.array(lows)).any(0), -0.0, low)
    high = np.where((high == 0) & ~np.signbit(np.array(highs)).all(0), 0.0, high)
    is_always_nan = np.logical_and.reduce([np.isnan(corner.reference) for corner in corners])
    may_be_nan = (np.isnan(low) | np.isnan(high)) & ~is_always_nan
    return Interval(np.where(may_be_nan, -np.inf, low), np.where(may_be_nan, np.inf, high))


def _enclose_multilinear(execution: NodeExecution, intervals: Sequence[Interval | None]) -> list[Interval]:
    """With operands c +- r, the result is within f(|c| + r) - f(|c|) of f(c)."""
    context = execution.context
    centers: list[np.ndarray | None] = []
    radii = []
    for interval, value, type in zip(intervals, execution.operands, context.inputs, strict=True):
        low, high = interval or (widen_value(value),) * 2
        radii.append(np.where(low == high, 0, high / 2 - low / 2))
        centers.append(
            np.where(np.isfinite(radii[-1]), low / 2 + high / 2, 0) if type.dtype.is_float else None
        )
    magnitudes = [None if center is None else np.abs(center) for center in centers]
    extremes = [
        None if each is None else each + radius for each, radius in zip(magnitudes, radii, strict=True)
    ]
    outputs = []
    results = _replace_operands(execution, centers).compute_results()
    for result, errors in zip(
        results, compute_allowed_errors(_replace_operands(execution, extremes)), strict=True
    ):
        if context.op in ("FFT2D", "RFFT2D"):  # coefficients of either sign, and at most 1
            radius = sum(radius.sum((1, 2), keepdims=True) for radius in radii)
        else:
            radius = errors.reference - widen_value(
                _replace_operands(execution, magnitudes).compute_results()[0]
            )
        center, radius = widen_value(result), radius + errors.above
        is_finite = np.isfinite(center + radius)
        outputs.append(
            Interval(
                np.where(is_finite, center - radius, -np.inf), np.where(is_finite, center + radius, np.inf)
            )
        )
    return outputs


def _enclose_index(execution: NodeExecution, intervals: Sequence[Interval | None]) -> Interval:
    """From the first to the last index whose value can be the extreme one."""
    axis, interval = execution.context.attrs["axis"], intervals[0]
    assert interval
    low, high = interval if execution.context.op == "ARGMAX" else (-interval.high, -interval.low)
    is_nan, may_be_nan = np.isnan(low), is_unbounded(interval)
    low, high = np.where(is_nan, -np.inf, low), np.where(is_nan, -np.inf, high)
    is_candidate = high >= low.max(axis, keepdims=True)
    if execution.context.version < (1, 0):  # the result of a NaN is not specified
        is_candidate |= (is_nan | may_be_nan).any(axis, keepdims=True)
    elif execution.context.get_attribute(NAN_MODE) == "PROPAGATE":
        is_candidate = np.where(is_nan.any(axis, keepdims=True), is_nan | may_be_nan, is_candidate)
    last = is_candidate.shape[axis] - 1 - np.flip(is_candidate, axis).argmax(axis)
    return Interval(np.asarray(is_candidate.argmax(axis), np.float64), np.asarray(last, np.float64))
