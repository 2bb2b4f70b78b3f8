"""The main job: verify the tests of a config or of trees."""

import argparse
import signal
import threading

from pipeline import flags
from pipeline.config import require_sources
from pipeline.driver.executors import create_executor
from pipeline.startup import import_command_module

RUN_FLAGS: flags.Flags = {
    "out": ("--out", "DIR", "the run's directory (default: a new one under ./reports)", {}),
    "baseline": ("--baseline", "PATH", "a run or a list of known failures; fail only on what is new", {}),
    "retries": (
        "--retries",
        "N",
        "run a failed test up to N more times; a later pass is flaky",
        {"type": int},
    ),
    "time_budget": ("--time-budget", "DURATION", "generate random graphs for this long, such as 8h", {}),
    "reduce": ("--reduce", "N", "reduce one test of each of the N largest failure groups", {"type": int}),
    "shard": ("--shard", "I/N", "run one of N parts of the suite, from 1/N to N/N", {}),
    "failed_in": ("--failed-in", "RUN", "run only the tests that failed in that run", {}),
    "port": ("--port", "PORT", "of the live page (default: any that is free)", {"type": int}),
}
CLUSTER_FLAGS: flags.Flags = {
    "workers": (
        "--workers",
        "N",
        "tests to run at once on this machine (default: the usable cores)",
        {"type": int},
    ),
    "scheduler": ("--scheduler", "ADDRESS", "a running Dask scheduler, such as tcp://host:8786", {}),
    "scheduler_file": ("--scheduler-file", "FILE", "the file in which it wrote its address", {}),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_source_arguments(parser)
    group = flags.add_flags(parser, "run", RUN_FLAGS)
    group.add_argument(
        "--resume", action="store_true", help="finish the run in --out, or else the newest one"
    )
    group.add_argument("--quiet", action="store_true", help="show no progress, only the summary")
    flags.add_flags(parser, "cluster", CLUSTER_FLAGS)
    flags.add_implementation_arguments(parser)
    flags.add_target_arguments(parser)
    flags.add_filter_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = flags.load_config_from_args(args)
    require_sources(config)
    if threading.current_thread() is threading.main_thread():  # CI and SLURM cancel a job with SIGTERM
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with create_executor(config, use_dask=True) as executor:
        # The sandboxes start up while Arrow and the reports are imported.
        session = import_command_module("pipeline.driver.session")
        finished_run = session.execute_run(config, executor, resume=args.resume, quiet=args.quiet)
        exit_code = int(session.report_run(finished_run))
        session.reduce_failures(config, executor, finished_run, quiet=args.quiet, print_result=True)
    return exit_code
