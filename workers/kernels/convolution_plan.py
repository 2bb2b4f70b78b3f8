"""Splits any convolution into blocks of filters, tiles of positions and chunks of the kernel.

A plan depends on shapes alone, so a short one is cached.
"""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workers.kernels.axis import Axis, clip_range
from workers.kernels.buffers import BUFFER_ELEMENTS, GEMM_SIDE, TILE_BYTES
from workers.kernels.layouts import Layout, ProductLayout, select_layout
from workers.kernels.staging import Chunk, WindowPlan
from workers.tiling import Box, Index, fit_tile_shape, get_chunk_length, iter_boxes, to_slices

BLOCK_CHANNELS = 1 << 12
BLOCK_COLUMNS = 1 << 14
# With this many filters, a GEMM for each phase beats one for all that multiplies some zeros.
MIN_FILTERS_PER_PHASE = 32
MAX_SEPARATE_PHASES = 64
# Below this many multiply-adds, or beyond so many columns, it does not pay to plan a ProductLayout.
MIN_PRODUCT_LAYOUT_WORK = 1 << 20
MAX_PRODUCT_COLUMNS = 512
PLAN_CACHE_SIZE = 128
MAX_CACHED_STEPS = 64


@dataclass(frozen=True)
class ConvolutionShape:
    """Input [batch, *axes, groups, channels] and weights [groups, filters, *axes, channels] give
    [batch, *axes, groups x filters]."""

    batch: int
    axes: tuple[Axis, ...]
    groups: int
    channels: int
    filters: int

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self.batch, *(axis.outputs for axis in self.axes), self.groups * self.filters)

    @cached_property
    def length(self) -> int:
        return self.channels * math.prod(axis.kernel for axis in self.axes)

    @cached_property
    def has_padding(self) -> bool:
        return any(axis.has_padding for axis in self.axes)

    @cached_property
    def is_ragged(self) -> bool:
        """Whether some phases have fewer taps than others."""
        return any(axis.kernel % axis.period for axis in self.axes)


class Block(NamedTuple):
    """The columns of a GEMM: outputs that share their windows."""

    phases: Box
    groups: range
    filters: range

    @property
    def columns(self) -> int:
        return len(self.filters) * math.prod(map(len, self.phases))


class WeightChunk(NamedTuple):
    block: Block
    taps: Box
    channels: range


class ChunkStep(NamedTuple):
    """Adds the products of a chunk to a tile. Shapes are [batch, *steps, groups, *phases, filters]."""

    block: Block
    layout: Layout
    windows: WindowPlan
    weights: WeightChunk
    shape: tuple[int, ...]
    tile_shape: tuple[int, ...]
    tile_index: Index | None  # None if the chunk gives the final sums of the whole tile
    output_index: Index
    exceeds_depth: bool  # it adds up several GEMMs, so its sums need the type of a total


class TileStep(NamedTuple):
    """Ends a tile."""

    shape: tuple[int, ...]
    output_index: Index
    interleaved_shape: tuple[int, ...]  # with the steps and phases of each axis merged
    interleaved_index: Index  # the outputs among them


type Step = ChunkStep | TileStep


class _Tiling(NamedTuple):
    layout: Layout
    tile: list[int]  # [batch, *steps]
    chunk: list[int]  # [*taps, channels]


plan_cache: dict[ConvolutionPlanner, list[Step]] = {}


