"""A value for each channel, in the form in which it is added to tiles."""

import math

import numpy as np

from workers.kernels.factor import Factor
from workers.tiling import Index

MIN_RUN_LENGTH = 256
MAX_UNREPEATED_ROWS = 256


class Bias:
    def __init__(self, values: Factor, dtype: np.dtype | type = np.float64) -> None:
        """One value for all channels, or one for each."""
        self.values, self.dtype = values, dtype
        self._key: tuple[slice, tuple[int, ...]] | None = None
        self._repeated = np.empty(0)

    def broadcast_to_tile(self, slices: Index, shape: tuple[int, ...]) -> np.ndarray:
        """Broadcasts to that tile. Repeated, because numpy is slow over rows of a few channels."""
        axis, run = len(shape) - 1, shape[-1]
        while axis > 0 and run < MIN_RUN_LENGTH and math.prod(shape) > MAX_UNREPEATED_ROWS * shape[-1]:
            axis -= 1
            run *= shape[axis]
        if self._key != (slices[-1], shape[axis:]):
            channels = slices[-1] if self.values.shape[0] > 1 else slice(0, 1)
            row = self.values.read_chunk((channels,), np.empty(shape[-1], self.dtype))
            self._key, self._repeated = (
                (slices[-1], shape[axis:]),
                _repeat_row(row, run).reshape(shape[axis:]),
            )
        return self._repeated


def _repeat_row(row: np.ndarray, size: int) -> np.ndarray:
    if len(row) == size:
        return row
    for length in (min(size, MIN_RUN_LENGTH), size):
        row = row[None].repeat(-(-length // len(row)), axis=0).ravel()
    return row[:size]
