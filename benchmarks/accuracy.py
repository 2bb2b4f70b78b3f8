"""False alarms on conforming implementations, and the detection of planted faults, on whole networks.

python -m benchmarks.accuracy [--set NAME] [--network GLOB] [--parts conforming,faults]
python -m benchmarks.accuracy --parts resnet --resnet DIR

DIR holds the graphs that benchmarks/export_resnet18.py writes. Arm's model needs the `arm` extra.
"""

import argparse
import os
import resource
import shlex
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from benchmarks.timing import measure_cpu_seconds
from peer.arm_model import ArmModel
from peer.faults import FAULT_VARIABLE, Fault, iter_faults
from peer.networks import NETWORK_SETS, Network, create_random, generate_inputs
from peer.simulator import IMPLEMENTATIONS
from workers.formats.graph_file import read_graph
from workers.formats.loaded_test import create_test
from workers.formats.reader import load_test
from workers.formats.tensors import write_tensor
from workers.formats.writer import write_test
from workers.graph import Graph
from workers.job import ImplementationSettings, Job, TreeCase
from workers.result import Result, Status
from workers.runner.verify import verify_test

ARM_MODEL = "peer.arm_model:run_graph"
SIMULATORS = [f"peer.simulator:{name}" for name in IMPLEMENTATIONS]
# The others hold all products of a node in memory.
GEMM_SIMULATORS = [
    f"peer.simulator:{name}" for name, each in IMPLEMENTATIONS.items() if each.arithmetic.summation == "gemm"
]
FAULTY_IMPLEMENTATIONS = ("in_order", "fma", "pairwise")
FLAGGED_STATUSES = (Status.FAIL, Status.SUSPECT)


class FaultResult(NamedTuple):
    network: Network
    fault: Fault
    row: Result

    @property
    def is_flagged(self) -> bool:
        return self.row.status in FLAGGED_STATUSES

    @property
    def is_located(self) -> bool:
        return self.is_flagged and self.row.node == self.fault.tensor


@dataclass(frozen=True)
class AccuracyBenchmark:
    """Verifies tests in this process. It prints each unexpected result with a command that repeats it."""

    directory: Path
    has_final_outputs_only: bool = False  # as with stored results, so that no tensor can be exposed

    def write_case(self, graph: Graph, name: str, input_number: int) -> TreeCase:
        test_id = f"{name}_input{input_number}"
        write_test(
            create_test(test_id, graph, generate_inputs(graph, test_id)), self.directory / test_id, "binary"
        )
        return TreeCase(test_id, str(self.directory / test_id), str(self.directory))

    def iter_conforming_results(
        self, graph: Graph, name: str, input_count: int, callables: Sequence[str]
    ) -> Iterator[Result]:
        for input_number in range(input_count):
            case = self.write_case(graph, name, input_number)
            for callable_name in callables:
                row, command = self._verify(case, callable_name)
                if row.status is not Status.PASS:
                    print(f"false alarm: {row.status}: {row.message}\n  {command}", flush=True)
                yield row

    def iter_fault_results(self, network: Network, count: int) -> Iterator[FaultResult]:
        """`count` faults of each kind that applies, each on another input and implementation."""
        graph = network.build_graph()
        for input_number, implementation in zip(range(count), cycle(FAULTY_IMPLEMENTATIONS), strict=False):
            case = self.write_case(graph, network.name, input_number)
            inputs = generate_inputs(graph, case.test_id)
            for fault in iter_faults(graph, inputs, implementation, create_random(case.test_id)):
                os.environ[FAULT_VARIABLE] = str(fault)
                row, command = self._verify(case, "peer.faults:run_graph", f"_{fault.kind}")
                if not (result := FaultResult(network, fault, row)).is_located:
                    problem = f"named {row.node}" if result.is_flagged else f"missed: {row.status}"
                    print(f"{problem}: {FAULT_VARIABLE}={shlex.quote(str(fault))} {command}", flush=True)
                yield result

    def _verify(self, case: TreeCase, callable_name: str, suffix: str = "") -> tuple[Result, str]:
        settings, flag = ImplementationSettings(callable=callable_name), f"--callable {callable_name}"
        if self.has_final_outputs_only:
            results = self.directory / "results" / f"{callable_name.rpartition(':')[2]}{suffix}"
            _write_outputs(case, callable_name, results / case.test_id)
            settings, flag = ImplementationSettings(results=str(results)), f"--results {results}"
        return verify_test(
            case, Job(implementation=settings)
        ), f"python -m pipeline explain {case.path} {flag}"


