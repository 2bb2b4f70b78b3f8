"""Functions from graph to graph. They take a graph that has passed validation."""

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import replace

from workers.graph.model import Block, Graph, Tensor


def extract_subgraph(graph: Graph, outputs: Sequence[str], cut: Collection[str] = ()) -> Graph:
    """The nodes of the main block that compute `outputs`. Tensors in `cut` become inputs if they are used.

    A node that writes a variable is kept if any kept node can read that variable.
    """
    main = graph.main
    producers: dict[str, list[int]] = {}
    for index, node in enumerate(main.nodes):
        for name in node.outputs:
            producers.setdefault(name, []).append(index)
    variables = [name for name, tensor in main.tensors.items() if tensor.variable is not None]
    used: dict[str, None] = {}
    kept_indices: set[int] = set()
    pending = list(outputs)
    while pending:
        if (name := pending.pop()) in used:
            continue
        used[name] = None
        for index in () if name in cut else producers.get(name, ()):
            kept_indices.add(index)
            pending += [*main.nodes[index].inputs, *(variables if main.nodes[index].bodies else ())]
    nodes = tuple(main.nodes[index] for index in sorted(kept_indices))
    computed = {name for node in nodes for name in node.outputs}
    # One output of a kept node may be in `cut`. The node still computes it.
    cut_inputs = [name for name in main.tensors if name in cut and name in used and name not in computed]
    inputs = tuple(dict.fromkeys([*(name for name in main.inputs if name in used), *cut_inputs]))
    tensors = {name: tensor for name, tensor in main.tensors.items() if name in used or name in computed}
    tensors |= {name: Tensor(tensors[name].type) for name in cut_inputs}
    block = Block(main.name, nodes, tensors, inputs, tuple(outputs))
    return replace(
        graph, main=block, bodies={name: graph.bodies[name] for name in iter_called_bodies(graph, block)}
    )


def iter_called_bodies(graph: Graph, block: Block) -> Iterator[str]:
    """The bodies that a block can reach, each once."""
    seen: set[str] = set()
    pending = [block]
    while pending:
        for name in pending.pop().called_bodies:
            if name not in seen:
                seen.add(name)
                pending.append(graph.bodies[name])
                yield name


def create_unique_name(name: str, *existing: Container[str]) -> str:
    while any(name in names for names in existing):
        name += "_"
    return name
