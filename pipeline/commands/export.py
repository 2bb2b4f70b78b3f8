"""`export`: write graphs and inputs for an implementation that runs elsewhere."""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path

from pipeline import flags
from pipeline.config import Config, create_job
from pipeline.discovery import discover_tests
from pipeline.document import Heading, Paragraph, TestList, print_document
from pipeline.driver.executors import create_executor
from pipeline.driver.tasks import map_in_sandboxes
from pipeline.errors import UsageError
from pipeline.paths import require_empty_directory
from pipeline.text import format_count
from workers.implementations.layout import MANIFEST, write_manifest
from workers.result import FAILING_STATUSES
from workers.runner.export import export_case

CASES_PER_TASK = 16
MAX_LISTED_ERRORS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", dest="output_directory", metavar="DIR", required=True, help="a new or empty directory"
    )
    parser.add_argument(
        "--graph-format",
        choices=["binary", "text", "mlir"],
        help="test.tosa (default), test.json or test.mlir; 0.x text stays text",
    )
    flags.add_source_arguments(parser)
    flags.add_target_arguments(parser)
    flags.add_filter_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = flags.load_config_from_args(args)
    output_directory = require_empty_directory("--out", args.output_directory)
    for tree in config.trees:
        if output_directory.resolve().is_relative_to(Path(tree.path).resolve()):
            raise UsageError(f"--out: {output_directory} is inside the tree {tree.path}, which is read-only")
    configured_format = config.implementation.graph_format if config.implementation else None
    graph_format = args.graph_format or configured_format or "binary"
    export = partial(export_case, job=create_job(config), out=output_directory, graph_format=graph_format)
    with create_executor(Config()) as executor:
        cases = [test.case for test in discover_tests(config)]
        output_directory.mkdir(parents=True, exist_ok=True)
        exported = list(map_in_sandboxes(executor, export, cases, CASES_PER_TASK))
    hashes = {row.test_id: test_hash for row, test_hash in exported if test_hash}
    write_manifest(output_directory, hashes)
    excluded_counts = Counter(row.status for row, test_hash in exported if not test_hash)
    summary = f"wrote {format_count(len(hashes), 'test')} and {MANIFEST} to {output_directory}"
    summary += "".join(f"; {count:,} {status}" for status, count in excluded_counts.items())
    print_document([Paragraph(summary)])
    if errors := [(row.test_id, row.message or "") for row, _ in exported if row.status in FAILING_STATUSES]:
        print_document([Heading("Not written", "bad"), TestList(errors[:MAX_LISTED_ERRORS], len(errors))])
        return 1
    if not hashes:
        raise UsageError("the target and the filters leave no test")
    return 0
