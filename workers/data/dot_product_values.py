"""The values of one operand in a data set of the spec's Appendix A: `tosa_pro_fp_data`, tile by tile.

The spec's symbols are S (`test_set`), KS (`length`), B (`bound`), p (`parameter`) and k (the kernel index).
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from workers.dtypes import F8UE8M0, DType, get_scale_shape
from workers.graph import TensorType
from workers.ops.block_casts import split_into_blocks
from workers.ops.table import Shape
from workers.tiling import TILE_ELEMENTS, Box, fit_tile_shape, iter_boxes, to_slices
from workers.values import Scaled, Value, narrow_to_dtype, view_bits

TEST_SETS = range(6)
SEED_MULTIPLIER = 0x705A5E75
SIGN_BIT = 0x80000000
SCALED_SETS = (1, 4, 5)  # by B over the root of KS
SPECIAL_MAGNITUDES = {2: 1, 3: 16, 4: 0.5}  # by set, of the elements at one kernel index
CACHED_CHUNK_COUNT = 192  # 31 MB


class OperandData(NamedTuple):
    """The arguments of `tosa_pro_fp_data` for the elements of one operand."""

    test_set: int
    length: int
    bound: float
    parameter: int
    # An element's kernel index is its flat index in `window`, which repeats from `first_axis` on.
    first_axis: int = 0
    window: Shape = ()
    offset: int = 0  # the data index of the first element
    emulates_arm: bool = False  # the arithmetic of Arm's library; see docs/differences.md


def compute_bound(factor_dtypes: Sequence[DType], output_dtype: DType) -> float:
    """B: the largest value that every factor's type represents and whose square fits the output type."""
    limit = min(math.sqrt(output_dtype.max), *(dtype.max for dtype in factor_dtypes))
    ulp = 2.0 ** (math.floor(math.log2(limit)) - min(dtype.fraction_bits for dtype in factor_dtypes))
    return limit // ulp * ulp


