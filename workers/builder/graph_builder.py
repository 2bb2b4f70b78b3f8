"""Builds a graph node by node, with inferred output types."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from workers.dtypes import SHAPE, DType
from workers.errors import Unpredictable
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.ops import OPERATORS, Operator
from workers.ops.attributes import ACC_TYPE
from workers.ops.context import NodeContext, OperandNotComputed, get_level_limits
from workers.ops.inference import InferenceError, infer_output_types
from workers.ops.signature import accepts_operand_count, expand_operands, find_signatures
from workers.ops.table import TypeSignature, applies_to_version
from workers.values import Scaled, Value, narrow_to_dtype

DEFAULT_VERSION = Version(1, 0)
EMPTY_BLOCK = Block("main", (), {}, (), ())

type ValueReader = Callable[[], Value]
type OperandArgument = str | Sequence[float] | np.ndarray  # a tensor's name, or the values of a new constant


class GraphBuilder:
    """Tensors are addressed by name. ERROR_IF rules are not applied: `validate_graph` does that.

    builder = GraphBuilder()
    x = builder.add_input(TensorType(F32, (2, 3)))
    total = builder.add_node("REDUCE_SUM", x, axis=1)
    graph = builder.build(builder.add_node("RESHAPE", total, [2]))
    """

    def __init__(self, version: Version = DEFAULT_VERSION, name: str = "main") -> None:
        self.version, self.name = version, name
        self.nodes: list[Node] = []
        self.tensors: dict[str, Tensor] = {}
        self.inputs: list[str] = []
        self.last_context: (
            NodeContext  # of the latest node that is not a constant, for callers that execute it
        )
        self._bodies: dict[str, Block] = {}  # shared with the builders of bodies
        self._known_values: dict[str, ValueReader] = {}  # of constants, and of shapes computed from them
        self._scope = Graph(version, EMPTY_BLOCK, {})

    def get_type(self, name: str) -> TensorType:
        return self.tensors[name].type

    def add_input(self, type: TensorType, name: str | None = None) -> str:
        self.inputs.append(self._declare_tensor(Tensor(type), name, "input"))
        return self.inputs[-1]

    def add_constant(self, dtype: DType, values: ArrayLike | Scaled, name: str | None = None) -> str:
        """`values` are rounded to `dtype`. SHAPE gives a CONST_SHAPE node."""
        value = values if isinstance(values, Scaled) else narrow_to_dtype(np.asarray(values), dtype)
        name = self._declare_tensor(Tensor(TensorType(dtype, value.shape), lambda: value), name, "const")
        self._known_values[name] = lambda: value
        self.nodes.append(Node("CONST_SHAPE" if dtype is SHAPE else "CONST", (), (name,)))
        return name

    def add_variable(self, type: TensorType, name: str, initial_value: Value | None = None) -> str:
        """To write it: `add_node("VARIABLE_WRITE", x, name=variable)`."""
        payload = None if initial_value is None else lambda: initial_value
        return self._declare_tensor(Tensor(type, payload, variable=name), name, "variable")

    def add_node(
        self,
        op: str,
        *inputs: OperandArgument,
        output_dtype: DType | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> str:
        """Adds a node with one output, and returns the output's name."""
        return self.add_multi_output_node(op, *inputs, output_dtype=output_dtype, names=[name], **attributes)[
            0
        ]

    def add_multi_output_node(
        self,
        op: str,
        *inputs: OperandArgument,
        output_dtype: DType | None = None,
        names: Sequence[str | None] | None = None,
        **attributes: Any,
    ) -> tuple[str, ...]:
        """Omitted attributes get their defaults, and `acc_type` the widest legal accumulator.

        After an InferenceError the builder is unchanged, but for constants made from literal operands.
        """
        operator = OPERATORS.get(op)
        if operator is None or not applies_to_version(operator, self.version):
            raise InferenceError(f"TOSA {self.version} has no operator {op}")
        if not accepts_operand_count(operator.inputs, len(inputs)):
            operands = ", ".join(operand.name for operand in operator.inputs)
            raise InferenceError(f"{op} takes {operands}, but got {len(inputs)} inputs")
        dtypes = tuple(self.get_type(each).dtype if isinstance(each, str) else None for each in inputs)
        signatures = find_signatures(operator, self.version, dtypes)
        if not signatures:
            raise InferenceError(f"TOSA {self.version} has no {op} of {dtypes}")
        attributes = _complete_attributes(operator, attributes, signatures)
        input_names = tuple(
            each if isinstance(each, str) else self._add_literal(operator, index, inputs, signatures)
            for index, each in enumerate(inputs)
        )
        if len(self._scope.bodies) != len(self._bodies):
            self._scope = Graph(self.version, EMPTY_BLOCK, self._bodies)
        context = create_inference_context(
            self._scope, op, input_names, attributes, self.tensors, self._known_values
        )
        context.outputs = infer_output_types(context, output_dtype)
        if names is not None and len(names) != len(context.outputs):
            raise InferenceError(f"{op} has {len(context.outputs)} outputs, not {len(names)}")
        output_names = tuple(
            name if name and op == "VARIABLE_WRITE" else self._declare_tensor(Tensor(type), name, op.lower())
            for name, type in zip(names or [None] * len(context.outputs), context.outputs, strict=True)
        )
        self._known_values |= defer_shape_evaluation(context, output_names)
        self.last_context = context
        self.nodes.append(Node(op, input_names, output_names, attributes))
        return output_names

    def create_body(self, name: str) -> GraphBuilder:
        """A builder for a body of COND_IF or WHILE_LOOP. Finish it with `build_body`."""
        body = GraphBuilder(self.version, name)
        body._bodies = self._bodies
        return body

    def build_body(self, *outputs: str) -> str:
        """Registers this body, and returns its name, the value of an attribute such as `then_graph`."""
        if self.name in self._bodies:
            raise ValueError(f'a body named "{self.name}" exists already')
        self._bodies[self.name] = self._build_block(outputs)
        return self.name

    def build(self, *outputs: str) -> Graph:
        """Without `outputs`, the graph returns every computed tensor that no node reads."""
        return Graph(self.version, self._build_block(outputs), self._bodies)

    def _build_block(self, outputs: tuple[str, ...]) -> Block:
        if not outputs:
            consumed = {name for node in self.nodes for name in node.inputs}
            computed = (name for node in self.nodes if not node.is_constant for name in node.outputs)
            outputs = tuple(n for n in computed if n not in consumed and self.tensors[n].variable is None)
        return Block(self.name, tuple(self.nodes), self.tensors, tuple(self.inputs), outputs)

    def _declare_tensor(self, tensor: Tensor, name: str | None, prefix: str) -> str:
        if name is None:
            name = f"{'' if self.name == 'main' else f'{self.name}_'}{prefix}_{len(self.tensors)}"
            while name in self.tensors:
                name += "_"
        elif name in self.tensors:
            raise ValueError(f'block "{self.name}" has a tensor named "{name}" already')
        self.tensors[name] = tensor
        return name

    def _add_literal(
        self,
        operator: Operator,
        index: int,
        inputs: Sequence[OperandArgument],
        signatures: Sequence[TypeSignature],
    ) -> str:
        operand = expand_operands(operator.inputs, len(inputs))[index]
        dtype, *others = {operand.get_dtype(signature.types) for signature in signatures}
        if dtype is None or others:
            raise InferenceError(f"{operator.name}: {operand.name} has several legal types; use add_constant")
        return self.add_constant(dtype, inputs[index])


