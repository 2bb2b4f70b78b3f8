"""The terms of the bounds of operators that sum without a weight tensor."""

import numpy as np

from workers.ops.context import NodeContext
from workers.values import widen_value


def get_min_magnitude(context: NodeContext) -> float:
    """From 1.0 on, a bound counts smaller factors as this, since they may be flushed."""
    return context.input.dtype.normal_min if context.version >= (1, 0) else 0.0


def compute_magnitudes(context: NodeContext, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """The terms of a bound, from float64 values."""
    magnitudes = np.abs(x, out=out)
    return np.maximum(magnitudes, get_min_magnitude(context), out=magnitudes)


def stack_values_and_magnitudes(context: NodeContext, x: np.ndarray) -> np.ndarray:
    """Stacked in float64: the terms of the reference, and those of its bound."""
    both = np.empty((2, *x.shape))
    both[0] = widen_value(x) if x.itemsize < 4 else x
    compute_magnitudes(context, both[0], out=both[1])
    return both
