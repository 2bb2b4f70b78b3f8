"""What changed between two runs, test by test."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports import regression
from pipeline.reports.rows import (
    FAULT_STATUSES,
    PASSING_STATUSES,
    SKIPPED_STATUSES,
    UNVERIFIED_STATUSES,
    WRONG_RESULT_STATUSES,
    Column,
    count_values,
    intersect_masks,
    is_distinct,
    is_in,
    take_rows,
    union_masks,
)
from pipeline.store import Run, RunInfo
from pipeline.text import format_sample
from workers.result import FAILING_STATUSES, Status


class Change(StrEnum):
    """A test gets the first of these that applies."""

    MISSING = auto()
    NEWLY_FAILING = auto()
    NO_LONGER_CHECKED = auto()
    CHANGED_DIGEST = auto()
    NEWLY_FLAKY = auto()
    FAILING_DIFFERENTLY = auto()
    FIXED = auto()
    ADDED = auto()
    FEWER_NODES_CHECKED = auto()
    DRIFTING = auto()
    CHANGED_OUTPUT = auto()  # the implementation's bits, still within the bound
    SLOWER = auto()


REGRESSIONS = frozenset(
    {Change.NEWLY_FAILING, Change.CHANGED_DIGEST, Change.NO_LONGER_CHECKED, Change.MISSING}
)

COMPARED_COLUMNS = [
    *("status", "outcome", "rule", "node", "message", "digest", "implementation_digest"),
    *("mismatches", "worst_index", "error_share", "checked_nodes", "seconds", "flaky"),
]
COLUMNS = list(dict.fromkeys(["test_id", "op", "types", *COMPARED_COLUMNS, *regression.COLUMNS]))

DRIFT_MIN_SHARE = 0.5
DRIFT_MIN_GROWTH = 0.01
DRIFT_HEADROOM_FRACTION = 0.25  # of the share that was unused before
SLOWER_FACTOR = 2.0
SLOWER_SECONDS = 1.0
MIN_SLOWDOWN_SAMPLES = 20


@dataclass(frozen=True)
class Diff:
    old: RunInfo
    new: RunInfo
    # test_id, change, regression_reason, op, types, then old_ and new_ for each of COMPARED_COLUMNS
    table: pa.Table
    warnings: list[str]
    test_count: int  # in either run

    def of(self, change: Change) -> pa.Table:
        return self.table.filter(pc.equal(self.table["change"], change.value))

    @property
    def counts(self) -> dict[Change, int]:
        return count_values(self.table["change"], Change)

    @property
    def regressions(self) -> int:
        return sum(count for change, count in self.counts.items() if change in REGRESSIONS)

    @property
    def exit_code(self) -> int:
        """An incomplete new run cannot show that nothing regressed."""
        return 1 if self.regressions or not self.new.complete else 0


def diff_runs(old_run: Run, new_run: Run) -> Diff:
    old, new = _align_rows(old_run.table.select(COLUMNS), new_run.table.select(COLUMNS))
    slowdown = _compute_median_slowdown(old, new)
    reasons = regression.find_regression_reasons(old, new)
    masks = _compute_change_masks(old, new, pc.is_valid(reasons), max(slowdown, 1))
    changes = pc.case_when(
        pc.make_struct(*(masks[kind] for kind in Change)), *(kind.value for kind in Change)
    )
    columns = {
        "test_id": pc.coalesce(new["test_id"], old["test_id"]),
        "change": changes,
        "regression_reason": reasons,
    }
    columns |= {name: pc.coalesce(new[name], old[name]) for name in ("op", "types")}
    for name in COMPARED_COLUMNS:
        columns |= {f"old_{name}": old[name], f"new_{name}": new[name]}
    table = pa.table(columns).filter(pc.is_valid(changes))
    return Diff(
        old_run.info, new_run.info, table, _list_warnings(old_run.info, new_run.info, slowdown), old.num_rows
    )


def is_drifting(old_share: Column, new_share: Column) -> Column:
    """Whether `error_share` has moved notably toward the bound."""
    growth = pc.subtract(new_share, old_share)
    return intersect_masks(
        pc.greater_equal(new_share, DRIFT_MIN_SHARE),
        pc.greater_equal(growth, DRIFT_MIN_GROWTH),
        pc.greater_equal(growth, pc.multiply(pc.subtract(1.0, old_share), DRIFT_HEADROOM_FRACTION)),
    )


def find_differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields the dotted key and both values of each leaf in which two nested dictionaries differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from find_differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _align_rows(old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """A full outer join on test_id, as two tables. A row is all null where its run lacks the test."""
    indices = pc.index_in(new["test_id"], value_set=old["test_id"])
    is_missing = np.ones(old.num_rows, bool)
    is_missing[indices.drop_null().to_numpy()] = False
    missing = np.flatnonzero(is_missing).astype(np.int32)
    null_rows = pa.table([pa.nulls(len(missing), field.type) for field in new.schema], new.schema)
    return take_rows(old, pa.chunked_array([*indices.chunks, missing])), pa.concat_tables([new, null_rows])


def _compute_change_masks(
    old: pa.Table, new: pa.Table, has_regressed: Column, slowdown: float
) -> dict[Change, Column]:
    def had_status(*statuses: Status) -> Column:
        return is_in(old["status"], statuses)

    def has_status(*statuses: Status) -> Column:
        return is_in(new["status"], statuses)

    def has_changed(name: str) -> Column:
        return is_distinct(old[name], new[name])

    successful = (*PASSING_STATUSES, Status.COMPUTED)
    stayed_successful = intersect_masks(had_status(*successful), has_status(*successful))
    is_fixed = intersect_masks(had_status(*FAILING_STATUSES), has_status(*successful))
    became_unverified = intersect_masks(had_status(*FAULT_STATUSES), has_status(*UNVERIFIED_STATUSES))
    # The stderr of a crash or timeout varies from run to run.
    has_new_message = pc.and_not(has_changed("message"), has_status(Status.CRASHED, Status.TIMEOUT))
    symptoms = ("mismatches", "worst_index", "digest", "implementation_digest")
    expected_seconds = pc.multiply(old["seconds"], slowdown)
    return {
        Change.MISSING: pc.is_null(new["status"]),
        Change.NEWLY_FAILING: union_masks(
            pc.and_not(has_status(*FAILING_STATUSES), had_status(*FAILING_STATUSES)),
            pc.and_not(has_regressed, became_unverified),
        ),
        Change.NO_LONGER_CHECKED: union_masks(
            intersect_masks(had_status(*successful, *FAILING_STATUSES), has_status(*SKIPPED_STATUSES)),
            intersect_masks(
                had_status(*PASSING_STATUSES, *WRONG_RESULT_STATUSES), has_status(Status.COMPUTED)
            ),
            became_unverified,
        ),
        Change.CHANGED_DIGEST: intersect_masks(
            stayed_successful,
            union_masks(
                intersect_masks(pc.is_valid(old["digest"]), has_changed("digest")),
                pc.not_equal(old["outcome"], new["outcome"]),
            ),
        ),
        Change.NEWLY_FLAKY: intersect_masks(new["flaky"], union_masks(pc.invert(old["flaky"]), is_fixed)),
        Change.FAILING_DIFFERENTLY: intersect_masks(
            has_status(*FAILING_STATUSES), union_masks(has_new_message, *map(has_changed, symptoms))
        ),
        Change.FIXED: is_fixed,
        Change.ADDED: union_masks(
            pc.is_null(old["status"]), intersect_masks(had_status(*SKIPPED_STATUSES), has_status(*successful))
        ),
        Change.FEWER_NODES_CHECKED: intersect_masks(
            stayed_successful, pc.less(new["checked_nodes"], old["checked_nodes"])
        ),
        Change.DRIFTING: intersect_masks(
            stayed_successful, is_drifting(old["error_share"], new["error_share"])
        ),
        Change.CHANGED_OUTPUT: intersect_masks(
            stayed_successful, pc.not_equal(old["implementation_digest"], new["implementation_digest"])
        ),
        Change.SLOWER: intersect_masks(
            stayed_successful,
            pc.greater(new["seconds"], pc.multiply(expected_seconds, SLOWER_FACTOR)),
            pc.greater(new["seconds"], pc.add(expected_seconds, SLOWER_SECONDS)),
        ),
    }


def _compute_median_slowdown(old: pa.Table, new: pa.Table) -> float:
    """The median ratio of new to old `seconds`, so that a busier machine is not blamed on a test."""
    has_run = pc.invert(is_in(new["status"], SKIPPED_STATUSES))
    comparable = intersect_masks(
        has_run, pc.equal(old["status"], new["status"]), pc.greater(old["seconds"], 0)
    )
    ratios = pc.divide(new["seconds"].filter(comparable), old["seconds"].filter(comparable)).drop_null()
    return float(pc.quantile(ratios, 0.5)[0].as_py()) if len(ratios) >= MIN_SLOWDOWN_SAMPLES else 1.0


def _list_warnings(old: RunInfo, new: RunInfo, slowdown: float) -> list[str]:
    warnings = []
    if (old.subject.kind, old.subject.name) != (new.subject.kind, new.subject.name):
        warnings.append("The runs have different systems under test.")
    warnings += [
        f"The {name} run is INCOMPLETE." for name, info in (("old", old), ("new", new)) if not info.complete
    ]
    # Each report format stores the config and hashes the suite in its own way.
    has_same_format = old.format_version == new.format_version
    keys = {key for key, _, _ in find_differences(old.config, new.config) if has_same_format}
    keys -= {"implementation.name", "implementation.build"}
    for name in "target", "filters", "shard", "failed_in":
        if getattr(old, name) != getattr(new, name) and not any(key.startswith(name) for key in keys):
            keys.add(name)
    if keys:
        warnings.append(f"The runs have different configs: {format_sample(sorted(keys))}.")
    if not has_same_format:
        warnings.append(
            "The runs have different report formats, so their configs and suites are not compared."
        )
    elif old.suite_fingerprint and new.suite_fingerprint not in ("", old.suite_fingerprint):
        warnings.append("The runs have different test suites.")
    if slowdown > SLOWER_FACTOR:
        warnings.append(
            f"The median test takes {slowdown:.1f} times as long; `slower` lists only those beyond that."
        )
    return warnings
