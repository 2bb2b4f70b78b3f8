"""Paces an infinite stream of random graphs, so that few are waiting when the time budget ends."""

import math
import queue
import threading
import time

from pipeline.driver.executors.base import Executor
from pipeline.driver.pending_tests import PendingTests
from pipeline.store import RunInfo

POLL_SECONDS = 0.05
BACKLOG_SECONDS = 2.0  # how much work is kept waiting


class TimeBudget:
    def __init__(self, seconds: float, info: RunInfo, executor: Executor, pending: PendingTests) -> None:
        self.test_limit = info.suite_size  # every test that an earlier session discovered needs a row
        self._start_time, self._seconds_left = time.monotonic(), seconds - info.elapsed_seconds
        self._executor, self._pending = executor, pending
        self._granted_count = 0
        self._is_cancelled = threading.Event()

    def cancel(self) -> None:
        """Makes `extend_limit` raise queue.ShutDown."""
        self._is_cancelled.set()

    def extend_limit(self, test_count: int) -> bool:
        """Waits until the workers need more tests, and raises `test_limit`. False if the budget is spent."""
        while (seconds := time.monotonic() - self._start_time) < self._seconds_left:
            started_count = max(self._granted_count - self._pending.waiting_count, 0)
            rate = started_count / max(seconds, BACKLOG_SECONDS)
            quota = max(4 * self._executor.capacity, 1, math.ceil(rate * BACKLOG_SECONDS))
            if self._pending.waiting_count < quota:
                self._granted_count += quota
                self.test_limit = test_count + quota
                return True
            if self._is_cancelled.wait(POLL_SECONDS):
                raise queue.ShutDown
        return False
