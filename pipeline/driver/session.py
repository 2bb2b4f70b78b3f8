"""One session of a run. Discovery and dispatch have a thread each, and the calling thread writes the rows."""

import gc
import logging
import queue
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from pipeline.config import Config, parse_time_budget, require_sources
from pipeline.document import Paragraph, print_document
from pipeline.driver.dispatcher import Dispatcher
from pipeline.driver.executors import create_executor
from pipeline.driver.executors.base import Executor
from pipeline.driver.intake import Checkpoint, iter_test_batches
from pipeline.driver.pending_tests import PendingTests
from pipeline.driver.progress import Progress, show_progress
from pipeline.driver.resume import open_run
from pipeline.driver.run_directory import PAGE, RunDirectory
from pipeline.driver.sweep_trees import cache_sweep_trees
from pipeline.driver.time_budget import TimeBudget
from pipeline.errors import RunStopped, UsageError
from pipeline.reports.analysed_run import AnalysedRun, PartsAnalyser, analyse_results
from pipeline.reports.baseline import load_baseline
from pipeline.reports.summary import print_summary
from pipeline.reports.web.content import COLUMNS, build_content
from pipeline.reports.web.live import LivePage
from pipeline.reports.web.page import render_dashboard
from pipeline.store import Run, list_run_files, load_run, read_info, read_rows
from workers.result import Result, Status

DISPLAY_SECONDS = 0.2
PART_SECONDS = 2.0
PART_ROWS = 20_000
MAX_QUEUED_BATCHES = 16  # producers wait when the disk is slower than they are
GC_THRESHOLD = 100_000  # above the objects of a batch of tests, which have no cycles

logger = logging.getLogger(__name__)


def run_config(config: Config, *, resume: bool = False, quiet: bool = False) -> Run:
    """Verify every test, write results.parquet and report.html, and return the run.

    Raises UsageError if the call is wrong, and RunStopped if the run cannot continue.
    """
    require_sources(config)
    with create_executor(config, use_dask=True) as executor:
        run = execute_run(config, executor, resume=resume, quiet=quiet)
        reduce_failures(config, executor, run, quiet=quiet, print_result=False)
    return load_run(run.directory)


def execute_run(config: Config, executor: Executor, *, resume: bool, quiet: bool) -> AnalysedRun:
    baseline = load_baseline(config.baseline) if config.baseline else None
    with open_run(config, resume) as directory:
        directory.baseline = baseline
        with LivePage(directory.path, directory.info, baseline, config.page.host, config.page.port) as page:
            page.update(resumeHint=_format_resume_hint(directory))
            try:
                with show_progress(quiet) as progress, closing(PendingTests()) as pending:
                    _Session(config, executor, pending, directory, page, progress).run()
                _save_page(run := analyse_results(directory.path, baseline, COLUMNS), directory, page)
                return run
            except (KeyboardInterrupt, UsageError, RunStopped, OSError) as error:
                executor.close()  # the tests must not run on while the page is saved
                hint = _format_resume_hint(directory) if directory.has_rows else "No test was finished."
                notes = [f"Stopped: {str(error) or 'interrupted'}", hint]
                try:
                    _save_stopped_page(directory, page, notes)
                except OSError, UsageError:  # a full disk, or no rows
                    page.finish(None, " ".join(notes))
                if isinstance(error, KeyboardInterrupt):
                    error.add_note(hint)
                elif not isinstance(error, UsageError):
                    raise RunStopped(f"{error}\n{hint}") from error
                elif directory.has_rows:
                    raise UsageError(f"{error}\n{hint}") from error
                raise


def _save_stopped_page(directory: RunDirectory, page: LivePage, notes: Sequence[str]) -> None:
    if not directory.has_rows:
        raise UsageError("no test was finished")
    files = list_run_files(directory.path)
    with tempfile.TemporaryDirectory() as scratch:
        analyser = PartsAnalyser(directory.baseline, Path(scratch))
        for file in files:
            analyser.add_part(file)
        _save_page(analyser.analyse(read_info(files[-1]), directory.path), directory, page, notes)


def _save_page(run: AnalysedRun, directory: RunDirectory, page: LivePage, notes: Sequence[str] = ()) -> None:
    """Writes report.html, and shows the same in the open live pages."""
    content = build_content(run, notes)
    (directory.path / PAGE).write_bytes(render_dashboard(content))
    page.finish(content, f"The run has ended. This page is saved as {directory.location}/{PAGE}")


def report_run(run: AnalysedRun) -> int:
    """Prints the summary, and returns the command's exit code."""
    print_summary(run)
    return run.exit_code


def reduce_failures(
    config: Config, executor: Executor, run: AnalysedRun, *, quiet: bool, print_result: bool
) -> None:
    if config.reduce:  # the reducer imports every operator, which other runs do not need here
        reduction = import_module("pipeline.driver.reduction.failure_groups")
        summary = reduction.reduce_failure_groups(config, executor, run, quiet=quiet)
        print_document([Paragraph(""), *summary] if summary and print_result else [])


def _format_resume_hint(directory: RunDirectory) -> str:
    out = shlex.quote(directory.location)
    return f"The rows so far are kept. To continue, repeat the command with --resume --out {out}"


