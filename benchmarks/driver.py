"""The driver alone: cases a second, and its peak memory if every row fails.

python -m benchmarks.driver [--cases N] [--crashes]

The run is whole, from planning a sweep to the page and the summary, but its executor answers each shard at
once with ready rows, whose messages all differ. With `--crashes` their stderr differs in its words too, so
that each is a failure group of its own. `benchmarks.scale` measures real workers.
"""

import argparse
import contextlib
import io
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from benchmarks.sweep_config import write_sweep_config
from pipeline.config import load_config
from pipeline.driver.executors.base import Executor
from pipeline.driver.executors.runtime import TaskContext
from pipeline.driver.tasks import ShardReport
from pipeline.startup import import_command_module
from workers.result import Outcome, Result, Status

FAILING_ROW = Result(
    test_id="",
    status=Status.FAIL,
    outcome=Outcome.VALID,
    expected=Outcome.VALID,
    oracle="spec",
    op="ADD",
    tosa_version="1.0.0",
    rule="exact",
    types="i32xi32->i32",
    shapes="2x4,2x4->2x4",
    profiles=["PRO-INT"],
    extensions=[],
    mismatches=1,
    worst_index=[0, 1],
    seconds=1e-4,
)
CRASHED_ROW = replace(FAILING_ROW, status=Status.CRASHED, rule="implementation_crashed", mismatches=None)
DIGITS_TO_LETTERS = str.maketrans("0123456789", "abcdefghij")


def format_mismatch(index: int) -> str:
    return f'output "result-0": 1 of 8 values differ; first and worst at [0,1]: {index}, not 0'


def format_crash(index: int) -> str:
    symbol = str(index).translate(DIGITS_TO_LETTERS)
    return f"the command exited with 9\nloading the graph\nfatal: cannot resolve the symbol {symbol}"


class InstantExecutor(Executor):
    def __init__(self, row: Result, format_message: Callable[[int], str]) -> None:
        super().__init__()
        self._row, self._format_message = row, format_message
        self.capacity = self.worker_count = 2
        self.row_count = 0

    def submit(self, function: Callable[[TaskContext], Any], **_: Any) -> Future[Any]:
        assert isinstance(function, partial)
        _job, _probe, _time_budget, cases, _bundle = function.args  # of `verify_shard`
        rows = [
            replace(
                self._row, test_id=case.test_id, message=self._format_message(index), digest=f"{index:016x}"
            )
            for index, case in enumerate(cases, self.row_count)
        ]
        self.row_count += len(rows)
        future: Future[ShardReport] = Future()
        future.set_result(ShardReport("worker", "here", rows=rows))
        return future

    def close(self) -> None:
        """It has no processes."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--crashes", action="store_true")
    args = parser.parse_args()
    executor = (
        InstantExecutor(CRASHED_ROW, format_crash)
        if args.crashes
        else InstantExecutor(FAILING_ROW, format_mismatch)
    )
    session = import_command_module("pipeline.driver.session")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        config = load_config(write_sweep_config(Path(scratch), args.cases), out=f"{scratch}/run")
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        session.report_run(session.execute_run(config, executor, resume=False, quiet=True))
        seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(
        f"{executor.row_count:,} failing rows: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), "
        f"{executor.row_count / seconds:,.0f} cases a second, {megabytes:.0f} MB at the peak"
    )


if __name__ == "__main__":
    main()
