"""JUnit XML that is valid against Jenkins' junit-10.xsd: a suite for each operator, a case for each row.

The text is built with Arrow's string kernels, as an element tree of a million cases would be slow.
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.baseline import Baseline, has_empty_selection, mark_known_failures
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import (
    PASSING_STATUSES,
    WRONG_RESULT_STATUSES,
    Column,
    count_true,
    is_in,
    split_by_size,
    take_rows,
)
from pipeline.store import Run
from workers.result import FAILING_STATUSES, Status

COLUMNS = ["test_id", "status", "op", "node", "message", "reproduce", "seconds", "flaky"]
ELEMENTS_BY_COUNTER = {"failures": "failure", "errors": "error", "skipped": "skipped"}
# XML 1.0 cannot represent these, even as character references.
FORBIDDEN_CHARACTERS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"
CHARACTER_REFERENCES = {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
    '"': "&quot;",
    "\n": "&#10;",
    "\r": "&#13;",
    "\t": "&#9;",
}
TYPICAL_CASE_BYTES = 512  # without the message


def save_junit(run: Run, baseline: Baseline | None, path: Path) -> None:
    cases = _build_cases(run, baseline)
    name = _escape_xml(pa.array([f"tosa-sweep: {run.info.subject}"]))[0].as_py()
    with path.open("wb") as file:
        file.write(b'<?xml version="1.0" encoding="UTF-8"?>\n')
        # The schema allows `skipped` on a suite, but not on the root.
        file.write(f'<testsuites name="{name}" {_format_counters(cases, "failures", "errors")}>\n'.encode())
        start = 0
        for item in pc.value_counts(cases["suite"]).to_pylist():
            suite = cases.slice(start, item["counts"])
            start += suite.num_rows
            counters = _format_counters(suite, *ELEMENTS_BY_COUNTER)
            file.write(f'<testsuite name="{item["values"]}" {counters}>\n'.encode())
            message_sizes = pc.fill_null(pc.binary_length(suite["message"]), 0)
            for batch in split_by_size(pc.add(message_sizes, TYPICAL_CASE_BYTES)):
                elements = _render_cases(suite[batch]).combine_chunks()
                file.write(
                    pc.binary_join(pa.ListArray.from_arrays([0, len(elements)], elements), "")[0].as_buffer()
                )
            file.write(b"</testsuite>\n")
        file.write(b"</testsuites>\n")


def _build_cases(run: Run, baseline: Baseline | None) -> pa.Table:
    """Returns the rows sorted by `suite`, with `element`: the child of the case, or null for a pass."""
    rows = mark_known_failures(run.table, baseline).select([*COLUMNS, "known"])
    # A CI server shows only this file, so a run that proves nothing needs a failing case in it.
    if not run.info.complete or has_empty_selection(run.info, RowReader(run.table)):
        message = "no test ran" if run.info.complete else "the run is incomplete"
        case = {"test_id": "the run", "status": "incomplete", "op": "tosa-sweep", "message": message}
        rows = pa.concat_tables(
            [rows, pa.Table.from_pylist([case | {"known": False, "flaky": False}], rows.schema)]
        )
    status = rows["status"]
    is_skipped = pc.or_(rows["known"], is_in(status, set(Status) - FAILING_STATUSES - PASSING_STATUSES))
    conditions = pc.make_struct(
        is_skipped, is_in(status, WRONG_RESULT_STATUSES), pc.invert(is_in(status, PASSING_STATUSES))
    )
    rows = rows.append_column("element", pc.case_when(conditions, "skipped", "failure", "error"))
    rows = rows.append_column("suite", _escape_xml(pc.fill_null(rows["op"], "other")))
    return take_rows(rows, pc.sort_indices(pc.dictionary_encode(rows["suite"].combine_chunks())))


def _format_counters(cases: pa.Table, *counters: str) -> str:
    counts = (
        f'{name}="{count_true(pc.equal(cases["element"], ELEMENTS_BY_COUNTER[name]))}"' for name in counters
    )
    seconds = pc.sum(cases["seconds"], min_count=0).as_py()
    return f'tests="{cases.num_rows}" {" ".join(counts)} time="{seconds:.3f}"'


def _render_cases(cases: pa.Table) -> pa.ChunkedArray:
    def join(*parts: str | Column) -> Column:
        """Null where any part is null."""
        return pc.binary_join_element_wise(*parts, "")

    def join_optional(*parts: str | Column) -> Column:
        return pc.fill_null(join(*parts), "")

    element, status = cases["element"], _escape_xml(cases["status"])
    message = _escape_xml(pc.if_else(pc.is_valid(element), cases["message"], None))
    command = _escape_xml(pc.if_else(pc.is_valid(element), cases["reproduce"], None))
    node = join_optional(" at node &quot;", _escape_xml(cases["node"]), "&quot;")
    label = join(
        pc.if_else(cases["known"], "known failure: ", ""), status, node, join_optional(": ", message)
    )
    body = join(join_optional(message), join_optional("\nTo reproduce: ", command))
    verdict = join_optional(
        "<", element, ' type="', status, '" message="', label, '">', body, "</", element, ">"
    )
    flaky = pc.if_else(
        cases["flaky"], "<system-out>flaky: the verdict changed between attempts</system-out>", ""
    )
    seconds = pc.round(pc.fill_null(cases["seconds"], 0.0), 3).cast(pa.string())
    names = '<testcase classname="', cases["suite"], '" name="', _escape_xml(cases["test_id"])
    return join(*names, '" time="', seconds, '">', verdict, flaky, "</testcase>\n")


def _escape_xml(column: Column) -> Column:
    if not count_true(
        pc.match_substring_regex(column, f"{FORBIDDEN_CHARACTERS}|[{''.join(CHARACTER_REFERENCES)}]")
    ):
        return column
    column = pc.replace_substring_regex(column, FORBIDDEN_CHARACTERS, "\ufffd")
    for character, reference in CHARACTER_REFERENCES.items():
        column = pc.replace_substring(column, character, reference)
    return column
