"""Batches of matrix products, in tiles."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workers.kernels.buffers import BUFFER_ELEMENTS, GEMM_SIDE, TILE_BYTES, ScratchBuffers
from workers.kernels.contraction import Accumulation, TileSums
from workers.kernels.factor import Factor
from workers.kernels.gemm import gemm
from workers.tiling import Box, fit_tile_shape, get_chunk_length, iter_boxes, to_slices


@dataclass(frozen=True)
class MatrixProduct:
    """[*batch, rows, length] and [*batch, columns, length] give [*batch, rows, columns].

    All three have one rank, and an operand's batch axes may have size 1.
    """

    shape: tuple[int, ...]
    length: int

    def iter_sums(
        self, x: Factor, w: Factor, accumulation: Accumulation, out: np.ndarray | None = None
    ) -> TileSums:
        scratch = ScratchBuffers()
        lefts, rights = _ChunkReader(x, accumulation.dtype), _ChunkReader(w, accumulation.dtype)
        tile_shape, depth = self._plan_tiling(accumulation, max(x.block_size, w.block_size))
        chunks = [chunk for (chunk,) in iter_boxes([range(self.length)], [depth])]
        for tile in iter_boxes(map(range, self.shape), tile_shape):
            *batch, rows, columns = tile
            if out is not None and out.dtype == accumulation.dtype and depth == self.length:
                total = sums = out[to_slices(tile)]
            else:
                total = sums = scratch.get_buffer("sums", [*map(len, tile)], accumulation.dtype)
            for chunk in chunks:
                left, right = (
                    lefts.read_chunk((*batch, rows, chunk)),
                    rights.read_chunk((*batch, columns, chunk)),
                )
                gemm(left, right.mT, sums)
                if chunk.start > 0:
                    accumulation.accumulate(total, sums)
                elif len(chunks) > 1:
                    total = scratch.get_buffer("total", sums.shape, accumulation.total)
                    total[...] = sums
            yield to_slices(tile), total

    def _plan_tiling(self, accumulation: Accumulation, multiple: int) -> tuple[list[int], int]:
        cached_elements = (
            TILE_BYTES // 8
        )  # for any type, so that a float32 bound has the tiles of its reference
        side = min(GEMM_SIDE, self.length)
        # With few rows, the left operand would be widened and packed again for each block of columns.
        max_columns = max(GEMM_SIDE, cached_elements // max(self.shape[-2], min(self.length, GEMM_SIDE // 4)))
        columns = get_chunk_length(self.shape[-1], max_columns)
        rows = get_chunk_length(self.shape[-2], max(side, cached_elements // max(columns, self.length)))
        # A thin product reads each value once, so its operands should stay in cache.
        max_elements = BUFFER_ELEMENTS if min(rows, columns) >= GEMM_SIDE // 8 else cached_elements
        depth = get_chunk_length(
            self.length, min(accumulation.depth, max_elements // max(rows, columns)), multiple
        )
        batch = fit_tile_shape(
            self.shape[:-2], cached_elements // max(rows * columns, (rows + columns) * depth)
        )
        return [*batch, rows, columns], depth

    def iter_products(self, x: Factor, w: Factor, output: tuple[int, ...]) -> Iterator[np.ndarray]:
        *batch, row, column = (range(index, index + 1) for index in output)
        lefts, rights = _ChunkReader(x, np.float64), _ChunkReader(w, np.float64)
        for (chunk,) in iter_boxes([range(self.length)], [BUFFER_ELEMENTS // 8]):
            yield lefts.read_chunk((*batch, row, chunk)) * rights.read_chunk((*batch, column, chunk))


class _ChunkReader:
    """Widens the chunks of an operand, but not the same one twice in a row."""

    def __init__(self, factor: Factor, dtype: type) -> None:
        # BLAS takes either order of the last two axes, so they are read in the stored one.
        stored = factor.value
        self.is_swapped = isinstance(stored, np.ndarray) and stored.strides[-2] < stored.strides[-1]
        self.factor = factor.apply_view(np.matrix_transpose) if self.is_swapped else factor
        self.dtype, self.scratch = dtype, ScratchBuffers()
        self.box: Box = ()
        self.widened = np.empty(0)

    def read_chunk(self, box: Box) -> np.ndarray:
        if self.is_swapped:
            box = (*box[:-2], box[-1], box[-2])
        box = tuple(span if size > 1 else range(1) for span, size in zip(box, self.factor.shape, strict=True))
        if box != self.box:
            widened = self.scratch.get_buffer("widened", [*map(len, box)], self.dtype)
            self.box, self.widened = box, self.factor.read_chunk(to_slices(box), widened)
        return self.widened.mT if self.is_swapped else self.widened
