"""The summary of a run: its failure groups and its verdict. By default it fits one screen."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.document import Block, Cell, Heading, Paragraph, Severity, Table, TestList, print_document
from pipeline.errors import UsageError
from pipeline.reports import baseline as baselines
from pipeline.reports import fuzz_coverage, groups
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.baseline import Baseline, has_empty_selection
from pipeline.reports.failure_list import FailureList
from pipeline.reports.groups.signatures import get_error_line
from pipeline.reports.regression import describe_regression
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import (
    PASSING_STATUSES,
    SKIPPED_STATUSES,
    Column,
    count_statuses,
    count_true,
    count_values,
    format_status,
    intersect_masks,
    is_in,
    join_list_column,
    to_tuples,
)
from pipeline.store import RunInfo
from pipeline.text import format_count, format_sample, truncate_text
from workers.job import Filters
from workers.result import FAILING_STATUSES, MULTIPLE_OPERATORS, NEEDS_ARM_EXTRA, Status

# The columns that a summary reads.
COLUMNS = list(
    dict.fromkeys(
        [
            *baselines.COLUMNS,
            *groups.COLUMNS,
            *fuzz_coverage.COLUMNS,
            "reproduce",
            "seconds",
            "checked_nodes",
            "total_nodes",
            "unconstrained_elements",
        ]
    )
)
MAX_TABLE_ROWS = 200
# Without a `limit`, these keep the summary within 24 lines.
MAX_UNGROUPED_FAILURES = 10
MAX_GROUPS = 8
MAX_EXAMPLES = 2
MAX_SAMPLE_IDS = 2
MESSAGE_LINES = 12  # of all listed failures together
MAX_LINE_LENGTH = 200


def print_summary(run: AnalysedRun) -> None:
    print_document(build_summary(run))


def build_summary(
    run: AnalysedRun,
    *,
    by: Sequence[str] = (),
    limit: int | None = None,
    slowest: int = 0,
    group_id: int | None = None,
    show_coverage: bool = False,
    notes: Sequence[str] = (),
) -> Iterator[Block]:
    """`limit` is the length of each list, with whole messages. `group_id` lists one failure group."""
    rows, baseline, coverage = run.rows, run.baseline, run.coverage
    yield Heading(f"Under test: {run.info.subject}")
    yield from (Paragraph(note, "warning") for note in [*notes, *list_caveats(run.info, baseline)])
    if by and len(rows):
        yield Heading(f"By {', '.join('operator' if name == 'op' else name for name in by)}")
        yield from _build_count_table(rows.select(list({"status", *by})), by, max(limit or 0, MAX_TABLE_ROWS))
    if slowest:
        yield from _list_slowest(rows, slowest)
    if show_coverage:
        if coverage is None:
            raise UsageError("--coverage: the run has no random graphs; see fuzz.yaml")
        yield from fuzz_coverage.build_coverage_table(coverage, MAX_SAMPLE_IDS if limit is None else limit)
    if group_id is None:
        yield from _list_failures(run, "New failures" if baseline else "Failures", limit)
    else:
        yield from _list_group(run, group_id, limit)
    yield from _list_remarks(rows, baseline, MAX_SAMPLE_IDS if limit is None else limit)
    if coverage:
        yield Paragraph(str(coverage))
    yield _build_verdict(run)


def list_caveats(info: RunInfo, baseline: Baseline | None = None) -> list[str]:
    """Reasons why the rows may not describe the whole suite."""
    notes = []
    if not info.complete:
        notes.append("This run is INCOMPLETE: tests that it did not reach are not counted.")
    if info.shard is not None:
        notes.append(f"This run is shard {info.shard[0]} of {info.shard[1]}.")
    if info.filters != Filters() or info.failed_in is not None:
        notes.append("Filters selected what ran; the other tests are not_run.")
    if baseline is not None and baseline.info is not None:
        actual, expected = info.subject, baseline.info.subject
        if (actual.kind, actual.name) != (expected.kind, expected.name):
            notes.append(f"The baseline has another system under test: {expected}.")
        if not baseline.info.complete:
            notes.append("The baseline is an incomplete run.")
    return notes


def _build_count_table(rows: pa.Table, by: Sequence[str], limit: int) -> Iterator[Block]:
    statuses = list(count_statuses(rows))
    keys = [f"key{index}" for index in range(len(by))]
    counts = {status.value: is_in(rows["status"], [status]) for status in statuses}
    counts["failing"] = is_in(rows["status"], FAILING_STATUSES)
    key_columns = {key: join_list_column(rows[name]) for key, name in zip(keys, by, strict=True)}
    if "message" in by:  # the distinct messages may exceed 2 GiB
        key_columns[keys[by.index("message")]] = rows["message"].cast(pa.large_string())
    totals = pa.table(key_columns | counts).group_by(keys).aggregate([(name, "sum") for name in counts])
    total, ascending = totals.num_rows, [(key, "ascending") for key in keys]
    if total > limit:
        totals = totals.take(pc.select_k_unstable(totals, limit, [("failing_sum", "descending"), *ascending]))
    cells: list[list[Cell]] = []
    for row in to_tuples(totals.sort_by(ascending), [*keys, *(f"{status}_sum" for status in statuses)]):
        labels, numbers = row[: len(keys)], row[len(keys) :]
        cells.append(
            [*(None if label is None else str(label) for label in labels), *(n or None for n in numbers)]
        )
    yield Table([*by, *statuses], cells)
    if total > limit:
        yield Paragraph(f"and {total - limit:,} more rows, none with more failures than these")


def _list_slowest(rows: RowReader, limit: int) -> Iterator[Block]:
    timed = rows.select(
        ["test_id", "seconds"], pc.invert(is_in(rows["status"], SKIPPED_STATUSES))
    ).drop_null()
    if timed.num_rows:
        top = timed.take(pc.select_k_unstable(timed, limit, [("seconds", "descending")]))
        yield Heading("Slowest")
        yield Table(["seconds", "test_id"], to_tuples(top, ["seconds", "test_id"]))


def _list_failures(run: AnalysedRun, title: str, limit: int | None) -> Iterator[Block]:
    rows = run.rows
    lacks_extra = pc.and_(rows["new"], is_in(rows["rule"], [NEEDS_ARM_EXTRA]))
    is_listed = pc.and_not(rows["new"], lacks_extra)
    failure_count = count_true(is_listed)
    if failure_count > (MAX_UNGROUPED_FAILURES if limit is None else limit):
        shown, group_count = (
            run.groups.describe_largest(MAX_GROUPS if limit is None else max(limit, 1)),
            len(run.groups),
        )
        yield Heading(f"{title} in {format_count(group_count, 'group')}", "bad")
        cells = [(group.id, group.count, group.passing, group.status, group.cause) for group in shown]
        yield Table(["group", "tests", "passing", "status", "cause"], cells)
        omitted_count = count_true(rows["new"]) - sum(group.count for group in shown)
        omitted = (
            f"and {format_count(omitted_count, 'test')} in groups {len(shown) + 1} to {group_count}; "
            * bool(omitted_count)
        )
        yield Paragraph(f"  {omitted}`report --group N` lists a group's tests")
        if limit is None:
            yield Heading("Examples", "bad")
            is_example = is_in(rows["test_id"], [group.example for group in shown[:MAX_EXAMPLES]])
            yield from _list_tests(rows, is_example, MAX_EXAMPLES, 2)
    if failure_count and limit is not None:
        yield Heading(title, "bad")
        yield from _list_tests(rows, is_listed, limit, None)
    elif 0 < failure_count <= MAX_UNGROUPED_FAILURES:
        yield Heading(title, "bad")
        yield from _list_tests(rows, is_listed, failure_count, max(1, MESSAGE_LINES // failure_count))
    if unrun_count := count_true(lacks_extra):
        yield Heading(f"{format_count(unrun_count, 'test')} could not run without the arm extra", "warning")
        is_first = rows.create_mask(pc.index(lacks_extra, True).as_py())
        yield Paragraph(rows.select(["message"], is_first)["message"][0].as_py() or "")


def _list_group(run: AnalysedRun, group_id: int, limit: int | None) -> Iterator[Block]:
    rows, result = run.rows, run.groups
    if not 1 <= group_id <= len(result):
        raise UsageError(
            f"--group is {group_id}, but the run has {format_count(len(result), 'failure group')}"
        )
    (group,) = result.describe([group_id])
    yield Heading(f"Group {group_id}, {format_count(group.count, 'test')}: {group.cause}", "bad")
    is_member = intersect_masks(pc.equal(result.ids, group_id))
    yield from _list_tests(rows, is_member, group.count if limit is None else limit, None)


def _list_tests(rows: RowReader, mask: Column, limit: int, max_lines: int | None) -> Iterator[Block]:
    """Lists failing tests by id, each message cut to `max_lines`, and how to reproduce the first."""
    names = ["test_id", "status", "node", "regression_reason", "message", "reproduce"]
    listed = to_tuples(rows.select_first_by_id(names, limit, mask), names)
    entries = []
    for test_id, status, node, reason, message, _ in listed:
        text = message if max_lines is None else _shorten_message(message or "", max_lines)
        entries.append(
            (
                test_id,
                ": ".join(filter(None, [format_status(status, node), describe_regression(reason), text])),
            )
        )
    yield TestList(entries, count_true(mask))
    if listed and (command := listed[0][-1]):
        yield Paragraph(f"To reproduce the first: {command}")


def _shorten_message(message: str, max_lines: int) -> str:
    """Keeps the first line, and the end of the implementation's output."""
    first, *rest = message.strip().split("\n")
    lines = [first, *rest[max(0, len(rest) - max_lines + 1) :]]
    if rest and max_lines == 1:
        lines = [f"{first}: {get_error_line(message)}"]
    return "\n".join(truncate_text(line, MAX_LINE_LENGTH) for line in lines)


