"""Tensor values in memory, and conversion between their storage types and float64."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from workers.dtypes import BF16, BLOCK_SIZE, F16, F32, MXINT8, DType
from workers.tiling import TILE_ELEMENTS, iter_tile_indices

MIN_LOOKUP_ELEMENTS = 2048
_UNSIGNED_TYPES = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


@dataclass(frozen=True, slots=True)
class Scaled:
    """A block-scaled tensor: one scale for every BLOCK_SIZE values along the last axis."""

    values: np.ndarray
    scales: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


type Value = np.ndarray | Scaled


def view_bits(array: np.ndarray) -> np.ndarray:
    """The same memory as unsigned integers."""
    return array.view(_UNSIGNED_TYPES[array.itemsize])


@cache
def get_widening_table(storage: np.dtype, wide_type: type) -> np.ndarray:
    patterns = np.arange(256**storage.itemsize).astype(f"u{storage.itemsize}")
    if storage == MXINT8.storage:
        return np.divide(patterns.view(np.int8), 64).astype(wide_type)
    with np.errstate(invalid="ignore"):
        return patterns.view(storage).astype(wide_type)


def widen_value(value: Value, wide_type: type = np.float64) -> np.ndarray:
    """Converts to `wide_type`, applying block scales. The result may be `value` itself: do not modify it."""
    if isinstance(value, Scaled):
        blocks = widen_value(value.values, wide_type).reshape(*value.scales.shape, BLOCK_SIZE)
        return np.asarray((blocks * widen_value(value.scales, wide_type)[..., None]).reshape(value.shape))
    if value.dtype.kind in "biu" or value.itemsize > 2 or value.dtype == BF16.storage:
        return value.astype(wide_type, copy=False)
    return np.asarray(get_widening_table(value.dtype, wide_type).take(view_bits(value), mode="wrap"))


def narrow_to_dtype(array: np.ndarray, dtype: DType) -> np.ndarray:
    """A kernel's result in `dtype`'s storage. Floats round once, to nearest even; integers wrap."""
    if array.dtype == dtype.storage:
        return array
    if dtype.is_float and dtype is not F32 and array.size > TILE_ELEMENTS:
        narrowed = np.empty(array.shape, dtype.storage)
        for index in iter_tile_indices(array.shape):  # rounding takes several passes
            narrowed[index] = narrow_to_dtype(array[index], dtype)
        return narrowed
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype is MXINT8:
            return np.asarray(np.rint(array * 64).clip(-128, 127)).astype(np.int8).view(dtype.storage)
        if array.dtype == np.float64 and dtype.is_float and dtype not in (F32, F16):
            array = _round_to_odd(np.asarray(array))  # numpy gives a scalar for rank 0, which is immutable
        if (
            array.dtype == np.float32
            and dtype.is_float
            and dtype.bits <= 8
            and array.size >= MIN_LOOKUP_ELEMENTS
        ):
            return _narrow_by_lookup(array, dtype)
        return array.astype(dtype.storage)


@cache
def _get_narrowing_table(dtype: DType) -> np.ndarray:
    return get_widening_table(BF16.storage, np.float32).astype(dtype.storage)


def _narrow_by_lookup(single: np.ndarray, dtype: DType) -> np.ndarray:
    """To 8 bits or fewer, by the high half of each float32, which is rounded to odd."""
    bits = view_bits(single)
    patterns = (((bits & 0xFFFF) + 0xFFFF) | bits) >> 16
    return np.asarray(_get_narrowing_table(dtype).take(patterns, mode="wrap"))


def _round_to_odd(array: np.ndarray) -> np.ndarray:
    """To float32, such that a second rounding gives what one would have. ml_dtypes alone rounds twice."""
    single = array.astype(np.float32)
    bits = view_bits(single)
    # Every value and tie of a narrower type ends in 15 zero bits, so only such a result can mislead.
    inexact = bits.astype(np.uint16) << 1 == 0
    if inexact.any():
        inexact &= single != array
        positions = np.flatnonzero(inexact)
        rounded, exact = single.take(positions), array.take(positions)
        is_finite = np.isfinite(rounded)
        bits.put(positions, view_bits(rounded) - (is_finite & (np.abs(rounded) > np.abs(exact))) | is_finite)
    return single
