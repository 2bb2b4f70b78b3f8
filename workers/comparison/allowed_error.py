"""The float64 reference of a node and the error that its rule allows, as whole arrays."""

from typing import Any, NamedTuple

import numpy as np

from workers import error_bounds as rules
from workers.comparison.bounds import get_error_bound
from workers.comparison.summation_model import get_unit_roundoff
from workers.dtypes import DType
from workers.interpreter.node_execution import NodeExecution
from workers.values import widen_value


class AllowedError(NamedTuple):
    reference: np.ndarray
    below: np.ndarray  # toward minus infinity
    above: np.ndarray


def compute_reference_and_bounds(execution: NodeExecution) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each output, the reference and the spec's bounds values, which are 0 if the rule has none."""
    arrays = [(np.empty(type.shape), np.zeros(type.shape)) for type in execution.context.outputs]
    for tile in execution.iter_tiles():
        reference, bound = arrays[tile.output]
        reference[tile.slices] = tile.reference
        if tile.bound is not None:
            bound[tile.slices] = tile.bound
    return arrays


def compute_allowed_errors(execution: NodeExecution) -> list[AllowedError]:
    """For each output. The operands of an inexact node may be float64 arrays."""
    if execution.is_exact():
        results = (widen_value(result) for result in execution.compute_outputs())
        return [AllowedError(result, np.zeros(()), np.zeros(())) for result in results]
    rule, errors = execution.get_precision(), []
    assert rule
    arrays = compute_reference_and_bounds(execution)
    for type, (reference, bound) in zip(execution.context.outputs, arrays, strict=True):
        allowed = _compute_allowed_error(rule, type.dtype, reference.ravel(), bound.ravel())
        toward_zero, away = (
            np.broadcast_to(error, reference.size).reshape(reference.shape)
            for error in (allowed if isinstance(allowed, tuple) else (allowed, allowed))
        )
        is_negative = reference < 0
        below, above = np.where(is_negative, away, toward_zero), np.where(is_negative, toward_zero, away)
        errors.append(AllowedError(reference, below, above))
    return errors


def _compute_allowed_error(
    rule: rules.Precision, dtype: DType, reference: np.ndarray, bound: np.ndarray
) -> Any:
    match rule:
        case rules.DotProduct():
            error = rule.abs_bound * np.maximum(bound * get_unit_roundoff(dtype), dtype.normal_min)
            return np.where(bound + error < dtype.max, error, np.inf)
        case rules.RescaleInexact():
            return bound
    return get_error_bound(rule, dtype).compute_error(reference, bound)
