"""Executes a plan: the loop over its nodes, control flow and variables."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workers.errors import Illegal, Unpredictable
from workers.graph import Graph, TensorType
from workers.interpreter.fusion import compute_fused_output, fuse_plan
from workers.interpreter.node_execution import NodeExecution
from workers.interpreter.plan import BlockPlan, ExecutionPlan, PlannedNode
from workers.interpreter.rule_checks import check_error_rules, check_require_rules
from workers.interpreter.validation import validate_graph
from workers.ops import OPERATORS
from workers.values import Scaled, Value


@dataclass(frozen=True, slots=True)
class TensorState:
    value: Value
    is_exact: bool = True  # the spec allows this value alone


class Reference(NamedTuple):
    """The outputs of a graph, with each float rounded to its declared type after every node."""

    outputs: dict[str, Value]
    inexact_outputs: frozenset[str]


def execute_plan(plan: ExecutionPlan) -> Reference:
    """Raises Illegal or Unpredictable if a rule fails on a computed value."""
    states = ReferenceInterpreter(fuse_plan(plan)).run()
    inexact_outputs = frozenset([name for name, state in states.items() if not state.is_exact])
    return Reference({name: state.value for name, state in states.items()}, inexact_outputs)


def execute_graph(graph: Graph, inputs: Mapping[str, Value], level: str = "8K") -> dict[str, Value]:
    return execute_plan(validate_graph(graph, inputs.__getitem__, level)).outputs


def prepare_last_node(plan: ExecutionPlan) -> NodeExecution | None:
    """The node that computes all outputs of the graph, with its operands. It may be in a COND_IF branch."""
    return _prepare_last_node(ReferenceInterpreter(plan), plan.main, {})


def _prepare_last_node(
    interpreter: ReferenceInterpreter, block: BlockPlan, arguments: Mapping[str, TensorState]
) -> NodeExecution | None:
    last = block.steps[-1] if block.steps else None
    if last is None or last.node.op == "WHILE_LOOP" or set(last.node.outputs) != set(block.block.outputs):
        return None
    prefix = replace(
        block, block=replace(block.block, outputs=_get_operand_names(last)), steps=block.steps[:-1]
    )
    operands = interpreter.run_block(prefix, arguments)
    if not last.node.bodies:
        return prepare_node(last, [operand.value for operand in operands])
    branch = interpreter.plan.bodies[get_branch_name(last, operands[0])]
    return _prepare_last_node(interpreter, branch, dict(zip(branch.block.inputs, operands[1:], strict=True)))


def prepare_node(step: PlannedNode, operands: Sequence[Value]) -> NodeExecution:
    """Binds the operands, and checks the rules that were deferred until they are known."""
    context = step.context.replace_reader(operands.__getitem__)
    if step.has_deferred_rules:
        if violations := check_error_rules(context, step.label).violations:
            raise Illegal(violations)
        check_require_rules(context, step.label)
    return NodeExecution(context, OPERATORS[step.node.op], operands, step.node.outputs)


def get_branch_name(step: PlannedNode, condition: TensorState) -> str:
    return str(step.node.attrs["then_graph" if _is_true(condition) else "else_graph"])


class Interpreter[State: TensorState](ABC):
    """A subclass decides what is tracked for each tensor, and how a node's outputs are obtained."""

    def __init__(self, plan: ExecutionPlan) -> None:
        self.plan = plan
        self._variables: dict[str, State] = {}

    @abstractmethod
    def create_source_state(self, value: Value) -> State:
        """For a constant or an input of the graph."""

    @abstractmethod
    def evaluate_node(self, block: BlockPlan, step: PlannedNode, operands: list[State]) -> Sequence[State]:
        """For a node that is not control flow. A constant has its own value as its operand."""

    def apply_conditions(self, outputs: list[State], conditions: list[State]) -> list[State]:
        """The outputs of control flow, given the states of the conditions that selected them."""
        if all(condition.is_exact for condition in conditions):
            return outputs
        return [replace(state, is_exact=False) for state in outputs]

    def run(self) -> dict[str, State]:
        return dict(zip(self.plan.graph.main.outputs, self.run_block(self.plan.main, {}), strict=True))

    def run_block(self, block: BlockPlan, arguments: Mapping[str, State]) -> list[State]:
        states = dict(arguments)
        for step in block.steps:
            operands = [self._load(block, states, name) for name in _get_operand_names(step)]
            evaluate = self.evaluate_control_flow if step.node.bodies else self.evaluate_node
            for name, state in zip(step.node.outputs, evaluate(block, step, operands), strict=True):
                self._store(block, states, name, state)
            for name in step.last_uses:
                states.pop(name, None)
        return [self._load(block, states, name) for name in block.block.outputs]

    def evaluate_control_flow(
        self, block: BlockPlan, step: PlannedNode, operands: list[State]
    ) -> Sequence[State]:
        attributes = step.node.attrs
        if step.node.op == "COND_IF":
            condition, *arguments = operands
            outputs = self._run_body(get_branch_name(step, condition), arguments)
            return self.apply_conditions(outputs, [condition])
        inexact_conditions = []
        while True:
            (condition,) = self._run_body(attributes["cond_graph"], operands)
            if not condition.is_exact:
                inexact_conditions.append(condition)
            if not _is_true(condition):
                return self.apply_conditions(operands, inexact_conditions)
            operands = self._run_body(attributes["body_graph"], operands)

    def _run_body(self, name: str, arguments: list[State]) -> list[State]:
        body = self.plan.bodies[name]
        return self.run_block(body, dict(zip(body.block.inputs, arguments, strict=True)))

    def _load(self, block: BlockPlan, states: dict[str, State], name: str) -> State:
        tensor = block.block.tensors[name]
        if tensor.variable is None:
            return states.get(name) or self.create_source_state(block.sources.read(name))
        if tensor.variable not in self._variables:
            if tensor.payload is None and not (block.sources.read_input and name in block.block.inputs):
                message = f'variable "{tensor.variable}" is read before it is written'
                raise Unpredictable("variable_not_written", message)
            self._variables[tensor.variable] = self.create_source_state(block.sources.read(name))
        state = self._variables[tensor.variable]
        if not _has_type(state.value, tensor.type):
            message = f'variable "{tensor.variable}" is not {tensor.type}'
            raise Unpredictable("variable_type_mismatch", message)
        return state

    def _store(self, block: BlockPlan, states: dict[str, State], name: str, state: State) -> None:
        if (variable := block.block.tensors[name].variable) is None:
            states[name] = state
        else:
            self._variables[variable] = state


class ReferenceInterpreter(Interpreter[TensorState]):
    def create_source_state(self, value: Value) -> TensorState:
        return TensorState(value)

    def evaluate_node(
        self, block: BlockPlan, step: PlannedNode, operands: list[TensorState]
    ) -> list[TensorState]:
        values = [operand.value for operand in operands]
        is_exact = all(operand.is_exact for operand in operands)
        if step.fused:
            return [TensorState(compute_fused_output(step, values), is_exact)]
        execution = prepare_node(step, values)
        outputs = execution.compute_outputs()
        is_exact = is_exact and execution.is_exact()
        return [TensorState(value, is_exact) for value in outputs]


def _get_operand_names(step: PlannedNode) -> tuple[str, ...]:
    return step.node.outputs if step.node.is_constant else step.node.inputs


def _is_true(condition: TensorState) -> bool:
    return bool(np.asarray(condition.value).item())


def _has_type(value: Value, type: TensorType) -> bool:
    array = value.values if isinstance(value, Scaled) else value
    return (array.dtype, array.shape) == (type.dtype.storage, type.shape)
