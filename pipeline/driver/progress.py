"""Progress and the driver's log on standard error: a bar on a terminal, or an occasional plain line."""

import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib import import_module

from pipeline.driver.pending_tests import ProgressEstimate
from pipeline.text import escape_control_characters
from workers.result import Status

FIRST_LINE_SECONDS = 5.0
MAX_LINE_INTERVAL = 60.0

driver_logger = logging.getLogger("pipeline.driver")
driver_logger.addHandler(logging.NullHandler())


class Progress(logging.Handler):
    """Counts rows, and displays nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def add(self, statuses: Iterable[str]) -> None:
        self.counts.update(statuses)

    def emit(self, record: logging.LogRecord) -> None:
        pass

    def show(self, total: int, is_total_final: bool, estimate: ProgressEstimate | None) -> None:
        pass

    def _format_text(self, total: int, is_total_final: bool, estimate: ProgressEstimate | None) -> str:
        if not total:
            return "finding tests"
        counts = ", ".join(f"{self.counts[status]:,} {status}" for status in Status if self.counts[status])
        time_left = estimate and f"{timedelta(seconds=math.ceil(estimate.seconds_left))} left"
        done = f"{self.counts.total():,}/{total:,}{'' if is_total_final else '+'} tests"
        return "  ".join(filter(None, [done, counts, time_left]))


class LineProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._start_time, self._next_line_seconds = time.monotonic(), FIRST_LINE_SECONDS

    def emit(self, record: logging.LogRecord) -> None:
        self._print_line(record.getMessage())

    def show(self, total: int, is_total_final: bool, estimate: ProgressEstimate | None) -> None:
        if (elapsed := time.monotonic() - self._start_time) >= self._next_line_seconds:
            self._next_line_seconds = elapsed + min(elapsed, MAX_LINE_INTERVAL)
            text = self._format_text(total, is_total_final, estimate)
            self._print_line(f"[{timedelta(seconds=round(elapsed))}] {text}")

    def _print_line(self, text: str) -> None:
        with suppress(OSError):  # a closed stream must not stop the run
            print(escape_control_characters(text), file=sys.stderr, flush=True)


class BarProgress(Progress):
    def __init__(self) -> None:
        super().__init__()
        rich = import_module("rich.progress")  # 50 ms, which a run without a terminal saves
        columns = rich.BarColumn(24), rich.TextColumn(" {task.description}", markup=False)
        self._bar = rich.Progress(
            *columns, console=rich.Console(stderr=True), auto_refresh=False, transient=True
        )
        self._task_id = self._bar.add_task("", total=1)
        self._bar.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._bar.console.out(escape_control_characters(record.getMessage()), highlight=False)

    def show(self, total: int, is_total_final: bool, estimate: ProgressEstimate | None) -> None:
        text = self._format_text(total, is_total_final, estimate)
        done = estimate.fraction_done if estimate else 0
        self._bar.update(self._task_id, completed=done, description=text, refresh=True)

    def close(self) -> None:
        self._bar.stop()
        super().close()


@contextmanager
def show_progress(quiet: bool) -> Iterator[Progress]:
    progress = Progress() if quiet else BarProgress() if sys.stderr.isatty() else LineProgress()
    previous_level = driver_logger.level
    if not quiet:
        driver_logger.setLevel(logging.INFO)
    driver_logger.addHandler(progress)
    try:
        yield progress
    finally:
        driver_logger.removeHandler(progress)
        driver_logger.setLevel(previous_level)
        progress.close()
