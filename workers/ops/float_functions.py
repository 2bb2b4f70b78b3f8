"""Real functions of floats, activations among them, with the spec's error bounds.

A `bound` gives the part of the spec's `bounds_value` that depends on the input; the rule's `base_bound` is
the rest. The 0.x specs state no such bounds, so those of Arm's 0.80.1 tools stand for all of 0.x.
"""

import math
from collections.abc import Callable
from functools import cache
from math import inf, nan
from typing import Any

import numpy as np

from workers.dtypes import F32, DType
from workers.error_bounds import AbsError, Precision, Precomputed, SpecialValueTable, Ulp
from workers.errors import Unpredictable
from workers.kernels.real_functions import compute_cos, compute_erf, compute_sin, compute_tanh
from workers.ops.attributes import OPERANDS_FLUSHED
from workers.ops.context import NodeContext
from workers.ops.pointwise import FLOATS, declare_binary, declare_unary
from workers.values import view_bits, widen_value

type Function = Callable[[np.ndarray], np.ndarray]

BIT_PATTERN_COUNT = 2**16


@cache
def _tabulate_function(function: Function, dtype: DType) -> np.ndarray:
    return function(widen_value(np.arange(BIT_PATTERN_COUNT, dtype=np.uint16).view(dtype.storage)))


def _declare_function(name: str, function: Function, **declaration: Any) -> None:
    @declare_unary(name, FLOATS, **declaration)
    def kernel(context: NodeContext, x: np.ndarray) -> np.ndarray:
        if x.itemsize == 2 and context.input.size >= BIT_PATTERN_COUNT:
            return np.asarray(
                _tabulate_function(function, context.input.dtype).take(view_bits(x), mode="wrap")
            )
        return function(widen_value(x))


def _get_exp_base_error(context: NodeContext) -> int:
    return 3 if context.input.dtype is F32 else 1


def _compute_magnitude(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(widen_value(x)))


def _is_before_1_0(context: NodeContext) -> bool:
    return context.version < (1, 0)


_declare_function("CEIL", np.ceil, special_values=SpecialValueTable(-inf, inf, -0.0, 0.0), precision=Ulp(0.5))
_declare_function(
    "FLOOR", np.floor, special_values=SpecialValueTable(-inf, inf, -0.0, 0.0), precision=Ulp(0.5)
)
_declare_function(
    "RECIPROCAL", lambda x: 1 / x, special_values=SpecialValueTable(-0.0, 0.0, -inf, inf), precision=Ulp(1)
)
_declare_function(
    "RSQRT", lambda x: 1 / np.sqrt(x), special_values=SpecialValueTable(nan, 0.0, -inf, inf), precision=Ulp(2)
)
_declare_function("ERF", compute_erf, operand="input", precision=Ulp(5), since=(0, 80))
_declare_function(
    "EXP",
    np.exp,
    special_values=SpecialValueTable(0.0, inf, 1, 1),
    precision=lambda context, x: AbsError(
        base_bound=0 if _is_before_1_0(context) else _get_exp_base_error(context)
    ),
    bound=lambda context, x: (
        1 + _compute_magnitude(x) if _is_before_1_0(context) else 2 * _compute_magnitude(x)
    ),
)
_declare_function(
    "LOG",
    np.log,
    special_values=SpecialValueTable(nan, inf, -inf, -inf),
    precision=lambda context, x: Ulp(5) if _is_before_1_0(context) else AbsError(lower_bound=0.5),
    bound=lambda context, x: np.array(5.0),
)
_declare_function(
    "SIGMOID",
    lambda x: 1 / (1 + np.exp(-x)),
    operand="input",
    special_values=SpecialValueTable(0.0, 1, 0.5, 0.5),
    precision=AbsError(),
    bound=lambda context, x: 2 * (1 + _compute_magnitude(x)),
)
_declare_function(
    "TANH",
    compute_tanh,
    operand="input",
    special_values=SpecialValueTable(-1, 1, -0.0, 0.0),
    precision=lambda context, x: AbsError(
        0.5, base_bound=0 if _is_before_1_0(context) else 4 * _get_exp_base_error(context)
    ),
    bound=lambda context, x: (
        4 * (1 + _compute_magnitude(x)) if _is_before_1_0(context) else 8 * _compute_magnitude(x)
    ),
)
_declare_function(
    "SIN",
    compute_sin,
    special_values=SpecialValueTable(nan, nan, -0.0, 0.0),
    precision=lambda context, x: AbsError(
        normal_divisor=2,
        bound_as_magnitude=True,
        max_compare=math.pi * context.input.dtype.normal_min,
        base_bound=2,
    ),
    bound=lambda context, x: widen_value(x),
    since=(1, 0),
)
_declare_function(
    "COS",
    compute_cos,
    special_values=SpecialValueTable(nan, nan, 1, 1),
    precision=AbsError(normal_divisor=2, bound_as_magnitude=True, base_bound=1),
    bound=lambda context, x: 1 + _compute_magnitude(x),
    since=(1, 0),
)


def _get_pow_precision(context: NodeContext, base: np.ndarray, exponent: np.ndarray) -> Precision:
    return AbsError() if _is_before_1_0(context) else Precomputed()


def _compute_pow_bound(context: NodeContext, base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """The error of exp(y * log(x)), step by step."""
    x, y, dtype = _compute_magnitude(base), widen_value(exponent), context.input.dtype
    logarithm = y * np.log(x)
    if _is_before_1_0(context):
        return np.asarray(2 * (1 + np.abs(logarithm)))
    ulp, result = 2.0**-dtype.fraction_bits, np.power(x, y)
    mul_error = ulp * np.maximum(5.5 * np.abs(logarithm).clip(dtype.normal_min, np.inf), 0.55 * np.abs(y))
    exp_error = ulp * result.clip(dtype.normal_min, np.inf)
    exp_error *= _get_exp_base_error(context) + 2 * np.abs(logarithm + mul_error)
    error = np.where((x == 0) | (y == 0), 0.0, result * np.expm1(mul_error) + exp_error)
    if context.get_attribute(OPERANDS_FLUSHED):
        error[(x == 0) & (y <= 0)] = inf  # the spec leaves these results undefined
    return np.asarray(error)


def _require_pow_domain(x: np.ndarray, y: np.ndarray) -> None:
    minimum = x.min()
    if not np.isfinite([minimum, x.max(), y.min(), y.max()]).all():
        raise Unpredictable("pow_operand_not_finite", "an operand holds a NaN or an infinity")
    if minimum < 0:
        raise Unpredictable("pow_negative_base", f"input1 holds {minimum}, but must not be negative")
    if minimum == 0 and ((x == 0) & (y <= 0)).any():
        raise Unpredictable("pow_zero_base", "a zero is raised to a power that is not positive")


@declare_binary("POW", FLOATS, precision=_get_pow_precision, bound=_compute_pow_bound)
def compute_pow(context: NodeContext, base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    x, y = widen_value(base), widen_value(exponent)
    if not (_is_before_1_0(context) or context.get_attribute(OPERANDS_FLUSHED)):
        _require_pow_domain(x, y)
    return np.power(x, y)
