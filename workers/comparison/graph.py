"""Compares the tensors that an implementation returned with the spec, in one pass over the plan.

A node whose operands are known is compared by its own rule. Between observed tensors, intervals are
propagated; where those are too wide to decide, perturbed reference runs are. docs/networks.md has the method.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.comparison.directed_rounding import find_directed_rounding
from workers.comparison.dot_product_statistics import check_dot_product_statistics
from workers.comparison.enclosure import UNBOUNDED, is_unbounded
from workers.comparison.error_envelope import PendingTensor
from workers.comparison.estimate import Estimate, can_be_wider, estimate_outputs, has_overflow_nans
from workers.comparison.estimate_checks import (
    compare_with_interval,
    compare_with_tolerance,
    compare_with_uncertain_operands,
)
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.comparison.node import compare_components, compare_node, split_output
from workers.comparison.observation import Observations, ObservingInterpreter, Scope, get_body_keys
from workers.comparison.perturbation import compare_with_perturbed_runs
from workers.comparison.verdict import Verdict
from workers.errors import Illegal, Malformed, Unpredictable
from workers.graph import Block, Graph, TensorType
from workers.graph.exposure import TensorKey, can_expose
from workers.graph.transforms import iter_called_bodies
from workers.interpreter import execute_plan
from workers.interpreter.execution import prepare_node
from workers.interpreter.node_execution import NodeExecution
from workers.interpreter.plan import BlockPlan, ExecutionPlan, PlannedNode
from workers.job import Tolerance
from workers.values import Value, widen_value

MAX_KEPT_EXECUTIONS = 3


def compare_outputs(
    plan: ExecutionPlan,
    actual: Mapping[str, Value],
    compliance: Mapping[str, Any] | None = None,
    tolerance: Tolerance | None = None,
) -> GraphVerdict:
    """`actual` has every output of the graph, in its storage type and declared shape."""
    observations = {TensorKey(None, name): actual[name] for name in plan.graph.main.outputs}
    return compare_graph(plan, observations, compliance, tolerance)


def compare_graph(
    plan: ExecutionPlan,
    observations: Observations,
    compliance: Mapping[str, Any] | None = None,
    tolerance: Tolerance | None = None,
    observed_inputs: Collection[str] = (),
) -> GraphVerdict:
    """`observed_inputs` are inputs that the implementation computed, and so may hold with more precision."""
    if not plan.graph.main.outputs:
        raise Malformed(f'block "{plan.graph.main.name}" has no outputs to compare')
    _check_compliance_names(plan.graph, compliance or {})
    arguments = {name: _create_wider_estimate(plan.main.sources.read(name)) for name in observed_inputs}
    keys = {key.name: key for key in observations if key.body is None and key.name not in arguments}
    comparator = _Comparator(
        plan, observations, Scope(plan.main, arguments, keys), compliance or {}, tolerance
    )
    with np.errstate(all="ignore"):
        nodes = comparator.compare()
    is_identical = all(each.verdict.is_identical for each in nodes)
    return GraphVerdict(nodes, count_computing_nodes(plan.graph), comparator.is_exact, is_identical)


def count_computing_nodes(graph: Graph) -> int:
    """Those that compute a tensor with a kernel: not constants, shapes, control flow or variable writes."""
    blocks = (graph.main, *(graph.bodies[name] for name in iter_called_bodies(graph, graph.main)))
    return sum(
        not (node.is_constant or node.bodies)
        and any(can_expose(block.tensors[name]) for name in node.outputs)
        for block in blocks
        for node in block.nodes
    )


def _check_compliance_names(graph: Graph, compliance: Mapping[str, Any]) -> None:
    outputs, tensors = set(graph.main.outputs), graph.main.tensors
    outputs |= {f"{name}_scale" for name in outputs if tensors[name].type.dtype.element}
    if unknown_names := [name for name in compliance if name not in outputs]:
        raise Malformed(f'desc.json: meta.compliance names "{unknown_names[0]}", which is not an output')


def _uses_variables(graph: Graph, block: Block) -> bool:
    blocks = (block, *(graph.bodies[name] for name in iter_called_bodies(graph, block)))
    return any(each.has_variables for each in blocks)


def _create_wider_estimate(value: Value) -> Estimate:
    return Estimate(value, is_exact=False, may_be_wider=True)


def _find_undecided_elements(state: Estimate) -> np.ndarray:
    """A mask that broadcasts to the tensor. An interval cannot express "a NaN or an infinity"."""
    if state.has_loose_interval or state.interval is None:
        return np.array(state.has_loose_interval)
    return np.asarray(is_unbounded(state.interval) & np.isnan(widen_value(state.value)))


class _FaultyValues(Exception):
    """After a node has failed, its wrong values make the rest of the graph undefined."""


class _Comparator(ObservingInterpreter[Estimate]):
    def __init__(
        self,
        plan: ExecutionPlan,
        observations: Observations,
        scope: Scope[Estimate],
        compliance: Mapping[str, Any],
        tolerance: Tolerance | None,
    ) -> None:
        super().__init__(plan, observations, scope)
        self._compliance, self._tolerance = compliance, tolerance
        self._verdicts: list[NodeVerdict] = []
        self._pending: dict[TensorKey, PendingTensor] = {}  # to be compared with perturbed runs
        self._pending_indices: dict[TensorKey, int] = {}  # of their entries in `_verdicts`
        self.is_exact = False
        self._node_count = self._flagged_count = 0
        self._has_failure = self._is_reference_defined = False
        self._executed_bodies: set[str] = set()

    def compare(self) -> list[NodeVerdict]:
        try:
            self.is_exact = all(state.is_exact for state in self.run_scope())
        except _FaultyValues:
            return self._verdicts
        if self._has_failure or not self._pending:
            return self._verdicts
        verdicts = compare_with_perturbed_runs(
            self.plan, self.observations, self.scope, self._pending, self._node_count
        )
        for key, index in self._pending_indices.items():
            self._verdicts[index] = replace(self._verdicts[index], verdict=verdicts[key])
        return self._verdicts

    def create_source_state(self, value: Value) -> Estimate:
        return Estimate(value)

    def is_branch_known(self, condition: Estimate) -> bool:
        return condition.interval is None

    def apply_conditions(self, outputs: list[Estimate], conditions: list[Estimate]) -> list[Estimate]:
        outputs = super().apply_conditions(outputs, conditions)
        if all(map(self.is_branch_known, conditions)):
            return outputs
        if not self.is_branch_known(conditions[0]):
            self._executed_bodies.clear()  # the implementation may not have run a loop's body at all
        return [replace(state, interval=UNBOUNDED, has_loose_interval=True) for state in outputs]

    def evaluate_node(
        self, block: BlockPlan, step: PlannedNode, operands: list[Estimate]
    ) -> Sequence[Estimate]:
        self._node_count += 1
        self._executed_bodies.add(block.block.name)
        keys = self.get_output_keys(block, step)
        try:
            execution = prepare_node(step, [operand.value for operand in operands])
            if keys and all(keys) and all(map(self._is_known, operands)):
                return self._compare_node(step, execution, operands, [key for key in keys if key])
            outputs = estimate_outputs(execution, operands, uses_intervals=self._tolerance is None)
        except (Illegal, Unpredictable) as error:
            outputs = self._estimate_undefined_outputs(step, error)
        return self.observe_outputs(block, step, outputs)

    def evaluate_control_flow(
        self, block: BlockPlan, step: PlannedNode, operands: list[Estimate]
    ) -> Sequence[Estimate]:
        if self._has_failure and step.node.op == "WHILE_LOOP":
            raise _FaultyValues  # it might never end
        self._executed_bodies.difference_update(
            self.plan.bodies[name].block.name for name in step.node.bodies
        )
        outputs = self.run_control_flow(block, step, operands)
        if step.node.op == "WHILE_LOOP" and not self.is_in_unobserved_body:
            self._compare_last_iteration(step, operands, outputs)
            is_isolated = all(operand.is_observed for operand in operands)
            return self.observe_outputs(
                block, step, [replace(each, is_observed=is_isolated) for each in outputs]
            )
        return self.observe_outputs(block, step, outputs)

    def observe_tensor(self, key: TensorKey, state: Estimate, step: PlannedNode | None) -> Estimate:
        actual, dtype = self.observations[key], self._get_type(key).dtype
        if self._tolerance and not state.is_exact:
            verdict = compare_with_tolerance(key.name, dtype, actual, state.value, self._tolerance)
        elif state.interval is None:
            verdict = compare_components(split_output(key.name, dtype, actual), state.value)
        elif state.interval is UNBOUNDED:
            verdict = Verdict(True, "interval")
        else:
            verdict = replace(
                compare_with_interval(key.name, dtype, actual, state.value, state.interval), unconstrained=0
            )
        if verdict.ok and not self._tolerance and (is_undecided := _find_undecided_elements(state)).any():
            self._defer_verdict(key, PendingTensor(state.value, dtype, is_undecided))
        verdict = replace(verdict, exact=state.is_exact)
        self._add_verdict(NodeVerdict(key, step.node if step else None, verdict, state.is_observed))
        return replace(state, value=actual, interval=None, is_observed=True, has_loose_interval=False)

    def _defer_verdict(self, key: TensorKey, tensor: PendingTensor) -> None:
        """The perturbed runs will replace the verdict that is added next."""
        self._pending[key], self._pending_indices[key] = tensor, len(self._verdicts)

    def _is_known(self, operand: Estimate) -> bool:
        return operand.interval is None and (operand.is_exact or not self._tolerance)

    def _get_type(self, key: TensorKey) -> TensorType:
        graph = self.plan.graph
        return (graph.main if key.body is None else graph.bodies[key.body]).tensors[key.name].type

    def _add_verdict(self, node_verdict: NodeVerdict) -> None:
        verdict = node_verdict.verdict
        is_first_failure = not (verdict.ok or verdict.is_suspect or self._has_failure)
        self._has_failure |= is_first_failure
        self._flagged_count += not verdict.ok
        if verdict.ok or not (is_first_failure or self._flagged_count <= MAX_KEPT_EXECUTIONS):
            node_verdict = replace(node_verdict, execution=None, actual=())
        self._verdicts.append(node_verdict)

    def _compare_node(
        self, step: PlannedNode, execution: NodeExecution, operands: list[Estimate], keys: list[TensorKey]
    ) -> list[Estimate]:
        execution = replace(execution, output_names=tuple(key.name for key in keys))
        actual = [self.observations[key] for key in keys]
        compliance = self._compliance if keys[0].body is None else {}
        verdict = compare_node(execution, actual, compliance)
        wider_operands = [operand.may_be_wider for operand in operands]
        is_isolated = all(operand.is_observed for operand in operands)
        if not verdict.ok and (any(wider_operands) or not is_isolated):
            failure, verdict = verdict, compare_with_uncertain_operands(execution, operands, actual, verdict)
            if verdict.ok:
                verdict = find_directed_rounding(execution, actual, failure, wider_operands) or verdict
            if verdict.ok and verdict.unconstrained and not is_isolated and execution.operator.elementwise:
                reference = execution.compute_outputs()[0]
                if (is_nan := np.asarray(np.isnan(widen_value(reference)))).any():
                    self._defer_verdict(keys[0], PendingTensor(reference, step.context.output.dtype, is_nan))
        if verdict.ok and verdict.needs_statistics:
            verdict = check_dot_product_statistics(execution, actual, verdict, wider_operands)
        is_exact = execution.is_exact() and all(operand.is_exact for operand in operands)
        self.visited_keys.update(keys)
        self._add_verdict(
            NodeVerdict(keys[0], step.node, replace(verdict, exact=is_exact), is_isolated, execution, actual)
        )
        may_be_wider, has_nans = can_be_wider(execution, operands), has_overflow_nans(execution, operands)
        return [
            Estimate(value, is_exact, may_be_wider=may_be_wider, has_overflow_nans=has_nans)
            for value in actual
        ]

    def _estimate_undefined_outputs(self, step: PlannedNode, error: Exception) -> list[Estimate]:
        """For a node that violates a rule on conforming operands. Raises if the reference does too."""
        if self._has_failure:
            raise _FaultyValues
        if not self._is_reference_defined and self.scope.block is self.plan.main and not self.scope.arguments:
            execute_plan(self.plan)
            self._is_reference_defined = True
        if any(type.dtype.element for type in step.context.outputs):
            raise error
        zeros = (np.zeros(type.shape, type.dtype.storage) for type in step.context.outputs)
        return [Estimate(value, False, UNBOUNDED, is_observed=False) for value in zeros]

    def _compare_last_iteration(
        self, step: PlannedNode, operands: list[Estimate], outputs: Sequence[Estimate]
    ) -> None:
        """The exposed graph returns the inputs and the intermediates of a loop's last iteration."""
        body_name = step.node.attrs["body_graph"]
        body = self.plan.bodies[body_name]
        keys = get_body_keys(self.plan, self.observations, body_name, step, self.keys)
        if _uses_variables(self.plan.graph, body.block) or body.block.name not in self._executed_bodies:
            return
        arguments = {}
        carried = zip(body.block.inputs, body.block.outputs, operands, outputs, strict=True)
        for name, output, initial, final in carried:
            if name in keys:
                arguments[name] = Estimate(
                    self.observations[keys.pop(name)],
                    final.is_exact,
                    may_be_wider=final.may_be_wider or initial.may_be_wider,
                )
            elif name == output and initial.interval is None:
                arguments[name] = initial
            else:
                return
        comparator = _Comparator(
            self.plan, self.observations, Scope(body, arguments, keys), {}, self._tolerance
        )
        for node_verdict in comparator.compare():
            self._add_verdict(node_verdict)