class ConvolutionPlanner(NamedTuple):
    convolution: ConvolutionShape
    itemsize: int
    max_depth: int  # of one GEMM
    channel_multiple: int
    tap_by_tap: bool  # never multiplies padding

    def get_steps(self) -> Iterable[Step]:
        return plan_cache.get(self) or self._iter_and_cache_steps()

    def _iter_and_cache_steps(self) -> Iterator[Step]:
        steps: list[Step] = []
        for step in self._iter_steps():
            if len(steps) <= MAX_CACHED_STEPS:
                steps.append(step)
            yield step
        if len(steps) <= MAX_CACHED_STEPS:
            if len(plan_cache) >= PLAN_CACHE_SIZE:
                plan_cache.clear()
            plan_cache[self] = steps

    def _iter_steps(self) -> Iterator[Step]:
        for block in self._iter_blocks():
            steps = [*map(Axis.get_steps, self.convolution.axes, block.phases, strict=False)]
            if not all(steps):
                continue
            tiling = self._plan_tiling(block, steps)
            for tile in iter_boxes((range(self.convolution.batch), *steps), tiling.tile):
                tile_step = self._locate_in_output(block, tile)
                yield from self._iter_chunk_steps(block, tile, tiling, tile_step)
                yield tile_step

    def _iter_blocks(self) -> Iterator[Block]:
        convolution, periods = self.convolution, [axis.period for axis in self.convolution.axes]
        rows = min(math.prod(convolution.shape[:-1]), GEMM_SIDE)
        filters = get_chunk_length(
            convolution.filters, max(GEMM_SIDE, TILE_BYTES // 8 // max(rows, convolution.length))
        )
        groups = (
            get_chunk_length(convolution.groups, BLOCK_CHANNELS // filters)
            if filters == convolution.filters
            else 1
        )
        by_phase = (
            convolution.is_ragged
            and filters >= MIN_FILTERS_PER_PHASE
            and math.prod(periods) <= MAX_SEPARATE_PHASES
        )
        phases = fit_tile_shape(periods, 1 if by_phase else BLOCK_COLUMNS // (groups * filters))
        extent = map(range, (*periods, convolution.groups, convolution.filters))
        return (Block(box[:-2], box[-2], box[-1]) for box in iter_boxes(extent, (*phases, groups, filters)))

    def _plan_tiling(self, block: Block, steps: list[range]) -> _Tiling:
        axes = self.convolution.axes
        groups, channels, columns = len(block.groups), self.convolution.channels, block.columns
        active_taps = [
            taps or range(1) for taps in map(Axis.get_active_taps, axes, steps, block.phases, strict=False)
        ]
        extent = Chunk(range(self.convolution.batch), steps, active_taps, block.groups, range(channels))
        tilings = [self._fit_tiling(select_layout(axes, extent, columns), block, extent)]
        taps = [*map(len, active_taps)]
        work = math.prod((*extent.positions, *taps, channels, columns))
        if groups > 1 or self.tap_by_tap or work < MIN_PRODUCT_LAYOUT_WORK:
            return tilings[0]
        for count in range(1, len(axes) + 1):
            width = columns * math.prod(taps[:count])
            if taps[count - 1] > 1 and width <= MAX_PRODUCT_COLUMNS:
                tiling = self._fit_tiling(layout := ProductLayout(axes, count), block, extent)
                if layout.count_rows(tiling.tile, tiling.chunk[:-1]) * width <= BUFFER_ELEMENTS:
                    tilings.append(tiling)
        return min(
            tilings,
            key=lambda each: each.layout.estimate_cost(each.tile, each.chunk[:-1], each.chunk[-1], columns),
        )

    def _fit_tiling(self, layout: Layout, block: Block, extent: Chunk) -> _Tiling:
        axes, steps, taps = self.convolution.axes, extent.steps, [*map(len, extent.taps)]
        groups, channels, columns = len(block.groups), self.convolution.channels, block.columns
        split = layout.product_axes
        outer_taps, inner_taps = taps[:split], taps[split:]
        width = columns * math.prod(outer_taps)

        cached_elements = TILE_BYTES // self.itemsize
        copied = (
            channels * layout.count_scratch_elements(extent.positions, taps) // math.prod(extent.positions)
        )
        positions = cached_elements // groups // max(width, copied // 2)
        positions = max(positions, min(GEMM_SIDE, copied, BUFFER_ELEMENTS // 2 // (groups * width)))
        # Only all phases, or one, give evenly spaced outputs over several steps.
        lengths = [
            len(span) if len(phases) in (1, axis.period) else 1
            for axis, span, phases in zip(axes, steps, block.phases, strict=True)
        ]
        # A tile is longest where its neighbours repeat the most work.
        batch, *fitted = fit_tile_shape(
            (self.convolution.batch, *lengths[split:], *lengths[:split]), positions
        )
        tile = [batch, *fitted[len(fitted) - split :], *fitted[: len(fitted) - split]]

        depth = min(self.max_depth, BUFFER_ELEMENTS // (groups * width), channels * math.prod(inner_taps))
        while True:
            chunk = [*outer_taps, *fit_tile_shape(inner_taps, 1 if self.tap_by_tap else depth // channels)]
            chunk.append(get_chunk_length(channels, depth, self.channel_multiple))
            if (
                depth <= 1
                or groups * chunk[-1] * layout.count_scratch_elements(tile, chunk[:-1]) <= BUFFER_ELEMENTS
            ):
                break
            depth //= 2
        self._shrink_stage(tile, chunk, groups)
        return _Tiling(layout, tile, chunk)

    def _shrink_stage(self, tile: list[int], chunk: list[int], groups: int) -> None:
        """Wide strides and dilations spread a few windows over many inputs."""
        axes = self.convolution.axes
        while True:
            spans = [*map(Axis.get_span, axes, tile[1:], chunk, strict=False)]
            gaps = [span / (steps * taps) for span, steps, taps in zip(spans, tile[1:], chunk, strict=False)]
            if max(gaps) <= 1 or math.prod(spans) * tile[0] * groups * chunk[-1] <= BUFFER_ELEMENTS:
                return
            index = gaps.index(max(gaps))
            if (chunk[index] - 1) * axes[index].dilation > (tile[index + 1] - 1) * axes[index].stride:
                chunk[index] = math.ceil(chunk[index] / 2)
            else:
                tile[index + 1] = math.ceil(tile[index + 1] / 2)

    def _iter_chunk_steps(
        self, block: Block, tile: Box, tiling: _Tiling, tile_step: TileStep
    ) -> Iterator[ChunkStep]:
        axes, batch, steps, shape = self.convolution.axes, tile[0], tile[1:], tile_step.shape
        active_taps = (
            *map(Axis.get_active_taps, axes, steps, block.phases, strict=False),
            range(self.convolution.channels),
        )
        is_single_chunk = all(active_taps) and all(
            map(operator.le, map(len, active_taps), tiling.chunk, strict=False)
        )
        for *taps, channels in [active_taps] if is_single_chunk else iter_boxes(active_taps, tiling.chunk):
            active_steps = tuple(map(Axis.get_reached_steps, axes, steps, taps, strict=False))
            active_block = Block(
                tuple(map(Axis.get_reached_phases, axes, block.phases, taps, strict=False)), *block[1:]
            )
            active_shape = _get_tile_shape(batch, active_steps, active_block)
            if 0 in active_shape:
                continue
            # A few zeros cost less to multiply than to skip.
            if not self.tap_by_tap and 2 * math.prod(active_shape) > math.prod(shape):
                active_steps, active_block, active_shape = steps, block, shape
            tile_index = None
            if not is_single_chunk or active_shape != shape:
                tile_index = (
                    slice(None),
                    *map(_get_relative_slice, active_steps, steps, strict=False),
                    slice(None),
                    *map(_get_relative_slice, active_block.phases, block.phases, strict=False),
                )
            chunk = Chunk(batch, active_steps, taps, block.groups, channels)
            yield ChunkStep(
                block,
                tiling.layout,
                tiling.layout.plan_windows(axes, chunk, self.itemsize),
                WeightChunk(active_block, tuple(taps), channels),
                active_shape,
                shape,
                tile_index,
                tile_step.output_index,
                len(channels) * math.prod(map(len, taps)) > self.max_depth,
            )

    def _locate_in_output(self, block: Block, tile: Box) -> TileStep:
        axes, shape = self.convolution.axes, _get_tile_shape(tile[0], tile[1:], block)
        first = block.groups.start * self.convolution.filters + block.filters.start
        channels = range(first, first + len(block.groups) * len(block.filters))
        if not axes[0].is_transposed:
            return TileStep(shape, to_slices((*tile, channels)), (*map(len, tile), len(channels)), ())
        outputs = [*map(Axis.get_output_range, axes, tile[1:], block.phases, strict=False)]
        in_output, in_sums = zip(
            *map(clip_range, outputs, self.convolution.shape[1:], strict=False), strict=False
        )
        return TileStep(
            shape,
            (*to_slices(tile[:1]), *in_output, *to_slices([channels])),
            (len(tile[0]), *map(len, outputs), len(channels)),
            (slice(None), *in_sums),
        )


def _get_relative_slice(span: range, outer: range) -> slice:
    return slice(span.start - outer.start, span.stop - outer.start)


def _get_tile_shape(batch: range, steps: Sequence[range], block: Block) -> tuple[int, ...]:
    return tuple(map(len, (batch, *steps, block.groups, *block.phases, block.filters)))
