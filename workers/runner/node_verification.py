"""Verifies each node of a graph, by running the implementation again with the intermediates as outputs."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace

from workers.comparison.graph import compare_graph, compare_outputs
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.comparison.observation import Observations
from workers.data.digest import compute_digest
from workers.graph.exposure import TensorKey
from workers.graph.transforms import extract_subgraph
from workers.interpreter import ExecutionPlan, validate_graph
from workers.runner.derived_runs import DerivedRunner
from workers.runner.exposure_groups import ExposureGroup, plan_exposure_groups
from workers.runner.fusion_verification import verify_fused_nodes
from workers.values import Value

MAX_REFUSED_NODE_COUNT = 3  # in a row, each exposed alone
PARTIAL_NOTE = "the implementation did not return every intermediate, so {} of {} nodes were checked"


def verify_nodes(runner: DerivedRunner, plan: ExecutionPlan, outputs: Mapping[str, Value]) -> GraphVerdict:
    """`outputs` are those of the graph as it is."""
    context = runner.context

    def compare_first_run() -> GraphVerdict:
        return compare_outputs(plan, outputs, context.test.compliance, context.job.tolerance)

    groups = plan_exposure_groups(plan)
    first_run = compare_first_run() if context.job.tolerance or not groups else None
    if first_run and (not groups or not first_run.is_exact):
        return first_run
    if groups[0].is_whole_graph and (observations := runner.run_exposed(groups[0].expose())):
        verdict = compare_graph(plan, observations, context.test.compliance)
        exposed_outputs = {name: observations[TensorKey(None, name)] for name in outputs}
        is_reproduced = compute_digest(plan.graph, exposed_outputs) == context.implementation_digest
        if is_reproduced or verdict.first_failure:
            return verdict if is_reproduced else replace(verdict, is_identical=False)
        # Exposing a tensor can disable a fusion, so the outputs of the first run are not verified yet.
        return verify_fused_nodes(runner, plan, verdict, first_run or compare_first_run())
    nodes, is_complete = _verify_groups(runner, plan, groups)
    verdict = first_run or compare_first_run()
    verified_keys = {each.key for each in nodes}
    nodes += [each for each in verdict.nodes if each.key not in verified_keys or not each.verdict.ok]
    verdict = replace(verdict, nodes=nodes)
    note = PARTIAL_NOTE.format(verdict.checked_node_count, verdict.total_node_count)
    return verdict if is_complete else replace(verdict, note=note)


def _verify_groups(
    runner: DerivedRunner, plan: ExecutionPlan, groups: list[ExposureGroup]
) -> tuple[list[NodeVerdict], bool]:
    """Halves each group that the implementation refuses. Also returns whether it exposed every node."""
    pending, node_count = deque(groups), max(len(group.nodes) for group in groups)
    if (whole := groups[0]).is_whole_graph:  # it has been refused
        simplified = whole.simplify().expose()
        outputs = simplified.graph.main.outputs
        is_new = outputs not in (plan.graph.main.outputs, whole.expose().graph.main.outputs)
        if is_new and (observations := runner.run_exposed(simplified)):
            return list(compare_graph(plan, observations).nodes), False
        node_count = (node_count + 1) // 2
    # A subgraph cannot start from the state that earlier nodes left in a variable.
    if plan.graph.main.has_variables:
        return [], False
    verdicts: list[NodeVerdict] = []
    is_complete, refused_count = not whole.is_whole_graph or not plan.bodies, 0
    while pending and not runner.is_stopped and refused_count < MAX_REFUSED_NODE_COUNT:
        if len((group := pending.popleft()).nodes) > node_count or group.is_whole_graph:
            pending.extendleft(reversed(group.split(node_count)))
        elif not group.list_outputs():
            continue
        elif observations := runner.run_exposed(group.expose()):
            verdicts += (group_verdicts := _compare_group(runner, plan, group, observations))
            if any(not (each.verdict.ok or each.verdict.is_suspect) for each in group_verdicts):
                return verdicts, True  # later groups would start from wrong values
            refused_count, node_count = 0, max(node_count, 2)
        elif len(group.nodes) > 1:
            node_count = (len(group.nodes) + 1) // 2
            pending.appendleft(group)
        else:
            is_complete, refused_count = False, refused_count + 1
    return verdicts, is_complete and not pending


def _compare_group(
    runner: DerivedRunner, plan: ExecutionPlan, group: ExposureGroup, observations: Observations
) -> list[NodeVerdict]:
    outputs = dict.fromkeys(group.list_outputs())
    operands = {
        key.name: value for key, value in observations.items() if key.body is None and key.name not in outputs
    }
    graph = extract_subgraph(plan.graph, list(outputs), cut=operands)
    read_input = runner.context.test.read_input
    subplan = validate_graph(
        graph, lambda name: operands[name] if name in operands else read_input(name), plan.level.name
    )
    observed_inputs = [name for name in graph.main.inputs if name in operands]
    return list(compare_graph(subplan, observations, observed_inputs=observed_inputs).nodes)
