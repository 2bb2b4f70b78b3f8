"""A block under construction that knows the value of each tensor, and can undo its latest nodes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.builder import GraphBuilder
from workers.dtypes import DType
from workers.error_bounds import Exact
from workers.errors import Unpredictable
from workers.generation.registry import InfeasibleCase
from workers.graph import TensorType
from workers.interpreter.node_execution import NodeExecution
from workers.ops import OPERATORS
from workers.values import widen_value

MAX_TENSOR_SIZE = 4096
# The range of a float tensor's largest magnitude. The upper limit is also at most a quarter of the type's.
MIN_PEAK, MAX_PEAK = 2.0**-6, 2.0**32
MIN_VARYING_SIZE = 4  # a tensor of this size or more must hold two different values


@dataclass(slots=True, eq=False)
class TracedTensor:
    name: str
    type: TensorType
    value: np.ndarray
    is_exact: bool  # every conforming implementation computes this value
    low: float
    high: float

    @classmethod
    def create(cls, name: str, dtype: DType, value: np.ndarray, is_exact: bool = True) -> TracedTensor:
        numbers = widen_value(value, np.float32) if dtype.is_float else value
        low, high = float(np.minimum.reduce(numbers, None)), float(np.maximum.reduce(numbers, None))
        return cls(name, TensorType(dtype, value.shape), value, is_exact, low, high)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def is_bounded(self) -> bool:
        dtype = self.type.dtype
        return not dtype.is_float or self.peak <= min(MAX_PEAK, dtype.max / 4)  # false for NaN

    def is_informative(self) -> bool:
        """Whether a fault in an earlier node is likely to change the value."""
        varies = self.low < self.high or self.value.size < MIN_VARYING_SIZE
        return varies and (self.peak >= MIN_PEAK or not self.type.dtype.is_float)

    def is_within(self, low: float, high: float) -> bool:
        """For an inexact value, with a margin for the errors of other implementations."""
        dtype = self.type.dtype
        margin = 0 if self.is_exact else self.peak / 64 if dtype.is_float else self.peak + 1
        return low <= max(self.low - margin, dtype.min) and min(self.high + margin, dtype.max) <= high


class TracedBlock:
    def __init__(self, builder: GraphBuilder, max_nodes: int) -> None:
        self.builder, self.max_nodes = builder, max_nodes
        self.tensors: list[TracedTensor] = []  # that later nodes may read
        self.requires_informative_outputs = True
        self.input_values: dict[str, np.ndarray] = {}
        self.bodies: list[TracedBlock] = []
        self._parameters: dict[tuple[DType, bytes], TracedTensor] = {}
        self._executions: list[tuple[NodeExecution, list[str]]] = []

    def count_nodes(self) -> int:
        """Constants and the nodes of bodies count too."""
        return len(self.builder.nodes) + sum(body.count_nodes() for body in self.bodies)

    def iter_body_names(self) -> Iterator[str]:
        for body in self.bodies:
            yield body.builder.name
            yield from body.iter_body_names()

    def get_unread_tensors(self) -> list[TracedTensor]:
        read_names = {name for node in self.builder.nodes for name in node.inputs}
        return [tensor for tensor in self.tensors if tensor.name not in read_names]

    @contextmanager
    def attempt_nodes(self) -> Iterator[None]:
        """On InfeasibleCase, removes all that was added in the context, and suppresses the exception."""
        builder = self.builder
        lists: tuple[list[Any], ...] = (
            builder.nodes,
            builder.inputs,
            self.tensors,
            self.bodies,
            self._executions,
        )
        mappings: tuple[dict[Any, Any], ...] = (builder.tensors, self.input_values, self._parameters)
        list_lengths, mapping_lengths = list(map(len, lists)), list(map(len, mappings))
        try:
            yield
        except InfeasibleCase:
            for items, length in zip(lists, list_lengths, strict=True):
                del items[length:]
            for mapping, length in zip(mappings, mapping_lengths, strict=True):
                while len(mapping) > length:
                    mapping.popitem()

    def add_source(
        self, dtype: DType, value: np.ndarray, is_constant: bool, is_exact: bool = True
    ) -> TracedTensor:
        """A constant, or an input of the block."""
        builder = self.builder
        name = (
            builder.add_constant(dtype, value)
            if is_constant
            else builder.add_input(TensorType(dtype, value.shape))
        )
        if not is_constant:
            self.input_values[name] = value
        self.tensors.append(TracedTensor.create(name, dtype, value, is_exact))
        return self.tensors[-1]

    def add_parameter(self, dtype: DType, value: np.ndarray) -> TracedTensor:
        """A constant of rank 1, such as a zero point. Equal ones are shared. Its range is not computed."""
        key = dtype, value.tobytes()
        if key not in self._parameters:
            name = self.builder.add_constant(dtype, value)
            self._parameters[key] = TracedTensor(name, TensorType(dtype, value.shape), value, True, 0, 0)
        return self._parameters[key]

    def add_node(
        self, op: str, operands: Sequence[TracedTensor], output_dtype: DType | None, attrs: Mapping[str, Any]
    ) -> list[TracedTensor]:
        """Executes the node. Returns its informative outputs, or raises InfeasibleCase if it has none."""
        names, operator = [operand.name for operand in operands], OPERATORS[op]
        output_names = self.builder.add_multi_output_node(op, *names, output_dtype=output_dtype, **attrs)
        context = self.builder.last_context
        if context.output.size > MAX_TENSOR_SIZE:
            raise InfeasibleCase(f"the output {context.output} is too large")
        execution = NodeExecution(context, operator, [operand.value for operand in operands], output_names)
        self._executions.append((execution, names))
        is_exact = all(operand.is_exact for operand in operands) and (
            not context.output.dtype.is_float or isinstance(operator.precision, Exact)
        )
        return self.add_outputs(_execute_node(execution, is_exact))

    def add_outputs(self, outputs: Sequence[TracedTensor]) -> list[TracedTensor]:
        informative = [output for output in outputs if output.is_informative()]
        is_rejected = self.requires_informative_outputs and not informative
        if is_rejected or self.count_nodes() > self.max_nodes:
            raise InfeasibleCase("the node has no informative output, or exceeds max_nodes")
        self.tensors += informative
        return informative

    def replay(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The values of the computed tensors for other `inputs`. The block must have no control flow."""
        values = dict(inputs)
        for execution, names in self._executions:
            operands = [values.get(name, old) for name, old in zip(names, execution.operands, strict=True)]
            repeated = NodeExecution(execution.context, execution.operator, operands, execution.output_names)
            values |= {output.name: output.value for output in _execute_node(repeated, False)}
        return values


def _execute_node(execution: NodeExecution, is_exact: bool) -> list[TracedTensor]:
    try:
        values = execution.compute_outputs()
    except Unpredictable as violation:
        raise InfeasibleCase(str(violation)) from None
    outputs = [
        TracedTensor.create(name, type.dtype, np.asarray(value), is_exact)
        for name, type, value in zip(execution.output_names, execution.context.outputs, values, strict=True)
    ]
    if not all(output.is_bounded() for output in outputs):
        raise InfeasibleCase("an output is NaN or near overflow")
    return outputs
