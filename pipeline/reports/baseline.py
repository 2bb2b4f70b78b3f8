"""Known failures, from an earlier run or a list, and the exit code that follows from them."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UsageError
from pipeline.reports import regression
from pipeline.reports.failure_list import FailureList, parse_failure_list
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import (
    PASSING_STATUSES,
    SKIPPED_STATUSES,
    Column,
    count_true,
    count_values,
    intersect_masks,
    is_in,
    select_by_status,
    take_rows,
)
from pipeline.storage.local_copies import fetch_run, get_origin
from pipeline.store import Run, RunInfo, load_run
from workers.result import FAILING_STATUSES, Status
from workers.scope import matches_name_filter

# The columns that `get_exit_code` and `mark_known_failures` read.
COLUMNS = ["test_id", "flaky", "baseline", *regression.COLUMNS]
MARKS = ["new", "known", "fixed", "regression_reason"]  # the columns that it appends
LISTED = "known"  # in the `baseline` column; its other values are those of RegressionReason


@dataclass(frozen=True)
class BaselineRun:
    name: str
    failures: pa.Table
    info: RunInfo

    def match_rows(self, rows: pa.Table) -> Column:
        return is_in(rows["test_id"], self.failures["test_id"])

    def find_regression_reasons(self, failures: pa.Table) -> Column:
        indices = pc.index_in(failures["test_id"], value_set=self.failures["test_id"])
        return regression.find_regression_reasons(take_rows(self.failures, indices), failures)


@dataclass(frozen=True)
class RecordedBaseline:
    """The baseline that a run was made with. The run's `baseline` column holds its decisions."""

    name: str
    info: None = None
    columns: ClassVar = ("status", "flaky", "baseline")  # all that `mark_known_failures` reads for it

    def match_rows(self, rows: pa.Table) -> Column:
        return pc.is_valid(rows["baseline"])

    def find_regression_reasons(self, failures: pa.Table) -> Column:
        return pc.if_else(is_in(failures["baseline"], [LISTED]), None, failures["baseline"])


type Baseline = BaselineRun | FailureList | RecordedBaseline


def get_recorded_baseline(run: Run) -> Baseline | None:
    return None if run.info.baseline is None else RecordedBaseline(run.info.baseline)


def record_baseline(rows: pa.Table, baseline: Baseline | None) -> pa.Table:
    """Fills the `baseline` column, so that later reports do not depend on the baseline's files."""
    marked = mark_known_failures(rows, baseline)
    listed = pc.if_else(pc.or_(marked["known"], marked["fixed"]), LISTED, None)
    index = rows.schema.get_field_index("baseline")
    return rows.set_column(index, rows.field(index), pc.coalesce(marked["regression_reason"], listed))


def load_baseline(path: str | Path) -> Baseline:
    """`path` is a run's directory or Parquet file, or a text file that lists known failures."""
    path = fetch_run(path)
    if not path.exists():
        raise UsageError(f"{path}: no such baseline; give a run or a list of known failures")
    if path.is_dir() or path.suffix == ".parquet":
        run = load_run(path, COLUMNS)
        return BaselineRun(get_origin(path), select_by_status(run.table, FAILING_STATUSES), run.info)
    try:
        return parse_failure_list(get_origin(path), path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a list of known failures must be UTF-8 text: {error}") from error


def mark_known_failures(rows: pa.Table, baseline: Baseline | None) -> pa.Table:
    """Appends the masks `new` and `known` (failures) and `fixed` (listed tests that now pass), and
    `regression_reason`, which says why a listed failure is new.

    Rows that have these columns are returned unchanged, so that several reports share one look-up.
    """
    if "known" in rows.column_names:
        return rows
    is_failing = is_in(rows["status"], FAILING_STATUSES)
    is_known = is_fixed = pa.repeat(False, rows.num_rows)
    reasons = pa.nulls(rows.num_rows, pa.string())
    if baseline is not None:
        is_listed = baseline.match_rows(rows)
        candidates = np.asarray(pc.and_(is_failing, is_listed))
        names = baseline.columns if isinstance(baseline, RecordedBaseline) else COLUMNS
        candidate_reasons = baseline.find_regression_reasons(rows.select(names).filter(candidates))
        reasons = candidate_reasons.take(pa.array(candidates.cumsum() - 1, mask=~candidates))
        is_known = intersect_masks(candidates, pc.is_null(reasons))
        is_fixed = intersect_masks(
            is_listed, is_in(rows["status"], PASSING_STATUSES), pc.invert(rows["flaky"])
        )
    marks = pc.and_not(is_failing, is_known), is_known, is_fixed, reasons
    for name, column in zip(MARKS, marks, strict=True):
        rows = rows.append_column(name, column)
    return rows


def has_empty_selection(info: RunInfo, rows: RowReader) -> bool:
    """Whether no test ran because the filters and the target selected none.

    A shard, or a rerun of failures, may hold none of the selected tests. That is accepted only if the test
    ids show it: a run that read tests and excluded them all cannot tell whether the selection has any.
    """
    statuses = count_values(rows["status"], Status)
    if statuses.keys() - SKIPPED_STATUSES:
        return False
    if info.shard is None and info.failed_in is None:
        return True
    if Status.OUT_OF_SCOPE in statuses or count_true(pc.is_valid(rows["op"])):
        return True
    return not any(matches_name_filter(info.filters, test_id.as_py()) for test_id in rows["test_id"])


def get_exit_code(run: Run, baseline: Baseline | None = None) -> int:
    return decide_exit_code(run.info, RowReader(mark_known_failures(run.table, baseline)))


def decide_exit_code(info: RunInfo, marked_rows: RowReader) -> int:
    """0: no new failure. 1: a new failure, or an incomplete run. 2: no test was selected."""
    if not info.complete or count_true(marked_rows["new"]):
        return 1
    return 2 if has_empty_selection(info, marked_rows) else 0
