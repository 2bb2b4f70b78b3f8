"""A graph's limits. A test past one of them is `malformed` before anything of that size is allocated."""

from workers.errors import Malformed
from workers.graph import Graph

MAX_TENSOR_ELEMENTS = 2**30
MAX_RANK = 64
MAX_GRAPH_NESTING = 64


def check_tensor_sizes(graph: Graph, source: str) -> None:
    for block in (graph.main, *graph.bodies.values()):
        for name, tensor in block.tensors.items():
            if abs(tensor.type.size) > MAX_TENSOR_ELEMENTS:
                raise Malformed(
                    f'{source}: tensor "{name}" is declared as {tensor.type}, '
                    f"past the limit of {MAX_TENSOR_ELEMENTS:,} elements"
                )
