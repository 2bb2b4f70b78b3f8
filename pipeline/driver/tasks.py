"""The functions that commands submit to an executor."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pipeline.driver.executors.base import Executor
from pipeline.driver.executors.runtime import TaskContext
from pipeline.driver.probe import Probe, get_probe_state, verify_implementation
from pipeline.driver.shipping.bundle import Files, apply_changes, open_mirror
from pipeline.driver.shipping.packing import list_test_files, pack_tests
from pipeline.errors import RunStopped
from workers.implementations.diagnostics import format_diagnostics
from workers.job import Case, Job
from workers.result import Result
from workers.sandbox.batch import map_in_sandbox, run_batch
from workers.sandbox.process import SandboxExited
from workers.sandbox.protocol import Batch

PARTIAL_REPORT_SECONDS = 1.5
SIGNAL_CHECK_SECONDS = 0.2
TASKS_IN_FLIGHT_PER_THREAD = 4


class ShardReport(NamedTuple):
    """The result of `verify_shard`, and its events."""

    worker_name: str
    location: str
    first_index: int = 0  # in the shard, of the first of `rows`
    rows: Sequence[Result] = ()
    kept_outputs: Files | None = None  # for the driver to write, if the worker cannot
    is_probing: bool = False


def verify_shard(
    job: Job,
    probe: Probe | None,
    time_budget: float,
    cases: list[Case],
    bundle: Files | None,
    context: TaskContext,
) -> ShardReport:
    """Rows for the first cases, at least one. Rows that a slow test delays are also sent as events."""
    report, state = ShardReport(context.worker_name, context.location), get_probe_state(context)
    sent_count, report_time = 0, time.monotonic() + PARTIAL_REPORT_SECONDS

    def create_report(rows: list[Result], first_index: int) -> ShardReport:
        rows = mirror.restore_paths(rows[first_index:])
        return report._replace(
            first_index=first_index, rows=rows, kept_outputs=mirror.collect_kept_outputs(job, rows)
        )

    def send_partial_report(rows: list[Result]) -> None:
        nonlocal sent_count, report_time
        context.check_cancelled()
        if len(rows) > sent_count and time.monotonic() > report_time:
            context.send_event(create_report(rows, sent_count))
            sent_count, report_time = len(rows), time.monotonic() + PARTIAL_REPORT_SECONDS

    with open_mirror(context, bundle) as mirror:
        if probe and not state.is_verified:
            context.send_event(report._replace(is_probing=True))
            verify_implementation(job, probe, mirror, context)
            context.send_event(report)
        control = mirror.map_case(probe.case) if probe and probe.case else None
        batch = Batch(
            mirror.map_job(job), list(map(mirror.map_case, cases)), context.slot, time_budget, control=control
        )
        rows = run_batch(context.runtime.launch, batch, send_partial_report)
        if probe:
            state.observe_rows(rows)
        return create_report(rows, 0)  # an event may arrive after it


def verify_cases(executor: Executor, job: Job, cases: Iterable[Case]) -> list[Result]:
    """One row a case, in order, with no probe or retry. The cases run in parallel within the slots."""

    def create_task(case: Case) -> Callable[[TaskContext], ShardReport]:
        bundle = pack_tests(job, [(case, list_test_files(case))])[0] if executor.is_remote else None
        return partial(verify_shard, job, None, math.inf, [case], bundle)

    rows: list[Result] = []
    for report in _iter_results(executor, map(create_task, cases)):
        apply_changes(report.kept_outputs or {})
        rows += report.rows
    return rows


def map_in_sandboxes[T, R](
    executor: Executor, function: Callable[[T], R], items: Iterable[T], chunk_size: int = 1
) -> Iterator[R]:
    """Like `map`, in parallel. An exception of `function` propagates, and a crash raises RunStopped."""
    chunks = itertools.batched(items, chunk_size, strict=False)
    tasks = (partial(_map_chunk, function, chunk) for chunk in chunks)
    return itertools.chain.from_iterable(_iter_results(executor, tasks))


def _map_chunk[T, R](function: Callable[[T], R], chunk: Sequence[T], context: TaskContext) -> list[R]:
    try:
        return map_in_sandbox(context.runtime.launch, context.slot, function, chunk, context.check_cancelled)
    except SandboxExited as error:
        raise RunStopped(f"a worker process {error}:{format_diagnostics(error.log, None)}") from None


def _iter_results[R](executor: Executor, tasks: Iterable[Callable[[TaskContext], R]]) -> Iterator[R]:
    in_flight: deque[Future[R]] = deque()
    for task in tasks:
        in_flight.append(executor.submit(task))
        if len(in_flight) >= TASKS_IN_FLIGHT_PER_THREAD * max(1, executor.capacity):
            yield _wait_for_result(in_flight.popleft())
    for future in in_flight:
        yield _wait_for_result(future)


def _wait_for_result[R](future: Future[R]) -> R:
    """A signal that another thread receives does not end a wait without a timeout."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(SIGNAL_CHECK_SECONDS)
    return future.result()
