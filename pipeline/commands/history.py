"""`history RUN...`"""

import argparse
from pathlib import Path

import pyarrow.parquet as pq

from pipeline.commands.argument_types import parse_count
from pipeline.commands.outputs import prepare_outputs
from pipeline.document import print_document, render_markdown
from pipeline.errors import UsageError
from pipeline.reports import baseline
from pipeline.reports.history import COLUMNS, build_history
from pipeline.reports.history_report import build_history_report
from pipeline.reports.rows import get_start_time
from pipeline.reports.web.page import render_document_page
from pipeline.store import list_run_files, load_run, read_info
from pipeline.text import format_count, format_sample

TERMINAL_LIMIT = 10
PAGE_LIMIT = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="a run, or a directory that contains runs")
    add(
        "--limit",
        type=parse_count,
        metavar="N",
        help=f"rows in each table ({TERMINAL_LIMIT}; on the page, {PAGE_LIMIT})",
    )
    add("--html", type=Path, metavar="FILE", help="write a page with charts")
    add("--markdown", type=Path, metavar="FILE", help="write what is printed as Markdown")
    add("--parquet", type=Path, metavar="FILE", help="write one row for each test")
    add("--runs-parquet", type=Path, metavar="FILE", help="write one row for each run")


def run(args: argparse.Namespace) -> int:
    paths, notes = _find_runs(args.runs)
    prepare_outputs([args.html, args.markdown, args.parquet, args.runs_parquet], paths)
    history = build_history(load_run(path, COLUMNS) for path in paths)
    blocks = list(build_history_report(history, TERMINAL_LIMIT if args.limit is None else args.limit, notes))
    if args.html:
        page_blocks = build_history_report(history, PAGE_LIMIT if args.limit is None else args.limit, notes)
        args.html.write_text(render_document_page("tosa-sweep: history", page_blocks), encoding="utf-8")
    if args.markdown:
        args.markdown.write_text(render_markdown(blocks), encoding="utf-8")
    for table, path in (history.tests, args.parquet), (history.runs, args.runs_parquet):
        if path:
            pq.write_table(table, path, compression="zstd")
    print_document(blocks)
    latest = load_run(paths[-1], baseline.COLUMNS)
    return baseline.get_exit_code(latest, baseline.get_recorded_baseline(latest))


def _find_runs(arguments: list[Path]) -> tuple[list[Path], list[str]]:
    """Returns the runs in time order, and notes on those that are omitted or not comparable."""
    paths = []
    for argument in arguments:
        is_parent = argument.is_dir() and not list_run_files(argument)
        candidates = sorted(filter(Path.is_dir, argument.iterdir())) if is_parent else [argument]
        if not (found := list(filter(list_run_files, candidates))):
            raise UsageError(f"{argument}: neither a run nor a directory that contains runs")
        paths += found
    files = {
        list_run_files(path)[-1].resolve(): path for path in sorted(paths, key=Path.is_symlink, reverse=True)
    }
    runs = sorted(
        ((path, read_info(file)) for file, path in files.items()), key=lambda run: get_start_time(run[1])
    )
    kind, notes = runs[-1][1].subject.kind, []
    comparable = [(path, info) for path, info in runs if info.subject.kind == kind]
    if omitted_count := len(runs) - len(comparable):
        notes.append(
            f"Omitted: {format_count(omitted_count, 'run')} that verified no {kind}, unlike the latest."
        )
    if len(names := sorted({info.subject.name for _, info in comparable})) > 1:
        notes.append(f"The runs have different systems under test: {format_sample(names)}.")
    return [path for path, _ in comparable], notes
