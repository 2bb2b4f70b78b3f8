"""`report RUN... --conformance`"""

import argparse

from pipeline.commands.outputs import load_distinct_runs
from pipeline.document import Block
from pipeline.reports import baseline
from pipeline.reports.conformance import COLUMNS, Verdict, assess_conformance
from pipeline.reports.conformance_report import build_conformance_report
from pipeline.reports.web.page import render_document_page


def write_statement(args: argparse.Namespace, waivers: baseline.Baseline | None) -> tuple[list[Block], int]:
    """Writes `args.html`, and returns the statement and the exit code."""
    columns = list(dict.fromkeys([*COLUMNS, *(baseline.COLUMNS if waivers else ())]))
    result = assess_conformance(load_distinct_runs(args.runs, columns))
    blocks = list(build_conformance_report(result, waivers, 200 if args.limit is None else args.limit))
    if args.html:
        args.html.write_text(render_document_page("TOSA conformance", blocks), encoding="utf-8")
    return blocks, 0 if result.verdict is Verdict.CONFORMANT else 1
