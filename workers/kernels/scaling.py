"""The spec's apply_scale_32 and apply_scale_16 over channels, with zero points and saturation."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.dtypes import I32, DType
from workers.errors import Unpredictable
from workers.kernels.bias import MAX_UNREPEATED_ROWS
from workers.tiling import TILE_ELEMENTS, get_chunk_length
from workers.values import view_bits

# Parameters are repeated to rows this long, because numpy is slow over shorter ones.
ROW_ELEMENTS = 64
STEPS_BY_SHIFT = np.ldexp(1.0, -np.arange(64))
MAX_INTEGER_CHANNEL_SHARE = 1 / 4  # beyond it, gathering the channels costs more than float64 saves


class Scaling(NamedTuple):
    values: np.ndarray  # integers, possibly in a float type, with a column for each channel
    addend: np.ndarray | int  # a bias in int64 for each channel, or the negated input zero point
    multiplier: np.ndarray
    shift: np.ndarray
    min_shift: int
    output_zp: int
    double_round: bool


def require_in_range(scaling: Scaling, limits: tuple[int, int], scale32: bool) -> None:
    """`limits` bound the values plus the addend.

    Scaling is monotonic, so only extremes matter. Looser ones are cheaper, and nearly always enough.
    """
    values, addend, multiplier, shift, min_shift, output_zp, _ = scaling

    def is_out_of_range(value: Any, multiplier: Any, shift: Any) -> Any:
        if scale32:
            return (value >> (shift - 1) > 0) | (value >> (shift - 1) < -1)
        result = ((value * multiplier >> (shift - 1)) + 1) >> 1  # adding the half first could overflow
        return (result + min(output_zp, 0) < I32.min) | (result + max(output_zp, 0) > I32.max)

    max_scale = 0 if scale32 else int(multiplier.max()), min_shift
    for limit, extreme in zip(limits, (np.min, np.max), strict=True):
        if is_out_of_range(limit, *max_scale) and is_out_of_range(
            int(extreme(values)) + int(extreme(addend)), *max_scale
        ):
            worst = extreme(values, axis=0).astype(np.int64) + addend
            for channel in np.flatnonzero(is_out_of_range(worst, multiplier, shift))[:1]:
                value, factor, bits = worst[channel], multiplier[channel], shift[channel]
                if scale32:
                    message = f"the value {value} does not fit {bits} bits, as a shift by {bits} requires"
                    raise Unpredictable("value_exceeds_shift", message)
                raise Unpredictable("integer_overflow", f"({value} * {factor}) >> {bits} does not fit i32")


def apply_scale(scaling: Scaling, dtype: DType, bounds: tuple[int, int]) -> np.ndarray:
    """The results in the shape of the values, which must be in range. They saturate at `bounds`."""
    if dtype is I32:
        return _scale_in_int64(scaling, dtype, bounds)
    steps = STEPS_BY_SHIFT.take(scaling.shift)
    factors = steps * scaling.multiplier.astype(np.float64)
    offsets = factors * scaling.addend
    # Every number is a multiple of its channel's step, and so is exact below 2^53 steps. A product beyond
    # that saturates, however it is rounded, if the offset leaves room for the output's range on either side.
    is_inexact = np.abs(offsets) + (2 ** (dtype.bits + 1) + 2) > steps * 2.0**53
    inexact_count = np.count_nonzero(is_inexact)
    if inexact_count > MAX_INTEGER_CHANNEL_SHARE * len(steps):
        return _scale_in_int64(scaling, dtype, bounds)
    result = _scale_in_float64(scaling, steps, factors, offsets, dtype, bounds)
    if inexact_count:
        columns = [each if isinstance(each, int) else each[..., is_inexact] for each in scaling[:4]]
        result[:, is_inexact] = _scale_in_int64(Scaling._make((*columns, *scaling[4:])), dtype, bounds)
    return result


def _repeat_channels(per_channel: Any, repeats: int) -> Any:
    if not isinstance(per_channel, np.ndarray) or len(per_channel) == 1 or repeats == 1:
        return per_channel
    return per_channel[None].repeat(repeats, axis=0).reshape(-1)


def _iter_tiles(arrays: Sequence[np.ndarray], tile_elements: int, *per_channel: Any) -> Iterator[list[Any]]:
    """A tile of each array, followed by the parameters that broadcast to it."""
    rows, channels = arrays[0].shape
    full_rows = 0
    if rows > MAX_UNREPEATED_ROWS or (rows > 1 and rows * channels > tile_elements):
        repeats = 1 if channels == 1 else -(-ROW_ELEMENTS // channels)
        width, full_rows = repeats * channels, rows - rows % repeats
        widened = [array[:full_rows].reshape(-1, width) for array in arrays]
        parameters = [_repeat_channels(parameter, repeats) for parameter in per_channel]
        step = get_chunk_length(full_rows // repeats, max(1, tile_elements // width))
        for start in range(0, full_rows // repeats, step):
            yield [array[start : start + step] for array in widened] + parameters
    if full_rows < rows:
        yield [*[array[full_rows:] for array in arrays], *per_channel]


def _get_double_round_offset(scaling: Scaling) -> np.ndarray | int | None:
    """How far double rounding moves each channel's products away from zero."""
    if scaling.double_round and scaling.min_shift > 31:
        return 1 << 30
    return (scaling.shift > 31) * 2**30 if scaling.double_round and scaling.shift.max() > 31 else None


