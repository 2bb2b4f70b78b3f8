"""Closes the bodies of control flow over the outer tensors that they use, as MLIR allows.

Constants and variables are declared again in the body. Computed tensors become further operands.
"""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import NamedTuple

from workers.errors import Unsupported
from workers.graph import Block, Graph, Node, Tensor

CONTROL_FLOW = ("COND_IF", "WHILE_LOOP")


class _OuterTensor(NamedTuple):
    tensor: Tensor
    constant: Node | None  # its producer, if it has a payload

    @property
    def is_operand(self) -> bool:
        return self.constant is None and self.tensor.variable is None


type Scope = Mapping[str, _OuterTensor]


def remove_captures(graph: Graph, source: str) -> Graph:
    if not any(map(_find_undeclared, graph.bodies.values())):
        return graph
    remover = _CaptureRemover(dict(graph.bodies), source)
    return Graph(graph.version, remover.close_calls(graph.main, {}), remover.bodies)


def _find_undeclared(block: Block) -> list[str]:
    used = (*(name for node in block.nodes for name in node.inputs), *block.outputs)
    return [name for name in dict.fromkeys(used) if name not in block.tensors]


def _make_unique_name(name: str, *used_names: Container[str]) -> str:
    while any(name in names for names in used_names):
        name += "'"
    return name


class _CaptureRemover:
    def __init__(self, bodies: dict[str, Block], source: str) -> None:
        self.bodies, self.source = bodies, source
        self.visited: set[str] = set()

    def close_calls(self, block: Block, outer: Scope) -> Block:
        """The block, with operands added to its control flow. It may now use more of `outer` itself."""
        constants = {name: node for node in block.nodes if node.is_constant for name in node.outputs}
        scope = dict(outer)
        for name, tensor in block.tensors.items():
            scope[name] = _OuterTensor(tensor, constants.get(name) if tensor.payload else None)
        tensors = dict(block.tensors)
        nodes = [self.close_call(n, scope, tensors) if n.op in CONTROL_FLOW else n for n in block.nodes]
        return replace(block, nodes=tuple(nodes), tensors=tensors)

    def close_call(self, node: Node, scope: Scope, tensors: dict[str, Tensor]) -> Node:
        bodies = {}
        for name in dict.fromkeys(node.attrs.values()):
            if name in self.visited:
                raise Unsupported(f'{self.source}: bodies use outer tensors, and "{name}" has two callers')
            self.visited.add(name)
            bodies[name] = self.close_calls(self.bodies[name], scope)
        used = [name for body in bodies.values() for name in _find_undeclared(body) if name in scope]
        operands = tuple(name for name in dict.fromkeys(used) if scope[name].is_operand)
        for name, body in bodies.items():
            self.bodies[name] = _close_body(body, scope, operands, name == node.attrs.get("body_graph"))
        outputs = list(node.outputs)
        for name in operands if node.op == "WHILE_LOOP" else ():
            outputs.append(_make_unique_name(name, scope, tensors))
            tensors[outputs[-1]] = Tensor(scope[name].tensor.type)
        return replace(node, inputs=(*node.inputs, *operands), outputs=tuple(outputs))


def _close_body(body: Block, scope: Scope, operands: tuple[str, ...], is_loop: bool) -> Block:
    tensors, nodes, inputs, outputs = dict(body.tensors), list(body.nodes), [*body.inputs], [*body.outputs]
    for name in _find_undeclared(body):
        if name in scope and not scope[name].is_operand:
            tensors[name], constant = scope[name]
            nodes[:0] = [constant] if constant else []  # Arm's model needs it before its use
    for name in operands:
        tensor = Tensor(scope[name].tensor.type)
        inputs.append(_make_unique_name(name, tensors, scope) if name in body.tensors else name)
        tensors[inputs[-1]] = tensor
        if is_loop:  # passed to the next iteration
            outputs.append(_make_unique_name(name, tensors, scope))
            tensors[outputs[-1]] = tensor
            nodes.append(Node("IDENTITY", (inputs[-1],), (outputs[-1],), {}))
    return Block(body.name, tuple(nodes), tensors, tuple(inputs), tuple(outputs))
