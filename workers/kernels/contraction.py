"""What convolutions and matrix products have in common."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from workers.kernels.factor import Factor
from workers.tiling import Index

# The index of an output tile, and its sums. The caller may modify them; the next tile overwrites them.
type TileSums = Iterator[tuple[Index, np.ndarray]]


class Accumulation(NamedTuple):
    """No GEMM in `dtype` sums more than `depth` products. Longer sums are added up in `total`."""

    dtype: type = np.float64
    depth: int = 2**62
    total: type = np.float64

    def accumulate(self, total: np.ndarray, sums: np.ndarray) -> None:
        np.add(total, sums, out=total, dtype=self.total, casting="unsafe")


class Contraction(Protocol):
    """A tensor of dot products of two operands."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def length(self) -> int:
        """KS in the spec."""

    def iter_sums(
        self, x: Factor, w: Factor, accumulation: Accumulation, out: np.ndarray | None = None
    ) -> TileSums:
        """Covers the output once. Operands that differ only in `transform` give the same tiles.

        A tile may be computed directly in its slice of `out`, which numpy then does not copy onto itself.
        """

    def iter_products(self, x: Factor, w: Factor, output: tuple[int, ...]) -> Iterator[np.ndarray]:
        """The products of one output, in the order in which the spec adds them."""
