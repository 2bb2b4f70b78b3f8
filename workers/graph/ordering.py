"""Sorts the nodes of a block topologically."""

from graphlib import CycleError, TopologicalSorter
from itertools import filterfalse

from workers.errors import Malformed
from workers.graph import Block


def compute_execution_order(block: Block) -> list[int]:
    """File order if it is topological. Accesses to a variable always keep their file order."""
    dependencies = _find_dependencies(block)
    if all(max(predecessors) < index for index, predecessors in enumerate(dependencies) if predecessors):
        return list(range(len(dependencies)))
    try:
        return list(TopologicalSorter(dict(enumerate(dependencies))).static_order())
    except CycleError as cycle:
        nodes = " -> ".join(f"{block.nodes[index].op} (node {index})" for index in cycle.args[1][:8])
        raise Malformed(f'block "{block.name}": operators form a cycle: {nodes}') from None


def _find_dependencies(block: Block) -> list[list[int]]:
    producers = _find_producers(block)
    dependencies = [[producers[name] for name in node.inputs if name in producers] for node in block.nodes]
    last_access: dict[str, int] = {}
    for index, node in enumerate(block.nodes if block.has_variables else ()):
        # A body may use any variable.
        accessed = block.tensors if node.bodies else (*node.inputs, *node.outputs)
        for variable in {block.tensors[name].variable for name in accessed}:
            if variable is not None:
                dependencies[index] += [last_access[variable]] if variable in last_access else []
                last_access[variable] = index
    return dependencies


def _find_producers(block: Block) -> dict[str, int]:
    producers: dict[str, int] = {}
    inputs = set(block.inputs)
    for index, node in enumerate(block.nodes):
        for name in node.outputs:
            if block.tensors[name].variable is not None:
                continue
            # Lazily generated constants are inputs of the block as well.
            if name in producers or (name in inputs and not node.is_constant):
                raise Malformed(f'block "{block.name}": tensor "{name}" is given a value twice')
            producers[name] = index
    used = (*block.inputs, *block.outputs, *[name for node in block.nodes for name in node.inputs])
    for name in filterfalse(producers.__contains__, used):
        if name not in block.tensors:
            raise Malformed(f'block "{block.name}": tensor "{name}" is not declared')
        if name not in inputs and block.tensors[name].variable is None:
            raise Malformed(f'block "{block.name}": nothing gives tensor "{name}" a value')
    return producers
