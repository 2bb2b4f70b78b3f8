"""Replaces dynamic dimensions and unranked tensors by the shapes that follow from the inputs."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from workers.builder.graph_builder import ValueReader, create_inference_context, defer_shape_evaluation
from workers.dtypes import SHAPE
from workers.errors import Malformed, Unsupported
from workers.graph import BODY_ATTRIBUTES, DYNAMIC, UNRANKED, Block, Graph, Node, Tensor, TensorType
from workers.graph.ordering import compute_execution_order
from workers.graph.payload import Payload
from workers.ops.context import NodeContext, OperandNotComputed
from workers.ops.inference import InferenceError, UnknownShapeError, infer_output_shapes
from workers.ops.signature import get_input_operands
from workers.ops.table import Shape
from workers.values import Value

UNKNOWN_SHAPE = "unknown_shape"
DEFAULT_BATCH_SIZE = 1
# The shape operands in which -1 stands for a size that follows from the other operands.
PLACEHOLDER_OPERANDS = {"RESHAPE": "shape", "RESHAPE_BLOCK_SCALED": "shape", "SLICE": "size"}


def has_dynamic_shapes(graph: Graph) -> bool:
    blocks = (graph.main, *graph.bodies.values())
    return not all(tensor.type.is_static for block in blocks for tensor in block.tensors.values())


def bind_shapes(
    graph: Graph, input_types: Mapping[str, TensorType], read_input: Callable[[str], Value] | None = None
) -> Graph:
    """A static graph. Only the shapes of `input_types` are used, and declared sizes are never changed.

    An input that `input_types` omits gets the batch size of the others, or DEFAULT_BATCH_SIZE.
    `read_input` supplies shape operands that are inputs of the graph. An illegal graph stays illegal.
    """
    main = graph.main
    declared = {name: main.tensors[name].type for name in main.inputs if name in main.tensors}
    shapes = {name: input_types[name].shape for name in declared if name in input_types}
    for name, shape in shapes.items():
        if not is_compatible_shape(declared[name].shape, shape):
            raise Malformed(f'input "{name}" has shape {list(shape)}, but is declared as {declared[name]}')
    batch_sizes = (shape[0] for name, shape in shapes.items() if declared[name].shape[:1] == (DYNAMIC,))
    batch_size = next(batch_sizes, DEFAULT_BATCH_SIZE)
    for name, type in declared.items():
        if name not in shapes and not type.is_static:
            if type.shape == UNRANKED or DYNAMIC in type.shape[1:]:
                message = f'input "{name}" is {type}; supply an input file, which determines its shape'
                raise Unsupported(message, UNKNOWN_SHAPE)
            shapes[name] = (batch_size, *type.shape[1:])
    values: dict[str, ValueReader] = {name: partial(read_input, name) for name in declared if read_input}
    binder = _GraphBinder(graph)
    return Graph(graph.version, _BlockBinder(binder, main, shapes, values).bind_block(), binder.bodies)


def is_compatible_shape(declared: Shape, actual: Shape) -> bool:
    if declared == UNRANKED:
        return True
    return len(declared) == len(actual) and all(
        size in (DYNAMIC, other) for size, other in zip(declared, actual, strict=True)
    )


class _GraphBinder:
    """Binds each body once for each list of operand shapes."""

    def __init__(self, graph: Graph) -> None:
        self.source = graph
        self.bodies: dict[str, Block] = {}
        self.scope = replace(graph, bodies={})  # with the bodies bound so far
        self._names: dict[tuple[str, tuple[Shape, ...]], str] = {}

    def bind_body(self, name: str, shapes: tuple[Shape, ...], values: Mapping[int, ValueReader]) -> str:
        """Returns the name of the bound body, which is a copy if an earlier caller bound it otherwise."""
        if name not in self.source.bodies:
            raise Malformed(f'control flow calls "{name}", which the graph does not define')
        if not values and (name, shapes) in self._names:
            return self._names[name, shapes]
        body = self.source.bodies[name]
        input_values = {each: values[index] for index, each in enumerate(body.inputs) if index in values}
        bound = _BlockBinder(
            self, body, dict(zip(body.inputs, shapes, strict=False)), input_values
        ).bind_block()
        bound_name = name
        while self.bodies.setdefault(bound_name, bound) != bound:
            bound_name += "_"
            while bound_name in self.source.bodies:
                bound_name += "_"
            bound = replace(bound, name=bound_name)
        self.scope = replace(self.scope, bodies=self.bodies)
        if not values:
            self._names[name, shapes] = bound_name
        return bound_name


class _BlockBinder:
    def __init__(
        self, graph: _GraphBinder, block: Block, shapes: Mapping[str, Shape], values: dict[str, ValueReader]
    ) -> None:
        self.graph, self.block = graph, block
        self.tensors = dict(block.tensors)
        self.values = values | {
            name: tensor.payload
            for name, tensor in block.tensors.items()
            if tensor.payload and tensor.variable is None
        }
        self.use_counts = Counter((*block.outputs, *(name for node in block.nodes for name in node.inputs)))
        for name, shape in shapes.items():
            if name in self.tensors:
                self._bind_tensor(name, shape)

    def bind_block(self) -> Block:
        nodes = self.block.nodes
        if not all(name in self.tensors for node in nodes for name in (*node.inputs, *node.outputs)):
            return self.block  # illegal, which validation reports
        bound = {index: self._bind_node(nodes[index]) for index in compute_execution_order(self.block)}
        used = {*self.block.inputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
        for name, tensor in list(self.tensors.items()):
            if not tensor.type.is_static and name in used:
                raise self._create_error(name, "no operator determines its shape")
            if not tensor.type.is_static:
                del self.tensors[name]
        ordered = tuple(node for index in range(len(nodes)) for node in bound[index])
        return replace(self.block, nodes=ordered, tensors=self.tensors)

    def _bind_node(self, node: Node) -> list[Node]:
        """The node, after any constant that it now needs."""
        if node.is_constant:
            return [node]
        for name in node.inputs:
            if not self.tensors[name].type.is_static:
                raise self._create_error(name, f"{node.op} reads it before an operator determines its shape")
        operands = get_input_operands(node)
        if not operands:  # an illegal operand list
            self._bind_outputs(node, [])
            return [node]
        nodes = [self._bind_bodies(node)]
        for index, (operand, _) in enumerate(operands):
            if operand.name == PLACEHOLDER_OPERANDS.get(node.op):
                with suppress(OperandNotComputed):
                    nodes = self._resolve_placeholders(node, index)
        context = self._create_context(nodes[-1])
        if dynamic := [name for name in node.outputs if not self.tensors[name].type.is_static]:
            try:
                self._bind_outputs(node, infer_output_shapes(context))
            except UnknownShapeError as error:
                raise self._create_error(dynamic[0], str(error)) from None
            except InferenceError:
                self._bind_outputs(node, [])
        context.outputs = tuple(self.tensors[name].type for name in node.outputs)
        self.values |= defer_shape_evaluation(context, node.outputs)
        return nodes

    def _bind_bodies(self, node: Node) -> Node:
        if not node.bodies:
            return node
        arguments = node.inputs[1:] if node.op == "COND_IF" else node.inputs
        types = [self.tensors[name].type for name in arguments]
        values = {
            index: self.values[name]
            for index, name in enumerate(arguments)
            if node.op == "COND_IF" and types[index].dtype is SHAPE and name in self.values
        }
        shapes = tuple(type.shape for type in types)
        bodies = {
            key: self.graph.bind_body(name, shapes, values)
            for key, name in node.attrs.items()
            if key in BODY_ATTRIBUTES
        }
        return replace(node, attrs={**node.attrs, **bodies})

    def _resolve_placeholders(self, node: Node, index: int) -> list[Node]:
        name, context = node.inputs[index], self._create_context(node)
        if self.tensors[name].type.dtype is not SHAPE:
            return [node]
        sizes = context.read_numbers(PLACEHOLDER_OPERANDS[node.op])
        if DYNAMIC not in sizes or (resolved := _resolve_sizes(context, sizes)) == sizes:
            return [node]
        tensor = Tensor(self.tensors[name].type, Payload.from_value(np.array(resolved, np.int64)))
        assert tensor.payload
        nodes = [node]
        if self.use_counts[name] > 1 or not self.tensors[name].payload:  # shared, or computed
            self.use_counts[name] -= 1
            while name in self.tensors:
                name = f"{name}_{node.outputs[0] if node.outputs else ''}"
            inputs = (*node.inputs[:index], name, *node.inputs[index + 1 :])
            nodes = [Node("CONST_SHAPE", (), (name,)), replace(node, inputs=inputs)]
        self.tensors[name], self.values[name] = tensor, tensor.payload
        return nodes

    def _bind_outputs(self, node: Node, shapes: list[Shape]) -> None:
        """An illegal node may have no inferred shapes. Any static shape lets validation report its rule."""
        fallback = self.tensors[node.inputs[0]].type.shape if node.inputs else ()
        for index, name in enumerate(node.outputs):
            self._bind_tensor(name, shapes[index] if index < len(shapes) else fallback)

    def _bind_tensor(self, name: str, shape: Shape) -> None:
        dtype, declared = self.tensors[name].type
        if declared == UNRANKED:
            declared = (DYNAMIC,) * len(shape)
        if len(shape) != len(declared):
            shape = (1,) * len(declared)
        sizes = (
            (other if other >= 0 else 1) if size == DYNAMIC else size
            for size, other in zip(declared, shape, strict=True)
        )
        self.tensors[name] = replace(self.tensors[name], type=TensorType(dtype, tuple(sizes)))

    def _create_context(self, node: Node) -> NodeContext:
        scope = self.graph.scope
        return create_inference_context(scope, node.op, node.inputs, node.attrs, self.tensors, self.values)

    def _create_error(self, name: str, cause: str) -> Unsupported:
        message = f'block "{self.block.name}": tensor "{name}" is {self.tensors[name].type}, but {cause}'
        return Unsupported(message, UNKNOWN_SHAPE)


def _resolve_sizes(context: NodeContext, sizes: Shape) -> Shape:
    """`sizes` is returned unchanged if the node is illegal."""
    if context.op == "SLICE":
        starts, shape = context.read_numbers("start"), context.input.shape
        if not len(starts) == len(sizes) == len(shape):
            return sizes
        return tuple(
            shape[axis] - starts[axis] if size == DYNAMIC else size for axis, size in enumerate(sizes)
        )
    known_size = -math.prod(sizes)
    if sum(size < 1 for size in sizes) > 1 or context.input.size % known_size:
        return sizes
    return tuple(context.input.size // known_size if size == DYNAMIC else size for size in sizes)
