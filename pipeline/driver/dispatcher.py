"""Keeps one shard in flight for each thread of the executor, until every test has its final row."""

import logging
import queue
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from pipeline.config import Config, create_job
from pipeline.driver.circuit_breaker import CircuitBreaker
from pipeline.driver.executors.base import ConnectionLostError, Executor, WorkerLostError
from pipeline.driver.intake import is_negative
from pipeline.driver.pending_tests import PendingTest, PendingTests
from pipeline.driver.probe import MAX_ATTEMPTS, Probe, find_probe, run_probe_cases
from pipeline.driver.retries import record_attempt, record_worker_loss
from pipeline.driver.shipping.bundle import Files, FilesNeededError, apply_changes
from pipeline.driver.shipping.packing import pack_tests
from pipeline.driver.tasks import ShardReport, verify_shard
from pipeline.errors import RunStopped
from pipeline.flags import Reproducer
from workers.job import Case
from workers.result import FAILING_STATUSES, Result

MAX_PROBE_CANDIDATES = 20_000

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Shard:
    tests: list[PendingTest]
    reported_count: int = 0  # how many of its tests have produced a row
    probing_location: str | None = None  # set while its worker runs the probe
    written_paths: set[str] = field(default_factory=set)  # a retry may have replaced them since


class Dispatcher:
    """`run` handles all events in one thread. The other public methods may be called from any."""

    def __init__(
        self,
        config: Config,
        executor: Executor,
        pending: PendingTests,
        emit_rows: Callable[[list[Result]], None],
    ) -> None:
        self._executor, self._pending, self._emit_rows = executor, pending, emit_rows
        self._job, self._retries = create_job(config), config.retries
        self._reproducer = Reproducer(config)
        self._needs_probe = config.implementation is not None and not config.implementation.results
        self._probe_candidate_limit = 1 if config.time_budget else MAX_PROBE_CANDIDATES  # discovery is paced
        self._probe: Probe | None = None
        self._probe_candidates: dict[str, PendingTest] = {}
        self._is_shipping = False  # since a worker was found not to see the driver's files
        self._probe_losses: Counter[str] = Counter()
        self._circuit_breaker = CircuitBreaker()
        self._shards: set[_Shard] = set()
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        executor.on_capacity_change = self._wake

    def add_tests(self, tests: list[PendingTest], *, is_last: bool) -> None:
        if self._needs_probe and len(self._probe_candidates) < MAX_PROBE_CANDIDATES:
            self._probe_candidates |= {
                test.case.test_id: test for test in tests if not is_negative(test.case)
            }
        self._pending.add(tests)
        if is_last:
            self._pending.mark_complete()
        self._wake()

    def stop(self) -> None:
        """Makes `run` raise queue.ShutDown."""

        def raise_shutdown() -> None:
            raise queue.ShutDown

        self._events.put(raise_shutdown)

    def run(self) -> None:
        while not self._pending.is_finished:
            self._executor.pending_count = self._pending.waiting_count
            has_candidates = (
                self._pending.is_complete or len(self._probe_candidates) >= self._probe_candidate_limit
            )
            if self._needs_probe and not self._probe and has_candidates and self._pending.waiting_count:
                candidates = sorted(self._probe_candidates.values(), key=attrgetter("element_count"))
                self._probe = find_probe([test.case for test in candidates], self._try_probe_cases)
            if self._probe or not self._needs_probe:
                self._submit_shards()
            self._events.get()()
        self._emit_rows(self._circuit_breaker.get_withheld_rows())

    def _wake(self, *_: object) -> None:
        self._events.put(lambda: None)

    def _try_probe_cases(self, cases: list[Case]) -> list[Result]:
        tests = [self._probe_candidates[case.test_id] for case in cases]
        future = self._executor.submit(partial(run_probe_cases, self._job, *self._pack(tests)))
        future.add_done_callback(self._wake)
        while not future.done():
            self._events.get()()
        try:
            return future.result()
        except FilesNeededError:
            self._start_shipping()
            return self._try_probe_cases(cases)

    def _start_shipping(self) -> None:
        if not self._is_shipping:
            logger.info("A worker does not see this machine's files, so they are sent with each shard")
        self._is_shipping = True

    def _pack(self, tests: list[PendingTest]) -> tuple[list[Case], Files | None]:
        """The cases that one task takes, which are the first of `tests`, and their files."""
        if not self._is_shipping:
            return [test.case for test in tests], None
        case = self._probe.case if self._probe else None
        control = (case, self._probe_candidates[case.test_id].files) if case else None
        bundle, count = pack_tests(self._job, [(test.case, test.files) for test in tests], control)
        return [test.case for test in tests[:count]], bundle

    def _submit_shards(self) -> None:
        thread_count = max(1, self._executor.capacity)  # without workers, one shard waits for the first
        if not (self._needs_probe or self._executor.is_remote) and self._pending.is_faster_than_sandbox_start:
            thread_count = 1
        while len(self._shards) < thread_count:
            tests, seconds = self._pending.take_shard(thread_count)
            if not tests:
                break
            self._submit_shard(tests, time_budget=2 * seconds)
        self._executor.pending_count = self._pending.waiting_count

    def _submit_shard(self, tests: list[PendingTest], time_budget: float) -> None:
        cases, bundle = self._pack(tests)
        self._pending.requeue(tests[len(cases) :])
        self._shards.add(shard := _Shard(tests[: len(cases)]))
        future = self._executor.submit(
            partial(verify_shard, self._job, self._probe, time_budget, cases, bundle),
            memory=max(shard.tests, key=attrgetter("element_count")).memory,
            on_event=lambda report: self._events.put(partial(self._handle_partial_report, shard, report)),
        )
        future.add_done_callback(lambda done: self._events.put(partial(self._handle_result, shard, done)))

    def _handle_partial_report(self, shard: _Shard, report: ShardReport) -> None:
        shard.probing_location = report.location if report.is_probing else None
        if shard in self._shards and report.first_index == shard.reported_count:
            self._accept_rows(shard, report)

    def _handle_result(self, shard: _Shard, future: Future[ShardReport]) -> None:
        self._shards.remove(shard)
        self._pending.end_shard(shard.tests)
        try:
            report = future.result()
        except FilesNeededError:
            self._start_shipping()
            self._pending.requeue(shard.tests)
            return
        except ConnectionLostError:
            self._pending.requeue(shard.tests[shard.reported_count :])
            return
        except WorkerLostError as error:
            self._handle_worker_loss(shard, error.worker_name)
            return
        self._pending.requeue(shard.tests[len(report.rows) :])
        seconds = sum(row.seconds or 1e-4 for row in report.rows)
        self._pending.record_duration(shard.tests[: len(report.rows)], seconds)
        self._accept_rows(shard, report._replace(rows=report.rows[shard.reported_count :]))
        self._circuit_breaker.raise_if_tripped(report.location)

    def _handle_worker_loss(self, shard: _Shard, worker_name: str) -> None:
        if location := shard.probing_location:
            self._probe_losses[location] += 1
            if self._probe_losses[location] > MAX_ATTEMPTS:
                raise RunStopped(f"every worker {location} is lost as soon as it starts the implementation")
            self._pending.requeue(shard.tests)
            return
        for test in reversed(shard.tests[shard.reported_count :]):
            if row := record_worker_loss(test, worker_name):
                self._emit_rows([self._finalize_row(test, row, worker_name)])
            else:
                self._pending.requeue([test])

    def _accept_rows(self, shard: _Shard, report: ShardReport) -> None:
        changes = report.kept_outputs or {}
        apply_changes({path: changes[path] for path in changes.keys() - shard.written_paths})
        shard.written_paths.update(changes)
        final_rows = []
        for test, row in zip(shard.tests[shard.reported_count :], report.rows, strict=False):
            if final_row := record_attempt(test, row, self._retries):
                final_rows.append(self._finalize_row(test, final_row, report.worker_name))
            else:
                self._pending.requeue([test])
        shard.reported_count += len(report.rows)
        self._emit_rows(self._circuit_breaker.filter_rows(report.location, final_rows))

    def _finalize_row(self, test: PendingTest, row: Result, worker_name: str) -> Result:
        self._pending.mark_finished(test)
        is_failing = row.status in FAILING_STATUSES or row.flaky
        command = self._reproducer.format_command(test.case) if is_failing else None
        return replace(row, worker=worker_name, test_fingerprint=test.fingerprint, reproduce=command)
