"""Faults in one node of a simulated implementation.

SIMULATED_FAULT="IMPLEMENTATION KIND TENSOR" python -m pipeline --tree DIR --callable peer.faults:run_graph
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from peer.arithmetic import FUNCTIONS, compute_error_bound, truncate_mantissa
from peer.simulator import IMPLEMENTATIONS, Simulator
from workers.dtypes import BF16, F16, F32, I16, DType
from workers.graph import Block, Graph, Node
from workers.values import Value, narrow_to_dtype

FAULT_VARIABLE = "SIMULATED_FAULT"

CONVOLUTIONS = ("CONV2D", "DEPTHWISE_CONV2D")
PRODUCTS = (*CONVOLUTIONS, "MATMUL")
ROUNDED = ("ADD", "SUB", "MUL")
ARITHMETIC = (*PRODUCTS, *ROUNDED, *FUNCTIONS, "AVG_POOL2D", "REDUCE_SUM", "RESCALE")
ALL_OPS = (*ARITHMETIC, "CAST", "CLAMP", "CONCAT", "MAX_POOL2D", "REDUCE_MAX", "SLICE", "TRANSPOSE")
SCALE_ERRORS = {F32: 2.0**-12, F16: 2.0**-6, BF16: 2.0**-4}
FUNCTION_ERROR_FACTOR = 4  # times the spec's bound


class NodeCall(NamedTuple):
    simulator: Simulator
    block: Block
    node: Node
    operands: list[np.ndarray]

    @property
    def input_dtype(self) -> DType:
        return self.block.tensors[self.node.inputs[0]].type.dtype

    @property
    def output_dtype(self) -> DType:
        return self.block.tensors[self.node.outputs[0]].type.dtype

    def compute(self, operands: Mapping[int, np.ndarray] | None = None, **attrs: Any) -> np.ndarray:
        """The correct result in a new array, with some operands (by position) and attributes replaced."""
        values = [(operands or {}).get(position, value) for position, value in enumerate(self.operands)]
        node = replace(self.node, attrs={**self.node.attrs, **attrs})
        return Simulator.compute_node(self.simulator, self.block, node, values).copy()


def shift_padding(call: NodeCall) -> np.ndarray:
    top, bottom, left, right = call.node.attrs["pad"]
    return call.compute(pad=(top + bottom, 0, left, right))


def drop_last_term(call: NodeCall) -> np.ndarray:
    position = 0 if call.node.op == "REDUCE_SUM" else 1
    operand = call.operands[position].copy()
    summed_axes = {"CONV2D": (1, 2, 3), "DEPTHWISE_CONV2D": (0, 1), "MATMUL": (1,)}
    axes = summed_axes.get(call.node.op) or (call.node.attrs["axis"],)
    operand[tuple(-1 if axis in axes else slice(None) for axis in range(operand.ndim))] = 0
    return call.compute({position: operand})


def drop_last_bias(call: NodeCall) -> np.ndarray:
    return call.compute({2: np.append(call.operands[2][:-1], 0)})


def truncate_weights(call: NodeCall) -> np.ndarray:
    """To BF16's digits; BF16 loses three bits, and an integer one."""
    weights, dtype = call.operands[1], call.input_dtype
    fraction_bits = BF16.fraction_bits - (3 if dtype is BF16 else 0)
    return call.compute({1: truncate_mantissa(weights, fraction_bits) if dtype.is_float else weights & ~1})


def narrow_accumulator(call: NodeCall) -> np.ndarray:
    """FP32 becomes FP16 (BF16 for BF16 operands), FP16 becomes BF16, and integers saturate at 16 bits."""
    if not call.input_dtype.is_float:
        return call.compute().clip(I16.min, I16.max)
    declared = call.node.attrs.get("acc_type", call.output_dtype)
    return call.compute(acc_type=F16 if declared is F32 and call.input_dtype is not BF16 else BF16)


def scale_result(call: NodeCall) -> np.ndarray:
    return np.asarray(call.compute() * (1 + SCALE_ERRORS.get(call.output_dtype, 0)))


def exceed_function_bound(call: NodeCall) -> np.ndarray:
    bound = compute_error_bound(call.node.op, call.operands[0], call.output_dtype)
    return np.asarray(call.compute() + FUNCTION_ERROR_FACTOR * bound)


def round_toward_zero(call: NodeCall) -> np.ndarray:
    dtype = call.output_dtype
    return truncate_mantissa(call.compute(), dtype.fraction_bits) if dtype.is_float else call.compute()


