"""The individual terms of selected outputs of a float dot product."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workers.interpreter.node_execution import NodeExecution
from workers.ops.attributes import DILATION, KERNEL, OUT_PAD, PAD, STRIDE
from workers.ops.context import NodeContext
from workers.values import Scaled, widen_value

type Indices = tuple[np.ndarray, ...]  # one array for each axis of the output


class Terms(NamedTuple):
    """Output i is `sum(x[i] * w[i]) + bias[i]`. `x` and `w` are [output, kernel position, channel]."""

    x: np.ndarray
    w: np.ndarray
    bias: np.ndarray


def can_gather_terms(execution: NodeExecution) -> bool:
    has_scales = any(isinstance(operand, Scaled) for operand in execution.operands)
    return execution.context.op in _GATHER_FUNCTIONS and not has_scales


def gather_terms(execution: NodeExecution, indices: Indices) -> Terms:
    operands = [np.asarray(operand) for operand in execution.operands]
    x, w, bias = _GATHER_FUNCTIONS[execution.context.op](execution.context, indices, *operands)
    x, w = (widen_value(factor).reshape(len(indices[0]), -1, factor.shape[-1]) for factor in (x, w))
    return Terms(x, w, widen_value(bias))


def _select_bias(bias: np.ndarray, channels: np.ndarray) -> np.ndarray:
    return np.asarray(bias[channels % len(bias)])


def _gather_windows(
    context: NodeContext,
    indices: Indices,
    x: np.ndarray,
    kernel: tuple[int, ...],
    channels: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The window of each output, of one channel or of all, with zeros for padding; and its mask."""
    stride, rank = context.get_list(STRIDE), len(kernel)
    output_axes = (-1, *[1] * rank)
    positions, mask = [], np.ones((len(indices[0]), *kernel), bool)
    for axis, offset in enumerate(np.indices(kernel, sparse=True)):
        output = indices[1 + axis].reshape(output_axes)
        if context.op == "TRANSPOSE_CONV2D":
            position, remainder = np.divmod(
                output - context.get_list(OUT_PAD)[2 * axis] - offset, stride[axis]
            )
            mask &= remainder == 0
        else:
            dilation = 1 if "POOL" in context.op else context.get_list(DILATION)[axis]
            position = output * stride[axis] - context.get_list(PAD)[2 * axis] + offset * dilation
        mask &= (position >= 0) & (position < x.shape[1 + axis])
        positions.append(position.clip(0, x.shape[1 + axis] - 1))
    windows = (indices[0].reshape(output_axes), *positions)
    values = x[windows] if channels is None else x[*windows, channels.reshape(output_axes)][..., None]
    values[~mask] = 0
    return values, mask[..., None]


def _gather_convolution(context: NodeContext, indices: Indices, *operands: np.ndarray) -> Terms:
    x, weight, bias, *_ = operands
    windows, _ = _gather_windows(context, indices, x, weight.shape[1:-1], None)
    return Terms(windows, weight[indices[-1]], _select_bias(bias, indices[-1]))


def _gather_depthwise(context: NodeContext, indices: Indices, *operands: np.ndarray) -> Terms:
    x, weight, bias, *_ = operands
    channels, multiples = np.divmod(indices[-1], weight.shape[-1])
    windows, _ = _gather_windows(context, indices, x, weight.shape[:2], channels)
    weights = weight.transpose(2, 3, 0, 1)[channels, multiples][..., None]
    return Terms(windows, weights, _select_bias(bias, indices[-1]))


def _gather_average(context: NodeContext, indices: Indices, x: np.ndarray, *_: np.ndarray) -> Terms:
    windows, mask = _gather_windows(context, indices, x, tuple(context.get_list(KERNEL)), indices[-1])
    return Terms(windows, mask / mask.sum((1, 2), keepdims=True), np.zeros(len(windows)))


def _gather_fully_connected(context: NodeContext, indices: Indices, *operands: np.ndarray) -> Terms:
    x, weight, bias, *_ = operands
    return Terms(x[indices[0]], weight[indices[1]], _select_bias(bias, indices[1]))


def _gather_matmul(
    context: NodeContext, indices: Indices, a: np.ndarray, b: np.ndarray, *_: np.ndarray
) -> Terms:
    *batch, rows, columns = indices
    b = b.swapaxes(-1, -2) if context.op == "MATMUL" else b
    a, b = (np.broadcast_to(matrix, context.output.shape[:-2] + matrix.shape[-2:]) for matrix in (a, b))
    return Terms(a[*batch, rows], b[*batch, columns], np.zeros(len(rows)))


def _gather_sum(context: NodeContext, indices: Indices, x: np.ndarray) -> Terms:
    axis = context.attrs["axis"]
    lines = np.moveaxis(x[..., None], (axis, -1), (-1, axis))[indices]
    return Terms(lines, np.ones(lines.shape), np.zeros(len(lines)))


_GATHER_FUNCTIONS: dict[str, Callable[..., Terms]] = {
    "CONV2D": _gather_convolution,
    "CONV3D": _gather_convolution,
    "TRANSPOSE_CONV2D": _gather_convolution,
    "AVG_POOL2D": _gather_average,
    "AVG_POOL2D_ADAPTIVE": _gather_average,
    "MATMUL": _gather_matmul,
    "MATMUL_T": _gather_matmul,
    "DEPTHWISE_CONV2D": _gather_depthwise,
    "FULLY_CONNECTED": _gather_fully_connected,
    "REDUCE_SUM": _gather_sum,
}
