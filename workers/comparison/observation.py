"""An interpreter that knows which tensors the implementation has returned."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workers.graph.exposure import TensorKey
from workers.interpreter.execution import Interpreter, TensorState, get_branch_name
from workers.interpreter.plan import BlockPlan, ExecutionPlan, PlannedNode
from workers.values import Value

type Observations = Mapping[TensorKey, Value]


class Scope[State](NamedTuple):
    """One execution of a block: the main block, or the last iteration of a loop."""

    block: BlockPlan
    arguments: Mapping[str, State]
    keys: Mapping[str, TensorKey]  # of the block's observed tensors, by their names in it


def get_body_keys(
    plan: ExecutionPlan,
    observations: Observations,
    body_name: str,
    caller: PlannedNode,
    caller_keys: Mapping[str, TensorKey],
) -> dict[str, TensorKey]:
    """A body's own observed tensors, and its outputs, which are observed as those of the calling node."""
    block = plan.bodies[body_name].block
    keys = {name: key for name in block.tensors if (key := TensorKey(body_name, name)) in observations}
    pairs = zip(block.outputs, caller.node.outputs, strict=True)
    return keys | {
        inner: caller_keys[outer]
        for inner, outer in pairs
        if outer in caller_keys and inner not in block.inputs
    }


class ObservingInterpreter[State: TensorState](Interpreter[State]):
    """Continues from the implementation's value of each observed tensor. Nothing is observed in a loop."""

    def __init__(self, plan: ExecutionPlan, observations: Observations, scope: Scope[State]) -> None:
        super().__init__(plan)
        self.observations, self.scope = observations, scope
        self.visited_keys: set[TensorKey] = set()
        self.keys = scope.keys  # of the current block
        self.is_in_unobserved_body = False

    @abstractmethod
    def observe_tensor(self, key: TensorKey, state: State, step: PlannedNode | None) -> State:
        """`state` is what the interpreter has derived. `step` is None for an input or a variable."""

    def is_branch_known(self, condition: State) -> bool:
        return True

    def run_scope(self) -> list[State]:
        block = self.scope.block
        outputs = self.run_block(block, self.scope.arguments)
        for name, state in zip(block.block.outputs, outputs, strict=True):
            if name in self.keys and self.keys[name] not in self.visited_keys:
                self.visited_keys.add(self.keys[name])
                self.observe_tensor(self.keys[name], state, None)
        return outputs

    def get_output_keys(self, block: BlockPlan, step: PlannedNode) -> list[TensorKey | None]:
        """A variable is observed only when the graph ends, as it may be written again."""
        tensors = block.block.tensors
        return [self.keys.get(name) if tensors[name].variable is None else None for name in step.node.outputs]

    def observe_outputs(self, block: BlockPlan, step: PlannedNode, states: Sequence[State]) -> list[State]:
        outputs = []
        for key, state in zip(self.get_output_keys(block, step), states, strict=True):
            if key and key not in self.visited_keys:
                self.visited_keys.add(key)
                state = self.observe_tensor(key, state, step)
            outputs.append(state)
        return outputs

    def run_control_flow(self, block: BlockPlan, step: PlannedNode, operands: list[State]) -> Sequence[State]:
        """The outputs of a control-flow node, before they are observed."""
        outer = self.keys, self.is_in_unobserved_body
        if step.node.op == "COND_IF" and not self.is_in_unobserved_body and self.is_branch_known(operands[0]):
            branch = get_branch_name(step, operands[0])
            self.keys = get_body_keys(self.plan, self.observations, branch, step, self.keys)
        else:
            self.keys, self.is_in_unobserved_body = {}, True
        try:
            return super().evaluate_control_flow(block, step, operands)
        finally:
            self.keys, self.is_in_unobserved_body = outer

    def evaluate_control_flow(
        self, block: BlockPlan, step: PlannedNode, operands: list[State]
    ) -> Sequence[State]:
        return self.observe_outputs(block, step, self.run_control_flow(block, step, operands))
