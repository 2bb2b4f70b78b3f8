"""The execution plan: a validated graph with its nodes in execution order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from workers.errors import Malformed
from workers.graph import Block, Graph, Node
from workers.ops.context import Level, NodeContext
from workers.values import Value

type InputReader = Callable[[str], Value]


@dataclass(frozen=True, slots=True)
class SourceValues:
    """The values of a block that no node computes: constants, and the inputs of the main block."""

    block: Block
    read_input: InputReader | None  # None in a body, whose inputs are arguments
    _cache: dict[str, Value] = field(default_factory=dict)

    def read(self, name: str) -> Value:
        """Decodes a constant at each use, so that the weights of a network are never all in memory."""
        if name in self._cache:
            return self._cache[name]
        if payload := self.block.tensors[name].payload:
            return payload()
        if self.read_input and name in self.block.inputs:
            return self.read_input(name)
        raise Malformed(f'block "{self.block.name}": constant "{name}" has no data')

    def read_cached(self, name: str) -> Value:
        """For the small operands that rules read."""
        self._cache[name] = value = self.read(name)
        return value


class PlannedNode(Struct, frozen=True):
    node: Node
    context: NodeContext
    label: str  # for messages: "ADD (node 3)"
    has_deferred_rules: bool  # rules that need a computed operand, and so run just before the kernel
    last_uses: tuple[str, ...] = ()  # tensors that are freed after this node
    fused: tuple[PlannedNode, ...] = ()  # the steps that this one replaces; see fusion.py


@dataclass(frozen=True, slots=True)
class BlockPlan:
    block: Block
    steps: tuple[PlannedNode, ...]  # without constants, except those that the block returns
    sources: SourceValues


@dataclass(frozen=True, slots=True)
class ExecutionPlan:
    graph: Graph
    level: Level
    main: BlockPlan
    bodies: Mapping[str, BlockPlan]  # those that the main block can reach
