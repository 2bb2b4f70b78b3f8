"""Rewrites a plan so that a RESCALE runs as one step with the dot product before it and the CLAMP after it.

The intermediate tensors are never stored, so this is only for a run that returns the outputs alone.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from workers.graph import Block, Node
from workers.interpreter.plan import BlockPlan, ExecutionPlan, PlannedNode
from workers.kernels.integers import compute_sums_and_bias
from workers.ops.dot_products import ARRANGE_FUNCTIONS
from workers.ops.rescale import is_exact_and_signed, rescale_sums
from workers.ops.selection import get_integer_bounds
from workers.values import Value


def fuse_plan(plan: ExecutionPlan) -> ExecutionPlan:
    if not plan.bodies and len(plan.main.steps) < 2:
        return plan
    bodies = {name: _fuse_block(body) for name, body in plan.bodies.items()}
    return ExecutionPlan(plan.graph, plan.level, _fuse_block(plan.main), bodies)


def compute_fused_output(step: PlannedNode, operands: Sequence[Value]) -> np.ndarray:
    """`operands` are those of the first fused node, and then the parameters of the others."""
    first, last = step.fused[0], step.fused[-1]
    if first.node.op == "RESCALE":
        rescale, sums, bias = first, np.asarray(operands[0]), None
    else:
        rescale, count = step.fused[1], len(first.node.inputs)
        context = first.context.replace_reader(operands.__getitem__)
        arranged = ARRANGE_FUNCTIONS[first.node.op](context, *operands[:count])
        sums, bias = compute_sums_and_bias(*arranged, context.output.dtype)
        operands = (sums, *operands[count:])
    bounds = get_integer_bounds(last.context) if last.node.op == "CLAMP" else None
    return rescale_sums(rescale.context.replace_reader(operands.__getitem__), sums, bias, bounds)


def _fuse_block(block: BlockPlan) -> BlockPlan:
    return BlockPlan(block.block, tuple(map(_merge_steps, _iter_chains(block))), block.sources)


def _iter_chains(block: BlockPlan) -> Iterator[list[PlannedNode]]:
    """Only consecutive steps are fused, so REQUIREs are violated in the same order."""
    chain: list[PlannedNode] = []
    for step in block.steps:
        if chain and not _can_fuse(block.block, chain[-1], step):
            yield chain
            chain = []
        chain.append(step)
    if chain:
        yield chain


def _can_fuse(block: Block, producer: PlannedNode, consumer: PlannedNode) -> bool:
    if consumer.node.op == "RESCALE" and producer.node.op in ARRANGE_FUNCTIONS:
        rescale = consumer
    elif consumer.node.op == "CLAMP" and producer.node.op == "RESCALE":
        rescale = producer
    else:
        return False
    (name,) = producer.node.outputs
    return (
        name == consumer.node.inputs[0]
        and name not in consumer.node.inputs[1:]
        and name in consumer.last_uses
        and block.tensors[name].variable is None
        and not (producer.has_deferred_rules or consumer.has_deferred_rules)
        and is_exact_and_signed(rescale.context)
    )


def _merge_steps(chain: list[PlannedNode]) -> PlannedNode:
    first, *others = chain
    if not others:
        return first
    inputs = (*first.node.inputs, *[name for step in others for name in step.node.inputs[1:]])
    node = Node("+".join([step.node.op for step in chain]), inputs, chain[-1].node.outputs)
    last_uses = tuple([name for step in chain for name in step.last_uses])
    return PlannedNode(node, first.context, first.label, False, last_uses, tuple(chain))
