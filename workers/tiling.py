"""Splits a shape into tiles small enough for their float64 temporaries to stay in cache."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

TILE_ELEMENTS = 1 << 15

type Index = tuple[slice, ...]
type Box = tuple[range, ...]  # one range per axis


def get_chunk_length(size: int, max_length: int, multiple: int = 1) -> int:
    """The length that splits `size` into the fewest chunks of about equal length."""
    if size <= max_length:
        return max(size, 1)
    count = size // multiple
    return math.ceil(count / math.ceil(count / max(max_length // multiple, 1))) * multiple


def fit_tile_shape(shape: Sequence[int], max_elements: int) -> list[int]:
    """The shape of evenly sized, contiguous tiles of at most `max_elements`."""
    tile_shape = []
    for size in reversed(shape):
        tile_shape.append(get_chunk_length(size, max_elements))
        max_elements //= size
    return tile_shape[::-1]


def iter_boxes(extent: Iterable[range], tile_shape: Iterable[int]) -> Iterator[Box]:
    """The tiles that cover `extent`, in row-major order."""
    chunks_by_axis = (
        [span[start : start + step] for start in range(0, len(span), step)]
        for span, step in zip(extent, tile_shape, strict=True)
    )
    return itertools.product(*chunks_by_axis)


def to_slices(box: Iterable[range]) -> Index:
    return tuple([slice(span.start, span.stop, span.step) for span in box])


def iter_tile_indices(shape: tuple[int, ...], max_elements: int = TILE_ELEMENTS) -> Iterator[Index]:
    """Contiguous tiles in row-major order. An index keeps the rank, and omits trailing unsplit axes."""
    if math.prod(shape) <= max_elements:
        return iter([()])
    tile_shape = fit_tile_shape(shape, max_elements)
    while tile_shape[-1] == shape[len(tile_shape) - 1]:
        tile_shape.pop()
    return map(to_slices, iter_boxes(map(range, shape[: len(tile_shape)]), tile_shape))


def view_tile(array: np.ndarray, index: Iterable[slice]) -> np.ndarray:
    """`array[index]`, but an array even at rank 0."""
    view_index: tuple[Any, ...] = (*index, ...)
    return np.asarray(array[view_index])


def slice_broadcast_operand(array: np.ndarray, index: Index) -> np.ndarray:
    """The slice of `array` that broadcasts to tile `index` of a larger array of the same rank."""
    slices = (slice(None) if size == 1 else span for size, span in zip(array.shape, index, strict=False))
    return view_tile(array, slices)
