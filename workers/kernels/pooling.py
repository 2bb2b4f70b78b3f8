"""Reduces pooling windows one axis at a time. Padding is never stored or visited."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from workers.kernels.copying import make_contiguous
from workers.tiling import Index, iter_boxes, iter_tile_indices, to_slices

# Longer kernels are reduced in a time that does not depend on their length.
SHORT_KERNEL = 16
# From this many channels on, they make a long enough inner loop.
MANY_CHANNELS = 16
# Large kernels need tiles that outgrow the cache, and are loaded in strips of this many elements.
MAX_STRIP_ELEMENTS = 1 << 20
# numpy copies strided operands through buffers. At this size, those of one ufunc call fit the L1 cache.
UFUNC_BUFFER_ELEMENTS = 1024


@contextmanager
def use_small_ufunc_buffers() -> Iterator[None]:
    """For element-wise calls only: the buffer size can change the order in which a reduction adds."""
    with np.errstate():  # restores the buffer size
        np.setbufsize(UFUNC_BUFFER_ELEMENTS)
        yield


class Windows(NamedTuple):
    """The windows along one axis. Each holds at least one input position."""

    kernel: int
    stride: int
    pad: int  # before the input
    inputs: int
    outputs: int

    def get_extents(self, chunk: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Where each window starts and ends in the input."""
        starts = np.arange(*chunk.indices(self.outputs)) * self.stride - self.pad
        return np.maximum(starts, 0), np.minimum(starts + self.kernel, self.inputs)

    def iter_input_counts(self) -> Iterator[tuple[slice, Any]]:
        """How many inputs the windows hold: one number for those clear of padding, an array at each edge."""
        first = min(-(-self.pad // self.stride), self.outputs)
        end = max(min((self.inputs + self.pad - self.kernel) // self.stride + 1, self.outputs), first)
        if first < end:
            yield slice(first, end), self.kernel
        for edge in (slice(0, first), slice(end, self.outputs)):
            if edge.start < edge.stop:
                starts, ends = self.get_extents(edge)
                yield edge, ends - starts

    def count_inputs(self, outputs: int) -> int:
        """How many input positions so many neighbouring windows hold at most."""
        return min((outputs - 1) * min(self.stride, self.kernel) + self.kernel, self.inputs)

    def select_outputs(self, span: range) -> tuple[slice, Windows]:
        outputs, origin = len(span), span.start * self.stride - self.pad
        start, end = max(origin, 0), min(origin + (outputs - 1) * self.stride + self.kernel, self.inputs)
        return slice(start, end), Windows(self.kernel, self.stride, start - origin, end - start, outputs)


class Region(NamedTuple):
    """The input of one tile of the output."""

    slices: Index
    values: np.ndarray  # NHWC
    rows: Windows
    columns: Windows


def iter_regions(x: np.ndarray, rows: Windows, columns: Windows, elements: int) -> Iterator[Region]:
    shape = (len(x), rows.outputs, columns.outputs, x.shape[3])
    steps = _select_tile_shape(shape, rows, columns, elements)
    for box in iter_boxes(map(range, shape), steps):
        (ys, tile_rows), (xs, tile_columns) = rows.select_outputs(box[1]), columns.select_outputs(box[2])
        slices = to_slices(box)
        values, tile_rows = _drop_gaps(x[slices[0], ys, xs, slices[3]], 1, tile_rows)
        values, tile_columns = _drop_gaps(values, 2, tile_columns)
        yield Region(slices, values, tile_rows, tile_columns)


def _select_tile_shape(shape: tuple[int, ...], rows: Windows, columns: Windows, elements: int) -> list[int]:
    """Halves the outer axes first, but not so far that most of a tile's input is shared with the next."""
    shared = (max(windows.kernel - windows.stride, 0) / windows.stride for windows in (rows, columns))
    min_steps = (1, *(4 * outputs for outputs in shared), 4 * MANY_CHANNELS)
    steps = list(shape)

    def halve_axis(axis: int) -> None:
        steps[axis] = (steps[axis] + 1) // 2

    def count_tile_inputs() -> int:
        return steps[0] * rows.count_inputs(steps[1]) * columns.count_inputs(steps[2]) * steps[3]

    for axis in range(4):
        while count_tile_inputs() > elements and steps[axis] > max(2 * min_steps[axis], 1):
            halve_axis(axis)
    while count_tile_inputs() > MAX_STRIP_ELEMENTS and steps[3] > 1:
        halve_axis(3)
    # What is left of a tile after its rows are reduced is held whole.
    while (
        steps[1] * max(columns.count_inputs(steps[2]), steps[2]) * steps[3] > 16 * elements and steps[1] > 1
    ):
        halve_axis(1)
    return steps


def _drop_gaps(values: np.ndarray, axis: int, windows: Windows) -> tuple[np.ndarray, Windows]:
    """Leaves out the positions between windows, where they are the majority."""
    if windows.stride < 2 * windows.kernel or windows.outputs == 1:
        return values, windows
    used = np.flatnonzero((np.arange(windows.inputs) + windows.pad) % windows.stride < windows.kernel)
    return values[_index_axis(axis - 4, used)], windows._replace(stride=windows.kernel, inputs=len(used))


def reduce_windows(
    region: Region, ufunc: np.ufunc, load: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Each window's sum or maximum, as an NHWC view. `load` converts values and may add leading axes."""
    values, rows, columns = region[1:]
    if values.size > MAX_STRIP_ELEMENTS:
        width = max(MAX_STRIP_ELEMENTS // (values.size // columns.inputs), 1)
        strips = (load(values[:, :, left : left + width]) for left in range(0, columns.inputs, width))
        by_rows = np.concatenate([_reduce_axis_windows(strip, -3, rows, ufunc) for strip in strips], axis=-2)
        return _reduce_axis_windows(by_rows, -2, columns, ufunc)
    inner = _select_inner_axis(region)
    row_axis, column_axis = (-1 if axis == inner else axis for axis in (-3, -2))
    result = load(make_contiguous(values.swapaxes(inner, -1)))
    # The outer axis first, while its slices are long.
    for axis, windows in sorted([(row_axis, rows), (column_axis, columns)]):
        result = _reduce_axis_windows(result, axis, windows, ufunc)
    return result.swapaxes(inner, -1)


def _select_inner_axis(region: Region) -> int:
    batch, _, _, channels = region.values.shape
    rows, columns = region.rows, region.columns
    if channels >= MANY_CHANNELS or columns.outputs * channels >= 4 * MANY_CHANNELS:
        return -1
    lengths = {-1: channels, -2: columns.outputs, -3: rows.outputs, -4: batch}
    return max(lengths, key=lengths.__getitem__)


def _index_axis(axis: int, index: Any) -> tuple[Any, ...]:
    """An index for one axis, which counts from the end."""
    return (..., index, *(slice(None),) * (-1 - axis))


def _reduce_axis_windows(x: np.ndarray, axis: int, windows: Windows, ufunc: np.ufunc) -> np.ndarray:
    if windows.outputs == 1:
        return np.asarray(ufunc.reduce(x, axis, x.dtype.type, keepdims=True))
    if windows.kernel <= SHORT_KERNEL:
        return _reduce_by_tap(x, axis, windows, ufunc)
    starts, ends = windows.get_extents()
    if (ends - starts).sum() <= 4 * windows.inputs:
        return _reduce_by_window(x, axis, starts, ends, ufunc)
    return _reduce_by_block(x, axis, starts, ends, min(windows.kernel, windows.inputs), ufunc)


@use_small_ufunc_buffers()
def _reduce_by_tap(x: np.ndarray, axis: int, windows: Windows, ufunc: np.ufunc) -> np.ndarray:
    """One pass for each kernel position, over the windows in which it is not padding."""
    kernel, stride, pad, inputs, outputs = windows
    taps = []
    for offset in range(-pad, kernel - pad):
        first, end = max(-(offset // stride), 0), min((inputs - 1 - offset) // stride + 1, outputs)
        if first < end:
            source = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            taps.append((slice(first, end), x[_index_axis(axis, source)]))
    if axis == -2 and 1 < x.shape[-1] < MANY_CHANNELS and stride > 1:
        taps = [(target, make_contiguous(tap)) for target, tap in taps]
    taps.sort(key=lambda tap: tap[1].size)
    full_taps = [taps.pop()[1] for _ in range(2) if taps and taps[-1][0] == slice(0, outputs)]
    if len(full_taps) == 2:
        result = ufunc(*full_taps)
    elif full_taps:
        result = full_taps[0].copy()
    else:
        shape = list(x.shape)
        shape[axis] = outputs
        result = np.full(shape, _get_identity(ufunc, x.dtype), x.dtype)
    for target, tap in taps:
        chunk = result[_index_axis(axis, target)]
        ufunc(chunk, tap, out=chunk)
    return np.asarray(result)


def _get_identity(ufunc: np.ufunc, storage: np.dtype) -> int:
    return 0 if ufunc is np.add else int(np.iinfo(storage).min)


def _reduce_by_window(
    x: np.ndarray, axis: int, starts: np.ndarray, ends: np.ndarray, ufunc: np.ufunc
) -> np.ndarray:
    """Window by window, for those that hardly overlap."""
    if x.size >= 4096 * len(starts):
        chunks = (x[_index_axis(axis, slice(start, end))] for start, end in zip(starts, ends, strict=True))
        return np.stack([ufunc.reduce(chunk, axis, x.dtype.type) for chunk in chunks], axis)
    # reduceat takes no index past the last position, and also reduces what lies between the windows.
    extended = np.concatenate([x, x[_index_axis(axis, slice(1))]], axis)
    reduced = ufunc.reduceat(extended, np.stack([starts, ends], 1).ravel(), axis, x.dtype.type)
    return np.asarray(reduced[_index_axis(axis, slice(None, None, 2))])


def _reduce_by_block(
    x: np.ndarray, axis: int, starts: np.ndarray, ends: np.ndarray, length: int, ufunc: np.ufunc
) -> np.ndarray:
    """A window is the tail of one block and the head of the next (van Herk), so nothing is subtracted."""
    x = np.moveaxis(x, axis, -1)
    identity = _get_identity(ufunc, x.dtype)
    filled = np.full((*x.shape[:-1], math.ceil(x.shape[-1] / length) * length), identity, x.dtype)
    filled[..., : x.shape[-1]] = x
    blocks = filled.reshape(*x.shape[:-1], -1, length)
    heads = ufunc.accumulate(blocks, -1, x.dtype.type).reshape(filled.shape).take(ends - 1, -1)
    ufunc.accumulate(blocks[..., ::-1], -1, x.dtype.type, blocks[..., ::-1])
    tails = filled.take(starts, -1)
    # A window within one block either starts with the block or ends with the input.
    in_one_block, aligned = starts // length == (ends - 1) // length, starts % length == 0
    tails[..., in_one_block & aligned] = identity
    heads[..., in_one_block & ~aligned] = identity
    return np.asarray(np.moveaxis(ufunc(heads, tails, out=heads), -1, axis))


def are_partial_sums_in_range(region: Region, zero_point: int, low: int, high: int) -> bool:
    """Whether every partial sum of every window, in row-major order, is within the limits."""
    values, rows, columns = region[1:]
    tops, bottoms = rows.get_extents()
    lefts, rights = columns.get_extents()
    one_row = columns.count_inputs(1) * max(int(values.max()) - zero_point, zero_point - int(values.min()))
    for image in (values[n, :, :, c] for n, c in np.ndindex(len(values), values.shape[3])):
        for column, (left, right) in enumerate(zip(lefts, rights, strict=True)):
            if column == 0:
                row_sums = image[:, left:right].sum(1, np.int64)
            else:
                row_sums += image[:, rights[column - 1] : right].sum(1, np.int64)
                row_sums -= image[:, lefts[column - 1] : left].sum(1, np.int64)
            totals = (row_sums - zero_point * (right - left)).cumsum()
            # A partial sum is some whole rows and a part of the next, so most windows need no exact check.
            if max(totals.max(), 0) - min(totals.min(), 0) + one_row <= high:
                continue
            before = np.append(0, totals)[tops]
            rise = _reduce_axis_windows(totals, -1, rows, np.maximum) - before
            fall = _reduce_axis_windows(-totals, -1, rows, np.maximum) + before
            for row in np.flatnonzero(np.maximum(rise, fall).clip(0) + one_row > high):
                if not _is_window_in_range(
                    image[tops[row] : bottoms[row], left:right], zero_point, low, high
                ):
                    return False
    return True


def _is_window_in_range(window: np.ndarray, zero_point: int, low: int, high: int) -> bool:
    total = 0
    for index in iter_tile_indices(window.shape):
        running = np.subtract(window[index], zero_point, dtype=np.int64).cumsum() + total
        if running.min() < low or running.max() > high:
            return False
        total = running[-1]
    return True
