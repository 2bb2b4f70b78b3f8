"""The graph, with 1.x semantics. Every class is an immutable value that compares, hashes and pickles."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from frozendict import frozendict

from workers.dtypes import DType
from workers.graph.payload import Payload
from workers.values import Value

BODY_ATTRIBUTES = ("then_graph", "else_graph", "cond_graph", "body_graph")
DYNAMIC = -1  # a dimension that `bind_shapes` determines
UNRANKED = (-(2**32),)  # the shape of a tensor of unknown rank; no file can declare this dimension
NO_ATTRIBUTES: Mapping[str, Any] = frozendict()
NO_BODIES: Mapping[str, Block] = frozendict()


class Version(NamedTuple):
    """Compares with plain tuples: `version < (1, 0)`."""

    major: int
    minor: int
    patch: int = 0

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


class TensorType(NamedTuple):
    """A 1.x shape value of n elements has the type SHAPE[n]."""

    dtype: DType
    shape: tuple[int, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape and self.shape != UNRANKED

    def __str__(self) -> str:
        return f"{self.dtype.short}[{'*' if self.shape == UNRANKED else ','.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Tensor:
    type: TensorType
    payload: Callable[[], Value] | None = None  # decodes the embedded data; stored as a Payload
    variable: str | None = None  # the name of the variable that it accesses

    def __post_init__(self) -> None:
        if self.payload is not None and not isinstance(self.payload, Payload):
            object.__setattr__(self, "payload", Payload(self.payload))


@dataclass(frozen=True, slots=True)
class Node:
    """Attributes have their 1.x names, with defaults filled in.

    Lists are tuples, types are DTypes, other enums are their names, and CLAMP's bounds are numbers.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = NO_ATTRIBUTES
    location: str | None = field(default=None, compare=False)  # the producer's layer name or source line

    def __post_init__(self) -> None:
        if type(self.attrs) is not frozendict:
            object.__setattr__(self, "attrs", frozendict(self.attrs) if self.attrs else NO_ATTRIBUTES)

    @property
    def bodies(self) -> list[str]:
        attrs = self.attrs
        if not attrs or attrs.keys().isdisjoint(BODY_ATTRIBUTES):
            return []
        return [attrs[key] for key in BODY_ATTRIBUTES if key in attrs]

    @property
    def is_constant(self) -> bool:
        return self.op in ("CONST", "CONST_SHAPE")


@dataclass(frozen=True, slots=True)
class Block:
    """Nodes are in file order, and may name tensors that are not declared."""

    name: str
    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "tensors", frozendict(self.tensors))

    @property
    def has_variables(self) -> bool:
        return any(tensor.variable is not None for tensor in self.tensors.values())

    @property
    def called_bodies(self) -> list[str]:
        """The bodies that its own nodes name, with repetitions."""
        return [name for node in self.nodes if node.attrs for name in node.bodies]


@dataclass(frozen=True, slots=True)
class Graph:
    version: Version
    main: Block
    bodies: Mapping[str, Block]  # by the names that control-flow attributes use

    def __post_init__(self) -> None:
        if type(self.bodies) is not frozendict:
            object.__setattr__(self, "bodies", frozendict(self.bodies))
