"""The figures of docs/reduce.md: each planted fault is reduced from a random graph of 100 or more nodes.

python -m benchmarks.reduction [--seed N] [--fault GLOB] [--out DIR]
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from benchmarks.fuzzing import find_fault
from benchmarks.planted_faults import FAULTS
from pipeline.config import create_job, load_config
from pipeline.driver.executors import create_executor
from pipeline.driver.reduction.single_test import Reduction, reduce_test
from pipeline.reports.bug_report import describe_operators
from workers.generation import find_random_case
from workers.generation.fuzzing.graphs import generate_graph
from workers.generation.fuzzing.options import FuzzOptions
from workers.graph import Graph
from workers.job import Case
from workers.reduction.search import SMALL_NODE_COUNT, SMALL_TENSOR_SIZE
from workers.values import Value

MIN_NODE_COUNT = 100  # without constants
MAX_GRAPH_COUNT = 1500
MAX_CALL_COUNT = 200
CALL_LOG_VARIABLE = "REDUCTION_CALL_LOG"  # a file that grows by one byte for each call


def __getattr__(name: str) -> Callable[[Graph, Mapping[str, Value]], dict[str, Value]]:
    """A planted fault as an implementation that counts its calls."""
    if name not in FAULTS:
        raise AttributeError(name)

    def run_graph(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
        with Path(os.environ[CALL_LOG_VARIABLE]).open("ab") as log:
            log.write(b".")
        return FAULTS[name](graph, inputs)

    return run_graph


def count_nodes(graph: Graph) -> int:
    return sum(not node.is_constant for block in (graph.main, *graph.bodies.values()) for node in block.nodes)


@cache
def generate_network(options: FuzzOptions, index: int) -> Graph:
    return generate_graph(options, index).graph


def iter_networks(seed: int) -> Iterator[tuple[Case, Graph]]:
    options = FuzzOptions(seed, 240, 300)
    for index in range(MAX_GRAPH_COUNT):
        graph, case = generate_network(options, index), find_random_case(f"{options.format_prefix()}{index}")
        if case and count_nodes(graph) >= MIN_NODE_COUNT:
            yield case, graph


def measure_reductions(seed: int, names: list[str], directory: Path) -> None:
    log = directory / "calls.log"
    os.environ[CALL_LOG_VARIABLE] = str(log)
    call_counts, success_count = [], 0
    print(f"{'fault':44} nodes  after  elements  calls  reduced graph")
    with create_executor(load_config()) as executor:
        for name in names:
            if not (row := find_fault(name, iter_networks(seed))) or not (
                case := find_random_case(row.test_id)
            ):
                print(f"{name:44} no network fails")
                continue
            log.write_bytes(b"")
            job = create_job(load_config(callable=f"benchmarks.reduction:{name}"))
            report = reduce_test(Reduction(executor, job, case, directory / name))
            graph, call_count = report.test.graph, log.stat().st_size
            size = max(
                t.type.size for block in (graph.main, *graph.bodies.values()) for t in block.tensors.values()
            )
            is_small = count_nodes(graph) <= SMALL_NODE_COUNT and size <= SMALL_TENSOR_SIZE
            success_count += is_small and call_count <= MAX_CALL_COUNT
            call_counts.append(call_count)
            print(
                f"{name:44} {count_nodes(report.original):5} {count_nodes(graph):6} {size:9} {call_count:6}",
                f" {report.row.status}: {describe_operators(graph)}",
                flush=True,
            )
    median, maximum = statistics.median(call_counts or [0]), max(call_counts, default=0)
    print(f"{success_count} of {len(names)} within the limits; calls: median {median}, max {maximum}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fault", default="*")
    parser.add_argument("--out", type=Path, help="keep the reduced tests in this new directory")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = (args.out or Path(scratch, "reduced")).absolute()
        directory.mkdir()
        measure_reductions(args.seed, [name for name in FAULTS if fnmatchcase(name, args.fault)], directory)


if __name__ == "__main__":
    main()
