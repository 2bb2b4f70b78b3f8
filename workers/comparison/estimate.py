"""What is known about a tensor that the implementation did not return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers import error_bounds as rules
from workers.comparison.enclosure import (
    ROUNDED_TYPES,
    UNBOUNDED,
    Interval,
    include_flushing,
    is_same_value,
    widen_upward,
)
from workers.comparison.flushing import has_subnormals
from workers.comparison.propagation import has_negative_zero, propagate_intervals, selects_operand_values
from workers.dtypes import F8E4M3, SHAPE, DType
from workers.interpreter.execution import TensorState
from workers.interpreter.node_execution import NodeExecution
from workers.values import Scaled, Value, widen_value


@dataclass(frozen=True, slots=True)
class Estimate(TensorState):
    """What is known about a tensor in the implementation, after rounding to its declared type."""

    interval: Interval | None = None  # None: it equals `value`. Otherwise `value` is the reference
    may_be_wider: bool = False  # the implementation may pass it on with more precision than is declared
    is_observed: bool = True  # it was compared, or it is an input or a constant
    has_loose_interval: bool = False  # the interval includes a sum's absolute bound, or is unbounded
    has_overflow_nans: bool = False  # FP8E4M3 overflows to NaN, and a wider type does not


def get_operand_intervals(execution: NodeExecution, operands: Sequence[Estimate]) -> list[Interval | None]:
    """The values that the implementation may use for each operand; None where it must use `value`."""
    widens = not selects_operand_values(execution)
    pairs = zip(operands, execution.context.inputs, strict=False)
    return [_get_operand_interval(operand, type.dtype, widens) for operand, type in pairs]


def _get_operand_interval(operand: Estimate, dtype: DType, widens: bool) -> Interval | None:
    if dtype not in ROUNDED_TYPES or operand.interval is UNBOUNDED:
        return operand.interval
    is_wider = widens and operand.may_be_wider
    if operand.interval is None and not is_wider and not has_subnormals(np.asarray(operand.value), dtype):
        return None
    low, high = operand.interval or (np.asarray(widen_value(operand.value)),) * 2
    if is_wider:
        low, high = -widen_upward(-low, dtype), widen_upward(high, dtype)
        if operand.has_overflow_nans:
            low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return include_flushing(Interval(low, high), dtype)


def can_be_wider(execution: NodeExecution, operands: Sequence[Estimate]) -> bool:
    """Whether the implementation may pass the outputs on with more precision than is declared."""
    has_floats = any(type.dtype.is_float for type in execution.context.outputs)
    return has_floats and (not execution.is_exact() or any(operand.may_be_wider for operand in operands))


def has_overflow_nans(execution: NodeExecution, operands: Sequence[Estimate]) -> bool:
    if not operands or all(type.dtype is not F8E4M3 for type in execution.context.outputs):
        return False
    return any(operand.has_overflow_nans for operand in operands) or (
        not execution.is_exact() and bool((np.abs(widen_value(operands[0].value)) > F8E4M3.max).any())
    )


def estimate_outputs(
    execution: NodeExecution, operands: Sequence[Estimate], *, uses_intervals: bool
) -> list[Estimate]:
    context, values = execution.context, execution.compute_outputs()
    # No implementation returns a shape, so a fault in shape arithmetic counts for the node that uses it.
    if not context.inputs or all(type.dtype is SHAPE for type in context.outputs):
        return [Estimate(value) for value in values]
    is_exact = execution.is_exact() and all(operand.is_exact for operand in operands)
    is_loose = any(operand.has_loose_interval for operand in operands)
    intervals: Sequence[Interval | None] = [None] * len(values)
    if uses_intervals and (
        any(operand_intervals := get_operand_intervals(execution, operands))
        or not execution.is_exact()
        or has_negative_zero(execution)
    ):
        is_loose |= isinstance(execution.get_precision(), rules.DotProduct)
        enclosures = propagate_intervals(execution, operand_intervals) or [UNBOUNDED] * len(values)
        intervals = [_simplify_interval(*pair, is_loose) for pair in zip(enclosures, values, strict=True)]
    return [
        Estimate(
            value,
            is_exact,
            interval,
            can_be_wider(execution, operands),
            is_observed=False,
            has_loose_interval=interval is UNBOUNDED or (is_loose and interval is not None),
            has_overflow_nans=has_overflow_nans(execution, operands),
        )
        for value, interval in zip(values, intervals, strict=True)
    ]


def _simplify_interval(interval: Interval, value: Value, is_loose: bool) -> Interval | None:
    """None if it is one point. UNBOUNDED if it is wider than the signal, which saves propagating it."""
    if interval is UNBOUNDED or isinstance(value, Scaled):
        return UNBOUNDED
    numbers = widen_value(value)
    is_float = value.dtype.kind not in "iub"  # the sign of a zero decides that of a reciprocal
    if all((is_same_value(end, numbers) if is_float else end == numbers).all() for end in interval):
        return None
    is_useless = is_loose and np.median(interval.high - interval.low) > 4 * np.abs(numbers).max() > 0
    return UNBOUNDED if is_useless else interval
