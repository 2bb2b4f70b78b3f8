"""The view of a node that rules, shape functions and kernels get."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from workers.errors import Malformed
from workers.graph import Graph, TensorType, Version
from workers.ops.attributes import Attribute, ListAttribute
from workers.values import Scaled, Value, widen_value


class Level(NamedTuple):
    name: str
    max_rank: int
    max_kernel: int
    max_stride: int
    max_scale: int
    max_log2_size: int
    max_nesting: int
    max_tensor_list: int


@cache
def get_level_limits(name: str, version: Version) -> Level:
    """Version 0.40 has no levels."""
    if name == "none" or version < (0, 50):
        return Level("none", 32, 2**31 - 1, 2**31 - 1, 2048, 63, 256, 256)
    return Level(
        name,
        max_rank=6,
        max_kernel=8192,
        max_stride=8192,
        max_scale=256 if version >= (0, 80) else 64,
        max_log2_size=31 if version >= (0, 70) else 63,
        max_nesting=6 if version >= (0, 80) else 256,
        max_tensor_list=64 if version >= (1, 0) else 2**31 - 1,
    )


class OperandNotComputed(Exception):
    """A rule asked for an operand that is computed. The rule runs again just before the kernel."""


@dataclass(slots=True)
class NodeContext:
    """One node with its declared types. Operands are addressed by their names in the operator table."""

    op: str
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    attrs: Mapping[str, Any]
    graph: Graph  # only the rules of control flow may read its blocks; the others are cached by signature
    level: Level
    positions: Mapping[str, int]
    read: Callable[[int], Value]  # the value of an input; may raise OperandNotComputed

    @property
    def version(self) -> Version:
        return self.graph.version

    @property
    def input(self) -> TensorType:
        return self.inputs[0]

    @property
    def output(self) -> TensorType:
        return self.outputs[0]

    def replace_reader(self, read: Callable[[int], Value]) -> NodeContext:
        return NodeContext(
            self.op, self.inputs, self.outputs, self.attrs, self.graph, self.level, self.positions, read
        )

    def get_attribute[T](self, attribute: Attribute[T], fallback: T | None = None) -> T:
        """If the node lacks the attribute: `fallback`, or else the declared default."""
        value: T | None = self.attrs.get(attribute.name, attribute.default if fallback is None else fallback)
        if value is None:
            raise Malformed(f"{self.op} lacks the attribute {attribute.name}")
        return value

    def get_list(self, attribute: ListAttribute) -> tuple[int, ...]:
        """A list attribute or, in the operators that take it as an operand, that operand's values."""
        name = attribute.name
        return self.read_numbers(name) if name in self.positions else self.get_attribute(attribute)

    def has_operand(self, operand: str) -> bool:
        return operand in self.positions

    def get_operand_type(self, operand: str) -> TensorType:
        return self.inputs[self.positions[operand]]

    def read_numbers(self, operand: str) -> tuple[Any, ...]:
        """A small operand, such as a shape, as Python numbers."""
        return tuple(self._read_plain_operand(operand).ravel().tolist())

    def read_number(self, operand: str) -> Any:
        """A one-element operand, such as a zero point."""
        return self._read_plain_operand(operand).item(0)

    def _read_plain_operand(self, operand: str) -> np.ndarray:
        value = self.read(position := self.positions[operand])
        if self.inputs[position].dtype.is_float:
            return widen_value(value)
        assert not isinstance(value, Scaled)
        return value
