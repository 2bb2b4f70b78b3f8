"""Splits a reduction into cache-sized chunks, each laid out so that numpy's inner loop is long."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from workers.kernels.copying import make_contiguous
from workers.tiling import Index, iter_tile_indices

# From this length on, an inner loop is not worth a transposing copy.
MIN_RUN_LENGTH = 48
# With the axis split into several chunks, a chunk still spans this many outputs.
WIDE_RUN = 2048

# Takes the consecutive chunks of some lines, and the axis that the lines run along. Its result keeps that
# axis with length 1, and may have further leading axes.
type Reducer = Callable[[Iterator[np.ndarray], int], np.ndarray]
type Conversion = Callable[[np.ndarray], np.ndarray]


def iter_reduced_tiles(
    x: np.ndarray, axis: int, reducer: Reducer, elements: int, copy_chunk: Conversion = make_contiguous
) -> Iterator[tuple[Index, np.ndarray]]:
    """Tiles of the result, whose reduced axis has length 1. `copy_chunk` takes a strided view of `x`."""
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    for index in iter_tile_indices(shape, max(elements // length, min(inner, WIDE_RUN))):
        tile = x[tuple(slice(None) if i == axis else span for i, span in enumerate(index))]
        lines = tile.reshape(math.prod(tile.shape[:axis]), length, -1)
        step = max(elements // (lines.size // length), 1)
        order = _select_axis_order(len(lines), min(step, length), lines.shape[2])
        chunks = (copy_chunk(lines[:, k : k + step].transpose(order)) for k in range(0, length, step))
        result = reducer(chunks, order.index(1) - 3)
        if order.index(0) > order.index(2):
            result = make_contiguous(result.swapaxes(order.index(0) - 3, order.index(2) - 3))
        yield index, result.reshape(*result.shape[:-3], *tile.shape[:axis], 1, *tile.shape[axis + 1 :])


def _select_axis_order(outer: int, length: int, inner: int) -> tuple[int, int, int]:
    if inner >= MIN_RUN_LENGTH or inner >= max(outer, length):
        return 0, 1, 2
    if length >= outer or (inner == 1 and length >= MIN_RUN_LENGTH):
        return 0, 2, 1
    return 1, 2, 0


def reduce_axis(
    x: np.ndarray,
    axis: int,
    reducer: Reducer,
    elements: int,
    storage: np.dtype | type,
    copy_chunk: Conversion = make_contiguous,
) -> np.ndarray:
    result = np.empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), storage)
    for index, tile in iter_reduced_tiles(x, axis, reducer, elements, copy_chunk):
        result[index] = tile
    return result


def make_reducer(ufunc: np.ufunc, load: Conversion = np.asarray) -> Reducer:
    """For an operation whose order does not matter. `load` converts each chunk."""

    def reduce_chunks(chunks: Iterator[np.ndarray], axis: int) -> np.ndarray:
        partial_results = (
            ufunc.reduce(chunk, axis, chunk.dtype.type, keepdims=True) for chunk in map(load, chunks)
        )
        total = next(partial_results)
        for tile in partial_results:
            ufunc(total, tile, out=total)
        return np.asarray(total)

    return reduce_chunks