@contextmanager
def _defer_garbage_collection(executor: Executor) -> Iterator[None]:
    """It saves a tenth of the driver's time. A cluster's client may hold shipped files in cycles."""
    previous_thresholds = gc.get_threshold()
    if not executor.is_remote:
        gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)


class _Session:
    def __init__(
        self,
        config: Config,
        executor: Executor,
        pending: PendingTests,
        directory: RunDirectory,
        page: LivePage,
        progress: Progress,
    ) -> None:
        self._config, self._executor, self._pending = config, executor, pending
        self._directory, self._page, self._progress = directory, page, progress
        self._info = directory.info
        self._time_origin = time.monotonic() - self._info.elapsed_seconds
        seconds = parse_time_budget(config)
        self._budget = TimeBudget(seconds, self._info, executor, pending) if seconds else None
        self._checkpoint = Checkpoint()  # covers every test that can have a row
        self._result_queue: queue.Queue[list[Result]] = queue.Queue(MAX_QUEUED_BATCHES)
        self._dispatcher = Dispatcher(config, executor, pending, self._result_queue.put)
        self._unwritten_rows: list[Result] = []
        self._dashboard_url: str | None = None
        self._next_write_time = self._next_display_time = 0.0

    def run(self) -> None:
        for file in self._directory.previous_files:
            self._progress.add(read_rows(file, ["status"])["status"].to_pylist())
        if self._directory.previous_files:
            logger.info("Resuming after %s tests", f"{self._progress.counts.total():,}")
        logger.info("Run directory: %s", self._directory.location)
        logger.info("Live page: %s", self._page.url)
        self._write_part()  # so that a run which dies at once can be read and resumed too
        cache_sweep_trees(self._config, self._executor)
        with _defer_garbage_collection(self._executor), ThreadPoolExecutor(2) as threads:
            jobs = [threads.submit(self._discover_tests), threads.submit(self._dispatcher.run)]
            jobs[0].add_done_callback(self._stop_on_error)
            jobs[1].add_done_callback(lambda _: self._result_queue.shutdown())
            try:
                self._collect_rows()
            finally:
                self._result_queue.shutdown()
                self._dispatcher.stop()
                if self._budget:
                    self._budget.cancel()
                while not self._result_queue.empty():
                    self._add_rows(self._result_queue.get())
                self._write_part()
        for job in jobs:
            with suppress(queue.ShutDown):  # the other job failed
                job.result()
        if (row_count := self._progress.counts.total()) != self._info.suite_size:
            raise RunStopped(
                f"{row_count:,} rows for {self._info.suite_size:,} tests: do two tests share an id?"
            )
        self._directory.merge(replace(self._info, complete=True, finished=datetime.now(UTC)))

    def _discover_tests(self) -> None:
        files, is_remote = self._directory.previous_files, self._executor.is_remote
        for batch in iter_test_batches(self._config, files, self._budget, list_files=is_remote):
            self._checkpoint = batch.checkpoint
            self._result_queue.put(batch.excluded_rows)
            self._dispatcher.add_tests(batch.tests, is_last=bool(batch.checkpoint.fingerprint))

    def _stop_on_error(self, job: Future[None]) -> None:
        if job.exception():
            self._result_queue.shutdown()

    def _collect_rows(self) -> None:
        with suppress(queue.ShutDown):
            while True:
                with suppress(queue.Empty):
                    self._add_rows(self._result_queue.get(timeout=DISPLAY_SECONDS))
                now, row_count = time.monotonic(), len(self._unwritten_rows)
                if row_count > PART_ROWS or (row_count and now > self._next_write_time):
                    self._write_part()
                if now > self._next_display_time:
                    self._update_display()

    def _add_rows(self, rows: list[Result]) -> None:
        self._unwritten_rows += rows
        self._progress.add(row.status for row in rows)

    def _update_display(self) -> None:
        if (url := self._executor.dashboard_url) != self._dashboard_url:
            self._dashboard_url = url
            logger.info("Dask dashboard: %s", url)
        total = max(self._checkpoint.test_count, self._info.suite_size)
        estimate = self._pending.estimate_progress()
        elapsed_seconds, counts = time.monotonic() - self._time_origin, self._progress.counts
        self._page.update(
            statuses=dict(counts),
            total=total,
            elapsed=elapsed_seconds,
            rate=(counts.total() - counts[Status.NOT_RUN]) / elapsed_seconds,
            secondsLeft=estimate and estimate.seconds_left,
            workers=self._executor.worker_count,
            daskUrl=url,
        )
        self._progress.show(total, self._pending.is_complete, estimate)
        self._next_display_time = time.monotonic() + DISPLAY_SECONDS

    def _write_part(self) -> None:
        elapsed_seconds = time.monotonic() - self._time_origin
        self._info = replace(self._checkpoint.apply_to(self._info), elapsed_seconds=elapsed_seconds)
        # Removed first: rows that an interruption drops are run again, but none may be written twice.
        rows, self._unwritten_rows = self._unwritten_rows, []
        self._directory.add_part(self._info, rows)
        self._next_write_time = time.monotonic() + PART_SECONDS
