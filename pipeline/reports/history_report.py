"""A history as a document: the tests of each trend, then the runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.charts import Bar, BarChart
from pipeline.document import Block, Cell, Heading, Paragraph, Severity, Table
from pipeline.reports.history import History, Observation
from pipeline.reports.rows import count_by, count_true, count_values, is_in, select_first_by_id, to_tuples
from pipeline.reports.trends import Trend
from pipeline.text import format_count, format_sample

SECTIONS: dict[Trend, tuple[str, Severity]] = {
    Trend.NEW: ("New failures", "bad"),
    Trend.PERSISTENT: ("Persistent failures", "bad"),
    Trend.FLAKY: ("Flaky", "warning"),
    Trend.FIXED: ("Fixed", "good"),
}
TIMELINE_SYMBOLS = {Observation.NOT_RUN: "-", Observation.SUCCESSFUL: ".", Observation.FAILING: "F"}
TIMELINE_RUNS = 20


def build_history_report(history: History, limit: int, notes: Sequence[str] = ()) -> Iterator[Block]:
    """`limit` bounds each table."""
    runs, tests = history.runs.to_pylist(), history.tests
    build_counts = Counter(run["build"] for run in runs)
    for run in runs:
        if build_counts[run["build"]] > 1:
            run["build"] = f"{Path(run['run']).name} ({run['build']})"
    builds_by_run = {run["run"]: run["build"] for run in runs}
    yield Heading(
        f"History of {format_count(len(runs), 'run')}, build {runs[0]['build']} to {runs[-1]['build']}"
    )
    counts, drifting_count = count_values(tests["trend"], SECTIONS), count_true(tests["drifting"])
    totals = [*(f"{counts.get(trend, 0):,} {trend}" for trend in SECTIONS), f"{drifting_count:,} drifting"]
    is_failing = Trend.NEW in counts or Trend.PERSISTENT in counts
    yield Heading(
        f"{format_count(tests.num_rows, 'test')}: {', '.join(totals)}", "bad" if is_failing else "good"
    )
    yield from (Paragraph(note, "warning") for note in notes)
    yield from _build_charts(runs)
    for trend, count in counts.items():
        title, severity = SECTIONS[trend]
        yield Heading(f"{title} ({count:,})", severity)
        yield from _list_trend(history, trend, builds_by_run, limit)
    if drifting_count:
        yield Heading(f"Drifting toward the error bound ({drifting_count:,})", "warning")
        drifting = tests.filter(tests["drifting"]).sort_by(
            [("last_error_share", "descending"), ("test_id", "ascending")]
        )
        rows = to_tuples(drifting[:limit], ["first_error_share", "last_error_share", "test_id"])
        yield Table(
            ["share of the bound", "test"], [(f"{old:.0%} -> {new:.0%}", name) for old, new, name in rows]
        )
        yield from _note_omitted(drifting_count - limit)
    yield from _list_runs(runs, limit)


def _build_charts(runs: list[dict[str, Any]]) -> Iterator[BarChart]:
    charts: list[tuple[str, str, Severity]] = [
        ("Failing tests", "failing", "bad"),
        ("Total test time, in seconds", "test_seconds", ""),
        ("Mean share of the error bound in passing tests", "mean_error_share", "warning"),
    ]
    for title, column, severity in charts:
        if any(run[column] for run in runs):
            yield BarChart(title, [Bar(run["build"], run[column], severity) for run in runs])


def _list_runs(runs: list[dict[str, Any]], limit: int) -> Iterator[Block]:
    listed = runs[max(0, len(runs) - limit) :]
    rows: list[list[Cell]] = [
        [
            run["build"] + ("" if run["complete"] else " (incomplete)"),
            run["started"] and f"{run['started']:%Y-%m-%d %H:%M}",
            run["tests"],
            run["failing"],
            # Rounded down, so that a failure never reads as 100%.
            (run["tests"] and f"{10_000 * (run['tests'] - run['failing']) // run['tests'] / 100:.2f}%")
            or None,
            *(
                None if run[name] is None else round(run[name])
                for name in ("elapsed_seconds", "test_seconds")
            ),
        ]
        for run in listed
    ]
    yield Heading("Runs" if len(listed) == len(runs) else f"Latest {format_count(len(listed), 'run')}")
    yield Table(["build", "started", "tests", "failing", "pass rate", "elapsed s", "test s"], rows)


def _list_trend(history: History, trend: Trend, builds_by_run: dict[str, str], limit: int) -> Iterator[Block]:
    tests = history.tests.append_column("index", pa.array(np.arange(history.tests.num_rows)))
    tests = tests.filter(is_in(tests["trend"], [trend]))
    if tests.num_rows > limit and trend is not Trend.FLAKY:
        builds = [
            f"{count:,} from {builds_by_run[run]}"
            for (run,), count in count_by(tests, ["first_failing_run"]).most_common()
        ]
        yield Paragraph(f"  By first failing build: {format_sample(builds)}")
    has_nodes = count_true(pc.is_valid(tests["node"])) > 0
    columns = ["status", *["node"] * has_nodes, "test_id"]
    rows = [
        [
            f"{row['failure_count']} of {row['run_count']}",
            "".join(
                TIMELINE_SYMBOLS[result] for result in history.observations[row["index"], -TIMELINE_RUNS:]
            ),
            *(builds_by_run.get(row[name]) for name in ("first_failing_run", "last_passing_run")),
            *(row[name] for name in columns),
        ]
        for row in select_first_by_id(tests, limit).to_pylist()
    ]
    header = [
        "failed",
        "latest runs",
        "first failing",
        "last passing",
        "status",
        *["node"] * has_nodes,
        "test",
    ]
    yield Table(header, rows, code_columns={1, len(header) - 1})
    yield from _note_omitted(tests.num_rows - limit)


def _note_omitted(count: int) -> Iterator[Paragraph]:
    if count > 0:
        yield Paragraph(f"  and {count:,} more")
