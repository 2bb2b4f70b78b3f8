"""A convolution's bound without `local_bound`, for far less than a second convolution.

Every input counts as the largest one, so an output's bound depends only on which taps fall inside the
input. That is decided axis by axis, and is the same for all positions away from the edges.
"""

import math

import numpy as np

from workers.kernels.axis import Axis
from workers.kernels.buffers import BUFFER_ELEMENTS
from workers.kernels.convolution import Convolution
from workers.kernels.factor import Factor
from workers.tiling import Index

MAX_KERNEL_LENGTH = 32


class GlobalBound:
    @staticmethod
    def is_applicable(convolution: Convolution) -> bool:
        """Whether the tables stay small."""
        kernel = [axis.kernel for axis in convolution.axes]
        # At either edge the first or the last tap changes, in each phase.
        patterns = math.prod(min(2 * axis.kernel + 1, axis.outputs) for axis in convolution.axes)
        return (
            max(kernel) <= MAX_KERNEL_LENGTH
            and max(patterns, math.prod(kernel)) * convolution.shape[-1] <= BUFFER_ELEMENTS
            and max(axis.outputs for axis in convolution.axes) <= BUFFER_ELEMENTS
        )

    def __init__(self, convolution: Convolution, max_input: float, magnitudes: Factor, bias: Factor) -> None:
        table = np.zeros(magnitudes.shape[:-1])
        for index, widened in magnitudes.iter_chunks():
            table[index[:-1]] += widened.sum(axis=-1)
        table = table.reshape(-1, *table.shape[2:]) * max_input
        self._patterns = []
        for axis in convolution.axes:
            pattern_of_output, taps_inside = _find_tap_patterns(axis)
            self._patterns.append(pattern_of_output)
            table = np.tensordot(table, taps_inside, (1, 1))
        self._table = np.ascontiguousarray(np.moveaxis(table, 0, -1))
        self._table += bias.read_chunk((slice(None),), np.empty(bias.shape))
        self._key: tuple[object, ...] = ()
        self._bound = self._table

    def get_tile_bound(self, slices: Index) -> np.ndarray:
        """Has size 1 along the batch, and along outer axes on which it does not vary."""
        patterns = [pattern_ids[span] for pattern_ids, span in zip(self._patterns, slices[1:], strict=False)]
        patterns[:-1] = [line[:1] if line.min() == line.max() else line for line in patterns[:-1]]
        key = (slices[-1], *(line.tobytes() for line in patterns))
        if key != self._key:
            bound = self._table[..., slices[-1]]
            for axis in sorted(
                range(len(patterns)), key=lambda index: len(patterns[index]) / bound.shape[index]
            ):
                bound = bound.take(patterns[axis], axis)
            self._key, self._bound = key, bound[None]
        return self._bound


def _find_tap_patterns(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """A pattern id for each output, and for each pattern which kernel positions fall inside the input."""
    masks = np.zeros(axis.outputs, np.uint32)
    for position in range(axis.kernel):
        masks[axis.get_outputs_using(position)] |= 1 << position
    changes = masks[axis.period :] != masks[: -axis.period]
    distinct = np.unique(np.append(masks[: axis.period], masks[axis.period :][changes]))
    return distinct.searchsorted(masks).astype(np.uint8), (
        distinct[:, None] >> np.arange(axis.kernel) & 1
    ) * 1.0
