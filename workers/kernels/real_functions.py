"""float64 functions that numpy lacks or, without AVX-512, computes one element at a time.

Each is within 1e-13 of the true value, relatively, but for the cosine of a huge number: within 1e-15 of it.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

STEPS_PER_UNIT = 1024  # of the tables
ERF_LIMIT, TANH_LIMIT = 6, 20  # from here on the function is 1 in float64
# Adding it rounds a number below 2^51 to an integer, which is then in the low bits of the sum.
ROUNDING_ADDEND = 1.5 * 2.0**52
# The first two have at most 27 bits, so their products with an argument's half periods are exact.
PI_PARTS = tuple(map(float.fromhex, ("0x1.921fb54p+1", "0x1.10b461p-29", "0x1.a62633145c06ep-57")))
MAX_REDUCED_ARGUMENT = 2.0**24
SINE_COEFFICIENTS = [(-1) ** power / math.factorial(2 * power + 1) for power in range(9, -1, -1)]


@cache
def _compute_erf_coefficients() -> tuple[np.ndarray, ...]:
    """The Taylor coefficients at each step, highest first."""
    position = np.arange(ERF_LIMIT * STEPS_PER_UNIT + 1) / STEPS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-position * position)
    return (
        slope * (2 * position * position - 1) / 3,
        -slope * position,
        slope,
        np.array([*map(math.erf, position.tolist())]),
    )


def compute_erf(x: np.ndarray) -> np.ndarray:
    """A cubic around the nearest step."""
    index, offset = _find_nearest_steps(np.abs(x), 0, ERF_LIMIT)
    highest, *others = _compute_erf_coefficients()
    total = highest.take(index, mode="clip")
    for coefficients in others:
        total *= offset
        total += coefficients.take(index, mode="clip")
    return np.asarray(np.copysign(total.reshape(x.shape), x))


@cache
def _tabulate_tanh() -> np.ndarray:
    """The middle entry is -0, which keeps the sign of a zero that is added to it."""
    limit = TANH_LIMIT * STEPS_PER_UNIT
    return -np.tanh(np.arange(limit, -limit - 1, -1) / STEPS_PER_UNIT)


def compute_tanh(x: np.ndarray) -> np.ndarray:
    """The addition theorem, of the nearest step and the offset from it."""
    index, offset = _find_nearest_steps(x, -TANH_LIMIT, TANH_LIMIT)
    offset *= _evaluate_polynomial((-1 / 3, 1), offset * offset)
    total: np.ndarray = _tabulate_tanh().take(index, mode="clip")
    divisor = total * offset
    divisor += 1
    total += offset
    total /= divisor
    return total.reshape(x.shape)


def _find_nearest_steps(x: np.ndarray, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat: the index of each step, from `low` on, and the offset from it. A NaN has any index."""
    offset, addend = x.ravel().clip(float(low), float(high)), ROUNDING_ADDEND / STEPS_PER_UNIT
    rounded = offset + addend
    offset -= rounded - addend
    index = rounded.view(np.int64)
    index -= np.float64(addend + low).view(np.int64)
    return index, offset


# For huge arguments: with AVX-512, numpy vectorises the tangent, and sine and cosine take ten times as long.
def compute_sin(x: np.ndarray) -> np.ndarray:
    if _is_reducible(x):
        return _compute_shifted_sine(x, 0.0)
    tangent = np.tan(x * 0.5)
    return np.asarray((tangent + tangent) / (1 + tangent * tangent))


def compute_cos(x: np.ndarray) -> np.ndarray:
    if _is_reducible(x):
        return _compute_shifted_sine(x, 0.5)
    square = np.square(np.tan(x * 0.5))
    return np.asarray((1 - square) / (1 + square))


def _is_reducible(x: np.ndarray) -> bool:
    return bool(x.min() > -MAX_REDUCED_ARGUMENT and x.max() < MAX_REDUCED_ARGUMENT)


def _compute_shifted_sine(x: np.ndarray, shift: float) -> np.ndarray:
    """sin(x + shift * pi), by its Taylor series at the nearest zero."""
    rounded: np.ndarray = x.ravel() * (1 / math.pi)
    if shift:
        rounded += shift
    rounded += ROUNDING_ADDEND
    half_periods = rounded - ROUNDING_ADDEND
    if shift:
        half_periods -= shift
    offset = x.ravel() - half_periods * PI_PARTS[0]
    for part in PI_PARTS[1:]:
        offset -= half_periods * part
    offset *= _evaluate_polynomial(SINE_COEFFICIENTS, np.square(offset, out=half_periods))
    signs = rounded.view(np.uint64)
    signs <<= 63
    signs ^= offset.view(np.uint64)
    return rounded.reshape(x.shape)


def _evaluate_polynomial(coefficients: Sequence[float], x: np.ndarray) -> np.ndarray:
    """`coefficients` start with the highest."""
    total: np.ndarray = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total
