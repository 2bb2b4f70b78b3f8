"""Transformations that remove nodes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from workers.dtypes import I4, SHAPE
from workers.formats.embedding import make_zeros
from workers.graph import Block, Graph, Node
from workers.graph.transforms import create_unique_name, extract_subgraph
from workers.ops.signature import get_input_operands
from workers.reduction.candidate import Candidate, create_constant
from workers.values import Value


def keep_nodes(candidate: Candidate, values: Mapping[str, Value], kept: Collection[Node]) -> Candidate | None:
    """The outputs of the other nodes become inputs with their `values`. None if no output would remain.

    A cut tensor becomes a constant instead if it is a parameter, or was computed from constants alone.
    """
    main, kept = candidate.graph.main, set(kept)
    nodes = [node for node in main.nodes if node.is_constant or node in kept]
    removed = (name for node in candidate.nodes if node not in kept for name in node.outputs)
    cut = {name for name in removed if main.tensors[name].variable is None}
    consumed = {name for node in nodes for name in node.inputs}
    outputs = [
        name
        for node in candidate.nodes
        for name in node.outputs
        if node in kept and main.tensors[name].variable is None
        if name not in consumed or name in main.outputs
    ]
    if not outputs:
        return None
    graph = extract_subgraph(replace(candidate.graph, main=replace(main, nodes=tuple(nodes))), outputs, cut)
    embedded = _find_foldable_tensors(main) | {
        name
        for node in kept
        for operand, name in get_input_operands(node)
        if (operand.parameter and not node.bodies) or main.tensors[name].type.dtype in (SHAPE, I4)
    }
    constants = {
        name: create_constant(name, main.tensors[name].type, values[name])
        for name in graph.main.inputs
        if name in cut and name in embedded
    }
    inputs = {
        name: values[name] if name in cut else candidate.inputs[name]
        for name in graph.main.inputs
        if name not in constants
    }
    block = replace(
        graph.main,
        nodes=(*(node for node, _ in constants.values()), *graph.main.nodes),
        tensors={**graph.main.tensors, **{name: tensor for name, (_, tensor) in constants.items()}},
        inputs=tuple(inputs),
    )
    return Candidate(replace(graph, main=block), inputs)


def find_neighborhood(candidate: Candidate, center: Node, upstream: int, downstream: int) -> set[Node]:
    """`center`, with the nodes up to `upstream` edges before it and up to `downstream` edges after it."""
    ancestors, descendants = {center}, {center}
    for _ in range(upstream):
        names = {name for node in ancestors for name in node.inputs}
        ancestors.update(node for node in candidate.nodes if not names.isdisjoint(node.outputs))
    for _ in range(downstream):
        names = {name for node in descendants for name in node.outputs}
        descendants.update(node for node in candidate.nodes if not names.isdisjoint(node.inputs))
    return ancestors | descendants


def iter_output_removals(candidate: Candidate) -> Iterator[Candidate]:
    outputs = candidate.graph.main.outputs
    for index in range(len(outputs)) if len(outputs) > 1 else ():
        yield _prune_candidate(candidate, (*outputs[:index], *outputs[index + 1 :]))


def iter_bypasses(candidate: Candidate) -> Iterator[Candidate]:
    """Replaces a node, in any block, by one of its operands that has the type of its output."""
    for block in candidate.blocks:
        for node in block.nodes:
            if len(node.outputs) != 1 or block.tensors[output := node.outputs[0]].variable is not None:
                continue
            for name in dict.fromkeys(node.inputs):
                tensor = block.tensors[name]
                # Some implementations reject a block that returns its input, or one tensor twice.
                is_returnable = name not in (*block.inputs, *block.outputs) or output not in block.outputs
                if tensor.type == block.tensors[output].type and tensor.variable is None and is_returnable:
                    remaining = replace(block, nodes=tuple(each for each in block.nodes if each is not node))
                    yield _prune_candidate(
                        candidate.replace_block(block, _rename_tensors(remaining, {output: name}))
                    )
                    break


def iter_inlinings(candidate: Candidate) -> Iterator[Candidate]:
    """Replaces COND_IF by one branch, or WHILE_LOOP by one iteration of its body or of its condition."""
    main = candidate.graph.main
    for index, node in enumerate(main.nodes):
        for body in (candidate.graph.bodies[name] for name in node.bodies):
            arguments = node.inputs[1:] if node.op == "COND_IF" else node.inputs
            names = dict(zip(body.inputs, arguments, strict=True))
            for name in [name for name in body.tensors if name not in names]:
                names[name] = create_unique_name(name, main.tensors, names.values())
            inlined = _rename_tensors(body, names)
            nodes = (*main.nodes[:index], *inlined.nodes, *main.nodes[index + 1 :])
            block = replace(main, nodes=nodes, tensors={**inlined.tensors, **main.tensors})
            if body is candidate.graph.bodies.get(node.attrs.get("cond_graph", "")):
                block = replace(block, outputs=inlined.outputs)
            else:
                block = _rename_tensors(block, dict(zip(node.outputs, inlined.outputs, strict=True)))
            if outputs := tuple(name for name in dict.fromkeys(block.outputs) if name not in main.inputs):
                yield _prune_candidate(candidate.replace_block(main, block), outputs)


def iter_constant_bodies(candidate: Candidate) -> Iterator[Candidate]:
    """Replaces a body by one that returns zeros. Conditions come first, since a false one ends any loop."""
    conditions = {node.attrs.get("cond_graph") for block in candidate.blocks for node in block.nodes}
    for _, body in sorted(candidate.graph.bodies.items(), key=lambda item: item[0] not in conditions):
        tensors, nodes = {name: body.tensors[name] for name in body.inputs}, []
        for output in body.outputs:
            name, type = create_unique_name(output, tensors), body.tensors[output].type
            node, tensors[name] = create_constant(name, type, make_zeros(type))
            nodes.append(node)
        block = Block(body.name, tuple(nodes), tensors, body.inputs, tuple(node.outputs[0] for node in nodes))
        yield _prune_candidate(candidate.replace_block(body, block))


def _find_foldable_tensors(block: Block) -> set[str]:
    foldable: set[str] = set()
    for node in block.nodes:
        if foldable.issuperset(node.inputs):
            foldable.update(name for name in node.outputs if block.tensors[name].variable is None)
    return foldable


def _rename_tensors(block: Block, names: Mapping[str, str]) -> Block:
    """If a new name is declared already, that declaration stays."""

    def rename_all(old_names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old_names)

    nodes = (replace(n, inputs=rename_all(n.inputs), outputs=rename_all(n.outputs)) for n in block.nodes)
    tensors = {names[name]: tensor for name, tensor in block.tensors.items() if name in names}
    tensors |= {name: tensor for name, tensor in block.tensors.items() if name not in names}
    return Block(block.name, tuple(nodes), tensors, rename_all(block.inputs), rename_all(block.outputs))


def _prune_candidate(candidate: Candidate, outputs: tuple[str, ...] | None = None) -> Candidate:
    """Removes the nodes, inputs and bodies that no output depends on."""
    graph = candidate.graph
    bodies = {}
    for name, body in graph.bodies.items():
        variables = [each for each, tensor in body.tensors.items() if tensor.variable is not None]
        pruned = extract_subgraph(Graph(graph.version, body, graph.bodies), [*body.outputs, *variables]).main
        tensors = {**{each: body.tensors[each] for each in body.inputs}, **pruned.tensors}
        bodies[name] = replace(body, nodes=pruned.nodes, tensors=tensors)
    graph = extract_subgraph(replace(graph, bodies=bodies), outputs or graph.main.outputs)
    return Candidate(graph, {name: candidate.inputs[name] for name in graph.main.inputs})
