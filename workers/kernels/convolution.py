"""Executes the plan of a convolution."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from workers.kernels.axis import Axis
from workers.kernels.buffers import BUFFER_ELEMENTS, ScratchBuffers
from workers.kernels.contraction import Accumulation, TileSums
from workers.kernels.convolution_plan import (
    Block,
    ChunkStep,
    ConvolutionPlanner,
    ConvolutionShape,
    TileStep,
    WeightChunk,
)
from workers.kernels.factor import Factor
from workers.kernels.layouts import Arrange
from workers.kernels.staging import StagingBuffer
from workers.tiling import Box, fit_tile_shape, iter_boxes, to_slices


class Convolution(ConvolutionShape):
    def iter_sums(
        self, x: Factor, w: Factor, accumulation: Accumulation, out: np.ndarray | None = None
    ) -> TileSums:
        # The spec skips padding, and an infinity times a zero that represents it would be a NaN.
        tap_by_tap = (self.has_padding and not w.is_finite) or (self.is_ragged and not x.is_finite)
        planner = ConvolutionPlanner(
            self,
            np.dtype(accumulation.dtype).itemsize,
            min(accumulation.depth, self.length),
            max(x.block_size, w.block_size),
            tap_by_tap,
        )
        if out is not None and (out.dtype != accumulation.dtype or self.axes[0].is_transposed):
            out = None
        execution = _PlanExecution(self.axes, x, w, accumulation, out)
        for step in planner.get_steps():
            if isinstance(step, ChunkStep):
                execution.add_chunk(step)
            else:
                yield step.output_index, execution.finish_tile(step)

    def iter_products(self, x: Factor, w: Factor, output: tuple[int, ...]) -> Iterator[np.ndarray]:
        batch_index, *position, channel = output
        group, filter = divmod(channel, self.filters)
        inputs, kernel = zip(*map(Axis.get_terms, self.axes, position, strict=False), strict=True)
        shape = (*map(len, kernel), self.channels)
        if 0 in shape:
            return
        for *taps, channels in iter_boxes(map(range, shape), fit_tile_shape(shape, BUFFER_ELEMENTS // 8)):
            chunk = [*map(len, taps), len(channels)]
            input_index = np.ix_(*(span[tap] for span, tap in zip(inputs, to_slices(taps), strict=True)))
            kernel_index = np.ix_(*(span[tap] for span, tap in zip(kernel, to_slices(taps), strict=True)))
            values = x.read_chunk((batch_index, *input_index, group, *to_slices([channels])), np.empty(chunk))
            yield values * w.read_chunk(
                (group, filter, *kernel_index, *to_slices([channels])), np.empty(chunk)
            )


class _PlanExecution:
    def __init__(
        self, axes: tuple[Axis, ...], x: Factor, w: Factor, accumulation: Accumulation, out: np.ndarray | None
    ) -> None:
        self.axes, self.w, self.accumulation, self.out = axes, w, accumulation, out
        self.scratch = ScratchBuffers()
        self.stage = StagingBuffer(x, accumulation.dtype, self.scratch)
        self.total: np.ndarray | None = None  # of the current tile
        self.block: Block | None = None  # whose weights are cached
        self.weight_cache: dict[tuple[Any, ...], np.ndarray] = {}
        self.cached_element_count = 0

    def add_chunk(self, step: ChunkStep) -> None:
        if step.block is not self.block:
            self.block, self.weight_cache, self.cached_element_count = step.block, {}, 0
        sums = self._get_sums_buffer(step)
        step.layout.multiply_windows(
            self.stage, step.windows, partial(self._load_weights, step.weights), sums
        )
        if step.tile_index is None:
            self.total = sums
        elif self.total is None:
            self.total = self._allocate_tile(step.tile_shape, clear=step.shape != step.tile_shape)
            self.total[step.tile_index] = sums
        else:
            self.accumulation.accumulate(self.total[step.tile_index], sums)

    def finish_tile(self, step: TileStep) -> np.ndarray:
        total = self._allocate_tile(step.shape, clear=True) if self.total is None else self.total
        self.total = None
        if self.out is not None and total.base is self.out:
            return self.out[step.output_index]  # numpy detects an assignment onto itself by equal strides
        interleaved = total.transpose(_get_output_order(len(self.axes))).reshape(step.interleaved_shape)
        return interleaved[step.interleaved_index]

    def _get_sums_buffer(self, step: ChunkStep) -> np.ndarray:
        if step.exceeds_depth:
            return self.scratch.get_buffer("sums", step.shape, self.accumulation.total)
        if self.out is not None and step.tile_index is None:
            target = self.out[step.output_index]
            if target.flags.c_contiguous:
                return target.reshape(step.shape)
        return self.scratch.get_buffer("sums", step.shape, self.accumulation.dtype)

    def _allocate_tile(self, shape: tuple[int, ...], clear: bool) -> np.ndarray:
        """A tile that has the output's order in memory."""
        order = _get_output_order(len(self.axes))
        buffer = self.scratch.get_buffer("total", [shape[axis] for axis in order], self.accumulation.total)
        if clear:
            buffer.fill(0)
        return buffer.transpose([*map(order.index, range(len(order)))])

    def _load_weights(self, chunk: WeightChunk, arrange: Arrange, *arguments: int) -> np.ndarray:
        """Widens the weights once per block, as long as they fit the cache."""
        if (weights := self.weight_cache.get((chunk, arguments))) is not None:
            return weights
        block, taps, channels = chunk
        shape = [*map(len, (block.groups, *block.phases, block.filters, *taps, channels))]
        widened: np.ndarray = np.empty(shape, self.accumulation.dtype)
        if block.columns > len(block.filters):
            self._read_by_phase(block, taps, channels, widened)
        else:
            kernel = map(Axis.get_kernel_slice, self.axes, block.phases, taps, strict=False)
            index = (*to_slices((block.groups, block.filters)), *kernel, *to_slices([channels]))
            self.w.read_chunk(index, widened.reshape(shape[0], *shape[1 + len(taps) :]))
        weights = arrange(widened.reshape(shape[0], block.columns, -1, shape[-1]), *arguments)
        if self.cached_element_count + weights.size <= 2 * BUFFER_ELEMENTS:
            self.weight_cache[chunk, arguments] = weights
            self.cached_element_count += weights.size + 128  # for the entry itself
        return weights

    def _read_by_phase(self, block: Block, taps: Box, channels: range, widened: np.ndarray) -> None:
        rank = len(self.axes)
        index: list[Any] = [block.groups.start, np.reshape(block.filters, [-1] + [1] * rank)]
        missing = np.zeros(1, bool)
        for axis_index, axis in enumerate(self.axes):
            shape = [1] * (2 * rank + 1)
            shape[axis_index], shape[rank + 1 + axis_index] = (
                len(block.phases[axis_index]),
                len(taps[axis_index]),
            )
            positions = axis.get_kernel_positions(block.phases[axis_index], taps[axis_index]).reshape(shape)
            index.append(np.minimum(positions, axis.kernel - 1))
            missing = missing | (positions >= axis.kernel)
        self.w.read_chunk((*index, *to_slices([channels])), widened[0])
        if missing.any():
            np.copyto(widened[0], 0, where=missing[..., None])


@cache
def _get_output_order(rank: int) -> list[int]:
    """Transposes a tile to [batch, step, phase, step, phase, ..., groups, filters]."""
    interleaved = (axis for axis_index in range(rank) for axis in (1 + axis_index, rank + 2 + axis_index))
    return [0, *interleaved, rank + 1, 2 * rank + 2]
