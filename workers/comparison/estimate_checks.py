"""Compares one tensor with an estimate: a known value, an interval, or a reference and a tolerance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.comparison.bounds import get_tolerance_bound
from workers.comparison.check import Check, Output
from workers.comparison.enclosure import (
    Interval,
    is_unbounded,
)
from workers.comparison.estimate import Estimate, get_operand_intervals
from workers.comparison.interval import IntervalCheck
from workers.comparison.node import compare_components, split_output
from workers.comparison.propagation import propagate_intervals
from workers.comparison.verdict import Verdict, add_note, combine_verdicts
from workers.dtypes import F32, DType
from workers.interpreter.node_execution import NodeExecution
from workers.job import Tolerance
from workers.values import Scaled, Value, widen_value

NO_ENCLOSURE_NOTE = (
    "an operand may be wider than its declared type, which this operator's rule cannot account for"
)
TOLERANCE_NOTE = "the spec gives no bound for operators that follow an inexact one, so the rule is: {}"


def compare_with_tolerance(
    name: str, dtype: DType, actual: Value, reference: Value, tolerance: Tolerance
) -> Verdict:
    if dtype.is_float:
        output = (
            Output(name, F32, widen_value(actual))
            if isinstance(actual, Scaled)
            else Output(name, dtype, actual)
        )
        check = IntervalCheck(output, get_tolerance_bound(tolerance, dtype.element or dtype))
        verdict = replace(check.compare_tensor(widen_value(reference)).get_verdict(), uses_tolerance=True)
    else:
        verdict = compare_components(split_output(name, dtype, actual), reference)
    return add_note(verdict, TOLERANCE_NOTE.format(verdict.requirement))


def compare_with_interval(
    name: str, dtype: DType, actual: Value, reference: Value, interval: Interval
) -> Verdict:
    check = _EnclosureCheck(
        Output(name, dtype, np.asarray(actual)), "interval", "the range of conforming results"
    )
    check.compare_tile((), np.asarray(reference), interval)
    return check.get_verdict()


class _EnclosureCheck(Check):
    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        low, high = interval = Interval(*(np.broadcast_to(end, values.shape).ravel() for end in bound))
        numbers, references = widen_value(values).ravel(), widen_value(reference).ravel()
        is_free = is_unbounded(interval)
        self.unconstrained += int(np.count_nonzero(is_free))
        passes = is_free | np.where(np.isnan(low), np.isnan(numbers), (low <= numbers) & (numbers <= high))
        distances: np.ndarray = np.where(numbers < references, references - low, high - references)
        allowed = np.nan_to_num(distances, posinf=np.inf)
        shares = np.abs(numbers - references) / allowed
        columns = (numbers, references) if self.dtype.is_float else (values.ravel(), reference.ravel())
        failures = np.flatnonzero(~passes)
        self.track_failures(failures, shares[failures], *(column[failures] for column in (*columns, allowed)))
        shares = np.where(passes & (shares <= 1), shares, 0)
        if shares[worst := int(shares.argmax())] > self.share:
            self.track_nearest(
                float(shares[worst]), worst, *(column[worst] for column in (*columns, allowed))
            )

    def describe_failure(self) -> str:
        return "are outside the range that conforming operators can give"


def compare_with_uncertain_operands(
    execution: NodeExecution, operands: list[Estimate], actual: Sequence[Value], failure: Verdict
) -> Verdict:
    """`failure` took the operands as exact. The implementation may have used wider or flushed values."""
    operand_intervals = get_operand_intervals(execution, operands)
    if not any(operand_intervals):
        return failure
    if (intervals := propagate_intervals(execution, operand_intervals)) is None:
        has_wider_operand = any(operand.may_be_wider for operand in operands)
        return (
            replace(add_note(failure, NO_ENCLOSURE_NOTE), is_suspect=True) if has_wider_operand else failure
        )
    columns = zip(
        execution.output_names,
        execution.context.outputs,
        actual,
        execution.compute_outputs(),
        intervals,
        strict=True,
    )
    verdict = combine_verdicts(
        [
            compare_with_interval(name, type.dtype, value, reference, interval)
            for name, type, value, reference, interval in columns
        ]
    )
    if not verdict.ok:
        return failure
    requirement = f"{failure.requirement}, on operands that may be wider or flushed"
    return replace(
        verdict, rule=failure.rule, requirement=requirement, needs_statistics=failure.needs_statistics
    )
