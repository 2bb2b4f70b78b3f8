"""The checks on outputs of dot products: `tosa_reference_check_dotproduct`, and special values."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from workers.comparison.check import Check, Output
from workers.comparison.interval import HAS_INFINITY
from workers.comparison.verdict import Verdict
from workers.dtypes import BF16, F32
from workers.error_bounds import DotProduct
from workers.kernels.buffers import ScratchBuffers
from workers.values import get_widening_table, view_bits, widen_value

UNBIASED_SETS = (3, 4, 5)


class DotProductCheck(Check):
    """Errors are kept relative to the bounds value; the spec counts them in `unit` times that."""

    def __init__(self, output: Output, rule: DotProduct) -> None:
        super().__init__(output, "dot_product", "the absolute error bound of a dot product")
        self.limits = rule
        self.unit = 2.0 ** (-1 - self.dtype.fraction_bits)
        self.allowed = rule.abs_bound * self.unit
        self.min_divisor = self.dtype.normal_min / self.unit
        rounds_to_infinity = self.dtype.max + 2.0 ** math.floor(math.log2(self.dtype.max)) * self.unit
        can_overflow = self.dtype in HAS_INFINITY
        self.overflow_bound = rounds_to_infinity / (1 + self.allowed) if can_overflow else math.inf
        self.sum = self.sum_of_squares = 0.0
        self._scratch = ScratchBuffers()

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        bound = _unbroadcast(np.asarray(bound))
        min_bound, max_bound = bound.min(), bound.max()
        if min_bound >= self.overflow_bound and not math.isnan(reference.max()):
            self.unconstrained += reference.size
            return
        errors = self._widen_values(values)
        flat, divisor = errors.ravel(), bound
        if not min_bound >= self.min_divisor:
            divisor = bound.clip(self.min_divisor, np.inf, out=self._get_spare_buffer(bound.shape))
        errors -= reference
        errors /= divisor
        if not (min_bound > 0 and max_bound < self.overflow_bound):
            self._apply_bound_exceptions(errors, reference, bound)
        squares = flat @ flat
        if math.isnan(squares) or not max_bound < self.overflow_bound:
            self._apply_nan_rule(errors, values, reference)
            squares = flat @ flat
        self._find_worst(flat, values, reference, divisor)
        self.sum_of_squares += squares
        if self.limits.test_set in UNBIASED_SETS:
            self.sum += np.einsum("i->", flat)

    def _get_spare_buffer(self, shape: tuple[int, ...]) -> np.ndarray:
        return self._scratch.get_buffer("spare", shape, np.float64)

    def _widen_values(self, values: np.ndarray) -> np.ndarray:
        """As `widen_value`, but in memory that is still in the cache."""
        wide = self._scratch.get_buffer("errors", values.shape, np.float64)
        if self.dtype in (F32, BF16):
            np.copyto(wide, values)
            return wide
        patterns = self._get_spare_buffer(values.shape).view(np.int64)
        np.copyto(patterns, view_bits(values))
        return get_widening_table(values.dtype, np.float64).take(patterns, out=wide, mode="wrap")

    def _apply_bound_exceptions(self, errors: np.ndarray, reference: np.ndarray, bound: np.ndarray) -> None:
        """A sum that may overflow, or has a NaN bound, is unconstrained. One without terms must be zero."""
        is_unbounded = ~(bound < self.overflow_bound)
        np.copyto(errors, 0, where=is_unbounded)
        self.unconstrained += int(np.count_nonzero(is_unbounded & ~np.isnan(reference)))
        if (no_terms := bound == 0).any():
            np.copyto(errors, np.inf, where=no_terms & ((errors != 0) | (reference != 0)))

    def _apply_nan_rule(self, errors: np.ndarray, values: np.ndarray, reference: np.ndarray) -> None:
        if math.isnan(reference.max()):
            is_nan = np.isnan(reference)
            errors[is_nan] = np.where(np.isnan(widen_value(values[is_nan])), 0, np.inf)

    def _find_worst(
        self, errors: np.ndarray, values: np.ndarray, reference: np.ndarray, divisor: np.ndarray
    ) -> None:
        position: Any = max(
            errors.argmax(), errors.argmin(), key=lambda position: abs(errors[position])
        )  # or the first NaN
        max_error = abs(errors[position])
        if max_error <= min(self.share, 1) * self.allowed:
            return
        if not max_error <= self.allowed:
            position = np.flatnonzero(~(np.abs(errors) <= self.allowed))
        allowed = np.broadcast_to(divisor, reference.shape).flat[position] * self.allowed
        widened = values.flat[position].astype(np.float64)
        is_fixed = np.isinf(errors[position]) & np.isfinite(widened)  # as a zero or a NaN
        columns = widened, reference.flat[position], np.where(is_fixed, 0, allowed)
        if max_error <= self.allowed:
            self.track_nearest(float(max_error / self.allowed), position, *columns)
        else:
            self.track_failures(position, np.abs(errors[position]) / self.allowed, *columns)

    def get_verdict(self) -> Verdict:
        verdict = replace(super().get_verdict(), needs_statistics=self.limits.test_set is None)
        if not verdict.ok or not self.actual.size:
            return verdict
        if self.unconstrained == self.actual.size:
            return replace(
                verdict, message="every sum may overflow or has a NaN bound, so the spec allows any value"
            )
        if verdict.needs_statistics:
            return verdict
        shares = self._compute_statistics()
        name = max(shares, key=shares.__getitem__)
        requirement = f"the absolute, {' and '.join(shares)} bounds of a dot product"
        verdict = replace(verdict, error_share=max(self.share, shares[name]), requirement=requirement)
        if shares[name] <= 1:
            return verdict
        worst = verdict.worst[0]
        measure = "root mean square" if name == "variance" else "sum"
        message = (
            f'output "{self.name}": each of {self.actual.size} values is within its bound, but the {measure} '
            f"of their errors is {shares[name]:.4g} times what the {name} bound allows; worst at {worst}"
        )
        return replace(
            verdict, ok=False, rule=f"dot_product_{name}", message=message, worst_index=worst.index
        )

    def _compute_statistics(self) -> dict[str, float]:
        """The shares of their bounds that the errors use together."""
        budget = self.limits.variance_bound * self.actual.size
        shares = {"variance": math.sqrt(self.sum_of_squares / budget) / self.unit}
        if self.limits.test_set in UNBIASED_SETS:
            shares["bias"] = abs(float(self.sum)) / self.unit / math.sqrt(10 * budget)
        return shares


def _unbroadcast(array: np.ndarray) -> np.ndarray:
    if all(array.strides):
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


class SpecialValuesCheck(Check):
    """A NaN bound means that padding may have met an infinity, which allows a NaN."""

    def __init__(self, output: Output) -> None:
        super().__init__(output, "fp_special", "the same sign, finiteness and NaNs")

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        values = widen_value(values)
        same_kind = (np.isinf(values) == np.isinf(reference)) & ~np.isnan(reference)
        same_sign = (np.signbit(values) == np.signbit(reference)) | (values == reference)
        may_be_nan = np.isnan(reference) | np.isnan(0.0 if bound is None else bound)
        fails = np.flatnonzero(~np.where(np.isnan(values), may_be_nan, same_kind & same_sign))
        shares, allowed = np.full(fails.size, np.inf), np.zeros(fails.size)
        self.track_failures(fails, shares, values.flat[fails], reference.flat[fails], allowed)

    def describe_failure(self) -> str:
        return "differ in sign, finiteness or being NaN"
