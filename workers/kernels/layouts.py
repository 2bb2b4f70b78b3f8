"""Four memory layouts for multiplying windows by weights. The shape decides which is fastest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from workers.kernels.axis import Axis
from workers.kernels.gemm import UNPACKED_PRODUCTS, gemm, prefers_row_major
from workers.kernels.staging import Chunk, StagingBuffer, WindowPlan, plan_windows

# numpy pays about 4 ns to start a run of adjacent elements, so each layout needs its runs this long.
MIN_CHANNELS = 8
MIN_RUN_LENGTH = 16
# Longer runs gain nothing, and their repeated weights no longer fit the cache.
RUN_LENGTH = 1024
# Beyond these, a depthwise kernel is faster in planes, despite the two transposes.
MAX_DEPTHWISE_TAPS, MAX_DEPTHWISE_FILTERS = (40, 3) if UNPACKED_PRODUCTS else (200, 4)
# In multiply-adds of a GEMM: BLAS packs an input, numpy copies one, adds up a product, transposes a sum.
PACKING_COST, COPY_COST, PRODUCT_COST, TRANSPOSE_COST = 5, 17, 18, 45
RUN_COST = 180  # to start copying a run

type Arrange = Callable[..., np.ndarray]


class WeightLoader(Protocol):
    def __call__(self, arrange: Arrange, *arguments: int) -> np.ndarray:
        """`arrange` applied to the chunk's weights, [groups, columns, taps, channels]. It may be cached."""


def _arrange_matrices(weights: np.ndarray) -> np.ndarray:
    """[groups, taps x channels, columns]"""
    matrices = weights.reshape(*weights.shape[:2], -1).mT
    return np.ascontiguousarray(matrices) if prefers_row_major(*matrices.shape[1:]) else matrices


def _arrange_runs(weights: np.ndarray, repeats: int) -> np.ndarray:
    """[columns, taps, repeats x groups]"""
    groups, columns, taps, _ = weights.shape
    runs = np.ascontiguousarray(weights.transpose(1, 2, 3, 0)).repeat(repeats, axis=2)
    return runs.reshape(columns, taps, repeats * groups)