def _list_remarks(rows: RowReader, baseline: Baseline | None, limit: int) -> Iterator[Block]:
    """One line for each thing that a user should know although it fails no test."""
    is_passing = is_in(rows["status"], PASSING_STATUSES)
    # A test of one control-flow or variable operator always has nodes that cannot be observed.
    is_network = is_in(rows["op"], [MULTIPLE_OPERATORS])
    is_partly_checked = intersect_masks(
        is_passing, is_network, pc.less(rows["checked_nodes"], rows["total_nodes"])
    )
    remarks: list[tuple[str, Column, Severity]] = [
        ("Flaky", rows["flaky"], "warning"),
        ("Passed without a check of every node", is_partly_checked, "warning"),
        ("Known failures that now pass", rows["fixed"], "good"),
    ]
    for title, mask, severity in remarks:
        if count := count_true(mask):
            test_ids = rows.select_first_by_id(["test_id"], limit, mask)["test_id"].to_pylist()
            yield Paragraph(
                f"{title} ({count:,}): {', '.join([*test_ids, *['...'] * (count > limit)])}", severity
            )
    unconstrained = rows.select(["unconstrained_elements"], is_passing).column(0)
    if count := count_true(pc.greater(unconstrained, 0)):
        elements = format_count(pc.sum(unconstrained).as_py(), "element")
        yield Paragraph(f"The spec allows any value for {elements} in {format_count(count, 'passing test')}.")
    if isinstance(baseline, FailureList) and (unmatched := baseline.list_unmatched_entries(rows["test_id"])):
        yield Paragraph(
            f"Known failures that match no test: {format_sample(unmatched, max(limit, 6))}", "warning"
        )


def _build_verdict(run: AnalysedRun) -> Heading:
    new, known, baseline = count_true(run.rows["new"]), count_true(run.rows["known"]), run.baseline
    counts = count_values(run.rows["status"], Status)
    text = format_count(len(run.rows), "test")
    if counts:
        text += ": " + ", ".join(f"{count:,} {status}" for status, count in counts.items())
    if baseline is not None:
        text += f". {format_count(new, 'new failure')}, {known:,} known from {baseline.name}"
    if not run.info.complete:
        return Heading(f"INCOMPLETE after {text}", "bad")
    if has_empty_selection(run.info, run.rows):
        return Heading(f"No test ran; check the filters and the target. {text}", "bad")
    return Heading(text, "bad" if new else "good" if Status.PASS in counts else "")
