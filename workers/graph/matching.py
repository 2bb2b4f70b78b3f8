"""Pairs the tensors of a graph with those of a rewritten version of it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from workers.graph.exposure import can_expose
from workers.graph.model import Block, Node
from workers.graph.ordering import compute_execution_order


def match_tensors(before: Block, after: Block) -> dict[str, str]:
    """From names in `before` to names in `after`. Their inputs correspond by position.

    A node matches one of the same operator on matching operands, or else one of the same name or location.
    The result is a guess: a rewrite may give a matched tensor another meaning.
    """
    matches = dict(zip(before.inputs, after.inputs, strict=True))
    candidates = defaultdict(list)
    for node in _iter_computing_nodes(after):
        for key in _iter_keys(after, node, None):
            candidates[key].append(node)
    used_outputs: set[tuple[str, ...]] = set()
    for node in _iter_computing_nodes(before):
        for key in _iter_keys(before, node, matches):
            if unused := [other for other in candidates.get(key, ()) if other.outputs not in used_outputs]:
                best = max(unused, key=lambda other: _rate_similarity(before, node, after, other))
                matches.update(zip(node.outputs, best.outputs, strict=True))
                used_outputs.add(best.outputs)
                break
    return {
        name: other
        for name, other in matches.items()
        if can_expose(before.tensors[name]) and can_expose(after.tensors[other])
    }


def _iter_computing_nodes(block: Block) -> Iterator[Node]:
    nodes = (block.nodes[index] for index in compute_execution_order(block))
    return (node for node in nodes if node.outputs and not node.is_constant)


def _iter_keys(block: Block, node: Node, renaming: Mapping[str, str] | None) -> Iterator[Hashable]:
    """Strongest first."""
    types = tuple(block.tensors[name].type for name in node.outputs)
    operands = [name for name in node.inputs if block.tensors[name].payload is None]
    yield node.op, types, tuple(operands if renaming is None else map(renaming.get, operands))
    if not node.outputs[0].startswith("%"):  # MLIR numbers its values anew
        yield node.outputs, types
    if node.location:
        yield node.location, node.op, types


def _rate_similarity(block: Block, node: Node, other_block: Block, other: Node) -> tuple[int, bool, bool]:
    pairs = zip(node.inputs, other.inputs, strict=False)
    equal_count = sum(block.tensors[name] == other_block.tensors[other_name] for name, other_name in pairs)
    return equal_count, node.attrs == other.attrs, node.outputs == other.outputs
