"""Splits the nodes of a graph into groups, each of which is exposed in one call of the implementation."""

import resource
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from workers.dtypes import DType
from workers.formats.loaded_test import LoadedTest, replace_graph
from workers.graph import Graph, Node, TensorType
from workers.graph.exposure import ExposedGraph, can_expose, expose_intermediates
from workers.interpreter import ExecutionPlan

MAX_EXPOSED_BYTES = 512 * 2**20


@dataclass(frozen=True)
class ExposureGroup:
    """Consecutive nodes of the main block. Their operands are exposed too, so that each can be compared."""

    graph: Graph
    nodes: tuple[Node, ...]
    is_whole_graph: bool = False
    include_bodies: bool = True
    dtypes: Collection[DType] | None = None  # only tensors of these types are exposed

    def list_outputs(self) -> list[str]:
        return [name for node in self.nodes for name in node.outputs if self._is_exposed(name)]

    def expose(self) -> ExposedGraph:
        names = {
            name for node in self.nodes for name in (*node.inputs, *node.outputs) if self._is_exposed(name)
        }
        return expose_intermediates(self.graph, names, include_bodies=self.include_bodies)

    def simplify(self) -> ExposureGroup:
        """With control flow unchanged, and only the types that the graph's own inputs and outputs have."""
        main = self.graph.main
        dtypes = {main.tensors[name].type.dtype for name in (*main.inputs, *main.outputs)}
        return replace(self, include_bodies=False, dtypes=dtypes)

    def split(self, node_count: int) -> list[ExposureGroup]:
        return [
            ExposureGroup(self.graph, self.nodes[start : start + node_count], include_bodies=False)
            for start in range(0, len(self.nodes), node_count)
        ]

    def _is_exposed(self, name: str) -> bool:
        tensor = self.graph.main.tensors[name]
        return can_expose(tensor) and (self.dtypes is None or tensor.type.dtype in self.dtypes)


def plan_exposure_groups(plan: ExecutionPlan) -> list[ExposureGroup]:
    """As few as the memory limit allows. None for a graph that has no intermediates."""
    graph = plan.graph
    nodes = tuple(step.node for step in plan.main.steps if not step.node.is_constant)
    whole = ExposureGroup(graph, nodes, is_whole_graph=True)
    if not plan.bodies and set(whole.list_outputs()) <= set(graph.main.outputs):
        return []
    groups = [ExposureGroup(graph, group) for group in _group_by_size(graph, nodes)]
    if len(groups) > 1:
        return groups
    return [whole] if whole.expose().graph.main.outputs != graph.main.outputs else []


def iter_exposed_tests(test: LoadedTest, plan: ExecutionPlan) -> Iterator[LoadedTest]:
    """The tests that per-node verification runs first, and that `export` therefore writes."""
    return (replace_graph(test, group.expose().graph) for group in plan_exposure_groups(plan))


def _group_by_size(graph: Graph, nodes: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
    process_limit = resource.getrlimit(resource.RLIMIT_DATA)[0]  # set by `cluster.test_memory_gb`
    limit = (
        MAX_EXPOSED_BYTES
        if process_limit == resource.RLIM_INFINITY
        else min(MAX_EXPOSED_BYTES, process_limit // 8)
    )
    start = byte_count = 0
    for index, node in enumerate(nodes):
        node_bytes = sum(_count_bytes(graph.main.tensors[name].type) for name in node.outputs)
        if index > start and byte_count + node_bytes > limit:
            yield nodes[start:index]
            start, byte_count = index, 0
        byte_count += node_bytes
    yield nodes[start:]


def _count_bytes(type: TensorType) -> int:
    return type.size * type.dtype.storage.itemsize
