"""The figures of docs/fuzzing.md: speed and coverage of fuzz.yaml, and the planted faults that it finds.

python -m benchmarks.fuzzing [--seed N] [--tree DIR]

With --tree, it also counts the faults that the tests of that tree find.
"""

import argparse
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from benchmarks.planted_faults import FAULTS, get_fault
from pipeline.config import load_config
from pipeline.discovery import discover_tests
from workers.errors import Malformed, Unsupported
from workers.formats.reader import load_test
from workers.generation import list_legal_triples, plan_sweep
from workers.generation.fuzzing.graphs import generate_graph
from workers.generation.fuzzing.options import parse_test_id
from workers.graph import Graph
from workers.job import Case, ImplementationSettings, Job, TreeCase
from workers.result import FAILING_STATUSES, Result, Status
from workers.runner.metadata import list_triples
from workers.runner.verify import verify_test

RANDOM_FAULT_COUNT = 100

type Tests = Sequence[tuple[Case, Graph]]


def measure_generation(seed: int) -> Tests:
    cases = [case for case, _ in plan_sweep(replace(load_config("fuzz.yaml").sweeps[0], seed=seed))]
    start = time.process_time()
    graphs = [generate_graph(*parsed).graph for case in cases if (parsed := parse_test_id(case.test_id))]
    print(f"{len(graphs):,} graphs, {len(graphs) / (time.process_time() - start):.0f} per CPU second")
    legal = set(list_legal_triples(cases[0].test_id))
    covered = legal & {triple for graph in graphs for triple in list_triples(graph)}
    legal_pairs, pairs = ({triple.partition(":")[0] for triple in each} for each in (legal, covered))
    print(f"{len(pairs):,} of {len(legal_pairs):,} pairs, {len(covered):,} of {len(legal):,} triples")
    return list(zip(cases, graphs, strict=True))


def load_tree(tree: str) -> Tests:
    tests = []
    for case, _, _ in discover_tests(load_config(trees=[tree])):
        assert isinstance(case, TreeCase)
        with suppress(Malformed, Unsupported):
            tests.append((case, load_test(Path(case.path), Path(case.root)).graph))
    return tests


def find_fault(name: str, tests: Iterable[tuple[Case, Graph]]) -> Result | None:
    """The first failing row. A test without the fault's two operators cannot fail, so it is not run."""
    job = Job(implementation=ImplementationSettings(callable=f"benchmarks.planted_faults:{name}"))
    for case, graph in tests:
        if any(map(get_fault(name).list_edges, (graph.main, *graph.bodies.values()))):
            row = verify_test(case, job)
            if row.status is Status.CRASHED and not get_fault(name).is_crash:
                raise SystemExit(f"{name} must not crash, but does on {row.test_id}: {row.message}")
            if row.status in FAILING_STATUSES:
                return row
    return None


def count_found_faults(label: str, names: Iterable[str], tests: Tests) -> None:
    rows = {name: find_fault(name, tests) for name in names}
    for name, row in rows.items():
        print(f"  {name:45}", f"{row.status:8} {row.rule or '':24} {row.test_id}" if row else "missed")
    print(f"{label}: {len(tests):,} tests find {sum(map(bool, rows.values()))} of {len(rows)} faults")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=load_config("fuzz.yaml").sweeps[0].seed)
    parser.add_argument("--tree")
    args = parser.parse_args()
    tests = measure_generation(args.seed)
    count_found_faults("fuzz.yaml", FAULTS, tests)
    count_found_faults("fuzz.yaml", [f"random_{index}" for index in range(RANDOM_FAULT_COUNT)], tests)
    if args.tree:
        count_found_faults(args.tree, FAULTS, load_tree(args.tree))


if __name__ == "__main__":
    main()
