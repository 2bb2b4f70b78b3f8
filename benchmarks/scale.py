"""The driver at scale: memory, growth of time with size, and the scheduler's cost per shard.

    python -m benchmarks.scale                  a sweep of 1,000,000 cases, a tree of 150,000 directories
    python -m benchmarks.scale --scale 0.02     the same at a fiftieth of the size

Each is run at a tenth of its size too. Time is linear if the larger takes up to ten times as long.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from distributed import Client, Scheduler

from benchmarks.sweep_config import write_sweep_config

CASE_COUNT = 1_000_000
DIRECTORY_COUNT = 150_000
SHARD_CASES = 50_000
IDLE_SECONDS = 5
LINKS_PER_FILE = 50_000  # ext4 allows 65,000
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


class RunCost(NamedTuple):
    wall: float
    cpu: float  # of the driver and its sandboxes
    driver_cpu: float
    driver_megabytes: float


def measure_run(*flags: str | Path) -> RunCost:
    start_time = time.monotonic()
    command = [sys.executable, "-m", "pipeline", "--quiet", *map(str, flags)]
    driver = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT)  # its own times can be read until it is reaped
    wall, driver_cpu = time.monotonic() - start_time, get_cpu_seconds(driver.pid)
    _, status, usage = os.wait4(driver.pid, 0)
    driver.returncode = os.waitstatus_to_exitcode(status)
    if driver.returncode:
        raise SystemExit(f"{' '.join(command)} exited with {driver.returncode}")
    return RunCost(wall, usage.ru_utime + usage.ru_stime, driver_cpu, get_peak_megabytes(usage))


def get_peak_megabytes(usage: resource.struct_rusage) -> float:
    """The peak of the largest process, which is the driver."""
    return usage.ru_maxrss * 1024 / 1e6


def get_cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def write_linked_tree(directory: Path, tests: int) -> Path:
    """Directories of hard links to the files of a few small tests."""
    templates, tree = directory / f"templates-{tests}", directory / f"tree-{tests}"
    config = write_sweep_config(directory, tests // LINKS_PER_FILE + 10)
    generate = [
        sys.executable,
        "-m",
        "pipeline",
        "generate",
        "--config",
        str(config),
        "--out",
        str(templates),
    ]
    subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)
    files = [list(description.parent.iterdir()) for description in templates.rglob("desc.json")]
    for index in range(tests):
        test = tree / f"operators/group_{index % 100}/add_2x4_i32_{index}"
        test.mkdir(parents=True)
        for file in files[index % len(files)]:
            (test / file.name).hardlink_to(file)
    return tree


def measure_growth(kind: str, size: int, directory: Path, workers: int) -> None:
    costs = []
    for tests in (size // 10, size):
        source = (
            ("--tree", write_linked_tree(directory, tests))
            if kind == "tree"
            else ("--config", write_sweep_config(directory, tests))
        )
        cost = measure_run(*source, "--workers", str(workers), "--out", directory / f"run-{kind}-{tests}")
        print(
            f"{kind} of {tests:>9,}: {cost.wall:7.1f} s, {cost.cpu:7.1f} s of CPU, "
            f"driver {cost.driver_cpu:6.1f} s of CPU and {cost.driver_megabytes:4.0f} MB",
            flush=True,
        )
        costs.append(cost)
    small, large = costs
    print(f"  10x the tests: {large.wall / small.wall:.1f}x the time, {large.cpu / small.cpu:.1f}x the CPU")
    per_test = (large.driver_cpu - small.driver_cpu) / (size - size // 10)
    print(f"  the driver spends {per_test * 1e6:.0f} us on a test", flush=True)


@contextmanager
def start_external_cluster(directory: Path, workers: int) -> Iterator[tuple[Path, int]]:
    """The scheduler's file and its process id."""
    file = directory / "scheduler.json"
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * workers]
    with ExitStack() as stack:
        processes = []
        for command in commands:
            arguments = [sys.executable, "-m", "dask", *command, "--scheduler-file", str(file), *LOOPBACK]
            processes.append(stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].terminate)
        yield file, processes[0].pid


def get_shard_count(dask_scheduler: Scheduler) -> int:
    return dask_scheduler.task_prefixes["shard"].state_counts["memory"]


def measure_scheduler_cost(cases: int, directory: Path, workers: int) -> None:
    with (
        start_external_cluster(directory, workers) as (file, pid),
        Client(scheduler_file=str(file)) as client,
    ):
        client.wait_for_workers(workers)
        flags = ("--scheduler-file", file, "--config")
        measure_run(*flags, write_sweep_config(directory, 10), "--out", directory / "run-warm")
        before = get_cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        idle = (get_cpu_seconds(pid) - before) / IDLE_SECONDS
        tasks, before = (
            client.run_on_scheduler(get_shard_count),
            get_cpu_seconds(pid),
        )
        cost = measure_run(*flags, write_sweep_config(directory, cases), "--out", directory / "run-external")
        cpu_seconds = get_cpu_seconds(pid) - before - idle * cost.wall
        shards = client.run_on_scheduler(get_shard_count) - tasks
    print(
        f"scheduler: {cpu_seconds / shards * 1e3:.1f} ms of CPU a shard ({shards} of {cases // shards} tests)"
    )
    print(f"  shards of one second would saturate it at {shards / cpu_seconds:.0f} workers")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="sweep, tree or scheduler (default: all)")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    parts = args.parts or ["sweep", "tree", "scheduler"]
    with tempfile.TemporaryDirectory() as scratch:
        for kind, size in (("sweep", CASE_COUNT), ("tree", DIRECTORY_COUNT)):
            if kind in parts:
                measure_growth(kind, round(size * args.scale), Path(scratch), args.workers)
        if "scheduler" in parts:
            measure_scheduler_cost(round(SHARD_CASES * args.scale), Path(scratch), args.workers)


if __name__ == "__main__":
    main()
