"""A graph of one operator with its input values, mutable so that tests can make it illegal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from workers.builder.graph_builder import EMPTY_BLOCK, create_inference_context
from workers.data.seeded import SeededRandom
from workers.dtypes import SHAPE, DType
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.ops import OPERATORS
from workers.ops.inference import infer_output_types
from workers.values import Value, narrow_to_dtype


@dataclass
class Input:
    type: TensorType
    value: Value | None = None  # None: drawn from `value_range` when it is needed
    value_range: tuple[float, float] | None = None
    constant: bool = False  # embedded in the graph; otherwise an input of the graph


def create_input(dtype: DType, shape: Iterable[int], value_range: tuple[float, float] | None = None) -> Input:
    return Input(TensorType(dtype, tuple(shape)), value_range=value_range)


def create_constant(dtype: DType, values: Any) -> Input:
    """A zero point is `create_constant(I8, [3])`."""
    value = narrow_to_dtype(np.asarray(values, np.float64 if dtype.is_float else np.int64), dtype)
    return Input(TensorType(dtype, value.shape), value, constant=True)


def create_shape_constant(values: Sequence[int]) -> Input:
    return create_constant(SHAPE, list(values))


@dataclass
class SingleNodeGraph:
    """Attributes are spelled as in `Node`, with nothing left to defaults."""

    op: str
    inputs: list[Input]
    outputs: list[TensorType]
    attrs: dict[str, Any] = field(default_factory=dict)
    version: Version = Version(1, 0)  # noqa: RUF009
    bodies: dict[str, Block] = field(default_factory=dict)
    seed: str = ""

    def __getitem__(self, operand: str | int) -> Input:
        return self.inputs[self._get_index(operand)]

    def __setitem__(self, operand: str | int, replacement: Input) -> None:
        self.inputs[self._get_index(operand)] = replacement

    def _get_index(self, operand: str | int) -> int:
        return operand if isinstance(operand, int) else OPERATORS[self.op].positions[operand]

    def change(
        self, operand: str | int, dtype: DType | None = None, shape: Iterable[int] | None = None
    ) -> None:
        """Gives an input another type or shape, and so new values."""
        old = self[operand]
        type = TensorType(dtype or old.type.dtype, old.type.shape if shape is None else tuple(shape))
        self[operand] = Input(type, value_range=None if dtype else old.value_range, constant=old.constant)

    def change_output(
        self, dtype: DType | None = None, shape: Iterable[int] | None = None, index: int = 0
    ) -> None:
        old = self.outputs[index]
        self.outputs[index] = TensorType(dtype or old.dtype, old.shape if shape is None else tuple(shape))

    def infer_outputs(self, output_dtype: DType | None = None) -> None:
        """Sets `outputs` from the inputs and attributes. `output_dtype` selects among several legal types."""
        tensors = {str(index): Tensor(operand.type) for index, operand in enumerate(self.inputs)}
        values = {name: partial(self.get_value, int(name)) for name in tensors}
        scope = Graph(self.version, EMPTY_BLOCK, self.bodies)
        context = create_inference_context(scope, self.op, tuple(tensors), self.attrs, tensors, values)
        self.outputs = list(infer_output_types(context, output_dtype))

    def get_value(self, index: int) -> Value:
        operand = self.inputs[index]
        if operand.value is None:
            operand.value = SeededRandom(f"{self.seed}/{index}").draw_tensor(
                operand.type, operand.value_range
            )
        return operand.value

    def read_input(self, name: str) -> Value:
        return self.get_value(int(name.rpartition("-")[2]))

    def get_input_values(self) -> dict[str, Value]:
        return {name: self.read_input(name) for name in self.build_graph().main.inputs}

    def build_graph(self) -> Graph:
        """CONST and CONST_SHAPE have no operands: their case holds the value as its one input."""
        tensors: dict[str, Tensor] = {}
        nodes, input_names = [], []
        if self.op in ("CONST", "CONST_SHAPE"):
            outputs = {
                f"result-{i}": Tensor(type, partial(self.get_value, 0)) for i, type in enumerate(self.outputs)
            }
            operands = list(enumerate(self.inputs))[1:]
        else:
            outputs = {f"result-{i}": Tensor(type) for i, type in enumerate(self.outputs)}
            operands = list(enumerate(self.inputs))
        for index, operand in operands:
            if operand.constant:
                name = f"const-{index}"
                tensors[name] = Tensor(operand.type, partial(self.get_value, index))
                nodes.append(Node("CONST_SHAPE" if operand.type.dtype is SHAPE else "CONST", (), (name,), {}))
            else:
                tensors[f"input-{index}"] = Tensor(operand.type)
                input_names.append(f"input-{index}")
        nodes.append(Node(self.op, tuple(tensors), tuple(outputs), dict(self.attrs)))
        main = Block("main", tuple(nodes), tensors | outputs, tuple(input_names), tuple(outputs))
        return Graph(self.version, main, dict(self.bodies))
