"""Flags an operator that must round to nearest, but rounds one way behind operands that may be wider.

Wider operands could explain each such error. They do not explain that all errors have one direction and stay
below one ulp, since the digits that an exposed operand lost have either sign.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workers.comparison.allowed_error import compute_reference_and_bounds
from workers.comparison.bounds import compute_ulp
from workers.comparison.verdict import Verdict, add_note
from workers.error_bounds import Ulp
from workers.interpreter.node_execution import NodeExecution
from workers.values import Value, widen_value

# Of values that exceed 0.5 ulp and have distinct wider operands. Equal operands lost the same digits.
MIN_INDEPENDENT_ERRORS = 12


def find_directed_rounding(
    execution: NodeExecution, actual: Sequence[Value], failure: Verdict, wider_operands: Sequence[bool]
) -> Verdict | None:
    """A suspect verdict, or None. `failure` took the operands as exact, and wider ones would explain it."""
    rule, (dtype, shape) = execution.get_precision(), execution.context.output
    if not (isinstance(rule, Ulp) and rule.toward_zero == 0.5 and execution.operator.elementwise):
        return None
    if (failure.mismatches or 0) < MIN_INDEPENDENT_ERRORS or not any(wider_operands):
        return None
    ((reference, _),) = compute_reference_and_bounds(execution)
    is_normal = (np.abs(reference) >= dtype.normal_min) & (np.abs(reference) <= dtype.max)
    reference = reference[is_normal]
    errors = (widen_value(actual[0])[is_normal] - reference) / compute_ulp(dtype, reference)
    errors_by_direction = {
        "toward zero": -errors * np.sign(reference),
        "toward minus infinity": -errors,
        "toward plus infinity": errors,
    }
    direction = next(
        (name for name, each in errors_by_direction.items() if ((each >= 0) & (each < 1)).all()), None
    )
    if direction is None:
        return None
    columns = [
        widen_value(np.broadcast_to(np.asarray(operand), shape)[is_normal][np.abs(errors) > 0.5])
        for operand, is_wider in zip(execution.operands, wider_operands, strict=True)
        if is_wider
    ]
    if len(np.unique(np.stack(columns, 1), axis=0)) < MIN_INDEPENDENT_ERRORS:
        return None
    note = f"wider operands could explain each value, but all are the exact results rounded {direction}"
    return replace(add_note(failure, note), rule="directed_rounding", is_suspect=True)