def _write_outputs(case: TreeCase, callable_name: str, directory: Path) -> None:
    test = load_test(Path(case.path), Path(case.root))
    graph = test.graph
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in resolve_name(callable_name)(graph, generate_inputs(graph, case.test_id)).items():
        write_tensor(directory / test.output_files[name], value, graph.main.tensors[name].type, graph.version)


def print_false_alarms(title: str, rows: Sequence[Result]) -> None:
    checked, total = (
        sum(getattr(row, column) or 0 for row in rows) for column in ("checked_nodes", "total_nodes")
    )
    alarm_count = sum(row.status is not Status.PASS for row in rows)
    print(f"{title}: {alarm_count} false alarms in {len(rows)} runs; {checked:,} of {total:,} nodes checked")


def print_detection(
    title: str, results: Iterable[FaultResult], get_key: Callable[[FaultResult], str]
) -> None:
    groups = defaultdict(list)
    for result in results:
        groups[get_key(result)].append(result)
    print(f"\n| {title} | Faults | `fail` | `suspect` | Flagged | Of those, right node |\n|---|{'---:|' * 5}")
    for key, group in groups.items():
        failed, suspect = (sum(each.row.status is status for each in group) for status in FLAGGED_STATUSES)
        flagged, located = failed + suspect, sum(each.is_located for each in group)
        shares = f"{flagged / len(group):.1%} | {located / max(flagged, 1):.1%}"
        print(f"| {key} | {len(group)} | {failed} | {suspect} | {shares} |")


def _measure_verification(case: TreeCase, results: Path) -> tuple[Result, float, int]:
    """The row, CPU seconds, and the peak memory of this process in bytes."""
    start = time.process_time()
    row = verify_test(case, Job(implementation=ImplementationSettings(results=str(results))))
    return row, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_resnet(benchmark: AccuracyBenchmark, path: Path, input_count: int) -> None:
    """The cost is that of verifying the stored outputs of Arm's model, in a new process."""
    graph, results = read_graph(path), benchmark.directory / "results" / path.stem
    case = benchmark.write_case(graph, path.stem, 0)
    arm_seconds = measure_cpu_seconds(ArmModel(graph, generate_inputs(graph, case.test_id)).call, 1)
    verify_test(
        case, Job(implementation=ImplementationSettings(callable=ARM_MODEL, keep_outputs=str(results)))
    )
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        row, seconds, peak_bytes = executor.submit(_measure_verification, case, results).result()
    print(
        f"{path.stem}: {row.status}, {row.checked_nodes} of {row.total_nodes} nodes in {seconds:.2f} s and "
        f"{peak_bytes / 1e6:.0f} MB; one run of Arm's model takes {arm_seconds:.2f} s",
        flush=True,
    )
    rows = benchmark.iter_conforming_results(graph, path.stem, input_count, [ARM_MODEL, *GEMM_SIMULATORS])
    print_false_alarms(path.stem, list(rows))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--set", choices=NETWORK_SETS, default="held-out")
    parser.add_argument("--network", default="*", metavar="GLOB", help="such as 'lstm*_f16'")
    parser.add_argument(
        "--parts", type=lambda text: text.split(","), default=["conforming", "faults", "resnet"]
    )
    parser.add_argument("--inputs", type=int, default=5, help="per network, for conforming implementations")
    parser.add_argument("--faults", type=int, default=3, help="per network and kind")
    parser.add_argument("--resnet", type=Path, metavar="DIR")
    parser.add_argument("--final-outputs", action="store_true", help="verify without intermediate tensors")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the tests here")
    args = parser.parse_args()
    networks = [network for network in NETWORK_SETS[args.set] if fnmatch(network.name, args.network)]
    with tempfile.TemporaryDirectory() as temporary:
        benchmark = AccuracyBenchmark(args.out or Path(temporary), args.final_outputs)
        if "conforming" in args.parts:
            rows = [
                row
                for network in networks
                for row in benchmark.iter_conforming_results(
                    network.build_graph(), network.name, args.inputs, [ARM_MODEL, *SIMULATORS]
                )
            ]
            print_false_alarms(f"{len(networks)} networks", rows)
        if "faults" in args.parts:
            results = [
                result
                for network in networks
                for result in benchmark.iter_fault_results(network, args.faults)
            ]
            print_detection("Type", results, lambda result: result.network.dtype.name)
            print_detection("Fault", results, lambda result: result.fault.kind)
        if "resnet" in args.parts and args.resnet:
            for path in sorted(args.resnet.glob(f"{args.network}.tosa")):
                measure_resnet(benchmark, path, args.inputs)


if __name__ == "__main__":
    main()
