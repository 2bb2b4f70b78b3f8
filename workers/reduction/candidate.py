"""A graph with its input values: the unit that the reducer transforms, measures and verifies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workers.data.tracing import TracingInterpreter
from workers.dtypes import SHAPE
from workers.errors import Illegal, Malformed, Unpredictable, Unsupported
from workers.formats.loaded_test import LoadedTest
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.graph.ordering import compute_execution_order
from workers.graph.payload import Payload
from workers.interpreter import validate_graph
from workers.ops import OPERATORS
from workers.values import Scaled, Value, widen_value

FIRST_WRITABLE_VERSION = Version(1, 0)
MAX_BODY_EXECUTIONS = 20_000  # a transformation can make a loop infinite
MAX_SMALL_INTEGER = 8


class Complexity(NamedTuple):
    """Compared in this order. Every accepted candidate has a lower one, so the search terminates."""

    node_count: int  # without constants
    element_count: int
    output_count: int
    parameter_cost: int
    value_cost: int


@dataclass(frozen=True, eq=False)
class Candidate:
    """The nodes of every block are in execution order, and every constant has a payload."""

    graph: Graph
    inputs: Mapping[str, Value]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.graph.main, *self.graph.bodies.values()

    @property
    def nodes(self) -> list[Node]:
        """Those of the main block that are not constants."""
        return [node for node in self.graph.main.nodes if not node.is_constant]

    @property
    def max_tensor_size(self) -> int:
        return max(tensor.type.size for block in self.blocks for tensor in block.tensors.values())

    def iter_sources(self) -> Iterator[tuple[Block, str, Value]]:
        """The inputs, the constants, and the initial values of variables."""
        for block in self.blocks:
            for name, tensor in block.tensors.items():
                if tensor.payload:
                    yield block, name, tensor.payload()
                elif block is self.graph.main and name in self.inputs:
                    yield block, name, self.inputs[name]

    def replace_block(self, old: Block, new: Block) -> Candidate:
        bodies = {name: new if body is old else body for name, body in self.graph.bodies.items()}
        main = new if old is self.graph.main else self.graph.main
        return Candidate(Graph(self.graph.version, main, bodies), self.inputs)

    @cached_property
    def complexity(self) -> Complexity:
        nodes = [node for block in self.blocks for node in block.nodes if not node.is_constant]
        sources = [(block.tensors[name].type.dtype, value) for block, name, value in self.iter_sources()]
        shape_cost = sum(int(np.abs(widen_value(value)).sum()) for dtype, value in sources if dtype is SHAPE)
        return Complexity(
            len(nodes),
            sum(tensor.type.size for block in self.blocks for tensor in block.tensors.values()),
            len(self.graph.main.outputs),
            shape_cost + sum(map(_compute_attribute_cost, nodes)),
            sum(_compute_value_cost(value) for dtype, value in sources if dtype is not SHAPE),
        )

    def compute_hash(self) -> int:
        return hash((self.graph, *map(Payload.from_value, self.inputs.values())))

    def compute_values(self, level: str) -> dict[str, Value] | None:
        """The reference value of each computed tensor of the main block; None if the graph is invalid."""
        try:
            plan = validate_graph(self.graph, self.inputs.__getitem__, level)
            interpreter = TracingInterpreter(plan, MAX_BODY_EXECUTIONS, keep_values=True)
            outputs = interpreter.run()
        except Illegal, Unpredictable, Malformed, Unsupported:
            return None
        return interpreter.values | {name: state.value for name, state in outputs.items()}


def create_candidate(test: LoadedTest) -> Candidate:
    """From a valid test. A graph before 1.0 is relabelled as 1.0, because only 1.x graphs can be written."""
    graph = test.graph
    constants = {name for node in graph.main.nodes if node.is_constant for name in node.outputs}
    tensors, inputs = dict(graph.main.tensors), {}
    for name in graph.main.inputs:
        if name not in constants and tensors[name].variable is None:
            inputs[name] = test.read_input(name)
        elif not tensors[name].payload:
            tensors[name] = replace(tensors[name], payload=Payload.from_value(test.read_input(name)))
    main = _normalize_block(replace(graph.main, tensors=tensors, inputs=tuple(inputs)))
    bodies = {name: _normalize_block(body) for name, body in graph.bodies.items()}
    return Candidate(Graph(max(graph.version, FIRST_WRITABLE_VERSION), main, bodies), inputs)


def create_constant(name: str, type: TensorType, value: Value) -> tuple[Node, Tensor]:
    node = Node("CONST_SHAPE" if type.dtype is SHAPE else "CONST", (), (name,))
    return node, Tensor(type, Payload.from_value(value))


def _normalize_block(block: Block) -> Block:
    nodes = []
    for node in (block.nodes[index] for index in compute_execution_order(block)):
        declared = {attribute.name for attribute in OPERATORS[node.op].attributes}
        nodes.append(
            replace(node, attrs={key: value for key, value in node.attrs.items() if key in declared})
        )
    return replace(block, nodes=tuple(nodes))


def _compute_attribute_cost(node: Node) -> int:
    cost = 0
    for attribute in OPERATORS[node.op].attributes:
        value = node.attrs.get(attribute.name, attribute.default)
        if isinstance(value, tuple):
            cost += sum(map(abs, value))
        elif attribute.default is not None:
            cost += value != attribute.default
    return cost


def _compute_value_cost(value: Value) -> int:
    """Each element costs 0 for zero, 1 for one, 2 for another small integer, and 3 otherwise."""
    numbers = widen_value(value.values if isinstance(value, Scaled) else value, np.float32)
    is_complex = ~((np.abs(numbers) <= MAX_SMALL_INTEGER) & (numbers == np.rint(numbers)))
    nonzero_count = np.count_nonzero(numbers)
    return int(2 * nonzero_count - np.count_nonzero(numbers == 1) + np.count_nonzero(is_complex))
