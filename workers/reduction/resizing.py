"""Rebuilds a candidate with smaller inputs and constants, or with other parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workers.builder import GraphBuilder, InferenceError
from workers.dtypes import BLOCK_SIZE, SHAPE, get_scale_shape
from workers.graph import BODY_ATTRIBUTES, Block, Node, Tensor, TensorType
from workers.graph.payload import Payload
from workers.graph.transforms import create_unique_name
from workers.ops.signature import get_input_operands
from workers.ops.table import Shape
from workers.reduction.candidate import Candidate
from workers.reduction.fitting import NodeLayout, Parameters, fit_node, round_up_to_block
from workers.values import Scaled, Value


@dataclass(frozen=True)
class Resizing:
    """What to change. The shapes of computed tensors follow by inference."""

    # From a source's name, an axis and its size: the new size.
    get_size: Callable[[str, int, int], int] = lambda name, axis, size: size
    # From a source's shape and an axis: an index that cropping must keep.
    get_anchor: Callable[[Shape, int], int] = lambda shape, axis: 0
    # From a node and its parameters: those that change.
    get_parameters: Callable[[Node, Parameters], Parameters] = lambda node, parameters: {}


def resize_candidate(candidate: Candidate, resizing: Resizing) -> Candidate | None:
    """None if the types of the result cannot be inferred. It may still violate a rule."""
    builder, main = GraphBuilder(candidate.graph.version), candidate.graph.main
    rebuilder = _BlockRebuilder(candidate, resizing, main, builder, set())
    try:
        return Candidate(builder.build(*rebuilder.add_nodes()), rebuilder.inputs)
    except InferenceError:
        return None


def get_parameters(block: Block, node: Node) -> Parameters:
    """The node's attributes, and its constant shape operands."""
    parameters = dict(node.attrs)
    for operand, name in get_input_operands(node):
        tensor = block.tensors[name]
        if operand.parameter and tensor.type.dtype is SHAPE and tensor.payload:
            parameters[operand.name] = tuple(np.asarray(tensor.payload()).tolist())
    return parameters