class Layout(ABC):
    product_axes = 0  # the taps of so many leading axes are added after the GEMM

    @abstractmethod
    def count_scratch_elements(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        """The scratch elements for each input channel."""

    def estimate_cost(
        self, positions: Sequence[int], taps: Sequence[int], channels: int, columns: int
    ) -> float:
        """The time for one chunk, as a multiple of that of its multiply-adds alone."""
        copied_share = self.count_scratch_elements(positions, taps) / math.prod((*positions, *taps))
        return (columns + PACKING_COST + COPY_COST * copied_share) / columns

    def plan_windows(self, axes: Sequence[Axis], chunk: Chunk, itemsize: int) -> WindowPlan:
        return plan_windows(axes, chunk, itemsize, line_axes=self.product_axes)

    @abstractmethod
    def multiply_windows(
        self, stage: StagingBuffer, plan: WindowPlan, load_weights: WeightLoader, out: np.ndarray
    ) -> None:
        """`out` is contiguous, in the order [batch, *steps, groups, columns]."""


class RowLayout(Layout):
    """Each window is a row of one GEMM (im2col)."""

    def count_scratch_elements(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        return math.prod(positions) * math.prod(taps)

    def multiply_windows(
        self, stage: StagingBuffer, plan: WindowPlan, load_weights: WeightLoader, out: np.ndarray
    ) -> None:
        matrix = load_weights(_arrange_matrices)[0]
        depth, columns = matrix.shape
        rows = stage.pack_windows(stage.load_windows(plan)).reshape(-1, depth)
        gemm(rows, matrix, out.reshape(-1, columns))


@dataclass
class ProductLayout(Layout):
    """For few filters: the taps of the leading axes are columns of the GEMM, summed as shifted planes.

    Only the windows of the other axes are copied, and BLAS gets a wider matrix.
    """

    axes: Sequence[Axis]
    product_axes: int = 1

    def count_rows(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        count = self.product_axes
        lines = map(Axis.get_span, self.axes[:count], positions[1:], taps, strict=False)
        return math.prod((positions[0], *lines, *positions[1 + count :]))

    def count_scratch_elements(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        return self.count_rows(positions, taps) * math.prod(taps[self.product_axes :])

    def estimate_cost(
        self, positions: Sequence[int], taps: Sequence[int], channels: int, columns: int
    ) -> float:
        depth = channels * math.prod(taps[self.product_axes :])
        width = columns * math.prod(taps[: self.product_axes])
        run_length = channels * (taps[-1] if self.axes[-1].dilation == 1 else 1)
        input_cost = PACKING_COST + (COPY_COST + RUN_COST / run_length if depth > channels else 0)
        row_cost = depth * (width + input_cost) + width * PRODUCT_COST
        rows_per_output = self.count_rows(positions, taps) / math.prod(positions)
        return (rows_per_output * row_cost + columns * TRANSPOSE_COST) / (depth * width)

    def multiply_windows(
        self, stage: StagingBuffer, plan: WindowPlan, load_weights: WeightLoader, out: np.ndarray
    ) -> None:
        filters, positions, taps = load_weights(np.asarray)[0], plan.positions, plan.taps[: self.product_axes]
        rank, columns = len(positions), len(filters)
        matrix = filters.reshape(columns * math.prod(taps), -1)
        rows = stage.pack_windows(stage.load_windows(plan)).reshape(-1, matrix.shape[1])
        products = stage.scratch.get_buffer("products", (columns, *taps, *plan.shape[:rank]), stage.dtype)
        gemm(matrix, rows.T, products.reshape(-1, len(rows)))

        column_stride, *strides = products.strides
        tap_strides, step_strides = strides[: len(taps)], strides[len(taps) :]
        for index, axis in enumerate(self.axes[: len(taps)]):
            pitch, line_stride = axis.get_pitch(positions[1 + index], taps[index]), step_strides[1 + index]
            tap_strides[index] += axis.dilation // pitch * line_stride
            step_strides[1 + index] = axis.stride // pitch * line_stride
        strides = [*tap_strides, column_stride, *step_strides]
        shifted: np.ndarray = np.ndarray((*taps, columns, *positions), stage.dtype, products, strides=strides)
        labels = list(range(shifted.ndim))
        planes = np.einsum(shifted, labels, labels[len(taps) :], dtype=out.dtype, casting="unsafe")
        out.reshape(*positions, columns).transpose(rank, *range(rank))[...] = planes


@dataclass
class ChannelLayout(Layout):
    """Depthwise with so few filters that a GEMM is memory-bound: sums of products along the channels."""

    steps_per_run: int  # adjacent steps of the last axis make one run with the channels
    columns: int

    def count_scratch_elements(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        repeats = min(self.steps_per_run, positions[-1])
        return max(math.prod(positions), self.columns * math.prod(taps) * repeats)

    def multiply_windows(
        self, stage: StagingBuffer, plan: WindowPlan, load_weights: WeightLoader, out: np.ndarray
    ) -> None:
        (*outer, steps), taps, rank = plan.positions, plan.taps, len(plan.positions)
        repeats = min(self.steps_per_run, steps)
        runs = load_weights(_arrange_runs, repeats).reshape(-1, *taps, repeats * plan.shape[rank])
        # [*taps, batch, *steps, groups]
        windows = stage.load_windows(plan)[..., 0].transpose(*range(rank + 1, 2 * rank), *range(rank + 1))
        sums = out.reshape(*outer, steps, -1, len(runs))
        single = sums[..., 0]
        if len(runs) > 1:
            single = stage.scratch.get_buffer("patches", single.shape, stage.dtype)
        split = steps - steps % repeats
        for column, run in enumerate(runs):
            _sum_run_products(windows[..., :split, :], run, single[..., :split, :])
            if split < steps:
                remainder = run[..., : (steps - split) * single.shape[-1]]
                _sum_run_products(windows[..., split:, :], remainder, single[..., split:, :])
            sums[..., column] = single


def _sum_run_products(windows: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """The last two axes of `windows` and `out` hold a whole number of runs."""
    length, labels = runs.shape[-1], list(range(windows.ndim))
    windows = windows.reshape(*windows.shape[:-2], -1, length)
    out = out.reshape(*out.shape[:-2], -1, length)
    np.einsum(windows, labels, runs, [*labels[: runs.ndim - 1], labels[-1]], labels[-out.ndim :], out=out)


@dataclass
class PlaneLayout(Layout):
    """For few channels per group: each tap of each channel is a shifted plane, copied along the `inner` axes.

    There is a GEMM for each group and each position on the other axes.
    """

    outer: list[int]
    inner: list[int]
    # Where set, the lines of this first axis are copied once, and shared by the GEMMs that overlap on them.
    shared: Axis | None = None

    @classmethod
    def from_inner_axes(cls, inner: Sequence[int], rank: int, shared: Axis | None = None) -> PlaneLayout:
        return cls([axis for axis in range(rank) if axis not in inner], list(inner), shared)

    def count_scratch_elements(self, positions: Sequence[int], taps: Sequence[int]) -> int:
        if self.shared is None:
            return math.prod(positions) * math.prod(taps)
        return math.prod(
            (positions[0], self.shared.get_span(positions[1], taps[0]), *positions[2:], *taps[1:])
        )

    def plan_windows(self, axes: Sequence[Axis], chunk: Chunk, itemsize: int) -> WindowPlan:
        order = [len(axes) + 1, len(axes) + 2, *self.outer, *self.inner]
        return plan_windows(axes, chunk, itemsize, order, line_axes=int(self.shared is not None))

    def multiply_windows(
        self, stage: StagingBuffer, plan: WindowPlan, load_weights: WeightLoader, out: np.ndarray
    ) -> None:
        positions, matrices, outer, inner = (
            plan.positions,
            load_weights(_arrange_matrices),
            self.outer,
            self.inner,
        )
        rank, (groups, depth, columns) = len(positions), matrices.shape
        windows = stage.load_windows(plan)
        patches = stage.pack_windows(windows.transpose(rank, *outer, *range(rank + 1, windows.ndim), *inner))

        length, size = math.prod([positions[axis] for axis in inner]), patches.itemsize
        strides = [*patches.strides[1 : 1 + len(outer)], patches.strides[0], size, length * size]
        if self.shared:
            taps = plan.taps[0]
            lines_per_step = self.shared.stride // self.shared.get_pitch(positions[1], taps)
            strides[1] = lines_per_step * (depth // taps) * length * size
        stack = [*[positions[axis] for axis in outer], groups]
        planes: np.ndarray = np.ndarray((*stack, length, depth), stage.dtype, patches, strides=strides)
        sums = out.reshape(*positions, groups, columns).transpose(*outer, rank, *inner, rank + 1)
        gemm(planes, matrices, sums.reshape(*stack, length, columns))


def select_layout(axes: Sequence[Axis], extent: Chunk, columns: int) -> Layout:
    """Among those that multiply whole windows. The planner may find a ProductLayout cheaper."""
    positions, groups, channels = extent.positions, len(extent.groups), len(extent.channels)
    kernel, first, last = [*map(len, extent.taps)], axes[0], axes[-1]
    taps, is_small = math.prod(kernel), max(positions) < MIN_RUN_LENGTH
    if groups == 1 and (taps == 1 or channels >= MIN_CHANNELS or is_small):
        return RowLayout()

    is_wide = positions[-1] >= MIN_RUN_LENGTH
    shares_lines = (
        is_wide and first.stride % first.dilation == 0 and first.stride < kernel[0] * first.dilation
    )
    joins_last_axis = last.get_pitch(positions[-1], kernel[-1]) == last.stride
    if channels == 1 and (columns == 1 or (columns <= MAX_DEPTHWISE_FILTERS and groups >= MIN_RUN_LENGTH)):
        is_long = taps * columns > MAX_DEPTHWISE_TAPS and (columns > 1 or groups < MIN_RUN_LENGTH)
        prefers_planes = is_long and shares_lines and joins_last_axis
        run_length = groups * (positions[-1] if joins_last_axis else 1)
        if not prefers_planes and run_length >= MIN_RUN_LENGTH * columns:
            return ChannelLayout(math.ceil(RUN_LENGTH / groups) if joins_last_axis else 1, columns)
    rank = len(positions)
    if shares_lines:
        return PlaneLayout.from_inner_axes(range(2, rank), rank, shared=first)
    return PlaneLayout.from_inner_axes(range(rank) if is_wide else [positions.index(max(positions))], rank)
