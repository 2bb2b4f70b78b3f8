"""Checks a graph against the rules of its version, and turns it into an execution plan."""

from collections.abc import Iterator
from functools import partial

from workers.errors import Illegal, Malformed, Unsupported, Violation
from workers.graph import Block, Graph, Node, TensorType
from workers.graph.limits import check_tensor_sizes
from workers.graph.ordering import compute_execution_order
from workers.interpreter.plan import BlockPlan, ExecutionPlan, InputReader, PlannedNode, SourceValues
from workers.interpreter.rule_checks import (
    NESTING_TOO_DEEP,
    check_error_rules,
    check_operand_lists,
    check_require_rules,
)
from workers.ops import OPERATORS
from workers.ops.context import NodeContext, OperandNotComputed, get_level_limits
from workers.ops.table import applies_to_version
from workers.values import Value

type BlockKey = str | None  # a body's name, or None for the main block


def validate_graph(graph: Graph, read_input: InputReader, level: str = "8K") -> ExecutionPlan:
    """Raises Illegal, Unpredictable, Malformed or Unsupported. Inputs are read only if a rule needs them."""
    return GraphValidator(graph, read_input, level).create_plan()


class GraphValidator:
    """Keeps the node contexts that it has built, so that an illegal graph can still be described."""

    def __init__(self, graph: Graph, read_input: InputReader, level: str) -> None:
        self.graph = graph
        self.read_error: Malformed | Unsupported | None = None  # what kept a rule from being evaluated
        self._read_input = read_input
        self._level = get_level_limits(level, graph.version)
        self._sources: dict[BlockKey, SourceValues] = {}
        self._nodes: dict[BlockKey, dict[int, PlannedNode]] = {}  # by index in the block

    def create_plan(self) -> ExecutionPlan:
        """Collects all violated ERROR_IFs. Only a graph without any can be unpredictable."""
        if violations := list(self._check_blocks()):
            raise Illegal(violations)
        if self.read_error:
            raise self.read_error
        plans = {key: self._plan_block(key) for key in self._nodes}
        check_tensor_sizes(self.graph, "the graph")
        bodies = {name: plan for name, plan in plans.items() if name is not None}
        return ExecutionPlan(self.graph, self._level, plans[None], bodies)

    def get_contexts(self, *, include_bodies: bool) -> list[NodeContext]:
        """Of the nodes with legal operand lists. Constants of one type are listed once."""
        blocks = [nodes for key, nodes in self._nodes.items() if include_bodies or key is None]
        return [planned.context for nodes in blocks for planned in nodes.values()]

    def _get_block(self, key: BlockKey) -> Block:
        return self.graph.main if key is None else self.graph.bodies[key]

    def _check_blocks(self) -> Iterator[Violation]:
        """Breadth first, so that a recursive body exceeds the nesting limit."""
        keys: list[BlockKey] = [None]
        for _ in range(self._level.max_nesting + 1):
            called: list[str] = []
            for key in keys:
                block = self._get_block(key)
                for name in block.called_bodies:
                    if name not in self.graph.bodies:
                        raise Malformed(
                            f'block "{block.name}" calls "{name}", which the graph does not define'
                        )
                    called.append(name)
                if key not in self._nodes:
                    yield from self._check_block(key)
            if not called:
                return
            keys = list(dict.fromkeys(called))
        message = f"control flow nests more than {self._level.max_nesting} deep"
        yield Violation(NESTING_TOO_DEEP, f'block "{keys[0]}"', message)

    def _check_block(self, key: BlockKey) -> Iterator[Violation]:
        block, version = self._get_block(key), self.graph.version
        constants = {name for node in block.nodes if node.is_constant for name in node.outputs}
        readable = constants.union(block.inputs) if key is None else constants.difference(block.inputs)
        sources = self._sources[key] = SourceValues(block, self._read_input if key is None else None)
        nodes = self._nodes[key] = {}
        for index, node in _iter_distinct_nodes(block):
            operator = OPERATORS.get(node.op)
            if operator is None or not applies_to_version(operator, version):
                raise Unsupported(f"TOSA {version} has no operator {node.op}")
            label = f"{node.op} (node {index}{'' if key is None else f' of {key}'})"
            label += f" at {node.location}" if node.location else ""
            if violations := check_operand_lists(operator, node, block, label):
                yield from violations
                continue
            context = NodeContext(
                node.op,
                tuple([block.tensors[name].type for name in node.inputs]),
                tuple([block.tensors[name].type for name in node.outputs]),
                node.attrs,
                self.graph,
                self._level,
                operator.positions,
                partial(_read_source_operand, sources, readable, node),
            )
            results = check_error_rules(context, label)
            self.read_error = self.read_error or results.read_error
            nodes[index] = PlannedNode(node, context, label, results.has_deferred_rules)
            yield from results.violations

    def _plan_block(self, key: BlockKey) -> BlockPlan:
        block, nodes = self._get_block(key), self._nodes[key]
        deferred = {
            index
            for index, planned in nodes.items()
            if planned.has_deferred_rules or not check_require_rules(planned.context, planned.label)
        }
        outputs = set(block.outputs)
        steps, live = [], set(block.outputs)
        for index in reversed(compute_execution_order(block)):
            if (planned := nodes.get(index)) is None:
                continue  # a constant that `_iter_distinct_nodes` has omitted
            if not (node := planned.node).is_constant or not outputs.isdisjoint(node.outputs):
                last_uses = tuple({*node.inputs, *node.outputs} - live)
                steps.append(PlannedNode(node, planned.context, planned.label, index in deferred, last_uses))
                live.update(node.inputs)
        return BlockPlan(block, tuple(steps[::-1]), self._sources[key])


def _iter_distinct_nodes(block: Block) -> Iterator[tuple[int, Node]]:
    """Most nodes of a network are constants of a few types, and no rule reads more than the type."""
    outputs = set(block.outputs)
    constant_types: set[tuple[str, TensorType]] = set()
    for index, node in enumerate(block.nodes):
        is_plain_constant = node.is_constant and not node.inputs and len(node.outputs) == 1
        if is_plain_constant and (name := node.outputs[0]) not in outputs and name in block.tensors:
            if (constant_type := (node.op, block.tensors[name].type)) in constant_types:
                continue
            constant_types.add(constant_type)
        yield index, node


def _read_source_operand(sources: SourceValues, readable: set[str], node: Node, index: int) -> Value:
    name = node.inputs[index]
    if name not in readable or sources.block.tensors[name].variable is not None:
        raise OperandNotComputed
    return sources.read_cached(name)
