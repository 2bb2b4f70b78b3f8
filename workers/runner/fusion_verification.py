"""Verifies an implementation whose outputs change when tensors are exposed, as they do if it fuses nodes."""

from collections.abc import Iterator
from dataclasses import replace

from workers.comparison.graph import compare_graph
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.comparison.verdict import add_note
from workers.graph import Node
from workers.graph.exposure import TensorKey, can_expose, expose_intermediates
from workers.graph.transforms import iter_called_bodies
from workers.interpreter.plan import BlockPlan, ExecutionPlan
from workers.runner.derived_runs import DerivedRunner

FUSION_NOTE = 'the error disappears when "{}" is an output, so the fault is in a fusion with that node'


def verify_fused_nodes(
    runner: DerivedRunner, plan: ExecutionPlan, exposed: GraphVerdict, first_run: GraphVerdict
) -> GraphVerdict:
    """`exposed` is the passing verdict with all tensors exposed, and `first_run` that with none."""
    flagged = [(first_run.first_failure, set[TensorKey]())] if first_run.first_failure else []
    # Every other tensor: adjacent nodes can fuse again, and each pair is still compared on its own operands.
    for keys in _split_by_depth_parity(plan):
        if (verdict := _run_partially_exposed(runner, plan, keys)) and verdict.first_failure:
            flagged.insert(0, (verdict.first_failure, keys))
            break
    verdict = replace(exposed, is_identical=first_run.is_identical)
    if not flagged:
        return verdict
    failure, keys = min(flagged, key=lambda entry: entry[0].verdict.is_suspect)
    failure = _locate_fusion(runner, plan, keys, failure)
    nodes = [failure if each.node is failure.node else each for each in exposed.nodes]
    return replace(verdict, nodes=nodes if any(each is failure for each in nodes) else [*nodes, failure])


def _iter_blocks(plan: ExecutionPlan) -> Iterator[tuple[str | None, BlockPlan]]:
    return iter([(None, plan.main), *plan.bodies.items()])


def _split_by_depth_parity(plan: ExecutionPlan) -> list[set[TensorKey]]:
    halves: list[set[TensorKey]] = [set(), set()]
    for body, block in _iter_blocks(plan):
        depths: dict[str, int] = {}
        for node in (step.node for step in block.steps):
            depth = 1 + max((depths.get(name, 0) for name in node.inputs), default=0)
            depths |= {name: depth for name in node.outputs if can_expose(block.block.tensors[name])}
            if node.bodies:  # its bodies are compared through its outputs
                for half in halves:
                    half.update(TensorKey(body, name) for name in (*node.inputs, *node.outputs))
        for name in depths.keys() - set(block.block.outputs):
            halves[depths[name] % 2].add(TensorKey(body, name))
    return halves if all(halves) and halves[0] != halves[1] else []


def _run_partially_exposed(
    runner: DerivedRunner, plan: ExecutionPlan, keys: set[TensorKey]
) -> GraphVerdict | None:
    names = {key.name for key in keys if key.body is None} | set(plan.graph.main.outputs)
    observations = runner.run_exposed(expose_intermediates(plan.graph, names, body_keys=keys))
    return compare_graph(plan, observations) if observations else None


def _is_located(failure: NodeVerdict) -> bool:
    return failure.is_isolated and not (failure.node and failure.node.bodies)


def _locate_fusion(
    runner: DerivedRunner, plan: ExecutionPlan, exposed_keys: set[TensorKey], failure: NodeVerdict
) -> NodeVerdict:
    """Bisects for the first hidden tensor whose exposure makes the failure disappear."""
    if _is_located(failure) or not (producers := _find_hidden_ancestors(plan, exposed_keys, failure.node)):
        return failure
    # It fails with `candidates[:low]` exposed, and passes with `candidates[:high]`.
    candidates, low, high = list(producers), 0, len(producers)
    while high - low > 1:
        middle = (low + high) // 2
        if (verdict := _run_partially_exposed(runner, plan, exposed_keys.union(candidates[:middle]))) is None:
            return failure
        if (found := verdict.first_failure) is None:
            high = middle
        elif _is_located(found):
            return found
        else:
            low, failure = middle, min(found, failure, key=lambda each: each.verdict.is_suspect)
    key = candidates[low]
    return NodeVerdict(key, producers[key], add_note(failure.verdict, FUSION_NOTE.format(key.name)), True)


def _find_hidden_ancestors(
    plan: ExecutionPlan, exposed_keys: set[TensorKey], last: Node | None
) -> dict[TensorKey, Node]:
    """The tensors between the exposed ones and `last`, with their nodes. A body follows its caller."""
    ancestors: dict[TensorKey, Node] = {}
    for body, block in _iter_blocks(plan):
        needed: set[str] = set()
        for node in (step.node for step in reversed(block.steps)):
            hidden = [
                name for name in node.outputs if name in needed and TensorKey(body, name) not in exposed_keys
            ]
            if node is last or hidden:
                needed.update(node.inputs)
                caller = replace(block.block, nodes=(node,))
                for name in iter_called_bodies(plan.graph, caller) if node.bodies else ():
                    ancestors |= reversed(_list_intermediates(name, plan.bodies[name]))
                ancestors |= {
                    TensorKey(body, name): node for name in hidden if can_expose(block.block.tensors[name])
                }
    return {key: node for key, node in reversed(ancestors.items()) if key not in exposed_keys}


def _list_intermediates(body: str, block: BlockPlan) -> list[tuple[TensorKey, Node]]:
    outputs = ((name, step.node) for step in block.steps for name in step.node.outputs)
    return [
        (TensorKey(body, name), node)
        for name, node in outputs
        if name not in block.block.outputs and can_expose(block.block.tensors[name])
    ]