def _complete_attributes(
    operator: Operator, given: Mapping[str, Any], signatures: Sequence[TypeSignature]
) -> dict[str, Any]:
    attributes = {attribute.name: attribute.default for attribute in operator.attributes}
    if unknown := given.keys() - attributes.keys():
        raise InferenceError(f"{operator.name} has no attribute {min(unknown)}; it has {list(attributes)}")
    if ACC_TYPE.name in attributes:
        accumulators = (signature.types["acc"] for signature in signatures)
        attributes[ACC_TYPE.name] = max(accumulators, key=lambda dtype: dtype.bits)
    for name, value in given.items():
        attributes[name] = tuple(map(int, value)) if isinstance(value, list | np.ndarray) else value
    if missing := [name for name, value in attributes.items() if value is None]:
        raise InferenceError(f"{operator.name} needs the attribute {missing[0]}")
    return attributes


def create_inference_context(
    graph: Graph,
    op: str,
    inputs: Sequence[str],
    attributes: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    known_values: Mapping[str, ValueReader],
) -> NodeContext:
    """A context without output types. `graph` supplies the version and the bodies."""

    def read_operand(index: int) -> Value:
        if inputs[index] not in known_values:
            raise OperandNotComputed
        return known_values[inputs[index]]()

    types, level = tuple(tensors[name].type for name in inputs), get_level_limits("none", graph.version)
    return NodeContext(op, types, (), attributes, graph, level, OPERATORS[op].positions, read_operand)


def defer_shape_evaluation(context: NodeContext, outputs: Sequence[str]) -> dict[str, ValueReader]:
    """The reader of the node's output if that is a shape, on which the types of later nodes may depend."""
    if len(outputs) != 1 or context.output.dtype is not SHAPE:
        return {}
    return {outputs[0]: cache(partial(_evaluate_shape, context))}


def _evaluate_shape(context: NodeContext) -> Value:
    # DIM reads only the type of its operand.
    operands = [None] if context.op == "DIM" else map(context.read, range(len(context.inputs)))
    if (kernel := OPERATORS[context.op].kernel) is None:
        raise OperandNotComputed  # the result of control flow
    try:
        return np.asarray(kernel(context, *operands))
    except IndexError, ValueError, ZeroDivisionError, Unpredictable:
        raise OperandNotComputed from None  # the node violates a rule, which validation reports
