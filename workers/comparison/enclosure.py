"""The interval that encloses each element of a tensor, and its rounding to a declared type."""

from typing import NamedTuple

import numpy as np

from workers.comparison.bounds import compute_ulp
from workers.comparison.interval import HAS_INFINITY, MAY_FLUSH
from workers.dtypes import F8E4M3, DType
from workers.values import narrow_to_dtype, widen_value

ROUNDED_TYPES = (*HAS_INFINITY, F8E4M3)


class Interval(NamedTuple):
    """Float64 ends for each element. From -inf to inf, a NaN is possible too. NaN ends mean a NaN."""

    low: np.ndarray
    high: np.ndarray


UNBOUNDED = Interval(np.array(-np.inf), np.array(np.inf))


def is_unbounded(interval: Interval) -> np.ndarray:
    return np.asarray((interval.low == -np.inf) & (interval.high == np.inf))


def is_same_value(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    """Zeros of different signs differ, and NaNs are equal."""
    is_equal = (first == second) & (np.signbit(first) == np.signbit(second))
    return np.asarray(is_equal | (np.isnan(first) & np.isnan(second)))


def widen_upward(values: np.ndarray, dtype: DType) -> np.ndarray:
    """The greatest values that round, or are flushed, to `values`."""
    half_ulp = compute_ulp(dtype, values) / 2
    is_positive_zero = (values == 0) & ~np.signbit(values)
    widened = np.where(is_positive_zero, dtype.normal_min, np.where(values == 0, values, values + half_ulp))
    return np.asarray(np.maximum(widened, np.where(values == -np.inf, -dtype.max, -np.inf)))


def include_flushing(interval: Interval, dtype: DType) -> Interval:
    if dtype not in MAY_FLUSH:
        return interval
    low, high = interval
    return Interval(
        np.where((low > 0) & (low < dtype.normal_min), 0.0, low),
        np.where((high < 0) & (high > -dtype.normal_min), -0.0, high),
    )


def round_outward_to_float32(interval: Interval) -> Interval:
    def round_up(values: np.ndarray) -> np.ndarray:
        rounded = values.astype(np.float32)
        return np.where(rounded < values, np.nextafter(rounded, np.float32(np.inf)), rounded).astype(
            np.float64
        )

    return Interval(-round_up(-interval.low), round_up(interval.high))


def round_inward(interval: Interval, dtype: DType, has_loose_underflow: bool) -> Interval:
    """To the values of `dtype`, with the overflow and flushing of `tosa_reference_check_fp_bnd`."""
    low, high = interval
    if not dtype.is_float:
        low, high = (
            np.ceil(np.where(np.isnan(low), -np.inf, low)),
            np.floor(np.where(np.isnan(high), np.inf, high)),
        )
        return Interval(*(np.asarray(end.clip(dtype.min, dtype.max)) for end in (low, high)))
    if has_loose_underflow:
        low = np.where(np.abs(low) < dtype.normal_min, -dtype.normal_min, low)
        high = np.where(np.abs(high) < dtype.normal_min, dtype.normal_min, high)
    low, high = include_flushing(Interval(low, high), dtype)
    low, high = _round_up(low, dtype), -_round_up(-high, dtype)
    if dtype is F8E4M3:  # it overflows to NaN
        overflows = np.isinf(low) | np.isinf(high)
        limit = np.where(low == high, np.nan, np.inf)
        return Interval(np.where(overflows, -limit, low), np.where(overflows, limit, high))
    return Interval(low, high)


def _round_up(values: np.ndarray, dtype: DType) -> np.ndarray:
    finite = np.asarray(values.clip(dtype.min, dtype.max))
    rounded = narrow_to_dtype(finite, dtype)
    following = np.asarray(np.nextafter(rounded, np.array(dtype.max, dtype.storage)))
    result = np.where(widen_value(rounded) < finite, widen_value(following), widen_value(rounded))
    return np.where(np.abs(values) > dtype.max, np.copysign(np.inf, values), result)
