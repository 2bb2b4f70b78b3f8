"""An operand of a dot product, widened one chunk at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workers.dtypes import BLOCK_SIZE
from workers.kernels.copying import map_components
from workers.tiling import TILE_ELEMENTS, fit_tile_shape, iter_boxes, to_slices
from workers.values import Scaled, Value, view_bits, widen_value


@dataclass
class Factor:
    value: Value
    zero_point: int = 0
    transform: Callable[[np.ndarray], Any] | None = None  # modifies the widened values in place

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def block_size(self) -> int:
        """Chunks of the last axis must start and end at multiples of this."""
        return BLOCK_SIZE if isinstance(self.value, Scaled) else 1

    def apply_view(self, view: Callable[[np.ndarray], np.ndarray]) -> Factor:
        """With its axes rearranged. A block-scaled operand has to keep its last one."""
        return Factor(map_components(view, self.value), self.zero_point, self.transform)

    def to_magnitudes(self, min_magnitude: float = 0.0) -> Factor:
        def take_magnitudes(widened: np.ndarray) -> None:
            np.abs(widened, out=widened)
            if min_magnitude and not widened.min(initial=np.inf) >= min_magnitude:  # cheaper than clipping
                widened.clip(min_magnitude, np.inf, out=widened)

        return replace(self, transform=take_magnitudes)

    def read_chunk(self, index: tuple[Any, ...], out: np.ndarray) -> np.ndarray:
        """The index names every axis, the last by a slice."""
        widened = out
        if (self.zero_point or self.transform) and not out.flags.c_contiguous:
            widened = np.empty(out.shape, out.dtype)  # numpy copies strided operands through a buffer
        widened[...] = self._read_stored(index)
        if self.zero_point:
            widened -= self.zero_point
        if self.transform:
            self.transform(widened)
        if widened is not out:
            out[...] = widened
        return out

    def read_padded_chunk(
        self, index: tuple[Any, ...], out: np.ndarray, buffer: np.ndarray, borders: Sequence[np.ndarray]
    ) -> None:
        """`out` and `borders` are views that cover the contiguous `buffer`. The borders become zero."""
        is_shifted_whole = self.zero_point and not self.transform
        for border in borders:
            border.fill(self.zero_point if is_shifted_whole else 0)
        if is_shifted_whole:
            out[...] = self._read_stored(index)
            buffer -= self.zero_point
        else:
            self.read_chunk(index, out)

    def _read_stored(self, index: tuple[Any, ...]) -> np.ndarray:
        """In a type that numpy converts quickly."""
        value = self.value
        if isinstance(value, Scaled):
            blocks = slice(index[-1].start // BLOCK_SIZE, index[-1].stop // BLOCK_SIZE)
            return widen_value(Scaled(value.values[index], value.scales[(*index[:-1], blocks)]))
        stored: np.ndarray = value[index]
        return stored if value.dtype.kind == "i" or value.itemsize > 2 else widen_value(stored, np.float32)

    def iter_chunks(self) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """All values in float64, each chunk with its index."""
        shape = fit_tile_shape(self.shape, TILE_ELEMENTS)
        shape[-1] += -shape[-1] % self.block_size
        for box in iter_boxes(map(range, self.shape), shape):
            yield to_slices(box), self.read_chunk(to_slices(box), np.empty([len(span) for span in box]))

    @cached_property
    def max_magnitude(self) -> float:
        """The largest magnitude before `transform`; NaN if there is one."""
        value = self.value
        if isinstance(value, Scaled) or not _is_sign_in_top_bit(value.dtype):
            return float(np.max([np.abs(widened).max() for _, widened in Factor(value).iter_chunks()]))
        if value.dtype.kind == "i":
            return max(int(value.max()) - self.zero_point, self.zero_point - int(value.min()))
        if value.dtype == np.float32:
            return float(max(value.max(), -value.min()))
        # Bit patterns sort as magnitudes do: the signed maximum is of the positive values, the unsigned
        # one of the negative values. Either search is many times faster than widening.
        bits = view_bits(value)
        extremes = np.array([bits.max(), bits.view(f"i{bits.itemsize}").max()]).astype(bits.dtype)
        return float(np.abs(widen_value(extremes.view(value.dtype))).max())

    @property
    def max_possible_magnitude(self) -> int:
        """Of an integer operand, by its storage type alone."""
        assert isinstance(self.value, np.ndarray)
        limit = 1 << (8 * self.value.itemsize - 1)
        return max(limit - 1 - self.zero_point, limit + self.zero_point)

    @property
    def is_zero(self) -> bool:
        """Of a bias, which has no zero point."""
        assert isinstance(self.value, np.ndarray)
        return not np.count_nonzero(self.value)

    @property
    def is_finite(self) -> bool:
        is_integer = not isinstance(self.value, Scaled) and self.value.dtype.kind == "i"
        return is_integer or math.isfinite(self.max_magnitude)


def _is_sign_in_top_bit(dtype: np.dtype) -> bool:
    return dtype.kind == "i" or 1 < dtype.itemsize <= 4 or dtype.name.startswith(("float8_e4", "float8_e5"))
