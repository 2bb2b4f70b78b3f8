"""`reduce`: shrink a failing test to a small one that fails in the same way."""

import argparse
import signal
import threading
from pathlib import Path

from pipeline import flags
from pipeline.commands.run import CLUSTER_FLAGS
from pipeline.config import create_job
from pipeline.discovery import find_case
from pipeline.document import Paragraph, print_document
from pipeline.driver.executors import create_executor
from pipeline.driver.progress import show_progress
from pipeline.driver.reduction.single_test import Reduction, can_run_candidates, reduce_test
from pipeline.errors import UsageError
from pipeline.reports.bug_report import REPORT_FILE, Ending, summarize_reduction
from workers.reduction.search import DEFAULT_CANDIDATE_BUDGET


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "test", metavar="TEST", help="a test directory, a graph file, or a test id of the config"
    )
    parser.add_argument(
        "--out", dest="output_directory", metavar="DIR", required=True, help="a new or empty directory"
    )
    parser.add_argument(
        "--budget",
        metavar="N",
        type=int,
        default=DEFAULT_CANDIDATE_BUDGET,
        help="stop after N candidates once the test is small (default: %(default)s)",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    flags.add_source_arguments(parser)
    flags.add_flags(parser, "cluster", CLUSTER_FLAGS)
    flags.add_implementation_arguments(parser)
    flags.add_target_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config, directory = flags.load_config_from_args(args), Path(args.output_directory).expanduser().absolute()
    job = create_job(config)
    if not can_run_candidates(job):
        raise UsageError(
            "reduce runs new graphs: give --command, --callable, --sut-module or a config with one"
        )
    if not args.output_directory or (directory.exists() and any(directory.iterdir())):
        raise UsageError(f'--out: "{args.output_directory}" is not a new or empty directory')
    if args.budget < 1:
        raise UsageError(f"--budget is {args.budget}, but must be at least 1")
    case = find_case(config, args.test)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with create_executor(config) as executor, show_progress(args.quiet):
        report = reduce_test(Reduction(executor, job, case, directory, args.budget))
    print_document(
        [*summarize_reduction(report), Paragraph(f"wrote the test and {REPORT_FILE} to {directory}")]
    )
    return int(report.ending in (Ending.FLAKY, Ending.OLD_VERSION))
