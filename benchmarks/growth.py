"""Whole commands on a small input and on one ten times its size. Cost is linear up to a ratio of 10.

python -m benchmarks.growth [COMMAND...] [--scale FACTOR]
"""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from benchmarks.graph_size import INPUT_TYPE, build_graph
from benchmarks.reports import write_history
from benchmarks.sweep_config import write_sweep_config
from benchmarks.timing import time_pipeline
from workers.builder import GraphBuilder
from workers.formats.graph_file import write_graph
from workers.graph import Graph
from workers.interpreter import execute_graph
from workers.values import Value

type Arguments = list[str | Path]


def write_chain(node_count: int, path: Path) -> Path:
    write_graph(build_graph(node_count, is_chain=True, returns_all=False), path)
    return path


def prepare_compare(node_count: int, directory: Path) -> Arguments:
    return ["compare", *(write_chain(node_count, directory / name) for name in ("before.tosa", "after.tosa"))]


def run_with_faulty_sigmoid(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """The implementation for `reduce`."""
    faulty_names = {name for node in graph.main.nodes if node.op == "SIGMOID" for name in node.outputs}
    outputs = execute_graph(graph, inputs)
    return {name: np.asarray(value) + (name in faulty_names) for name, value in outputs.items()}


def prepare_reduce(node_count: int, directory: Path) -> Arguments:
    builder = GraphBuilder()
    name = builder.add_input(INPUT_TYPE, "x")
    for _ in range(node_count - 1):
        name = builder.add_node("TANH", name)
    write_graph(builder.build(builder.add_node("SIGMOID", name)), path := directory / "chain.tosa")
    return [
        "reduce",
        path,
        "--callable",
        "benchmarks.growth:run_with_faulty_sigmoid",
        "--out",
        directory / "out",
    ]


def prepare_history(run_count: int, directory: Path) -> Arguments:
    write_history(directory / "runs", run_count)
    return ["history", directory / "runs", "--html", directory / "history.html"]


def prepare_generate(test_count: int, directory: Path) -> Arguments:
    return ["generate", "--config", write_sweep_config(directory, test_count), "--out", directory / "tree"]


def prepare_export(test_count: int, directory: Path) -> Arguments:
    time_pipeline(*prepare_generate(test_count, directory))
    return ["export", "--tree", directory / "tree", "--out", directory / "out"]


def prepare_mlir(node_count: int, directory: Path) -> Arguments:
    return ["explain", write_chain(node_count, directory / "chain.mlir")]


# The unit of each input, the size of the small one, and what writes it.
COMMANDS: dict[str, tuple[str, int, Callable[[int, Path], Arguments]]] = {
    "compare": ("nodes", 100, prepare_compare),
    "reduce": ("nodes", 200, prepare_reduce),
    "history": ("runs", 10, prepare_history),
    "export": ("tests", 400, prepare_export),
    "generate": ("tests", 400, prepare_generate),
    "mlir": ("nodes", 1000, prepare_mlir),
}


def measure_seconds(prepare: Callable[[int, Path], Arguments], size: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = prepare(size, Path(scratch))
        return time_pipeline(*arguments, max_exit_code=int(arguments[0] == "history"))  # it finds regressions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commands", nargs="*", choices=list(COMMANDS), metavar="COMMAND", help=", ".join(COMMANDS)
    )
    parser.add_argument("--scale", type=float, default=1.0, help="of both inputs")
    args = parser.parse_args()
    print("| Command | Small input | Wall time | Ten times the input | Ratio |\n|---|---|---:|---:|---:|")
    for name in args.commands or COMMANDS:
        unit, size, prepare = COMMANDS[name]
        size = max(round(size * args.scale), 2)
        small, large = (measure_seconds(prepare, each) for each in (size, 10 * size))
        print(
            f"| {name} | {size:,} {unit} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
