"""Rewrites a graph so that it also returns its intermediate tensors, including those inside control flow."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from workers.dtypes import SHAPE
from workers.graph.model import Block, Graph, Node, Tensor, TensorType
from workers.graph.transforms import create_unique_name

MAX_TENSOR_LIST_LENGTH = 64  # of a control-flow operator, at level 8K


class TensorKey(NamedTuple):
    body: str | None  # None for the main block
    name: str


class ExposedGraph(NamedTuple):
    graph: Graph
    output_keys: Mapping[str, TensorKey]  # for each output of `graph`, the original tensor that it equals


class _Exposed(NamedTuple):
    """A tensor of a rewritten block, and the original tensor that it equals."""

    name: str
    type: TensorType
    key: TensorKey


def can_expose(tensor: Tensor) -> bool:
    return tensor.variable is None and tensor.type.dtype is not SHAPE


def expose_intermediates(
    graph: Graph,
    names: Collection[str] | None = None,
    *,
    include_bodies: bool = True,
    body_keys: Collection[TensorKey] | None = None,
) -> ExposedGraph:
    """Appends the tensors `names` of the main block to its outputs; by default, all that a node computes.

    A control-flow node with an output in `names` also returns the tensors of its bodies: of the branch that
    it takes, or of its last iteration. The others are zero. A body with several callers is left as it is.
    `body_keys` selects among the tensors that bodies compute.
    """
    main = graph.main
    selected = set(_iter_computed_names(main) if names is None else names)
    rewriter = _BodyRewriter(graph, body_keys)
    if include_bodies and graph.version >= (1, 0):
        main, body_tensors = rewriter.rewrite_calls(main, selected)
    else:
        body_tensors = []
    selected_names = (name for name in _iter_computed_names(graph.main) if name in selected)
    keys = {name: TensorKey(None, name) for name in (*main.outputs, *selected_names)}
    keys |= {tensor.name: tensor.key for tensor in body_tensors}
    original_outputs = set(main.outputs)
    outputs = (*main.outputs, *(name for name in keys if name not in original_outputs))
    return ExposedGraph(Graph(graph.version, replace(main, outputs=outputs), rewriter.bodies), keys)


def _iter_computed_names(block: Block) -> Iterator[str]:
    outputs = (name for node in block.nodes if not node.is_constant for name in node.outputs)
    return (name for name in outputs if can_expose(block.tensors[name]))


class _BlockEditor:
    """Appends tensors and nodes to a block. New names are unique in the whole graph."""

    def __init__(self, block: Block, used_names: set[str]) -> None:
        self.block, self._used_names = block, used_names
        self.nodes, self._tensors = list(block.nodes), dict(block.tensors)

    def declare_tensor(self, name: str, tensor: Tensor) -> str:
        self._used_names.add(name := create_unique_name(name, self._used_names))
        self._tensors[name] = tensor
        return name

    def declare_like(self, exposed: _Exposed) -> str:
        return self.declare_tensor(f"{exposed.key.body}_{exposed.key.name}", Tensor(exposed.type))

    def create_zeros(self, type: TensorType) -> Node:
        payload = partial(np.zeros, type.shape, type.dtype.storage)
        return Node("CONST", (), (self.declare_tensor("zeros", Tensor(type, payload)),))

    def build(self, inputs: Collection[str] = (), outputs: Collection[str] = ()) -> Block:
        block = self.block
        return Block(
            block.name, tuple(self.nodes), self._tensors, (*block.inputs, *inputs), (*block.outputs, *outputs)
        )


class _BodyRewriter:
    def __init__(self, graph: Graph, keys: Collection[TensorKey] | None) -> None:
        self._keys = keys
        blocks = (graph.main, *graph.bodies.values())
        self.bodies = dict(graph.bodies)
        self._call_counts = Counter(name for block in blocks for node in block.nodes for name in node.bodies)
        self._used_names = {name for block in blocks for name in block.tensors}

    def rewrite_calls(self, block: Block, selected: Collection[str] | None) -> tuple[Block, list[_Exposed]]:
        """The block with further outputs on its control-flow nodes, and those outputs."""
        editor = _BlockEditor(block, self._used_names)
        editor.nodes, exposed = [], []
        for node in block.nodes:
            is_selected = selected is None or any(name in selected for name in node.outputs)
            if node.bodies and is_selected and all(self._call_counts[name] == 1 for name in node.bodies):
                capacity = max(MAX_TENSOR_LIST_LENGTH - len(node.outputs), 0)
                rewrite = self._rewrite_branches if node.op == "COND_IF" else self._rewrite_loop
                tensors = rewrite(node, capacity)
                zeros = [] if node.op == "COND_IF" else [editor.create_zeros(each.type) for each in tensors]
                tensors = [tensor._replace(name=editor.declare_like(tensor)) for tensor in tensors]
                inputs = (*node.inputs, *(constant.outputs[0] for constant in zeros))
                node = replace(node, inputs=inputs, outputs=(*node.outputs, *(each.name for each in tensors)))
                editor.nodes += zeros
                exposed += tensors
            editor.nodes.append(node)
        return editor.build(), exposed

    def _open_body(self, name: str) -> tuple[_BlockEditor, list[_Exposed]]:
        """An editor of the body, and the tensors that it computes and does not return."""
        original = self.bodies[name]
        block, nested = self.rewrite_calls(original, None)
        intermediates = [
            _Exposed(tensor, type, TensorKey(name, tensor))
            for tensor in _iter_computed_names(original)
            if tensor not in original.outputs and not (type := original.tensors[tensor].type).dtype.element
            if self._keys is None or TensorKey(name, tensor) in self._keys
        ]
        return _BlockEditor(block, self._used_names), intermediates + nested

    def _rewrite_branches(self, node: Node, capacity: int) -> list[_Exposed]:
        branches = {name: self._open_body(name) for name in node.bodies}
        exposed = [tensor for _, tensors in branches.values() for tensor in tensors[: capacity // 2]]
        for name, (editor, own_tensors) in branches.items():
            outputs = []
            for tensor in exposed:
                if tensor not in own_tensors:
                    editor.nodes.append(editor.create_zeros(tensor.type))
                outputs.append(tensor.name if tensor in own_tensors else editor.nodes[-1].outputs[0])
            self.bodies[name] = editor.build(outputs=outputs)
        return exposed

    def _rewrite_loop(self, node: Node, capacity: int) -> list[_Exposed]:
        """The loop also carries the inputs of its last iteration, which its nodes need as operands."""
        body_name, condition_name = node.attrs["body_graph"], node.attrs["cond_graph"]
        block = self.bodies[body_name]
        varying = [name for name, output in zip(block.inputs, block.outputs, strict=True) if name != output]
        if len(varying) > capacity or any(block.tensors[name].type.dtype.element for name in varying):
            return []
        body, intermediates = self._open_body(body_name)
        exposed = []
        for name in varying:
            tensor = _Exposed(name, block.tensors[name].type, TensorKey(body_name, name))
            exposed.append(tensor._replace(name=body.declare_like(tensor)))
            body.nodes.append(Node("IDENTITY", (name,), (exposed[-1].name,)))
        exposed = (exposed + intermediates)[:capacity]
        condition = _BlockEditor(self.bodies[condition_name], self._used_names)
        self.bodies[condition_name] = condition.build([condition.declare_like(each) for each in exposed])
        self.bodies[body_name] = body.build(
            [body.declare_like(each) for each in exposed], [each.name for each in exposed]
        )
        return exposed
