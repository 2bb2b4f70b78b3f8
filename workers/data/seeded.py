"""Random numbers from a name, the same on every machine and numpy version.

numpy promises a stable stream only for its bit generators, so everything here is derived from raw words.
"""

import math
from collections.abc import Sequence

import numpy as np
import xxhash

from workers.dtypes import F8UE8M0, SHAPE, get_scale_shape
from workers.graph import TensorType
from workers.values import Scaled, Value, narrow_to_dtype

DEFAULT_FLOAT_RANGE = (-2.0, 2.0)


class SeededRandom:
    def __init__(self, name: str) -> None:
        self._bit_generator = np.random.PCG64(xxhash.xxh3_128_intdigest(name.encode(errors="surrogatepass")))

    def draw_integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._bit_generator.random_raw()) % (high - low + 1)

    def draw_choice[Item](self, items: Sequence[Item]) -> Item:
        return items[self.draw_integer(0, len(items) - 1)]

    def draw_boolean(self, probability: float = 0.5) -> bool:
        return int(self._bit_generator.random_raw()) < probability * 2**64

    def draw_permutation(self, count: int) -> np.ndarray:
        return np.argsort(self._bit_generator.random_raw(count), kind="stable")

    def shuffle_items[Item](self, items: Sequence[Item]) -> list[Item]:
        return [items[index] for index in self.draw_permutation(len(items)).tolist()]

    def draw_integers(self, low: int, high: int, shape: Sequence[int]) -> np.ndarray:
        """int64, with both ends included."""
        words = self._bit_generator.random_raw(math.prod(shape))
        if high - low + 1 < 2**64:
            words %= np.uint64(high - low + 1)
        words += np.uint64(low % 2**64)
        return words.view(np.int64).reshape(shape)

    def draw_uniform(self, low: float, high: float, shape: Sequence[int]) -> np.ndarray:
        fractions = (self._bit_generator.random_raw(math.prod(shape)) >> np.uint64(11)) * 2.0**-53
        return (low + fractions * (high - low)).reshape(shape)

    def draw_tensor(self, type: TensorType, value_range: tuple[float, float] | None = None) -> Value:
        """Values in their storage type. By default, floats are within 2 and wide integers leave headroom."""
        dtype, shape = type
        if dtype.element is not None:
            values = self.draw_tensor(TensorType(dtype.element, shape), value_range)
            assert isinstance(values, np.ndarray)
            scale_shape = get_scale_shape(shape)
            return Scaled(
                values, narrow_to_dtype(np.ldexp(1.0, self.draw_integers(-2, 2, scale_shape)), F8UE8M0)
            )
        if dtype is F8UE8M0 and value_range is None:
            return narrow_to_dtype(np.asarray(np.ldexp(1.0, self.draw_integers(-2, 2, shape))), dtype)
        if dtype.is_float:
            low, high = value_range or DEFAULT_FLOAT_RANGE
            return narrow_to_dtype(self.draw_uniform(max(low, dtype.min), min(high, dtype.max), shape), dtype)
        if value_range is None:
            value_range = (1, 8) if dtype is SHAPE else (dtype.min, dtype.max)
            if dtype.kind == "int" and dtype.bits >= 32:
                value_range = (-(2 ** (dtype.bits - 2)), 2 ** (dtype.bits - 2) - 1)
        return self.draw_integers(int(value_range[0]), int(value_range[1]), shape).astype(dtype.storage)
