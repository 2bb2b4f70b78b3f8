"""`report RUN...`"""

import argparse
import importlib
from pathlib import Path

import msgspec

from pipeline.commands.argument_types import parse_count
from pipeline.commands.outputs import load_distinct_runs, prepare_outputs
from pipeline.document import Block, print_document, render_markdown
from pipeline.errors import UsageError
from pipeline.reports import junit, summary
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.baseline import (
    Baseline,
    get_recorded_baseline,
    load_baseline,
    record_baseline,
)
from pipeline.reports.merge import merge_runs
from pipeline.reports.web.page import save_page
from pipeline.store import SCHEMA, Run, list_run_files, save_run
from pipeline.typed_yaml import format_suggestion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        type=Path,
        nargs="+",
        metavar="RUN",
        help="a run's directory or Parquet file; several are merged",
    )
    add("--by", action="append", metavar="COLUMNS", help="count statuses by these columns, such as op,types")
    add("--group", type=parse_count, metavar="N", help="list the tests of this failure group")
    add("--coverage", action="store_true", help="list the operator pairs and types that random graphs missed")
    baselines = parser.add_mutually_exclusive_group().add_argument
    baselines(
        "--baseline", type=Path, metavar="PATH", help="a run or a list of known failures (default: the run's)"
    )
    baselines("--no-baseline", action="store_true", help="ignore the baseline that the run was made with")
    add("--conformance", action="store_true", help="state whether the implementation conforms to its target")
    add("--limit", type=parse_count, metavar="N", help="entries in each list (default: what fits one screen)")
    add("--slowest", type=parse_count, default=0, metavar="N", help="list the N slowest tests")
    add("--html", type=Path, metavar="FILE", help="write the page, or the conformance statement")
    add("--markdown", type=Path, metavar="FILE", help="write what is printed as Markdown")
    add("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    add("--out", type=Path, metavar="DIR", help="save the merged run, with its page")


def run(args: argparse.Namespace) -> int:
    baseline = load_baseline(args.baseline) if args.baseline else None
    if args.conformance and (args.junit or args.out or args.by or args.coverage or args.group is not None):
        raise UsageError("--conformance writes only --html and --markdown; ask for the rest in another call")
    if args.out and list_run_files(args.out):
        raise UsageError(f"{args.out}: holds a run already, which is never overwritten")
    prepare_outputs([args.html, args.markdown, args.junit], [*args.runs, args.baseline])
    if args.conformance:  # imported on demand: it loads every operator, which a summary does not need
        blocks, exit_code = importlib.import_module("pipeline.commands.conformance").write_statement(
            args, baseline
        )
    else:
        blocks, exit_code = _write_summary(args, baseline)
    if args.markdown:
        args.markdown.write_text(render_markdown(blocks), encoding="utf-8")
    print_document(blocks)
    return int(exit_code)


def _write_summary(args: argparse.Namespace, baseline: Baseline | None) -> tuple[list[Block], int]:
    by = list(dict.fromkeys(name.strip() for names in args.by or () for name in names.split(",")))
    for name in by:
        if name not in SCHEMA.names:
            raise UsageError(f'--by: there is no column "{name}"{format_suggestion(name, SCHEMA.names)}')
        if name == "node_errors":
            raise UsageError('--by: "node_errors" holds a table for each test; use "node"')
    required = {*summary.COLUMNS, *junit.COLUMNS, *by, "worker"}
    merged = merge_runs(
        load_distinct_runs(args.runs, [name for name in SCHEMA.names if args.out or name in required])
    )
    if baseline is None and not args.no_baseline:
        baseline = get_recorded_baseline(merged.run)
    analysed = AnalysedRun(merged.run, baseline)
    notes = [*merged.problems, *merged.notes]
    if args.out:
        info = msgspec.structs.replace(merged.run.info, baseline=baseline.name if baseline else None)
        save_run(Run(info, record_baseline(merged.run.table, baseline), args.out))
        save_page(analysed, args.out / "report.html", notes)
    if args.html:
        save_page(analysed, args.html, notes)
    if args.junit:
        junit.save_junit(Run(analysed.info, analysed.rows.table, analysed.directory), baseline, args.junit)
    blocks = summary.build_summary(
        analysed,
        by=by,
        limit=args.limit,
        group_id=args.group,
        show_coverage=args.coverage,
        slowest=args.slowest,
        notes=notes,
    )
    return list(blocks), analysed.exit_code