class _BlockRebuilder:
    def __init__(
        self, candidate: Candidate, resizing: Resizing, block: Block, builder: GraphBuilder, bodies: set[str]
    ) -> None:
        self.candidate, self.resizing, self.block, self.builder = candidate, resizing, block, builder
        self.inputs: dict[str, Value] = {}
        self._body_names = bodies
        self._computed = {name for node in block.nodes if not node.is_constant for name in node.outputs}
        if block is not candidate.graph.main:
            self._computed.update(block.inputs)
        # Consumers that need different values of one source each get a copy.
        self._copies: dict[tuple[str, Shape, Payload], str] = {}

    def add_nodes(self) -> list[str]:
        """Returns the names of the block's outputs."""
        for node in self.block.nodes:
            if not node.is_constant:
                self._add_node(node)
        return [self._add_operand(name, self._get_new_shape(name)) for name in self.block.outputs]

    def _add_node(self, node: Node) -> None:
        operands, tensors = get_input_operands(node), self.block.tensors
        layout = NodeLayout(
            node.op,
            [operand for operand, _ in operands],
            [tensors[name].type.shape for name in node.inputs],
            [self._get_new_shape(name, operand.parameter) for operand, name in operands],
            [self._is_source(name) for name in node.inputs],
            get_parameters(self.block, node),
        )
        layout.parameters |= self.resizing.get_parameters(node, layout.parameters)
        fit_node(layout)
        inputs = []
        for (operand, name), shape in zip(operands, layout.shapes, strict=True):
            if operand.name in layout.parameters:
                inputs.append(self._add_source(name, np.array(layout.parameters[operand.name], np.int64)))
            elif operand.name == "indices" and self._is_source(name):
                indices = np.asarray(self._crop_source(name, shape))
                inputs.append(self._add_source(name, _fit_indices(node.op, indices, layout.shapes[0][1])))
            else:
                inputs.append(self._add_operand(name, shape))
        attributes = {key: layout.parameters[key] for key in node.attrs}
        for key in [key for key in BODY_ATTRIBUTES if key in attributes]:
            attributes[key] = self._add_body(attributes[key], inputs[1:] if node.op == "COND_IF" else inputs)
        if node.op == "VARIABLE_WRITE":
            self._add_operand(node.outputs[0], layout.shapes[0])
        output_dtype = tensors[node.outputs[0]].type.dtype if node.outputs else None
        self.builder.add_multi_output_node(
            node.op, *inputs, output_dtype=output_dtype, names=node.outputs, **attributes
        )
        self.builder.nodes[-1] = replace(self.builder.nodes[-1], location=node.location)

    def _add_body(self, name: str, arguments: Sequence[str]) -> str:
        body = self.candidate.graph.bodies[name]
        builder = self.builder.create_body(create_unique_name(name, self._body_names))
        self._body_names.add(builder.name)
        for parameter, argument in zip(body.inputs, arguments, strict=True):
            builder.add_input(self.builder.get_type(argument), parameter)
        rebuilder = _BlockRebuilder(self.candidate, self.resizing, body, builder, self._body_names)
        return builder.build_body(*rebuilder.add_nodes())

    def _is_source(self, name: str) -> bool:
        if self.block.tensors[name].variable is not None:
            return name not in self.builder.tensors
        return name not in self._computed

    def _get_new_shape(self, name: str, is_parameter: bool = False) -> list[int]:
        if not self._is_source(name):
            return list(self.builder.get_type(name).shape)
        dtype, shape = self.block.tensors[name].type
        if is_parameter or dtype is SHAPE:
            return list(shape)
        sizes = [self.resizing.get_size(name, axis, size) for axis, size in enumerate(shape)]
        return [*sizes[:-1], round_up_to_block(sizes[-1])] if dtype.element else sizes

    def _add_operand(self, name: str, shape: Sequence[int]) -> str:
        tensor = self.block.tensors[name]
        if not self._is_source(name):
            return name
        if tensor.variable is None:
            return self._add_source(name, self._crop_source(name, shape))
        payload = Payload.from_value(self._crop_source(name, shape)) if tensor.payload else None
        self.builder.tensors[name] = Tensor(
            TensorType(tensor.type.dtype, tuple(shape)), payload, tensor.variable
        )
        return name

    def _add_source(self, name: str, value: Value) -> str:
        key, tensor = (name, value.shape, Payload.from_value(value)), self.block.tensors[name]
        if key not in self._copies:
            is_first = name not in self.builder.tensors
            copy = name if is_first else create_unique_name(name, self.builder.tensors, self.block.tensors)
            if tensor.payload or tensor.type.dtype is SHAPE:
                self.builder.add_constant(tensor.type.dtype, value, copy)
            else:
                self.inputs[self.builder.add_input(TensorType(tensor.type.dtype, value.shape), copy)] = value
            self._copies[key] = copy
        return self._copies[key]

    def _crop_source(self, name: str, shape: Sequence[int]) -> Value:
        payload = self.block.tensors[name].payload
        value = payload() if payload else self.candidate.inputs[name]
        starts = [
            max(min(self.resizing.get_anchor(value.shape, axis) - (new - 1) // 2, old - new), 0)
            for axis, (old, new) in enumerate(zip(value.shape, shape, strict=True))
        ]
        if not isinstance(value, Scaled):
            return _crop_array(value, starts, shape)
        scale_starts = [*starts[:-1], starts[-1] // BLOCK_SIZE]
        return Scaled(
            _crop_array(value.values, [*starts[:-1], scale_starts[-1] * BLOCK_SIZE], shape),
            _crop_array(value.scales, scale_starts, get_scale_shape(tuple(shape))),
        )


def _crop_array(array: np.ndarray, starts: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """An axis that must grow repeats its elements."""
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if size != array.shape[axis]:
            array = array.take(np.arange(start, start + size), axis, mode="wrap")
    return array


def _fit_indices(op: str, indices: np.ndarray, row_count: int) -> np.ndarray:
    fitted: np.ndarray = indices % row_count
    if op == "SCATTER" and (np.diff(np.sort(fitted)) == 0).any():
        return fitted.argsort().argsort().astype(indices.dtype)  # distinct, and in the same order
    return fitted
