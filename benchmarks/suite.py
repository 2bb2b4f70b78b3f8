"""Whole commands beside Arm's runner, on two workers each. Nothing else should run meanwhile.

python -m benchmarks.suite TREE [--parts stored,command,small,workers,memory] [--results DIR]
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from benchmarks.timing import time_command, time_pipeline
from pipeline.discovery import walk_tree
from pipeline.store import load_run
from workers.formats.arm_package import PACKAGE_FILES, find_arm_package
from workers.implementations.layout import MANIFEST
from workers.job import TreeCase

LINKING_SUT = "benchmarks.linking_sut"
SMALL_TESTS = 10
SMALL_REPEATS = 7
MINUTE = 60


class SuiteBenchmark:
    def __init__(self, tree: Path, scratch: Path, results: Path) -> None:
        self.tree, self.scratch, self.results = tree, scratch, results
        self.cases = [found.case for found in walk_tree(str(tree)) if isinstance(found.case, TreeCase)]

    def run_pipeline(self, *flags: str | Path, workers: int = 2) -> tuple[float, str]:
        """Wall seconds, and the statuses."""
        out = self.scratch / "run"
        shutil.rmtree(out, ignore_errors=True)
        os.sync()  # neither side pays for the other's writes
        seconds = time_pipeline("--workers", str(workers), "--out", out, *flags, max_exit_code=1)
        counts = Counter(load_run(out).table["status"].to_pylist())
        return seconds, ", ".join(f"{count:,} {status}" for status, count in counts.most_common())

    def run_explain(self, case: TreeCase) -> tuple[float, str]:
        return time_pipeline("explain", case.path, "--results", self.results), "exit code 0"

    def run_arm_runner(self, tree: Path, linking: bool) -> tuple[float, str]:
        """On a fresh copy, as it writes into the tree. The copying is not timed."""
        copy = self.scratch / "copy"
        shutil.copytree(tree, copy, copy_function=shutil.copyfile)
        for directory in (copy, *copy.rglob("*/")):
            directory.chmod(0o755)
        command = [
            sys.executable,
            "-m",
            "tosa_tools.runner.tosa_verif_run_tests",
            "-r",
            "-j2",
            "-t",
            str(copy),
        ]
        command += [f"{flag}={find_arm_package()}/{file}" for flag, file in PACKAGE_FILES.items()]
        command += [f"--xunit-file={self.scratch}/arm.xml"]
        if linking:
            arguments = [f"{LINKING_SUT}:{path}" for path in (copy, self.results)]
            command += ["--sut-module", LINKING_SUT, "--sut-module-args", *arguments]
        os.sync()
        seconds, output = time_command(command, os.environ | {"OMP_NUM_THREADS": "1", "PATH": ""}, 1)
        shutil.rmtree(copy)
        totals = re.findall(r"^Totals \(.*\): (.*)", output, re.MULTILINE)[0]
        return seconds, ", ".join(part for part in totals.split(", ") if not part.startswith("0 "))

    def store_outputs(self) -> None:
        if not self.results.exists():
            incomplete = self.results.with_name(f"{self.results.name}.incomplete")
            self.run_pipeline("--config", "arm.yaml", "--tree", self.tree, "--keep-outputs", incomplete)
            for manifest in incomplete.rglob(MANIFEST):  # the peer checks none either
                manifest.unlink()
            incomplete.rename(self.results)

    def measure_stored(self) -> None:
        self.store_outputs()
        pipeline_timing = _measure_median(
            lambda: self.run_pipeline("--tree", self.tree, "--results", self.results), 3
        )
        _print_ratio("Verify stored outputs", pipeline_timing, self.run_arm_runner(self.tree, linking=True))

    def measure_command(self) -> None:
        pipeline_timing = self.run_pipeline("--config", "arm.yaml", "--tree", self.tree)
        _print_ratio(
            "Arm's model as the implementation",
            pipeline_timing,
            self.run_arm_runner(self.tree, linking=False),
        )

    def measure_small(self) -> None:
        """Ten positive tests of different operators, from among those with the least data."""
        self.store_outputs()
        by_operator: dict[str, TreeCase] = {}
        for case in sorted(self.cases, key=self._count_output_bytes):
            if self._count_output_bytes(case) > 1000:
                by_operator.setdefault(Path(case.path).parent.name, case)
        tree = self.scratch / "small"
        cases = list(by_operator.values())[:SMALL_TESTS]
        for case in cases:
            shutil.copytree(case.path, tree / case.test_id)
        shutil.copytree(cases[0].path, self.scratch / "one" / cases[0].test_id)
        stored = ("--results", self.results)
        for title, measure, arm_tree, linking in (
            (
                "Ten small tests, stored outputs",
                partial(self.run_pipeline, "--tree", tree, *stored),
                tree,
                True,
            ),
            (
                "Ten small tests, Arm's model",
                partial(self.run_pipeline, "--tree", tree, "--config", "arm.yaml"),
                tree,
                False,
            ),
            (
                "`explain` on one, stored outputs",
                partial(self.run_explain, cases[0]),
                self.scratch / "one",
                True,
            ),
        ):
            arm_timing = _measure_median(partial(self.run_arm_runner, arm_tree, linking), SMALL_REPEATS)
            _print_ratio(title, _measure_median(measure, SMALL_REPEATS), arm_timing)

    def measure_workers(self) -> None:
        """The tree as many times over as takes one worker a minute."""
        copies = round(MINUTE / self.run_pipeline("--tree", self.tree, workers=1)[0]) + 1
        config = self.scratch / "copies.yaml"
        trees = ", ".join(f"{{name: t{number}, path: '{self.tree}'}}" for number in range(copies))
        config.write_text(f"trees: [{trees}]\n")
        one, two = (self.run_pipeline("--config", config, workers=count) for count in (1, 2))
        print(
            f"2 workers against 1: {two[0]:.1f} s against {one[0]:.1f} s, {one[0] / two[0]:.2f}x ({two[1]})"
        )

    def measure_memory(self) -> None:
        """`explain` is one process that does what a worker does."""
        self.store_outputs()
        case = max(self.cases, key=self._count_output_bytes)
        for title, flags in (("stored outputs", ["--results", str(self.results)]), ("the tree", [])):
            command = [sys.executable, "-m", "pipeline", "explain", case.path, *flags]
            process = psutil.Popen(command, stdout=subprocess.DEVNULL)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
            outputs = self._count_output_bytes(case)
            print(
                f"Peak memory, {title}: {peak / 1e6:.0f} MB, outputs {outputs / 1e6:.0f} MB: {case.test_id}"
            )

    def _count_output_bytes(self, case: TreeCase) -> int:
        return sum(path.stat().st_size for path in (self.results / case.test_id).glob("*.npy"))


def _measure_median(measure: Callable[[], tuple[float, str]], repeats: int) -> tuple[float, str]:
    return statistics.median_low(measure() for _ in range(repeats))


def _print_ratio(title: str, pipeline_timing: tuple[float, str], arm_timing: tuple[float, str]) -> None:
    (seconds, statuses), (arm_seconds, arm_statuses) = pipeline_timing, arm_timing
    print(f"{title}: {seconds:.2f} s, Arm's runner {arm_seconds:.2f} s, {arm_seconds / seconds:.2f}x")
    print(f"  tosa-sweep: {statuses}; Arm's runner: {arm_statuses}", flush=True)


PARTS = ("stored", "command", "small", "workers", "memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--parts", type=lambda text: text.split(","), default=PARTS)
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="the outputs of Arm's model; made if missing"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = args.results or Path(scratch, "results")
        benchmark = SuiteBenchmark(args.tree.resolve(), Path(scratch), results.resolve())
        print(f"{args.tree.name}: {len(benchmark.cases):,} tests", flush=True)
        for part in args.parts:
            getattr(benchmark, f"measure_{part}")()


if __name__ == "__main__":
    main()