def misplace_element(call: NodeCall) -> np.ndarray:
    result = call.compute()
    result.flat[result.size // 3] = result.flat[result.size * 2 // 3 + (result.size > 3)]
    return result


def repeat_row(call: NodeCall) -> np.ndarray:
    """The last index of the first axis that has several gets the values of the one before."""
    result = call.compute()
    rows = np.atleast_1d(result.squeeze())
    rows[-1] = rows[len(rows) - 2]
    return result


class FaultKind(NamedTuple):
    ops: Collection[str]
    compute: Callable[[NodeCall], np.ndarray]
    needs_fusion: bool = False  # the fault vanishes if the tensor is an output of its block


FAULT_KINDS = {
    "single_rounding": FaultKind(("RESCALE",), lambda call: call.compute(rounding_mode="SINGLE_ROUND")),
    "shifted_padding": FaultKind(CONVOLUTIONS, shift_padding),
    "dropped_term": FaultKind((*PRODUCTS, "REDUCE_SUM"), drop_last_term),
    "dropped_bias": FaultKind(CONVOLUTIONS, drop_last_bias),
    "truncated_weights": FaultKind(PRODUCTS, truncate_weights),
    "narrow_accumulator": FaultKind(PRODUCTS, narrow_accumulator),
    "scale_error": FaultKind(ARITHMETIC, scale_result),
    "inaccurate_function": FaultKind(FUNCTIONS, exceed_function_bound),
    "round_toward_zero": FaultKind(ROUNDED, round_toward_zero),
    "misplaced_element": FaultKind(ALL_OPS, misplace_element),
    "repeated_row": FaultKind(ALL_OPS, repeat_row),
    "fused_dropped_term": FaultKind(PRODUCTS, drop_last_term, needs_fusion=True),
    "fused_repeated_row": FaultKind(ARITHMETIC, repeat_row, needs_fusion=True),
}


class Fault(NamedTuple):
    implementation: str  # a key of IMPLEMENTATIONS
    kind: str
    tensor: str  # the output of the faulty node

    def __str__(self) -> str:
        return " ".join(self)

    def create_simulator(self) -> Simulator:
        base = IMPLEMENTATIONS[self.implementation]
        return _FaultySimulator(base.arithmetic, base.rounds_block_outputs, fault=self)


@dataclass(frozen=True, kw_only=True)
class _FaultySimulator(Simulator):
    fault: Fault

    def compute_node(self, block: Block, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        kind, tensor = FAULT_KINDS[self.fault.kind], self.fault.tensor
        if tensor not in node.outputs or (kind.needs_fusion and tensor in block.outputs):
            return super().compute_node(block, node, operands)
        result = kind.compute(NodeCall(self, block, node, operands))
        return result if block.tensors[tensor].type.dtype.is_float else result.astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class _FaultProbe(Simulator):
    """Runs without faults, and collects those that would change their tensor."""

    effective: dict[tuple[str, str], None]  # kinds and tensors, as an ordered set

    def compute_node(self, block: Block, node: Node, operands: list[np.ndarray]) -> np.ndarray:
        call, correct = NodeCall(self, block, node, operands), super().compute_node(block, node, operands)
        expected = narrow_to_dtype(correct, call.output_dtype)
        for name, kind in FAULT_KINDS.items():
            if node.op in kind.ops and not np.array_equal(
                narrow_to_dtype(kind.compute(call), call.output_dtype), expected
            ):
                self.effective[name, node.outputs[0]] = None
        return correct


def iter_faults(
    graph: Graph, inputs: Mapping[str, Value], implementation: str, random: np.random.Generator
) -> Iterator[Fault]:
    """One of each kind, in a random node. Each changes its tensor or, if it needs fusion, an output."""
    probe = _FaultProbe(IMPLEMENTATIONS[implementation].arithmetic, effective={})
    correct = probe(graph, inputs)

    def is_observable(fault: Fault) -> bool:
        if not FAULT_KINDS[fault.kind].needs_fusion:
            return True
        outputs = fault.create_simulator()(graph, inputs)
        return any(
            not np.array_equal(np.asarray(outputs[name]), np.asarray(correct[name])) for name in outputs
        )

    for kind in FAULT_KINDS:
        candidates = [Fault(implementation, *key) for key in probe.effective if key[0] == kind]
        shuffled = (candidates[index] for index in random.permutation(len(candidates)))
        yield from islice(filter(is_observable, shuffled), 1)


def run_graph(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    return Fault(*os.environ[FAULT_VARIABLE].split(maxsplit=2)).create_simulator()(graph, inputs)
