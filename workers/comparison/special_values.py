"""Checks an operator's table of results for infinite and zero inputs."""

from typing import Any

import numpy as np

from workers.comparison.check import Check, Output
from workers.comparison.verdict import Verdict
from workers.error_bounds import SpecialValueTable
from workers.values import view_bits, widen_value

TABLE_INPUTS = SpecialValueTable(-np.inf, np.inf, -0.0, 0.0)


def compare_special_values(output: Output, operand: np.ndarray, table: SpecialValueTable) -> Verdict:
    """`operand` is the input of a unary operator, with the type and shape of `output`."""
    return _TableCheck(output, table).compare_tensor(operand).get_verdict()


class _TableCheck(Check):
    """Takes the operand in place of the reference. A zero result must have the sign in the table."""

    def __init__(self, output: Output, table: SpecialValueTable) -> None:
        super().__init__(output, "special_value", "the operator's table of special values")
        rows = np.array([TABLE_INPUTS, table], self.dtype.storage).T
        # Where the result is NaN the reference is NaN, which every rule enforces.
        self.rows = view_bits(rows[~np.isnan(table)])

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        for input_bits, result_bits in self.rows:
            positions = np.flatnonzero(
                (view_bits(reference) == input_bits) & (view_bits(values) != result_bits)
            )
            if count := positions.size:
                expected = widen_value(np.full(count, result_bits).view(self.dtype.storage))
                actual = widen_value(values.take(positions))
                self.track_failures(positions, np.full(count, np.inf), actual, expected, np.zeros(count))

    def describe_failure(self) -> str:
        return f"differ from {self.requirement}"
