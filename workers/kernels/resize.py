"""RESIZE one axis at a time, in bands of output rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workers.kernels.copying import CACHED_BYTES
from workers.tiling import TILE_ELEMENTS, Index, iter_tile_indices
from workers.values import view_bits, widen_value

# In shorter rows, broadcasting a weight costs more than reading a repeated one.
MIN_BROADCAST_LENGTH = 32


class Samples(NamedTuple):
    """For each output position of one axis: its two inputs, and how far it is from the first, in `unit`s."""

    first: np.ndarray
    second: np.ndarray
    distance: np.ndarray
    unit: int

    def get_nearest_inputs(self) -> np.ndarray:
        return np.where(2 * self.distance >= self.unit, self.second, self.first)


def compute_samples(inputs: int, outputs: int, numerator: int, denominator: int, offset: int) -> Samples:
    before, distance = np.divmod(np.arange(outputs) * denominator + offset, numerator)
    return Samples(np.maximum(before, 0), np.minimum(before + 1, inputs - 1), distance, numerator)


def resize_nearest(x: np.ndarray, rows: Samples, columns: Samples) -> np.ndarray:
    bits, ys, xs = view_bits(x), rows.get_nearest_inputs(), columns.get_nearest_inputs()
    result = np.empty((len(x), len(ys), len(xs), x.shape[3]), bits.dtype)
    row_bytes = max(bits[0, 0].nbytes, result[0, 0].nbytes)
    for index in _iter_bands(result.shape, 4 * CACHED_BYTES // row_bytes):
        # Gathering columns is the slow part, so it is done once for rows that repeat.
        used, repeats = np.unique(ys[index[1]], return_inverse=True)
        gathered = bits[index[0]].take(used, 1, mode="clip").take(xs, 2, mode="clip")
        gathered.take(repeats, 1, result[index], mode="clip")
    return result.view(x.dtype)


def _iter_bands(shape: tuple[int, ...], rows: int) -> Iterator[Index]:
    for index in iter_tile_indices(shape[:2], max(rows, 1)):
        yield (*index, slice(None), slice(None))[:2]


def iter_bilinear_tiles(
    x: np.ndarray, rows: Samples, columns: Samples, wide_type: type
) -> Iterator[tuple[Index, np.ndarray]]:
    """Integers are weighted in units, and floats by fractions."""
    channels = x.shape[3]
    shape = (len(x), len(rows.first), len(columns.first), channels)
    row_length = shape[2] * channels
    is_used = np.zeros(x.shape[1], bool)
    is_used[rows.first] = is_used[rows.second] = True
    used_rows = np.flatnonzero(is_used)
    positions = (is_used.cumsum() - 1)[[rows.first, rows.second]]  # in used_rows; they never decrease
    row_weights = _compute_weights(rows, wide_type)[..., None]
    column_weights = _compute_weights(columns, wide_type).repeat(channels, 1)[:, None]
    if row_length < MIN_BROADCAST_LENGTH:
        row_weights = row_weights.repeat(row_length, 2)
        column_weights = column_weights.repeat(len(used_rows), 1)
    for index in _iter_bands(shape, max(TILE_ELEMENTS // row_length, 2)):
        batch, band = index
        start, stop = positions[0, band][0], positions[1, band][-1] + 1
        source = x[batch].take(used_rows[start:stop], 1, mode="clip")
        if shape[2] > x.shape[2] // 2:
            source = widen_value(source, wide_type)
        left, right = (
            widen_value(source.take(xs, 2, mode="clip"), wide_type).reshape(len(source), -1, row_length)
            for xs in columns[:2]
        )
        lines = _interpolate(left, right, column_weights[:, : stop - start])
        above, below = (lines.take(ys, 1, mode="clip") for ys in positions[:, band] - start)
        yield index, _interpolate(above, below, row_weights[:, band]).reshape(*above.shape[:2], -1, channels)


def _compute_weights(axis: Samples, wide_type: type) -> np.ndarray:
    weights: np.ndarray = np.array([axis.unit - axis.distance, axis.distance], wide_type)
    return weights / axis.unit if wide_type is np.float64 else weights


def _interpolate(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Overwrites both."""
    first *= weights[0]
    second *= weights[1]
    first += second
    return first
