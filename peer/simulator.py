"""Conforming implementations of the operators in our networks: `--callable peer.simulator:NAME`.

They share no kernel, interpreter or precision rule with `workers`. Values are held in float64 or int64.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from peer.arithmetic import FUNCTIONS, Arithmetic, round_to_nearest
from workers.dtypes import BF16, F32, DType
from workers.graph import Block, Graph, Node
from workers.values import Value, narrow_to_dtype

# These take the node's attributes and its operands. Their results do not depend on the arithmetic.
PLAIN_KERNELS: dict[str, Callable[..., Any]] = {
    "ADD": lambda attrs, a, b: a + b,
    "CLAMP": lambda attrs, x: x.clip(attrs["min_val"], attrs["max_val"]),
    "CONCAT": lambda attrs, *tensors: np.concatenate(tensors, attrs["axis"]),
    "GATHER": lambda attrs, values, indices: np.take_along_axis(values, indices[..., None], 1),
    "GREATER": lambda attrs, a, b: a > b,
    "IDENTITY": lambda attrs, x: x,
    "MAX_POOL2D": lambda attrs, x: _get_windows(x, attrs["kernel"], attrs, x.min()).max((3, 4)),
    "MUL": lambda attrs, a, b, shift: a * b,
    "REDUCE_MAX": lambda attrs, x: x.max(attrs["axis"], keepdims=True),
    "RESHAPE": lambda attrs, x, shape: x.reshape(shape),
    "SLICE": lambda attrs, x, start, size: x[tuple(map(slice, start, start + size, strict=True))],
    "SUB": lambda attrs, a, b: a - b,
    "TRANSPOSE": lambda attrs, x: x.transpose(attrs["perms"]),
}


@dataclass(frozen=True)
class Simulator:
    arithmetic: Arithmetic
    rounds_block_outputs: bool = False  # so that exposing a tensor disables the fusion across it

    def __call__(self, graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
        main = graph.main
        with np.errstate(all="ignore"):
            arguments = [self._load(inputs[name], main.tensors[name].type.dtype) for name in main.inputs]
            results = zip(main.outputs, self._run_block(graph, main, arguments), strict=True)
            return {name: narrow_to_dtype(result, main.tensors[name].type.dtype) for name, result in results}

    def compute_node(self, block: Block, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        """The result before its last rounding."""
        dtype, attrs = block.tensors[node.outputs[0]].type.dtype, node.attrs
        if node.op in FUNCTIONS:
            return self.arithmetic.compute_function(node.op, operands[0], dtype)
        accumulator = attrs.get("acc_type", F32 if dtype is BF16 else dtype)
        match node.op, operands:
            case "CAST", [x] if dtype.is_float:
                return self.arithmetic.cast(x, dtype)
            case "CONV2D" | "DEPTHWISE_CONV2D", [x, weights, bias, input_zp, weight_zp]:
                sums = self._convolve(node, x - input_zp, weights - weight_zp, accumulator)
                is_rounded = dtype.is_float and not self.arithmetic.fuses_multiply_add
                return np.asarray((self.arithmetic.round(sums, dtype) if is_rounded else sums) + bias)
            case "MATMUL", [a, b, a_zp, b_zp]:
                return self.arithmetic.multiply_matrices(a - a_zp, b - b_zp, accumulator)
            case "REDUCE_SUM", [x]:
                return np.expand_dims(
                    self._sum(np.moveaxis(x, attrs["axis"], -1), accumulator), attrs["axis"]
                )
            case "AVG_POOL2D", [x, input_zp, output_zp]:
                windows = np.moveaxis(_get_windows(x - input_zp, attrs["kernel"], attrs), -1, 3)
                sums = self._sum(windows.reshape(*windows.shape[:4], -1), accumulator)
                counts = _get_windows(np.ones(x.shape, np.int64), attrs["kernel"], attrs).sum((3, 4))
                if dtype.is_float:
                    return np.asarray(sums / counts)
                shifts = 30 + np.ceil(np.log2(counts)).astype(np.int64)
                multipliers = ((2**30 + 1) << shifts - 30) // counts
                return _apply_scale(sums, multipliers, shifts, False, output_zp, dtype)
            case "RESCALE", [x, multipliers, shifts, input_zp, output_zp]:
                rounds_twice = attrs["rounding_mode"] == "DOUBLE_ROUND"
                return _apply_scale(x - input_zp, multipliers, shifts, rounds_twice, output_zp, dtype)
        return np.asarray(PLAIN_KERNELS[node.op](attrs, *operands))

    def _run_block(self, graph: Graph, block: Block, arguments: list[np.ndarray]) -> list[np.ndarray]:
        values = dict(zip(block.inputs, arguments, strict=True))
        for node in block.nodes:
            name, operands = node.outputs[0], [values[name] for name in node.inputs]
            tensor = block.tensors[name]
            if node.op == "WHILE_LOOP":
                while self._run_block(graph, graph.bodies[node.attrs["cond_graph"]], operands)[0].item():
                    operands = self._run_block(graph, graph.bodies[node.attrs["body_graph"]], operands)
                values.update(zip(node.outputs, operands, strict=True))
            elif node.is_constant:
                if tensor.payload and name not in values:
                    values[name] = self._load(tensor.payload(), tensor.type.dtype)
            else:
                values[name] = self.compute_node(block, node, operands)
                if tensor.type.dtype.is_float:
                    is_stored = self.rounds_block_outputs and name in block.outputs
                    round_result = round_to_nearest if is_stored else self.arithmetic.round
                    values[name] = round_result(values[name], tensor.type.dtype)
        return [values[name] for name in block.outputs]

    def _load(self, value: Value, dtype: DType) -> np.ndarray:
        if dtype.is_float:
            return self.arithmetic.flush(np.asarray(value).astype(np.float64), dtype)
        return np.asarray(value, np.int64)

    def _sum(self, terms: np.ndarray, accumulator: DType) -> np.ndarray:
        """Along the last axis."""
        rows, ones = terms.reshape(-1, terms.shape[-1]), np.ones((terms.shape[-1], 1))
        return self.arithmetic.multiply_matrices(rows, ones, accumulator).reshape(terms.shape[:-1])

    def _convolve(self, node: Node, x: np.ndarray, weights: np.ndarray, accumulator: DType) -> np.ndarray:
        windows = _get_windows(
            x, weights.shape[1:3] if node.op == "CONV2D" else weights.shape[:2], node.attrs
        )
        if node.op == "CONV2D":
            filters = weights.reshape(len(weights), -1).T
            sums = self.arithmetic.multiply_matrices(windows.reshape(-1, len(filters)), filters, accumulator)
        else:
            filters = weights.reshape(-1, *weights.shape[2:]).swapaxes(0, 1)
            rows = windows.reshape(-1, filters.shape[1], len(filters)).transpose(2, 0, 1)
            sums = self.arithmetic.multiply_matrices(rows, filters, accumulator).swapaxes(0, 1)
        return sums.reshape(*windows.shape[:3], -1)


def _get_windows(
    x: np.ndarray, kernel: tuple[int, ...], attrs: Mapping[str, Any], fill: float = 0
) -> np.ndarray:
    """[batch, rows, columns, kernel rows, kernel columns, channels]. Dilation is not supported."""
    padded = np.pad(x, ((0, 0), attrs["pad"][:2], attrs["pad"][2:], (0, 0)), constant_values=fill)
    row_stride, column_stride = attrs["stride"]
    return np.moveaxis(sliding_window_view(padded, kernel, (1, 2))[:, ::row_stride, ::column_stride], 3, -1)


def _apply_scale(
    x: np.ndarray,
    multipliers: np.ndarray,
    shifts: np.ndarray,
    rounds_twice: bool,
    zero_point: np.ndarray,
    dtype: DType,
) -> np.ndarray:
    offset = (1 << shifts - 1) + rounds_twice * (shifts > 31) * np.where(x < 0, -(2**30), 2**30)
    return np.asarray((((x * multipliers + offset) >> shifts) + zero_point).clip(dtype.min, dtype.max))


IMPLEMENTATIONS = {
    "in_order": (in_order := Simulator(Arithmetic())),
    "pairwise": (pairwise := Simulator(Arithmetic("pairwise"))),
    "fma": (fma := Simulator(Arithmetic("lanes", fuses_multiply_add=True))),
    "flushing": (flushing := Simulator(Arithmetic(flushes=True))),
    "upper_bound": (upper_bound := Simulator(Arithmetic("gemm", function_error="above"))),
    "either_bound": (either_bound := Simulator(Arithmetic("gemm", flushes=True, function_error="scattered"))),
    "wide": (wide := Simulator(Arithmetic("gemm", is_wide=True))),
    "fused": (fused := Simulator(Arithmetic("gemm", is_wide=True), rounds_block_outputs=True)),
}
