"""Widens and pads a chunk of a convolution's input, and gives its windows as a view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workers.kernels.axis import Axis, clip_range
from workers.kernels.buffers import ScratchBuffers
from workers.kernels.factor import Factor
from workers.tiling import Index, to_slices

MIN_BORDERED_ELEMENTS = 1 << 15  # a smaller buffer is cleared whole, in one call


class Chunk(NamedTuple):
    batch: range
    steps: Sequence[range]
    taps: Sequence[range]
    groups: range
    channels: range

    @property
    def positions(self) -> list[int]:
        return [len(self.batch), *map(len, self.steps)]


class WindowPlan(NamedTuple):
    """The indices and strides with which a chunk is staged."""

    positions: list[int]  # the lengths of [batch, *steps]
    taps: list[int]
    buffer_shape: list[int]
    buffer_axes: list[int]  # transposes the buffer to [batch, *inputs, groups, channels]
    input_index: Index
    buffer_index: Index | None  # None if no window reads padding
    border_indices: list[Index]  # they cover the padding
    shape: tuple[int, ...]  # [batch, *steps, groups, *taps, channels]
    strides: tuple[int, ...]


def plan_windows(
    axes: Sequence[Axis], chunk: Chunk, itemsize: int, order: Sequence[int] = (), line_axes: int = 0
) -> WindowPlan:
    """`order` is that of the input's axes in the buffer.

    The first `line_axes` spatial axes get a step for each of their inputs, and one tap.
    """
    inputs = [*map(Axis.get_input_range, axes, chunk.steps, chunk.taps, strict=False)]
    sizes = [len(chunk.batch), *map(len, inputs), len(chunk.groups), len(chunk.channels)]
    order = order or range(len(sizes))
    buffer_shape, buffer_axes = [sizes[axis] for axis in order], [*map(order.index, range(len(order)))]
    batch_stride, *strides, group_stride, channel_stride = [
        itemsize * math.prod(buffer_shape[axis + 1 :]) for axis in buffer_axes
    ]
    spatial = list(zip(axes, inputs, strides, strict=True))
    in_input, in_buffer = zip(*[clip_range(span, axis.inputs) for axis, span, _ in spatial], strict=True)
    is_padded = [span.stop - span.start for span in in_buffer] != sizes[1:-2]
    steps, taps = [*map(len, chunk.steps)], [*map(len, chunk.taps)]
    step_strides = [axis.stride // span.step * stride for axis, span, stride in spatial]
    tap_strides = [axis.dilation // span.step * stride for axis, span, stride in spatial]
    for index in range(line_axes):
        steps[index], taps[index], step_strides[index] = len(inputs[index]), 1, strides[index]
    batch, groups, channels = to_slices((chunk.batch, chunk.groups, chunk.channels))
    return WindowPlan(
        chunk.positions,
        [*map(len, chunk.taps)],
        buffer_shape,
        buffer_axes,
        (batch, *in_input, groups, channels),
        (slice(None), *in_buffer) if is_padded else None,
        _list_borders(in_buffer, sizes) if is_padded else [],
        (sizes[0], *steps, sizes[-2], *taps, sizes[-1]),
        (batch_stride, *step_strides, group_stride, *tap_strides, channel_stride),
    )


def _list_borders(interior: Sequence[slice], sizes: list[int]) -> list[Index]:
    if math.prod(sizes) < MIN_BORDERED_ELEMENTS:
        return [()]
    return [
        (*[slice(None)] * axis, border)
        for axis, span in enumerate(interior, 1)
        for border in (slice(0, span.start), slice(span.stop, sizes[axis]))
        if border.start < border.stop
    ]


@dataclass(slots=True)
class StagingBuffer:
    x: Factor
    dtype: type
    scratch: ScratchBuffers

    def load_windows(self, plan: WindowPlan) -> np.ndarray:
        buffer = self.scratch.get_buffer("stage", plan.buffer_shape, self.dtype)
        inputs = buffer.transpose(plan.buffer_axes)
        if plan.buffer_index is None:
            self.x.read_chunk(plan.input_index, inputs)
        else:
            borders = [inputs[index] for index in plan.border_indices]
            self.x.read_padded_chunk(plan.input_index, inputs[plan.buffer_index], buffer, borders)
        return np.ndarray(plan.shape, self.dtype, buffer, 0, plan.strides)

    def pack_windows(self, windows: np.ndarray) -> np.ndarray:
        if windows.flags.c_contiguous:
            return windows
        patches = self.scratch.get_buffer("patches", windows.shape, self.dtype)
        patches[...] = windows
        return patches
