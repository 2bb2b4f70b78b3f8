"""The error that each of the spec's element-wise rules allows."""

from functools import partial
from typing import Any

import numpy as np

from workers import error_bounds as rules
from workers.comparison.interval import ErrorBound
from workers.dtypes import BF16, F16, F32, MXINT8, DType
from workers.job import Tolerance

EXPONENT_BITS = np.uint64(0x7FF << 52)


def compute_ulp(dtype: DType, reference: np.ndarray) -> np.ndarray:
    """One unit in the last place. Zeros, infinities and NaNs have none."""
    if dtype is MXINT8:
        return np.full(reference.shape, 1 / 64)
    if not reference.ndim:
        return compute_ulp(dtype, reference.reshape(1)).reshape(())
    power = (reference.view(np.uint64) & EXPONENT_BITS).view(np.float64)
    if power.size and dtype.normal_min <= power.min() and power.max() < np.inf:
        return np.multiply(power, 2.0**-dtype.fraction_bits, out=power)
    units = np.maximum(power, dtype.normal_min) * 2.0**-dtype.fraction_bits
    units[(reference == 0) | (power == np.inf)] = 0
    return units


def get_error_bound(rule: rules.Precision, dtype: DType) -> ErrorBound:
    match rule:
        case rules.Ulp():
            toward_zero = "" if rule.lower is None else f" ({rule.lower:g} toward zero)"
            requirement = f"{rule.ulp:g} ulp{toward_zero}"
            if isinstance(rule, rules.Conversion):
                return ErrorBound(
                    "ulp", requirement, partial(_compute_conversion_error, rule, dtype), keeps_sign=True
                )
            compute_error = partial(_compute_ulp_error, rule, dtype)
            return ErrorBound("ulp", requirement, compute_error, signed_flush=rule.signed_flush)
        case rules.AbsError():
            return ErrorBound(
                "abs_error", "the operator's error bound", partial(_compute_abs_error, rule, dtype)
            )
        case rules.ReduceProduct():
            requirement = f"the error of {rule.n} multiplications"
            return ErrorBound("reduce_product", requirement, partial(_compute_product_error, rule, dtype))
        case rules.MaxRelative():
            requirement = f"the error bound for inputs up to {rule.max:.3g}"
            return ErrorBound("max_relative", requirement, partial(_compute_relative_error, rule, dtype))
        case rules.Precomputed():
            return ErrorBound("precomputed", "the operator's error bound", lambda reference, bound: bound)
        case rules.FromBlock():
            return ErrorBound(
                "from_block", "1 ulp at the block's scale", partial(_compute_from_block_error, dtype)
            )
    raise AssertionError(f"{rule} is not an element-wise rule")


def get_tolerance_bound(tolerance: Tolerance, dtype: DType) -> ErrorBound:
    ulps = tolerance.ulp if dtype in (F16, BF16) else 0

    def compute_error(reference: np.ndarray, bound: None) -> np.ndarray:
        allowed = tolerance.absolute + tolerance.relative * get_finite_magnitude(reference)
        return allowed + ulps * compute_ulp(dtype, reference) if ulps else allowed

    requirement = f"the tolerance of {tolerance.absolute:g} + {tolerance.relative:g} * |reference|"
    return ErrorBound("tolerance", f"{requirement} + {ulps:g} ulp" if ulps else requirement, compute_error)


def get_finite_magnitude(reference: np.ndarray) -> np.ndarray:
    """An infinite reference must not give an infinite error bound."""
    return np.asarray(np.where(np.isfinite(reference), np.abs(reference), 0))


def _compute_ulp_error(rule: rules.Ulp, dtype: DType, reference: np.ndarray, bound: Any) -> Any:
    units = compute_ulp(dtype, reference)
    return units * rule.ulp if rule.lower is None else (units * rule.lower, units * rule.ulp)


def _compute_conversion_error(
    rule: rules.Conversion, dtype: DType, reference: np.ndarray, bound: Any
) -> tuple[np.ndarray, np.ndarray]:
    units, magnitudes = compute_ulp(dtype, reference), np.abs(reference)
    below, above = units * rule.toward_zero, units * rule.ulp
    if not magnitudes.max() < dtype.max / 2:
        top_ulp = compute_ulp(dtype, np.array([dtype.max]))
        below[magnitudes >= dtype.max + top_ulp] = 0  # even its truncated mantissa overflows
        if not rule.may_overflow_early:
            np.minimum(above, dtype.max - magnitudes, out=above, where=magnitudes <= dtype.max)
    return below, above


def _compute_abs_error(
    rule: rules.AbsError, dtype: DType, reference: np.ndarray, bound: np.ndarray
) -> np.ndarray:
    magnitude, factor = (bound, 0.0) if rule.bound_as_magnitude else (reference, bound)
    factor = factor + rule.base_bound
    error = np.maximum(np.maximum(np.abs(magnitude), dtype.normal_min) * factor, rule.lower_bound)
    # An infinite bound would pass anything, but the operators' tables of special values fix the result of an
    # infinite input, and of LOG (the one rule with a lower bound and infinite results) at zero.
    error[np.isinf(factor) | (np.isinf(reference) & (rule.lower_bound > 0))] = 0
    return np.asarray(
        np.maximum(error * 2.0 ** (-dtype.fraction_bits / rule.normal_divisor), rule.max_compare)
    )


def _compute_product_error(
    rule: rules.ReduceProduct, dtype: DType, reference: np.ndarray, bound: Any
) -> np.ndarray:
    growth = np.float64(1 + 2.0 ** (-dtype.fraction_bits - 1)) ** rule.n - 1
    return np.asarray(np.maximum(np.abs(reference), dtype.normal_min) * growth)


def _compute_relative_error(rule: rules.MaxRelative, dtype: DType, reference: np.ndarray, bound: Any) -> Any:
    """An FP8 result is an FP32 one that is then cast."""
    working = dtype if dtype.bits > 8 else F32
    in_ulps = rule.ulp_bound * 2.0**-working.fraction_bits * max(rule.max, working.normal_min)
    error = max(rule.max * rule.scale, in_ulps)
    if working is dtype:
        return error
    cast = np.maximum(get_finite_magnitude(reference) + error, dtype.normal_min) * 2.0**-dtype.fraction_bits
    return error + cast


def _compute_from_block_error(dtype: DType, reference: np.ndarray, scale: np.ndarray) -> np.ndarray:
    units = compute_ulp(dtype, reference / scale)
    return np.asarray(np.where(units > 0, np.maximum(units * scale, dtype.normal_min), 0))