def generate_operand(data: OperandData, type: TensorType) -> Value:
    dtype, shape = type
    values = np.empty(shape, dtype.storage)
    scales = np.empty(get_scale_shape(shape) if dtype.element else 0, F8UE8M0.storage)
    tile_shape = (*fit_tile_shape(shape[:-1], max(2 * TILE_ELEMENTS // shape[-1], 1)), shape[-1])
    start = data.offset
    for box in iter_boxes(map(range, shape), tile_shape):
        tile, index = _generate_tile(data, box, start), to_slices(box[:-1])
        start += tile.size
        if dtype.element:
            blocks = split_into_blocks(tile, dtype.element, np.float32)
            tile, scales[index] = blocks.values, blocks.scales
        values[index] = narrow_to_dtype(tile, dtype.element or dtype)
    return Scaled(values, scales) if dtype.element else values


def generate_sequence(sequence: int, count: int, start: int = 0, step: int = 1) -> np.ndarray:
    """`set_data(sequence, start + step * i)` for i below `count`."""
    states = _generate_states(sequence, count, start, step)
    values = (states & (SIGN_BIT - 1)).view(np.int32).astype(np.float32)
    values *= 2.0**-31  # the spec's divisor, 0x7FFFFFFF, is 2^31 in float32
    view_bits(values)[:] |= states & SIGN_BIT
    return values


def _generate_states(sequence: int, count: int, start: int, step: int = 1) -> np.ndarray:
    """n steps of the recurrence r = r * m + 1 multiply r by m^n, and add the lower powers of m."""
    multiplier = (8 * sequence + 1) * SEED_MULTIPLIER % 2**32
    first_state = (pow(multiplier, start + 2, (multiplier - 1) << 32) - 1) // (multiplier - 1)
    powers, sums = _compute_recurrence_terms(multiplier, count, step)
    states: np.ndarray = powers * np.uint32(first_state)
    states += sums
    return states


@cache
def _compute_recurrence_terms(multiplier: int, count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    powers = np.full(count * step, multiplier, np.uint32)
    powers[0] = 1
    powers = powers.cumprod(dtype=np.uint32)
    return powers[::step].copy(), (powers.cumsum(dtype=np.uint32) - powers)[::step].copy()


class _Stream(NamedTuple):
    """What a data set draws for a range of data indices. It does not depend on the operand's shape."""

    values: np.ndarray  # float32, not yet scaled
    is_negative: np.ndarray  # the sign of the constant at the set's special kernel index


@lru_cache(maxsize=CACHED_CHUNK_COUNT)
def _generate_chunk(test_set: int, parameter: int, emulates_arm: bool, chunk_index: int) -> _Stream:
    """Every operand reads a stream from its start, so most tests find their chunks in the cache."""
    start = chunk_index * TILE_ELEMENTS

    def read_values(sequence: int) -> np.ndarray:
        return generate_sequence(3 * test_set + sequence, TILE_ELEMENTS, start)

    def read_pair_member(member: int) -> np.ndarray:
        return generate_sequence(3 * test_set + parameter, TILE_ELEMENTS, 2 * start + member, 2)

    match test_set:
        case 0 | 4:
            is_nonzero = (read_values(0) < 0) == bool(parameter)
            return _Stream(_apply_mask(read_values(1), is_nonzero), ~is_nonzero)
        case 1:
            is_negative = read_pair_member(0) < 0
            return _Stream(_apply_signs(0.75, is_negative) + 0.25 * read_pair_member(1), is_negative)
        case 2 | 5:
            return _Stream(read_values(parameter), np.zeros(TILE_ELEMENTS, bool))
        case 3:
            exponents = read_pair_member(0)
            return _Stream(_compute_exp(2 * exponents, emulates_arm) * read_pair_member(1), exponents < 0)
    raise ValueError(f"test_set is {test_set}, but must be 0 to {TEST_SETS[-1]}")


def _read_stream(data: OperandData, shape: Shape, start: int) -> _Stream:
    """A copy of the elements from data index `start` on."""
    stop, values, signs = start + math.prod(shape), [], []
    for index in range(start // TILE_ELEMENTS, math.ceil(stop / TILE_ELEMENTS)):
        chunk = _generate_chunk(data.test_set, data.parameter, data.emulates_arm, index)
        span = slice(max(start - index * TILE_ELEMENTS, 0), stop - index * TILE_ELEMENTS)
        values.append(chunk.values[span])
        signs.append(chunk.is_negative[span])
    return _Stream(np.concatenate(values).reshape(shape), np.concatenate(signs).reshape(shape))


def _generate_tile(data: OperandData, box: Box, start: int) -> np.ndarray:
    """In float32. `box` is contiguous, and `start` is the data index of its first element."""
    test_set, length, bound, parameter, *_ = data
    shape = tuple(map(len, box))
    if parameter == 2 and test_set != 1:
        return np.zeros(shape, np.float32)
    values, is_negative = _read_stream(data, shape, start)
    wide_type = np.float64 if data.emulates_arm else np.float32
    root = np.sqrt(wide_type(length + (test_set == 1 or (test_set == 5 and data.emulates_arm))))
    if test_set == 2:
        np.divide(values, root, out=values)
    elif test_set in SCALED_SETS:  # in the precision of the scale
        values *= np.float32(bound * bound / (length + 1)) if parameter == 2 else wide_type(bound) / root
    if magnitude := SPECIAL_MAGNITUDES.get(test_set):
        special = _select_kernel_index(data, box, length // 2 if test_set == 4 else 0)
        values[special] = _apply_signs(magnitude, is_negative[special])
    return values


def _select_kernel_index(data: OperandData, box: Box, kernel_index: int) -> tuple[slice, ...]:
    if kernel_index >= math.prod(data.window):  # as in a part of an FFT2D's complex operand
        return (slice(0),)
    coordinates = np.unravel_index(kernel_index, data.window)
    axes = zip(coordinates, box[data.first_axis :], data.window, strict=False)
    slices = (slice((coordinate - span.start) % size, None, size) for coordinate, span, size in axes)
    return (*[slice(None)] * data.first_axis, *slices)


def _compute_exp(exponents: np.ndarray, uses_libm: bool) -> np.ndarray:
    """numpy's float32 exp differs between CPUs; float64 rounds to the same float32 on all of them."""
    wide = np.exp(exponents, dtype=np.float64)
    powers: np.ndarray = wide.astype(np.float32)
    if uses_libm:  # its expf can round otherwise only near a tie. numpy calls it for a complex argument.
        near_ties = np.flatnonzero((view_bits(wide) - (2**28 - 2**22)) & (2**29 - 1) < 2**23)
        powers.flat[near_ties] = np.exp(exponents.flat[near_ties].astype(np.complex64)).real
    return powers


def _apply_mask(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """+0 where `mask` is false. `np.where` branches, and is several times slower on a random mask."""
    return np.asarray((view_bits(values) * mask).view(np.float32))


def _apply_signs(magnitude: float, is_negative: np.ndarray) -> np.ndarray:
    return np.asarray(magnitude - np.float32(2 * magnitude) * is_negative)
