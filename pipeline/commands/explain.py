"""`explain`: run one test in this process, and show how it gets its verdict."""

import argparse
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pipeline import flags
from pipeline.commands.argument_types import parse_count
from pipeline.config import create_job
from pipeline.discovery import find_case
from pipeline.document import Paragraph, print_document
from pipeline.errors import UsageError
from pipeline.reports.explanation import build_explanation
from pipeline.text import escape_control_characters
from workers.formats.tensors import write_tensor
from workers.job import Filters
from workers.result import FAILING_STATUSES, UNCONFIRMED_REJECTION, Outcome
from workers.runner.context import TestContext
from workers.runner.verify import examine_test

TERMINAL_LIMIT = 200
PAGE_LIMIT = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "test", metavar="TEST", help="a test's directory, a .tosa file, or a test id of the config"
    )
    parser.add_argument(
        "--save-reference", metavar="DIR", type=Path, help="write the reference outputs as .npy"
    )
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page that also plots the errors")
    parser.add_argument(
        "--limit",
        metavar="N",
        type=parse_count,
        help=f"nodes listed ({TERMINAL_LIMIT}; on the page, {PAGE_LIMIT})",
    )
    flags.add_source_arguments(parser)
    flags.add_target_arguments(parser)
    flags.add_implementation_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = flags.load_config_from_args(args)
    case, job = find_case(config, args.test), replace(create_job(config), filters=Filters())
    slots, results = (
        (job.implementation.slots, job.implementation.results) if job.implementation else ((), None)
    )
    if results and not config.trees and not config.sweeps:
        case = replace(case, test_id=_find_id_in_results(Path(results), args.test) or case.test_id)
    slot = slots[0].name if slots else None
    row, context = examine_test(case, job, slot)
    if row.rule == UNCONFIRMED_REJECTION and not results:
        raise UsageError(escape_control_characters(row.message or ""))
    print_document(build_explanation(row, context, TERMINAL_LIMIT if args.limit is None else args.limit))
    if args.html:
        blocks = build_explanation(
            row, context, PAGE_LIMIT if args.limit is None else args.limit, is_page=True
        )
        page = importlib.import_module("pipeline.reports.web.page")  # imports Arrow, which nothing else needs
        args.html.parent.mkdir(parents=True, exist_ok=True)
        args.html.write_text(
            page.render_document_page(f"tosa-sweep: {row.test_id}", blocks), encoding="utf-8"
        )
    if args.save_reference:
        print_document([Paragraph(f"wrote {path}") for path in _save_reference(context, args.save_reference)])
    return int(row.status in FAILING_STATUSES)


def _find_id_in_results(results: Path, test: str) -> str | None:
    """Without its tree, a test's id is the longest suffix of its path that exists in `results`."""
    parts = Path(os.path.abspath(test)).parts[1:]  # noqa: PTH100 (links must stay as they are)
    ids = ("/".join(parts[start:]) for start in range(len(parts)))
    return next((test_id for test_id in ids if (results / test_id).is_dir()), None)


def _save_reference(context: TestContext | None, directory: Path) -> Iterator[Path]:
    if context and context.outcome is Outcome.VALID:
        context.compute_reference()
    if context is None or context.reference is None:
        raise UsageError("--save-reference: this test has no reference outputs")
    graph = context.test.graph
    paths = {name: directory / context.test.output_files[name] for name in context.test.output_files}
    if existing := [path for path in paths.values() if path.exists()]:
        raise UsageError(f"--save-reference: {existing[0]} exists already")
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        yield from write_tensor(
            path, context.reference.outputs[name], graph.main.tensors[name].type, graph.version
        )
