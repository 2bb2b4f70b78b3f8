"""REDUCE_PRODUCT from 1.1 on (`tosa_reference_check_reduce_prod`), where partial products may overflow."""

from typing import Any

import numpy as np

from workers.comparison.check import Output
from workers.comparison.interval import ErrorBound, IntervalCheck


class ProductCheck(IntervalCheck):
    """The bounds value is the largest partial product in any order; |reference| / bound is the smallest."""

    def __init__(self, output: Output, n: int) -> None:
        super().__init__(
            output, ErrorBound("reduce_product", f"the error of {n} multiplications", self._compute_error)
        )
        self.n = n
        self.rounding = np.float64(2.0 ** (-1 - self.dtype.fraction_bits))

    def _compute_error(self, reference: np.ndarray, max_partial: np.ndarray) -> np.ndarray:
        # A subnormal partial product has fewer digits.
        coarseness = self.dtype.normal_min / self._get_min_partial_product(reference, max_partial)
        rounding = np.clip(self.rounding * coarseness, self.rounding, 0.5)
        return np.asarray(np.where(reference == 0, 0, np.abs(reference) * ((1 + rounding) ** self.n - 1)))

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        super().compare_elements(values, reference, bound)
        # Without a NaN operand, a NaN is zero times infinity, which depends on the order.
        self.unconstrained += int(np.count_nonzero(np.isnan(reference) & ~np.isnan(bound)))

    def is_conforming(
        self, values: np.ndarray, reference: np.ndarray, below: Any, above: Any, bound: Any
    ) -> Any:
        overflows = bound * (1 + self.rounding) ** (self.n - 1) > self.dtype.max
        min_partial = self._get_min_partial_product(reference, bound)
        underflows = min_partial <= self.dtype.normal_min * self.rounding
        inside = super().is_conforming(values, reference, below, above, bound)
        right_sign = (values < 0) == (reference < 0)
        by_kind = np.select(
            [np.isnan(values), np.isinf(values), values == 0],
            [overflows & underflows, right_sign & (overflows | inside), underflows | inside],
            inside,
        )
        return np.where(np.isnan(reference), inside | ~np.isnan(bound), by_kind)

    def _get_min_partial_product(self, reference: np.ndarray, max_partial: np.ndarray) -> np.ndarray:
        """`acc_min` in the spec."""
        rounding_loss = (1 - self.rounding) ** (self.n - 1)
        return np.asarray(np.where(np.isinf(max_partial), 0, np.abs(reference) / max_partial * rounding_loss))
