"""How the cost of verifying a graph grows with its nodes and outputs.

python -m benchmarks.graph_size
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_cpu_seconds
from workers.builder import GraphBuilder
from workers.dtypes import F32
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.graph import Graph, TensorType
from workers.job import ImplementationSettings, Job, TreeCase
from workers.result import Status
from workers.runner.verify import verify_test

NODE_COUNTS = (300, 3000)
INPUT_TYPE = TensorType(F32, (16,))


def build_graph(node_count: int, is_chain: bool, returns_all: bool) -> Graph:
    builder = GraphBuilder()
    names = [builder.add_input(INPUT_TYPE, "x")]
    for _ in range(node_count):
        names.append(builder.add_node("TANH", names[-1 if is_chain else 0]))
    return builder.build(*(names[1:] if returns_all else names[-1:]))


SHAPES: dict[str, Callable[[int], Graph]] = {
    "Independent nodes, each an output": partial(build_graph, is_chain=False, returns_all=True),
    "A chain, each node an output": partial(build_graph, is_chain=True, returns_all=True),
    "A chain with one output, exposed": partial(build_graph, is_chain=True, returns_all=False),
}


def measure_verification(graph: Graph, directory: Path) -> float:
    """CPU seconds from the test's files to its row, with the reference as the implementation."""
    write_test(create_test("t", graph, {"x": np.linspace(-2, 2, 16, dtype=np.float32)}), directory)
    job = Job(implementation=ImplementationSettings(callable="workers.interpreter:execute_graph"))

    def verify() -> None:
        row = verify_test(TreeCase("t", str(directory), str(directory)), job)
        if row.status is not Status.PASS or row.checked_nodes != row.total_nodes:
            raise AssertionError(
                f"{row.status}, {row.checked_nodes} of {row.total_nodes} nodes: {row.message}"
            )

    return measure_cpu_seconds(verify, 2)


def main() -> None:
    print(
        f"| Graph | {' | '.join(f'{count:,} nodes' for count in NODE_COUNTS)} | Ratio |\n|---|---:|---:|---:|"
    )
    for label, build in SHAPES.items():
        with tempfile.TemporaryDirectory() as directory:
            small, large = (
                measure_verification(build(count), Path(directory, str(count))) for count in NODE_COUNTS
            )
        print(f"| {label} | {small:.3f} s | {large:.2f} s | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
