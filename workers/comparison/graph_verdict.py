"""The verdicts on the nodes of a graph, and the one verdict that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workers.comparison.verdict import Verdict, add_note, combine_verdicts
from workers.graph import Node
from workers.graph.exposure import TensorKey
from workers.interpreter.node_execution import NodeExecution
from workers.values import Value


@dataclass(frozen=True)
class NodeVerdict:
    key: TensorKey  # of the tensor that was compared; the first output, if the node has several
    node: Node | None  # None for an input or a variable that the graph returns
    verdict: Verdict
    is_isolated: bool  # all its operands were observed, so an error is this node's own
    # For the first nodes that do not pass: the node on the implementation's operands, and its outputs.
    execution: NodeExecution | None = None
    actual: Sequence[Value] = ()

    @property
    def name(self) -> str:
        """Of the node's own output tensor."""
        return self.node.outputs[0] if self.node and len(self.node.outputs) == 1 else self.key.name

    def describe(self) -> str:
        location = f" at {self.node.location}" if self.node and self.node.location else ""
        return f'{self.node.op if self.node else "tensor"} "{self.name}"{location}'


@dataclass(frozen=True)
class GraphVerdict:
    nodes: Sequence[NodeVerdict]  # in execution order
    total_node_count: int
    is_exact: bool  # the spec allows one value alone for each output
    is_identical: bool  # the outputs have the same bits as the reference
    note: str | None = None

    @cached_property
    def first_failure(self) -> NodeVerdict | None:
        """The first node that fails or, if none does, the first that is suspect."""
        flagged = [each for each in self.nodes if not each.verdict.ok]
        return min(flagged, key=lambda each: (each.verdict.is_suspect, not each.is_isolated), default=None)

    @property
    def failing_node(self) -> NodeVerdict | None:
        """None also if the fault may be in any of several nodes."""
        return self.first_failure if self.first_failure and self.first_failure.is_isolated else None

    @property
    def checked_node_count(self) -> int:
        computing = (each for each in self.nodes if each.node and not each.node.bodies)
        return sum(each.is_isolated and not (each.node and each.node.is_constant) for each in computing)

    @cached_property
    def summary(self) -> Verdict:
        verdict = combine_verdicts([each.verdict for each in self.nodes])
        if first := self.first_failure:
            flagged = [each.verdict for each in self.nodes if not each.verdict.ok]
            counts = [each.mismatches for each in flagged if each.mismatches is not None]
            verdict = replace(
                first.verdict,
                message=self._describe_failure(first, len(flagged) - 1),
                mismatches=sum(counts) if counts else None,
                exact=verdict.exact,
                unconstrained=verdict.unconstrained,
                uses_tolerance=verdict.uses_tolerance,
            )
        return add_note(verdict, self.note) if self.note else verdict

    def _describe_failure(self, first: NodeVerdict, other_count: int) -> str:
        message = first.verdict.message or ""
        if self.total_node_count > 1:
            origin = first.describe() if first.is_isolated else f"{first.describe()} or a node before it"
            message = f"{origin}: {message.removeprefix(f'output "{first.name}": ')}"
        return (
            f"{message}; {other_count} more of the compared tensors do not pass" if other_count else message
        )
