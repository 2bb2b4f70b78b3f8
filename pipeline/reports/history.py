"""Many runs in time order: the totals of each run, and the trend of each test."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.diff import is_drifting
from pipeline.reports.rows import PASSING_STATUSES, SKIPPED_STATUSES, count_true, is_in
from pipeline.reports.trends import Trend, classify_results
from pipeline.store import Run, RunInfo
from workers.result import FAILING_STATUSES

COLUMNS = ["test_id", "status", "op", "node", "flaky", "error_share", "seconds"]


class Observation(IntEnum):
    NOT_RUN = 0
    SUCCESSFUL = 1
    FAILING = 2


@dataclass(frozen=True)
class History:
    runs: pa.Table  # one row for each run, oldest first
    tests: pa.Table  # one row for each test that ran at least once
    observations: np.ndarray  # an Observation for each row of `tests` and each run


def build_history(runs: Iterable[Run]) -> History:
    """`runs` is in time order. One run's rows are in memory at a time."""
    tracker = _Tracker()
    run_rows = [tracker.add_run(run) for run in runs]
    run_table = pa.Table.from_pylist(run_rows)
    observations = tracker.get_observations()
    has_run = observations.any(axis=1)
    tests = _build_test_table(tracker, observations, run_table)
    return History(run_table, tests.filter(has_run), observations[has_run])


class _Tracker:
    """Holds one value per test, for the tests of all runs so far."""

    def __init__(self) -> None:
        self.test_ids = pa.array([], pa.string())
        self.ops = pa.array([], pa.string())
        self.nodes = pa.array([], pa.string())  # of the latest failure
        self.statuses = pa.array([], pa.string())  # of the latest run in which the test ran
        self.first_shares = pa.array([], pa.float64())  # of passing rows
        self.last_shares = pa.array([], pa.float64())
        self.is_flaky = np.zeros(0, bool)
        self._observations: list[np.ndarray] = []

    def add_run(self, run: Run) -> dict[str, Any]:
        """Returns the run's totals."""
        rows = run.table.filter(pc.invert(is_in(run.table["status"], SKIPPED_STATUSES)))
        aligned = self._align(rows)
        status = aligned["status"]
        is_failing, is_passing = is_in(status, FAILING_STATUSES), is_in(status, PASSING_STATUSES)
        self._observations.append(np.asarray(pc.is_valid(status)).astype(np.int8) + np.asarray(is_failing))
        shares = pc.if_else(is_passing, aligned["error_share"], None)
        self.ops = pc.coalesce(aligned["op"], self.ops)
        self.nodes = pc.if_else(is_failing, aligned["node"], self.nodes)
        self.statuses = pc.coalesce(status, self.statuses)
        self.first_shares = pc.coalesce(self.first_shares, shares)
        self.last_shares = pc.coalesce(shares, self.last_shares)
        self.is_flaky |= np.asarray(pc.fill_null(aligned["flaky"], False))
        info, failing_count = run.info, count_true(is_failing)
        return {
            "run": str(run.folder),
            "build": info.subject.build or run.folder.name,
            "started": info.started,
            "complete": info.complete,
            "tests": rows.num_rows,
            "failing": failing_count,
            "pass_rate": 1 - failing_count / rows.num_rows if rows.num_rows else None,
            "elapsed_seconds": info.elapsed_seconds or _get_duration(info),
            "test_seconds": pc.sum(rows["seconds"], min_count=0).as_py(),
            "mean_error_share": pc.mean(shares).as_py(),
        }

    def get_observations(self) -> np.ndarray:
        return np.array([np.pad(run, (0, len(self.test_ids) - len(run))) for run in self._observations]).T

    def _align(self, rows: pa.Table) -> pa.Table:
        """Registers new tests, and returns a row for each known test: all null if `rows` lacks it."""
        test_ids = rows["test_id"].combine_chunks()
        if test_ids.equals(self.test_ids):
            return rows
        added = test_ids.filter(pc.invert(is_in(test_ids, self.test_ids)))
        self.test_ids = pa.concat_arrays([self.test_ids, added])
        self.is_flaky = np.pad(self.is_flaky, (0, len(added)))
        indices = pa.array(np.arange(len(self.test_ids)), mask=np.arange(len(self.test_ids)) >= len(self.ops))
        self.ops, self.nodes, self.statuses, self.first_shares, self.last_shares = (
            column.take(indices)
            for column in (self.ops, self.nodes, self.statuses, self.first_shares, self.last_shares)
        )
        return rows.drop_columns("test_id").take(pc.index_in(self.test_ids, value_set=test_ids))


def _get_duration(info: RunInfo) -> float | None:
    """For a run of format 1, which has no `elapsed_seconds`. It includes the pauses of a resumed run."""
    return (info.finished - info.started).total_seconds() if info.started and info.finished else None


def _build_test_table(tracker: _Tracker, observations: np.ndarray, runs: pa.Table) -> pa.Table:
    has_failed = observations == Observation.FAILING
    trends = np.full(len(observations), list(Trend).index(Trend.PASSING))
    first_failing, last_passing = np.full((2, len(observations)), -1)
    for test in np.flatnonzero(has_failed.any(axis=1) | tracker.is_flaky):
        run_indices = np.flatnonzero(observations[test])
        trend, first_failure = classify_results(
            has_failed[test, run_indices].tolist(), bool(tracker.is_flaky[test])
        )
        trends[test] = list(Trend).index(trend)
        if first_failure is not None:
            first_failing[test] = run_indices[first_failure]
            last_passing[test] = run_indices[first_failure - 1] if first_failure else -1

    def look_up(column: str, indices: np.ndarray) -> pa.ChunkedArray:
        return runs[column].take(pa.array(indices, mask=indices < 0))

    is_passing = is_in(tracker.statuses, PASSING_STATUSES)
    return pa.table(
        {
            "test_id": tracker.test_ids,
            "op": tracker.ops,
            "trend": pa.array(list(Trend), pa.string()).take(trends),
            "status": tracker.statuses,
            "node": tracker.nodes,
            "first_failing_build": look_up("build", first_failing),
            "first_failing_run": look_up("run", first_failing),
            "last_passing_build": look_up("build", last_passing),
            "last_passing_run": look_up("run", last_passing),
            "run_count": np.count_nonzero(observations, axis=1),
            "failure_count": has_failed.sum(axis=1),
            "first_error_share": tracker.first_shares,
            "last_error_share": tracker.last_shares,
            "drifting": pc.and_(is_passing, is_drifting(tracker.first_shares, tracker.last_shares)),
        }
    )
