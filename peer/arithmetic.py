"""The float arithmetic of a simulated implementation: how it rounds, sums and approximates functions.

Numbers are float64 arrays. The error bounds are written from the spec, independently of `workers`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from workers.dtypes import F32, DType
from workers.values import narrow_to_dtype

LANE_COUNT = 8
BOUND_MARGIN = 1 - 1e-6  # for the float64 error of the function and of its bound

FUNCTIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "ERF": np.vectorize(math.erf, [float]),
    "EXP": np.exp,
    "RECIPROCAL": np.reciprocal,
    "RSQRT": lambda x: x**-0.5,
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
}


def round_to_nearest(x: np.ndarray, dtype: DType) -> np.ndarray:
    return narrow_to_dtype(x, dtype).astype(np.float64)


def truncate_mantissa(x: np.ndarray, fraction_bits: int) -> np.ndarray:
    fractions, exponents = np.frexp(x)
    return np.asarray(
        np.ldexp(np.trunc(fractions * 2.0 ** (fraction_bits + 1)), exponents - fraction_bits - 1)
    )


def compute_error_bound(op: str, x: np.ndarray, dtype: DType) -> np.ndarray:
    """The error that the spec allows function `op`; zero where its table of special values applies."""
    magnitude = np.maximum(np.abs(FUNCTIONS[op](x)), dtype.normal_min)
    ulp, exp_error = 2.0 ** np.floor(np.log2(magnitude)), (3 if dtype is F32 else 1) + 2 * np.abs(x)
    bound = {
        "ERF": 5 * ulp,
        "EXP": magnitude * exp_error,
        "RECIPROCAL": ulp,
        "RSQRT": 2 * ulp,
        "SIGMOID": magnitude * 2 * (1 + np.abs(x)),
        "TANH": np.maximum(magnitude * 4 * exp_error, 0.5),
    }[op]
    return np.asarray(np.where(np.isfinite(x) & (x != 0), bound * 2.0**-dtype.fraction_bits, 0))


@dataclass(frozen=True)
class Arithmetic:
    summation: Literal["in_order", "pairwise", "lanes", "gemm"] = "in_order"
    fuses_multiply_add: bool = False
    flushes: bool = False  # subnormal operands, products, partial sums and results
    function_error: Literal["rounding", "above", "scattered"] = "rounding"  # the last two reach the bound
    is_wide: bool = False  # results stay in FP32, or in FP64 if they are declared as FP32

    def flush(self, x: np.ndarray, dtype: DType) -> np.ndarray:
        return np.where(np.abs(x) < dtype.normal_min, np.copysign(0, x), x) if self.flushes else x

    def round(self, x: np.ndarray, dtype: DType) -> np.ndarray:
        if self.is_wide:
            return x if dtype is F32 else round_to_nearest(x, F32)
        return self.flush(round_to_nearest(x, dtype), dtype)

    def cast(self, x: np.ndarray, dtype: DType) -> np.ndarray:
        is_truncating = self.function_error != "rounding"
        return truncate_mantissa(x, dtype.fraction_bits) if is_truncating else x

    def compute_function(self, op: str, x: np.ndarray, dtype: DType) -> np.ndarray:
        exact = np.asarray(FUNCTIONS[op](x))
        if self.function_error == "rounding":
            return exact
        bound = compute_error_bound(op, x, dtype) * BOUND_MARGIN
        is_above = self.function_error == "above" or np.bitwise_count(x.view(np.uint64)) % 2 == 1
        farthest = narrow_to_dtype(exact + np.where(is_above, bound, -bound), dtype)
        result = exact
        for candidate in (np.nextafter(farthest, narrow_to_dtype(exact, dtype)), farthest):
            error = np.abs(candidate.astype(np.float64) - exact)
            result = np.where((error <= bound) & (bound > 0), candidate.astype(np.float64), result)
        return result

    def multiply_matrices(self, a: np.ndarray, b: np.ndarray, accumulator: DType) -> np.ndarray:
        """[..., rows, length] times [..., length, columns]."""
        if not accumulator.is_float:
            return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        if self.summation == "gemm":
            working_type = np.float64 if self.is_wide and accumulator is F32 else np.float32
            return np.asarray(a.astype(working_type) @ b.astype(working_type), np.float64)
        terms = np.moveaxis(a, -1, 0)[..., None] * np.moveaxis(b, -2, 0)[..., None, :]
        if not self.fuses_multiply_add:
            terms = self.round(terms, accumulator)
        if self.summation == "pairwise":
            while len(terms) > 1:
                half = len(terms) // 2
                terms = np.concatenate(
                    [self.round(terms[:half] + terms[-half:], accumulator), terms[half:-half]]
                )
        elif self.summation == "lanes":
            padded = np.concatenate([terms, np.zeros((-len(terms) % LANE_COUNT, *terms.shape[1:]))])
            terms = self._sum_in_order(padded.reshape(-1, LANE_COUNT, *terms.shape[1:]), accumulator)[::-1]
        return self._sum_in_order(terms, accumulator)

    def _sum_in_order(self, terms: np.ndarray, accumulator: DType) -> np.ndarray:
        total = np.zeros(terms.shape[1:])
        for term in terms:
            total = self.round(total + term, accumulator)
        return total
