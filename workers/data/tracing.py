"""An interpreter for trial executions, on inputs or graphs that may be unpredictable or never terminate."""

from collections.abc import Mapping, Sequence

from workers.errors import Unpredictable
from workers.graph import Node
from workers.interpreter import ExecutionPlan
from workers.interpreter.execution import ReferenceInterpreter, TensorState
from workers.interpreter.plan import BlockPlan, PlannedNode
from workers.values import Value


class TracingInterpreter(ReferenceInterpreter):
    """Traces the main block. One of its nodes may execute bodies at most `max_body_executions` times."""

    def __init__(self, plan: ExecutionPlan, max_body_executions: int, *, keep_values: bool = False) -> None:
        super().__init__(plan)
        self.started_nodes: list[Node] = []
        self.values: dict[str, Value] = {}  # of the computed tensors, with `keep_values`
        self._max_body_executions, self._keep_values = max_body_executions, keep_values
        self._body_executions = 0

    def evaluate_node(
        self, block: BlockPlan, step: PlannedNode, operands: list[TensorState]
    ) -> list[TensorState]:
        self._record_start(block, step)
        return self._record_outputs(block, step, super().evaluate_node(block, step, operands))

    def evaluate_control_flow(
        self, block: BlockPlan, step: PlannedNode, operands: list[TensorState]
    ) -> list[TensorState]:
        self._record_start(block, step)
        return self._record_outputs(block, step, super().evaluate_control_flow(block, step, operands))

    def run_block(self, block: BlockPlan, arguments: Mapping[str, TensorState]) -> list[TensorState]:
        self._body_executions += 1
        if self._body_executions > self._max_body_executions:
            raise Unpredictable("loop_limit", f"bodies ran more than {self._max_body_executions} times")
        return super().run_block(block, arguments)

    def _record_start(self, block: BlockPlan, step: PlannedNode) -> None:
        if block is self.plan.main:
            self.started_nodes.append(step.node)
            self._body_executions = 0

    def _record_outputs(
        self, block: BlockPlan, step: PlannedNode, states: Sequence[TensorState]
    ) -> list[TensorState]:
        if self._keep_values and block is self.plan.main:
            self.values |= {name: state.value for name, state in zip(step.node.outputs, states, strict=True)}
        return list(states)
