"""Small implementations written from the spec, each with a plausible bug that can be enabled."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from workers.implementations import IllegalGraph, UnsupportedGraph


def run(graph, inputs, bug=None):
    main = graph.main
    node = main.nodes[-1]
    operands = [inputs[name] if name in inputs else main.tensors[name].payload() for name in node.inputs]
    return KERNELS[node.op](bug, main.tensors[node.outputs[0]].type, *operands, **node.attrs)


def compute_matmul(bug, output_type, a, b, a_zp, b_zp):
    if a.dtype == np.int8:
        a_zp = 0 if bug == "zero_point_ignored" else a_zp
        return (a.astype(np.int32) - a_zp) @ (b.astype(np.int32) - b_zp)
    total = np.zeros(output_type.shape, np.float16 if bug == "fp16_accumulator" else np.float32)
    for c in range(a.shape[2]):
        total += a[:, :, c, None] * b[:, None, c]
    return total.astype(np.float32)


def compute_cast(bug, output_type, x, **attrs):
    return (np.trunc if bug == "cast_truncates" else np.rint)(x).astype(np.int32)


def compute_avg_pool2d(bug, output_type, x, input_zp, output_zp, kernel, pad, **attrs):
    def sum_windows(array):
        padded = np.pad(array, [(0, 0), pad[:2], pad[2:], (0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, kernel, (1, 2)).sum((-1, -2))

    return sum_windows(x) / (
        np.float32(kernel[0] * kernel[1]) if bug == "padding_counted" else sum_windows(np.ones_like(x))
    )


def compute_add(bug, output_type, a, b):
    if a.ndim != b.ndim and bug != "error_not_raised":
        raise IllegalGraph("ranks differ")
    return a + b


KERNELS = {
    "MATMUL": compute_matmul,
    "CAST": compute_cast,
    "AVG_POOL2D": compute_avg_pool2d,
    "ADD": compute_add,
}
BUGS = ["fp16_accumulator", "zero_point_ignored", "cast_truncates", "padding_counted", "error_not_raised"]
faulty = SimpleNamespace(**{bug: partial(run, bug=bug) for bug in BUGS})


def zero_inputs(graph, inputs):
    for array in inputs.values():
        array[...] = 0
    return run(graph, inputs)


def return_float64(graph, inputs):
    return run(graph, inputs).astype(np.float64)


def return_nothing(graph, inputs):
    return {}


def raise_unsupported(graph, inputs):
    raise UnsupportedGraph("no FP32")


def raise_error(graph, inputs):
    raise ValueError("no such kernel")
