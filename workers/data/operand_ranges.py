"""The value ranges that operators require of their operands, propagated back to the inputs of a block."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from workers.dtypes import I8
from workers.errors import Malformed
from workers.graph import Block, Graph, Node, TensorType
from workers.graph.ordering import compute_execution_order
from workers.ops.signature import get_input_operands
from workers.values import widen_value

SHIFT_OPERATORS = ("ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT")
MIN_POW_BASE = 2.0**-6  # positive in every float type
# Each output element is an element of one of these operands.
VALUE_PRESERVING_OPERANDS = {
    **dict.fromkeys(("IDENTITY", "RESHAPE", "TRANSPOSE", "REVERSE", "SLICE", "TILE", "CONCAT"), ("input1",)),
    **dict.fromkeys(("CAST", "REDUCE_MAX", "REDUCE_MIN", "MAX_POOL2D"), ("input",)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), ("input1", "input2")),
    **dict.fromkeys(("GATHER", "ROW_GATHER"), ("values",)),
    "PAD": ("input1", "pad_const"),
    "SELECT": ("input2", "input3"),
}


class ValueRange(NamedTuple):
    """Both ends are included."""

    low: float
    high: float
    distinct_count: int = 1  # each run of this many elements has no duplicates

    def intersect(self, other: ValueRange) -> ValueRange | None:
        low, high = max(self.low, other.low), min(self.high, other.high)
        return ValueRange(low, high, max(self.distinct_count, other.distinct_count)) if low <= high else None


def find_required_ranges(graph: Graph) -> dict[str, ValueRange]:
    """By tensor of the main block. Tensors without a known requirement are omitted."""
    return _propagate_ranges(graph, graph.main, {})


def _propagate_ranges(
    graph: Graph, block: Block, body_ranges: dict[str, dict[str, ValueRange]]
) -> dict[str, ValueRange]:
    nodes = [node for node in block.nodes if all(name in block.tensors for name in node.inputs)]
    if all(name in block.tensors for node in block.nodes for name in (*node.inputs, *node.outputs)):
        with suppress(Malformed):
            nodes = [block.nodes[index] for index in compute_execution_order(block)]
    ranges: dict[str, ValueRange] = {}

    def restrict_tensor(name: str, required: ValueRange | None) -> None:
        if required:
            ranges[name] = ranges.get(name, required).intersect(required) or ranges[name]

    for node in reversed(nodes):
        operands = get_input_operands(node)
        types = {operand.name: block.tensors[name].type for operand, name in operands}
        output_range = ranges.get(node.outputs[0]) if node.outputs else None
        for index, (operand, name) in enumerate(operands):
            restrict_tensor(name, _get_operand_range(block, node, operand.name, types))
            if output_range and operand.name in VALUE_PRESERVING_OPERANDS.get(node.op, ()):
                restrict_tensor(name, output_range)
            elif output_range and index < 2:
                restrict_tensor(name, _invert_arithmetic(block, node, index, output_range))
        for body_name in filter(graph.bodies.__contains__, node.bodies):
            body = graph.bodies[body_name]
            if body_name not in body_ranges:
                body_ranges[body_name] = {}  # ends the recursion of a body that calls itself
                body_ranges[body_name] = _propagate_ranges(graph, body, body_ranges)
            for name, parameter in zip(reversed(node.inputs), reversed(body.inputs), strict=False):
                restrict_tensor(name, body_ranges[body_name].get(parameter))
    return ranges


def _get_operand_range(
    block: Block, node: Node, operand: str, types: Mapping[str, TensorType]
) -> ValueRange | None:
    type, first = types[operand], block.tensors[node.inputs[0]].type
    if operand.endswith("_zp"):
        return None if type.dtype is I8 else ValueRange(0, 0)
    if node.op in SHIFT_OPERATORS and operand == "input2":
        return ValueRange(0, type.dtype.bits - 1)
    if operand == "indices" and first.rank == 3 and type.rank == 2:
        row_count = _read_constant(block, node.inputs[-1]) if "row_count" in types else None
        last_index = first.shape[1] - (1 if row_count is None else row_count.max())
        return ValueRange(0, max(last_index, 0), type.shape[1] if node.op == "SCATTER" else 1)
    return {
        ("MUL", "shift"): ValueRange(0, 0),
        ("POW", "input1"): ValueRange(MIN_POW_BASE, math.inf),
        ("RESCALE", "multiplier"): ValueRange(0, type.dtype.max),
        ("RESCALE", "shift"): ValueRange(32, 40),
        ("ROW_GATHER", "row_count"): ValueRange(1, 1),
        ("ROW_GATHER_BLOCK_SCALED", "row_count"): ValueRange(1, 1),
    }.get((node.op, operand))


def _invert_arithmetic(block: Block, node: Node, index: int, output: ValueRange) -> ValueRange | None:
    """The range of operand `index` that keeps the result in `output`, if the other operand is constant."""
    low, high, distinct_count = output
    if node.op == "NEGATE" and index == 0:
        return ValueRange(-high, -low, distinct_count)
    if (
        node.op not in ("ADD", "SUB", "MUL")
        or (other := _read_constant(block, node.inputs[1 - index])) is None
    ):
        return None
    with np.errstate(all="ignore"):
        if node.op == "MUL":
            ends = low / other[other != 0], high / other[other != 0]
        elif node.op == "ADD":
            ends = low - other, high - other
        else:
            ends = (low + other, high + other) if index == 0 else (other - high, other - low)
    low, high = np.minimum(*ends).max(initial=-math.inf), np.maximum(*ends).min(initial=math.inf)
    return ValueRange(float(low), float(high), distinct_count) if low <= high else None


def _read_constant(block: Block, name: str) -> np.ndarray | None:
    tensor = block.tensors[name]
    with suppress(Malformed):
        return widen_value(tensor.payload()).ravel() if tensor.payload and tensor.type.size else None
    return None
