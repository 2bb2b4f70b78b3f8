"""Floats as integers of the same width that sort alike.

numpy compares integers many times faster than narrow floats, and a NaN mode is only a choice of where NaNs
sort. The choice between +0 and -0 is also the same on every machine.
"""

from functools import cache

import numpy as np

from workers.dtypes import DType
from workers.tiling import TILE_ELEMENTS, iter_tile_indices
from workers.values import view_bits


@cache
def _get_bit_layout(dtype: DType) -> tuple[np.dtype, int, int]:
    """The integer type, its greatest value, and the greatest bit pattern that is not NaN."""
    signed = np.dtype(f"i{dtype.storage.itemsize}")
    finite = np.array(dtype.max, dtype.storage).view(signed)
    has_infinity = np.isinf(np.asarray(finite + 1, signed).view(dtype.storage))
    return signed, int(np.iinfo(signed).max), int(finite) + int(has_infinity)


def to_sort_keys(x: np.ndarray, dtype: DType, nan_is_high: bool) -> np.ndarray:
    """Reversible. Integers are their own keys."""
    if not dtype.is_float:
        return x
    signed, max_key, max_non_nan = _get_bit_layout(dtype)
    keys = _flip_negatives(x.view(signed), max_key)
    # NaNs lie at both ends by now. Wrapping around brings them together at one.
    keys += max_non_nan - max_key if nan_is_high else max_key - max_non_nan
    return keys


def from_sort_keys(keys: np.ndarray, dtype: DType, nan_is_high: bool) -> np.ndarray:
    if not dtype.is_float:
        return keys
    _, max_key, max_non_nan = _get_bit_layout(dtype)
    unwrapped = keys - (max_non_nan - max_key if nan_is_high else max_key - max_non_nan)
    return _flip_negatives(unwrapped, max_key).view(dtype.storage)


def _flip_negatives(bits: np.ndarray, max_key: int) -> np.ndarray:
    flipped = bits >> max_key.bit_length()
    flipped &= max_key
    flipped ^= bits
    return flipped


def to_tie_keys(x: np.ndarray, dtype: DType, nan_is_high: bool, order_zeros: bool = False) -> np.ndarray:
    """Keys in which all NaNs are equal, and so are the two zeros unless `order_zeros` is set."""
    if not dtype.is_float:
        return x
    signed, max_key, max_non_nan = _get_bit_layout(dtype)
    bits = x.view(signed)
    keys, sign = bits & max_key, bits >> max_key.bit_length()
    is_nan = keys > max_non_nan if keys.max() > max_non_nan else None
    keys ^= sign
    if not order_zeros:
        keys -= sign
    if is_nan is not None:
        keys[is_nan] = max_key if nan_is_high else -max_key - 1
    return keys


def get_max_finite_magnitude(x: np.ndarray, dtype: DType) -> float:
    """The greatest magnitude among the finite elements of a float tensor."""
    signed, max_key, _ = _get_bit_layout(dtype)
    limit, largest = int(np.array(dtype.max, dtype.storage).view(signed)), 0
    for index in iter_tile_indices(x.shape, 8 * TILE_ELEMENTS):
        bits = x[index].view(signed)
        # Signed, the greatest pattern is the largest positive number; unsigned, the largest negative one.
        tile_max = max(int(bits.max()), int(view_bits(bits).max()) & max_key)
        if tile_max > limit:
            magnitudes = bits & max_key
            tile_max = int((magnitudes * (magnitudes <= limit)).max())
        largest = max(largest, tile_max)
    return float(np.array(largest, signed).view(dtype.storage))
