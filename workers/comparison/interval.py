"""Checks that each float lies in an interval around its reference: `tosa_reference_check_fp_bnd`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workers import dtypes as t
from workers.comparison.check import Check, Output
from workers.values import widen_value

MAY_FLUSH = (t.F32, t.F16, t.BF16)
HAS_INFINITY = (*MAY_FLUSH, t.F8E5M2)
HAS_NAN = (*HAS_INFINITY, t.F8E4M3, t.F8UE8M0)

# Above this share the rounding of the interval's ends can matter, so the spec's own arithmetic decides.
BORDERLINE_SHARE = 0.999


class ErrorBound(NamedTuple):
    rule: str
    requirement: str
    # From the flat reference and bounds values: the allowed error, or a pair of it toward and away from zero.
    compute_error: Callable[[np.ndarray, Any], Any]
    # Before 1.0, an interval that reaches into the subnormals includes all of them.
    loose_underflow: bool = False
    signed_flush: bool = False  # a subnormal may be flushed only to the zero of its sign
    keeps_sign: bool = False  # every result has the sign of its reference, also a zero


def is_within_interval(
    dtype: t.DType,
    values: np.ndarray,
    reference: np.ndarray,
    below: Any,
    above: Any,
    loose_underflow: bool,
    signed_flush: bool = False,
) -> np.ndarray:
    """`below` is the error allowed toward zero."""
    negative = reference < 0
    values = np.where(negative, -values, values)
    low, high = np.abs(reference) - below, np.abs(reference) + above
    if dtype in HAS_NAN:
        high[high > dtype.max] = np.inf
        low[low > dtype.max] = np.inf
        low[low < -dtype.max] = -np.inf
    else:  # it saturates
        low = np.minimum(low, np.where(negative, -dtype.min, dtype.max))
    if loose_underflow:
        high = np.maximum(high, dtype.normal_min)
        low = np.where(low < dtype.normal_min, np.minimum(low, 0), low)
    inside = (low <= values) & (values <= high)
    if dtype in MAY_FLUSH:
        inside |= (values == 0) & (low < dtype.normal_min) & ~(np.signbit(values) & signed_flush)
    if dtype is t.F8E4M3:  # it overflows to NaN; a scale must not, as that would lose its block
        inside |= np.isnan(values) & (high == np.inf)
    inside |= ~np.isfinite(below + above)
    return np.where(np.isnan(reference), np.isnan(values) | (dtype not in HAS_NAN), inside)


class IntervalCheck(Check):
    def __init__(self, output: Output, error_bound: ErrorBound) -> None:
        super().__init__(output, error_bound.rule, error_bound.requirement)
        self.error_bound = error_bound

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        if bound is not None:
            bound = np.broadcast_to(bound, reference.shape).ravel()
        values, reference = widen_value(values).ravel(), widen_value(reference).ravel()
        below = above = allowed = self.error_bound.compute_error(reference, bound)
        if isinstance(allowed, tuple):
            below, above = allowed
            allowed = np.where(np.abs(values) < np.abs(reference), below, above)
        shares = values - reference
        np.abs(shares, out=shares)
        shares /= allowed
        self._count_unconstrained(reference, above)
        if self.error_bound.keeps_sign:
            shares[np.signbit(values) != np.signbit(reference)] = np.inf
        worst = int(shares.argmax())  # or the first NaN
        if not (
            shares[worst] < BORDERLINE_SHARE
            or _is_inside_symmetric_interval(shares[worst], values, reference, below, above)
        ):
            self._check_borderline(shares, allowed, (values, reference, below, above, bound))
            worst = int(shares.argmax())
        if shares[worst] > self.share:
            self.track_nearest(
                float(shares[worst]), worst, values[worst], reference[worst], _select_elements(allowed, worst)
            )

    def is_conforming(
        self, values: np.ndarray, reference: np.ndarray, below: Any, above: Any, bound: Any
    ) -> Any:
        error_bound = self.error_bound
        inside = is_within_interval(
            self.dtype, values, reference, below, above, error_bound.loose_underflow, error_bound.signed_flush
        )
        if error_bound.keeps_sign:
            return inside & ((np.signbit(values) == np.signbit(reference)) | np.isnan(values))
        return inside

    def _count_unconstrained(self, reference: np.ndarray, allowed: Any) -> None:
        if not np.isfinite(np.asarray(allowed).max()):
            self.unconstrained += int(np.count_nonzero(~np.isfinite(allowed) & ~np.isnan(reference)))
        if self.dtype not in HAS_NAN:
            self.unconstrained += int(np.count_nonzero(np.isnan(reference)))

    def _check_borderline(self, shares: np.ndarray, allowed: Any, columns: tuple[Any, ...]) -> None:
        """Leaves only shares of elements that pass."""
        is_inside = shares < BORDERLINE_SHARE
        values, reference, below, above, _ = columns
        if below is above:  # ties are common, and the interval's exceptions only widen it
            is_inside |= (shares <= 1) & (reference - below <= values) & (values <= reference + above)
        if not (positions := np.flatnonzero(~is_inside)).size:
            return
        values, reference, *limits = (_select_elements(column, positions) for column in columns)
        fails = ~self.is_conforming(values, reference, *limits)
        borderline_shares = shares[positions]
        if fails.any():
            errors = np.broadcast_to(allowed, shares.shape)[positions[fails]]
            self.track_failures(
                positions[fails], borderline_shares[fails], values[fails], reference[fails], errors
            )
        # What passes beyond its interval (a NaN, an overflow, a flushed subnormal) has no share.
        shares[positions] = np.where((borderline_shares <= 1) & ~fails, borderline_shares, 0)


def _is_inside_symmetric_interval(
    max_share: float, values: np.ndarray, reference: np.ndarray, below: Any, above: Any
) -> bool:
    """For a whole tile. Rounding is monotonic, so a share below 1 is inside the rounded ends."""
    if below is not above or not max_share <= 1:
        return False
    return max_share < 1 or bool((reference - below <= values).all() and (values <= reference + above).all())


def _select_elements(column: Any, positions: Any) -> Any:
    """A column may be one number for all elements."""
    return column[positions] if isinstance(column, np.ndarray) else column
