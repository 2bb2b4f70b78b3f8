"""Adds one operator to a block, with operands from the block or new ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workers.builder.single_node import Input
from workers.data.seeded import SeededRandom
from workers.dtypes import DType
from workers.generation.cases.common import require
from workers.generation.cases.pointwise import BROADCASTING, COMPARISONS
from workers.generation.fuzzing.adaptation import adjust_value_ranges, draw_request, fit_to_anchor
from workers.generation.fuzzing.search_space import VERSION, Port, SearchSpace
from workers.generation.fuzzing.traced_block import MAX_TENSOR_SIZE, TracedBlock, TracedTensor
from workers.generation.registry import CASE_GENERATORS, CaseRequest
from workers.graph import TensorType
from workers.ops.table import Shape

type Interval = tuple[float, float]

# In these operators, an operand of a much larger magnitude would hide the other's values.
MATCHED_MAGNITUDE = frozenset(
    {"ADD", "SUB", "MAXIMUM", "MINIMUM", "SELECT", "CONCAT", "SCATTER", "PAD", *COMPARISONS}
)
MAX_MAGNITUDE_RATIO = 16
SIGNED_INTERVALS = ((-2.0, 2.0), (-2.0, 2.0), (-1.0, 1.0), (-4.0, 4.0), (0.5, 2.0))
ONE_SIDED_INTERVALS = ((0.5, 1.25), (0.5, 1.25), (1.0, 2.0), (2.0, 4.0), (-2.0, -0.5))
SHARING_PROBABILITY = 0.6


class OperatorGenerator:
    """Its methods raise InfeasibleCase for an unsuitable draw: call them in `block.attempt_nodes()`."""

    def __init__(self, block: TracedBlock, space: SearchSpace, random: SeededRandom, depth: int = 0) -> None:
        self.block, self.space, self.random = block, space, random
        self.depth = depth  # of control flow; a body can have no new inputs
        self.avoids_zero = False  # new operands have one sign, for a consumer such as LOG

    def add_operator(
        self, port: Port, anchor: TracedTensor | Shape, attrs: Mapping[str, Any] | None = None
    ) -> list[TracedTensor]:
        """`anchor` is the operand at `port`, or the shape of a new one. `attrs` are fixed as in a grid."""
        op, index, random = port.op, port.operand_index, self.random
        tensor, shape = (anchor, anchor.type.shape) if isinstance(anchor, TracedTensor) else (None, anchor)
        first_shape, drawn_attrs = draw_request(port, shape, tensor, self.space, random)
        request = CaseRequest(op, port.types, random, VERSION, first_shape, {**drawn_attrs, **(attrs or {})})
        case = CASE_GENERATORS[op](request)
        require(all(operand.type.size <= MAX_TENSOR_SIZE for operand in case.inputs), "smaller operands")
        adjust_value_ranges(case, port, tensor is not None)
        if tensor is None:
            tensor = self._add_source(case[index], None, constant_probability=0.05)
        require(
            tensor.is_within(*_get_legal_interval(case[index])), "an operand within the operator's domain"
        )
        fit_to_anchor(case, index, tensor, random)
        peer = tensor if op in MATCHED_MAGNITUDE else None
        operands = [
            tensor if i == index else self._select_operand(op, operand, peer)
            for i, operand in enumerate(case.inputs)
        ]
        if op == "CONCAT":
            operands = random.shuffle_items(operands)
        return self.block.add_node(op, operands, request.get_output_dtype(), case.attrs)

    def add_random_source(self, type: TensorType, is_constant: bool) -> TracedTensor:
        return self._add_source(Input(type), None, float(is_constant))

    def draw_value(self, operand: Input, peer: TracedTensor | None = None) -> np.ndarray:
        if operand.value is not None:
            return np.asarray(operand.value)
        dtype = operand.type.dtype
        legal_low, legal_high = _get_legal_interval(operand)
        if peer and peer.type.dtype is dtype and peer.low < peer.high and not self.avoids_zero:
            low, high = peer.low, peer.high
        else:
            low, high = self._draw_interval(dtype, is_restricted=legal_high < dtype.max // 2)
        low, high = max(low, legal_low), min(high, legal_high)
        return np.asarray(
            self.random.draw_tensor(operand.type, (low, high) if low < high else (legal_low, legal_high))
        )

    def _draw_interval(self, dtype: DType, is_restricted: bool) -> Interval:
        if dtype.is_float:
            return self.random.draw_choice(ONE_SIDED_INTERVALS if self.avoids_zero else SIGNED_INTERVALS)
        if self.avoids_zero and dtype.kind == "int":
            return 1, 4
        if dtype.bits <= 16 or is_restricted:
            return dtype.min, dtype.max
        limit = 2 ** self.random.draw_choice((3, 7, 12, 16, 24, dtype.bits - 2))
        return -limit, limit - 1

    def _add_source(
        self, operand: Input, peer: TracedTensor | None, constant_probability: float
    ) -> TracedTensor:
        is_constant = self.depth > 0 or self.random.draw_boolean(constant_probability)
        return self.block.add_source(operand.type.dtype, self.draw_value(operand, peer), is_constant)

    def _select_operand(self, op: str, operand: Input, peer: TracedTensor | None) -> TracedTensor:
        if operand.constant:
            return self.block.add_parameter(operand.type.dtype, self.draw_value(operand, peer))
        if operand.value is None and self.random.draw_boolean(SHARING_PROBABILITY):
            candidates = [
                tensor
                for tensor in self.block.tensors
                if tensor.type.dtype is operand.type.dtype
                and _has_compatible_shape(op, tensor.type.shape, operand.type.shape)
                and tensor.is_within(*_get_legal_interval(operand))
                and (peer is None or _has_similar_magnitude(tensor, peer))
            ]
            # The newest tensor is usually the anchor, and two equal operands hide most faults.
            if len(candidates) > 1 or (candidates and self.random.draw_boolean(0.3)):
                return self.random.draw_choice(candidates[:-1] or candidates)
        return self._add_source(operand, peer, constant_probability=0.5)


def _get_legal_interval(operand: Input) -> Interval:
    """As the case generators assume: without a stated range, a wide integer leaves one bit for a sum."""
    dtype = operand.type.dtype
    if operand.value_range:
        return operand.value_range
    return (
        (dtype.min // 2, dtype.max // 2)
        if dtype.kind == "int" and dtype.bits >= 32
        else (dtype.min, dtype.max)
    )


def _has_compatible_shape(op: str, shape: Shape, expected: Shape) -> bool:
    if op not in BROADCASTING or len(shape) != len(expected):
        return shape == expected
    return all(size in (1, expected_size) for size, expected_size in zip(shape, expected, strict=True))


def _has_similar_magnitude(tensor: TracedTensor, peer: TracedTensor) -> bool:
    if tensor.type.dtype is not peer.type.dtype:
        return True
    return max(tensor.peak, peer.peak) <= MAX_MAGNITUDE_RATIO * min(tensor.peak, peer.peak)
