"""The runs of a split suite as one run, with one row per test."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UsageError
from pipeline.reports.diff import find_differences
from pipeline.reports.rows import (
    FAULT_STATUSES,
    PASSING_STATUSES,
    count_true,
    get_start_time,
    intersect_masks,
    is_in,
)
from pipeline.reports.trends import Trend, classify_results
from pipeline.store import Run, RunInfo, SystemUnderTest
from pipeline.text import format_count, format_sample
from workers.job import Filters
from workers.result import Status

# Of several rows for one test, the first in this order is kept: a rerun never hides a failure.
STATUSES_WORST_FIRST = [
    *(Status.FAIL, Status.CRASHED, Status.TIMEOUT, Status.SUSPECT, Status.MALFORMED, Status.UNSUPPORTED),
    *(Status.COMPUTED, Status.ERRATUM, Status.PASS, Status.OUT_OF_SCOPE, Status.NOT_RUN),
]
# Config keys that choose tests for one run of several, and so may differ between them.
SELECTION_KEYS = ("filters", "shard", "failed_in")
# Config keys that must be equal. Paths and commands may differ from machine to machine.
VERDICT_KEYS = ("tolerance", "implementation.exit_codes", "implementation.error_pattern")


@dataclass(frozen=True)
class MergedRun:
    run: Run
    problems: list[str]  # why the runs are not the parts of one run
    notes: list[str]


def merge_runs(runs: Sequence[Run]) -> MergedRun:
    """The result is complete only if it has no problems, so that a saved merge keeps that verdict."""
    infos = [run.info for run in runs]
    first = infos[0]
    for run in runs:
        expected, actual = first.subject, run.info.subject
        if expected.kind != actual.kind or (
            expected.kind == "implementation" and expected.name != actual.name
        ):
            raise UsageError(
                f"cannot merge runs of different systems under test: {runs[0].folder} is of {expected}, "
                f"and {run.folder} of {actual}; to compare them, use diff"
            )
    rows = pa.concat_tables(run.table for run in sorted(runs, key=lambda run: get_start_time(run.info)))
    is_one_build = len({info.subject.build for info in infos}) == 1
    suites = {info.suite_fingerprint for info in infos} - {""}
    # Each shard lists the others' tests as not_run. Those rows matter only if some test ran nowhere.
    if len(runs) > 1 and len(suites) == 1:
        table, overlap_count = _deduplicate_rows(
            rows.filter(pc.not_equal(rows["status"], Status.NOT_RUN.value)), is_one_build
        )
    if len(runs) == 1 or len(suites) != 1 or any(info.suite_size != table.num_rows for info in infos):
        table, overlap_count = _deduplicate_rows(rows, is_one_build)
    notes = (
        [f"{format_count(overlap_count, 'test')} ran more than once; the worst row is kept."]
        if overlap_count
        else []
    )
    if len(runs) == 1:
        return MergedRun(Run(first, table, runs[0].folder), [], notes)
    problems = [*find_missing_shards(infos), *_find_inconsistencies(infos)]
    if len(suites) > 1 and table.num_rows < rows.num_rows:
        problems.append("The runs are of different test suites that share test ids.")
    subject = SystemUnderTest(
        kind=first.subject.kind,
        name=" + ".join(sorted({info.subject.name for info in infos})),
        build=" + ".join(sorted({info.subject.build for info in infos})),
    )
    info = msgspec.structs.replace(
        first,
        subject=subject,
        config={key: value for key, value in first.config.items() if key not in SELECTION_KEYS},
        filters=first.filters if all(info.filters == first.filters for info in infos) else Filters(),
        shard=None,
        baseline=" + ".join(sorted({info.baseline for info in infos if info.baseline})) or None,
        failed_in=first.failed_in if all(info.failed_in for info in infos) else None,
        suite_fingerprint=suites.pop() if len(suites) == 1 else "",
        suite_size=max(table.num_rows, *(info.suite_size for info in infos)),
        started=min((info.started for info in infos if info.started), default=None),
        elapsed_seconds=max(info.elapsed_seconds for info in infos),
        finished=max((info.finished for info in infos if info.finished), default=None),
        complete=all(info.complete for info in infos) and not problems,
    )
    return MergedRun(Run(info, table, runs[0].folder), problems, notes)


def find_missing_shards(infos: Sequence[RunInfo]) -> list[str]:
    problems = set()
    for info in infos:
        if info.shard is None:
            continue
        # An incomplete run may not know its suite yet.
        same_suite = [o for o in infos if len({o.suite_fingerprint, info.suite_fingerprint} - {""}) <= 1]
        present, total = {other.shard for other in same_suite}, info.shard[1]
        if missing := [str(index) for index in range(1, total + 1) if (index, total) not in present]:
            problems.add(f"Missing: shard {format_sample(missing)} of {total}.")
    return sorted(problems)


def _find_inconsistencies(infos: Sequence[RunInfo]) -> list[str]:
    first, problems = infos[0], []
    if len(builds := {info.subject.build or "unknown" for info in infos}) > 1:
        problems.append(f"The runs are of different builds: {format_sample(sorted(builds))}. See `history`.")
    if len({info.code_fingerprint for info in infos}) > 1:
        problems.append("The runs were made by different versions of tosa-sweep.")
    keys = {"target" for info in infos if info.target != first.target}
    for info in infos:
        keys.update(
            key for key, _, _ in find_differences(first.config, info.config) if key.startswith(VERDICT_KEYS)
        )
    if keys:
        problems.append(f"The runs have different configs: {format_sample(sorted(keys))}.")
    return problems


def _deduplicate_rows(rows: pa.Table, is_one_build: bool) -> tuple[pa.Table, int]:
    """Keeps the worst row of each test, of `rows` in time order, and counts the tests that ran repeatedly."""
    codes = pc.dictionary_encode(rows["test_id"])
    if not rows.num_rows or len(codes.chunks[-1].dictionary) == rows.num_rows:
        return rows, 0
    test_indices = pa.chunked_array(chunk.indices for chunk in codes.chunks)
    rank = pc.index_in(rows["status"], value_set=pa.array(STATUSES_WORST_FIRST, pa.string())).cast(pa.int64())
    # Rank and index in one number, lowest for the row to keep. Of equal ranks, prefer a row with an `op`.
    sort_key = (2 * rank.to_numpy() + pc.is_null(rows["op"]).to_numpy()) * rows.num_rows + np.arange(
        rows.num_rows
    )
    columns = {
        "test": test_indices,
        "sort_key": sort_key,
        "ran": pc.less(rank, STATUSES_WORST_FIRST.index(Status.OUT_OF_SCOPE)),
        "passed": is_in(rows["status"], PASSING_STATUSES),
        "has_fault": is_in(rows["status"], FAULT_STATUSES),
        "flaky": rows["flaky"],
    }
    aggregates = [
        ("sort_key", "min"),
        ("ran", "sum"),
        *((name, "any") for name in ("passed", "has_fault", "flaky")),
    ]
    tests = pa.table(columns).group_by("test").aggregate(aggregates)
    indices = tests["sort_key_min"].to_numpy() % rows.num_rows
    is_kept = np.zeros(rows.num_rows, bool)
    is_kept[indices] = True
    mixed = tests["test"].filter(intersect_masks(tests["passed_any"], tests["has_fault_any"]))
    results = pa.table(columns).filter(
        pc.and_(is_in(test_indices, mixed), pc.or_(columns["passed"], columns["has_fault"]))
    )
    sequences = results.group_by("test", use_threads=False).aggregate([("has_fault", "list")])
    is_flaky = [_is_flaky(sequence, is_one_build) for sequence in sequences["has_fault_list"].to_pylist()]
    flaky_tests = sequences["test"].filter(pa.array(is_flaky, pa.bool_()))
    flaky = pc.or_(tests["flaky_any"], is_in(tests["test"], flaky_tests)).take(indices.argsort())
    kept = rows.filter(is_kept)
    kept = kept.set_column(kept.schema.get_field_index("flaky"), kept.field("flaky"), flaky)
    return kept, count_true(pc.greater(tests["ran_sum"], 1))


def _is_flaky(has_failed: list[bool], is_one_build: bool) -> bool:
    """For a test that both passed and failed. One that starts to fail and goes on failing is not flaky."""
    is_contradicted_by_rerun = sum(has_failed) == 1 and (len(has_failed) == 2 or not has_failed[-1])
    return (is_one_build and is_contradicted_by_rerun) or classify_results(has_failed).trend is Trend.FLAKY
