"""Moves elements as plain bits, in an order that keeps numpy's inner loop long."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workers.tiling import iter_tile_indices
from workers.values import Scaled, Value, view_bits, widen_value

# Up to this length, starting numpy's inner loop costs more than running it.
SHORT_RUN = 6
MIN_REORDERED_ELEMENTS = 4096
CACHED_BYTES = 1 << 18
CACHE_LINE_BYTES = 64


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for arrays of one type and shape."""
    target, source = view_bits(target).squeeze(), view_bits(source).squeeze()
    if target.size >= MIN_REORDERED_ELEMENTS and not (
        target.flags.c_contiguous and source.flags.c_contiguous
    ):
        axes, run = _measure_inner_run(target, source)
        if axes < target.ndim and target.strides[-1] == source.strides[-1] == target.itemsize and run <= 64:
            target, source = (view_as_runs(a.reshape(*a.shape[:-axes], run)) for a in (target, source))
            axes, run = _measure_inner_run(target, source)
        if axes < target.ndim and run <= SHORT_RUN:
            _copy_columns(target, source, axes)
            return
        if axes == 1 < target.ndim and source.strides[-1] and source.strides[-1] % 2048 == 0:
            # Such a stride reaches few cache sets, which hold only so many lines until the next row.
            for start in range(0, run, 32):
                target[..., start : start + 32] = source[..., start : start + 32]
            return
    target[...] = source


def view_as_runs(array: np.ndarray) -> np.ndarray:
    """A view in which the last axis, which must be contiguous, is one element."""
    size = array.shape[-1] * array.itemsize
    return view_bits(array).view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")[..., 0]


def _copy_columns(target: np.ndarray, source: np.ndarray, short_axes: int) -> None:
    outer, inner = target.shape[:-short_axes], target.shape[-short_axes:]
    for index in iter_tile_indices(outer, max(CACHED_BYTES // (math.prod(inner) * target.itemsize), 1)):
        for position in np.ndindex(inner):
            column: tuple[Any, ...] = (*index, ..., *position)
            target[column] = source[column]


def _measure_inner_run(*arrays: np.ndarray) -> tuple[int, int]:
    """How many trailing axes numpy merges into one loop, and the length of that loop."""
    axes, run = 0, 1
    for size in reversed(arrays[0].shape):
        if any(array.strides[-1 - axes] != array.strides[-1] * run for array in arrays):
            break
        axes, run = axes + 1, run * size
    return axes, run


def make_contiguous(view: np.ndarray) -> np.ndarray:
    """The same elements, contiguous."""
    if view.flags.c_contiguous:
        return view
    result = np.empty(view.shape, view.dtype)
    copy_into(result, view)
    return result


def widen_contiguous(view: np.ndarray) -> np.ndarray:
    """The same elements, contiguous and in float64. FP32 with a long, dense last axis takes one pass."""
    if view.dtype == np.float32 and view.shape[-1] > SHORT_RUN and view.strides[-1] < CACHE_LINE_BYTES:
        return view.astype(np.float64, order="C")
    return widen_value(make_contiguous(view))


def map_components(function: Callable[..., np.ndarray], *values: Value) -> Value:
    """Applies `function` to plain tensors, or to the values and then the scales of block-scaled ones."""
    scaled = [value for value in values if isinstance(value, Scaled)]
    if not scaled:
        return function(*values)
    return Scaled(
        function(*(value.values for value in scaled)), function(*(value.scales for value in scaled))
    )