def _scale_in_int64(scaling: Scaling, dtype: DType, bounds: tuple[int, int]) -> np.ndarray:
    out, low, high = np.empty(scaling.values.shape, dtype.storage), np.int32(bounds[0]), np.int32(bounds[1])
    parameters = scaling.multiplier.astype(np.int64), scaling.shift.astype(np.int64) - 1
    for tile, target, addend, multiplier, shift, offset in _iter_tiles(
        (scaling.values, out), TILE_ELEMENTS, scaling.addend, *parameters, _get_double_round_offset(scaling)
    ):
        work = tile.astype(np.int64)
        if not isinstance(addend, int) or addend:
            work += addend
        work *= multiplier
        if offset is not None:
            work += ((work >> 63) | 1) * offset
        work >>= shift  # all but the bit that rounds
        work += 2 * scaling.output_zp + 1
        work >>= 1
        target[:] = work if dtype is I32 else work.astype(np.int32).clip(low, high)
    return out


def _scale_in_float64(
    scaling: Scaling,
    steps: np.ndarray,
    factors: np.ndarray,
    offsets: np.ndarray,
    dtype: DType,
    bounds: tuple[int, int],
) -> np.ndarray:
    """Outputs are counted from the type's minimum, so that the conversion to an unsigned type rounds down."""
    offsets += scaling.output_zp + 0.5 - dtype.min
    negative_offsets = None
    if (round_offset := _get_double_round_offset(scaling)) is not None:
        offsets += steps * round_offset
        if bounds[0] < scaling.output_zp:  # otherwise negative products saturate, however they are rounded
            negative_offsets = steps * (-2 * round_offset)
    low, high = float(bounds[0] - dtype.min), float(bounds[1] - dtype.min)
    result = view_bits(np.empty(scaling.values.shape, dtype.storage))
    for tile, target, factor, offset, negative_offset, addend in _iter_tiles(
        (scaling.values, result), 4 * TILE_ELEMENTS, factors, offsets, negative_offsets, scaling.addend
    ):
        work = tile.astype(np.float64)
        is_negative = None if negative_offset is None else work < -1.0 * addend
        work *= factor
        work += offset
        if is_negative is not None:
            work += is_negative * negative_offset
        target[...] = work.clip(low, high, out=work)
    result -= -int(dtype.min)
    return result.view(dtype.storage)
