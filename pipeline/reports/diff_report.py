"""A diff as a document, regressions first."""

from collections.abc import Iterator
from typing import Any

from pipeline.document import Block, Heading, Paragraph, Severity, Table, TestList
from pipeline.reports.diff import REGRESSIONS, Change, Diff
from pipeline.reports.regression import describe_regression
from pipeline.reports.rows import count_by, format_status, select_first_by_id
from pipeline.store import RunInfo
from pipeline.text import format_count, format_sample
from workers.result import FAILING_STATUSES

TITLES = {
    Change.NEWLY_FAILING: "Newly failing",
    Change.CHANGED_DIGEST: "Changed digest",
    Change.NO_LONGER_CHECKED: "No longer checked",
    Change.MISSING: "Missing",
    Change.FAILING_DIFFERENTLY: "Failing differently",
    Change.NEWLY_FLAKY: "Newly flaky",
    Change.FEWER_NODES_CHECKED: "Fewer nodes checked",
    Change.DRIFTING: "Drifting toward the error bound",
    Change.SLOWER: "Much slower",
    Change.CHANGED_OUTPUT: "Changed output, within the bound",
    Change.FIXED: "Fixed",
    Change.ADDED: "Added",
}


def build_diff_report(diff: Diff, limit: int) -> Iterator[Block]:
    yield Heading(f"Under test: {diff.new.subject}")
    yield from (Paragraph(warning, "warning") for warning in diff.warnings)
    yield Table(
        ["run", "started", "under test"], [_describe_run("old", diff.old), _describe_run("new", diff.new)]
    )
    counts = diff.counts
    for change, title in TITLES.items():
        if change not in counts:
            continue
        rows = diff.of(change)
        severity: Severity = "bad" if change in REGRESSIONS else "good" if change is Change.FIXED else ""
        yield Heading(f"{title} ({rows.num_rows:,})", severity)
        if rows.num_rows > limit:
            operators = [
                f"{op or 'other'} {count:,}" for (op,), count in count_by(rows, ["op"]).most_common()
            ]
            yield Paragraph(f"  By operator: {format_sample(operators)}")
        listed = select_first_by_id(rows, limit).to_pylist()
        yield TestList([(row["test_id"], _describe_change(change, row)) for row in listed], rows.num_rows)
    changes = ", ".join(f"{counts[kind]:,} {kind.replace('_', ' ')}" for kind in TITLES if kind in counts)
    verdict = f"{format_count(diff.regressions, 'regression')} in {format_count(diff.test_count, 'test')}: "
    verdict += changes or "no changes"
    if not diff.new.complete:
        verdict += "; the new run is INCOMPLETE"
    yield Heading(verdict, "bad" if diff.exit_code else "good")


def _describe_run(label: str, info: RunInfo) -> list[str | None]:
    return [label, f"{info.started:%Y-%m-%d %H:%M %Z}".strip() if info.started else None, str(info.subject)]


def _describe_change(change: Change, row: dict[str, Any]) -> str:
    def format_transition(name: str, format_spec: str = "") -> str:
        values = row[f"old_{name}"], row[f"new_{name}"]
        return " -> ".join("none" if value is None else format(value, format_spec) for value in values)

    match change:
        case Change.MISSING:
            return f"was {row['old_status']}"
        case Change.CHANGED_DIGEST:
            return format_transition("digest" if row["old_digest"] != row["new_digest"] else "outcome")
        case Change.CHANGED_OUTPUT:
            return format_transition("implementation_digest")
        case Change.DRIFTING:
            return f"{format_transition('error_share', '.0%')} of the allowed error"
        case Change.FEWER_NODES_CHECKED:
            return f"{format_transition('checked_nodes')} nodes"
        case Change.SLOWER:
            return f"{format_transition('seconds', '.2f')} s"
    old, new = (format_status(row[f"{run}_status"], row[f"{run}_node"]) for run in ("old", "new"))
    status = f"{old} -> {new}" if row["old_status"] else f"new test, {new}"
    detail = ": ".join(
        filter(None, [status, describe_regression(row["regression_reason"]), row["new_message"]])
    )
    if (
        row["old_status"] in FAILING_STATUSES
        and row["new_status"] in FAILING_STATUSES
        and row["old_message"] not in (None, row["new_message"])
    ):
        detail += f"\nwas: {row['old_message']}"
    return detail
