"""`diff OLD NEW`"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq

from pipeline.commands.argument_types import parse_count
from pipeline.commands.outputs import prepare_outputs
from pipeline.document import Paragraph, print_document, render_markdown
from pipeline.reports.diff import COLUMNS, Change, diff_runs
from pipeline.reports.diff_report import build_diff_report
from pipeline.store import load_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD_RUN", help="a run's directory or Parquet file")
    parser.add_argument("new", type=Path, metavar="NEW_RUN")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write it for a merge request")
    parser.add_argument("--parquet", type=Path, metavar="FILE", help="also write every change as a row")
    parser.add_argument(
        "--limit", type=parse_count, default=20, metavar="N", help="tests listed of each kind (20)"
    )
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        choices=[change.value for change in Change],
        metavar="CHANGE",
        help="exit with 1 on this kind of change too, such as slower, drifting or changed_output",
    )


def run(args: argparse.Namespace) -> int:
    diff = diff_runs(load_run(args.old, COLUMNS), load_run(args.new, COLUMNS))
    prepare_outputs([args.markdown, args.parquet], [args.old, args.new])
    blocks = list(build_diff_report(diff, args.limit))
    if fatal_changes := [change for change in diff.counts if change in args.fail_on]:
        blocks.append(Paragraph(f"Fails by --fail-on: {', '.join(fatal_changes)}", "bad"))
    if args.markdown:
        args.markdown.write_text(render_markdown(blocks), encoding="utf-8")
    if args.parquet:
        pq.write_table(diff.table, args.parquet, compression="zstd")
    print_document(blocks)
    return 1 if fatal_changes else diff.exit_code
