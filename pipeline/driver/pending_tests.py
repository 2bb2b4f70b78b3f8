"""The tests that wait to run, and their grouping into shards.

Tests arrive in batches, each sorted largest first. A shard is sized from the speed measured so far, so it
takes about a second, and less as the run ends.
"""

import math
import pickle
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from workers.job import Case
from workers.result import Result

FIXED_COST = 200_000  # of any test, in elements; fitted to the official suite
BYTES_PER_ELEMENT = 32  # the stored value, the implementation's, and a float64 reference and bound
INITIAL_SECONDS_PER_ELEMENT = 1e-8
MIN_SHARD_SECONDS = 0.05
SHARD_SECONDS = 1.0
SHARDS_PER_SECOND = 50  # on a large cluster shards grow longer, so that the scheduler keeps up
SANDBOX_START_SECONDS = 0.25
MAX_SHARD_SIZE = 2000
ISOLATION_THRESHOLD = 2  # worker losses


class PendingTest(msgspec.Struct, gc=False):
    case: Case
    element_count: float
    fingerprint: str | None = None
    files: tuple[str, ...] = ()  # that it reads; kept only if a worker may need copies
    attempts: int = 0  # that produced a row
    worker_losses: int = 0
    was_killed: bool = False  # its process once received an external signal
    first_failure: Result | None = None

    @property
    def cost(self) -> float:
        return self.element_count + FIXED_COST

    @property
    def memory(self) -> float:
        return self.cost * BYTES_PER_ELEMENT


class ProgressEstimate(NamedTuple):
    fraction_done: float  # of this session, by estimated cost
    seconds_left: float


class PendingTests:
    """The discovery thread calls `add` and `mark_complete`, the dispatcher the rest."""

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (discovery runs far ahead of the workers)
        self._lock = threading.Lock()
        self._batches: deque[tuple[int, int]] = deque()  # offset and length in the spool
        self._queue: deque[PendingTest] = deque()
        self._isolated: deque[PendingTest] = deque()
        self._is_isolated_running = False
        self._added_count = self._taken_count = self._finished_count = 0
        self._added_cost = self._taken_cost = self._finished_cost = 0.0
        self._recent_seconds = self._recent_cost = 0.0
        self._start_time: float | None = None
        self.is_complete = False  # no more tests will be added

    def add(self, tests: list[PendingTest]) -> None:
        if not tests:
            return
        data = _pickle_tests(sorted(tests, key=attrgetter("element_count"), reverse=True))
        with self._lock:
            offset = self._spool.seek(0, 2)
            self._spool.write(data)
        self._added_count += len(tests)
        self._added_cost += _sum_costs(tests)
        self._batches.append((offset, len(data)))

    def mark_complete(self) -> None:
        self.is_complete = True

    def close(self) -> None:
        self._spool.close()

    @property
    def is_finished(self) -> bool:
        return self.is_complete and self._finished_count == self._added_count

    @property
    def waiting_count(self) -> int:
        return self._added_count - self._taken_count

    @property
    def is_faster_than_sandbox_start(self) -> bool:
        """Whether one sandbox is expected to verify all tests before a second one would have started."""
        unit_seconds = max(INITIAL_SECONDS_PER_ELEMENT, self._recent_seconds / (self._recent_cost or 1))
        return self.is_complete and self._added_cost * unit_seconds < SANDBOX_START_SECONDS

    def estimate_progress(self) -> ProgressEstimate | None:
        """None until every test has been discovered, and some have run."""
        if not (self.is_complete and self._start_time and self._finished_cost):
            return None
        done = min(1.0, self._finished_cost / self._added_cost)
        return ProgressEstimate(done, min(1e9, (time.monotonic() - self._start_time) * (1 - done) / done))

    def take_shard(self, thread_count: int) -> tuple[list[PendingTest], float]:
        """The next shard, which is empty if none can start now, and its target duration in seconds."""
        if self._isolated and not self._is_isolated_running:
            self._is_isolated_running = True
            return self._mark_taken([self._isolated.popleft()]), MIN_SHARD_SECONDS
        if not self._queue and self._batches:
            self._queue.extend(self._read_batch())
        unit_seconds = (
            self._recent_seconds / self._recent_cost if self._recent_cost else INITIAL_SECONDS_PER_ELEMENT
        )
        seconds = max(SHARD_SECONDS, thread_count / SHARDS_PER_SECOND)
        if self.is_complete:
            remaining_seconds = (self._added_cost - self._taken_cost) * unit_seconds / thread_count
            seconds = max(MIN_SHARD_SECONDS, min(seconds, remaining_seconds / 2))
        max_size = min(MAX_SHARD_SIZE, math.ceil(self.waiting_count / thread_count))
        shard: list[PendingTest] = []
        cost = 0.0
        while self._queue:
            test = self._queue[0]
            cost += test.cost
            is_full = len(shard) >= max_size or cost * unit_seconds > seconds
            # A test that was on a lost worker runs alone, so the next loss has one possible cause.
            if shard and (is_full or shard[0].worker_losses or test.worker_losses):
                break
            shard.append(self._queue.popleft())
        return self._mark_taken(shard), seconds

    def end_shard(self, shard: Sequence[PendingTest]) -> None:
        """The shard is no longer running. Call it before a worker loss is recorded for its tests."""
        if shard[0].worker_losses >= ISOLATION_THRESHOLD:
            self._is_isolated_running = False

    def requeue(self, tests: Sequence[PendingTest]) -> None:
        for test in reversed(tests):
            (self._isolated if test.worker_losses >= ISOLATION_THRESHOLD else self._queue).appendleft(test)
        self._taken_count -= len(tests)
        self._taken_cost -= _sum_costs(tests)

    def mark_finished(self, test: PendingTest) -> None:
        self._finished_count += 1
        self._finished_cost += test.cost

    def record_duration(self, tests: Sequence[PendingTest], seconds: float) -> None:
        self._recent_seconds = self._recent_seconds / 2 + seconds
        self._recent_cost = self._recent_cost / 2 + _sum_costs(tests)

    def _mark_taken(self, shard: list[PendingTest]) -> list[PendingTest]:
        if shard and self._start_time is None:
            self._start_time = time.monotonic()
        self._taken_count += len(shard)
        self._taken_cost += _sum_costs(shard)
        return shard

    def _read_batch(self) -> list[PendingTest]:
        offset, length = self._batches.popleft()
        with self._lock:
            self._spool.seek(offset)
            data = self._spool.read(length)
        kinds, fields, *columns = pickle.loads(data)
        cases = (kind(*values) for kind, values in zip(kinds, fields, strict=True))
        return list(map(PendingTest, cases, *columns, strict=True))


def _pickle_tests(tests: Sequence[PendingTest]) -> bytes:
    """Of tests that have not run. Columns are pickled several times as fast as structs."""
    cases, *columns = (
        list(map(attrgetter(name), tests)) for name in ("case", "element_count", "fingerprint", "files")
    )
    return pickle.dumps([list(map(type, cases)), list(map(astuple, cases)), *columns])


def _sum_costs(tests: Sequence[PendingTest]) -> float:
    return sum(map(attrgetter("element_count"), tests), FIXED_COST * len(tests))
