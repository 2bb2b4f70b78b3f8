"""`generate`: write the sweeps of a config as a test tree."""

import argparse

from pipeline.config import Config, create_key_error, load_config
from pipeline.discovery import get_sources
from pipeline.driver.executors import create_executor
from pipeline.driver.sweep_trees import write_planned_cases
from pipeline.errors import UsageError
from pipeline.paths import require_empty_directory
from pipeline.text import format_count
from workers.generation.plan import plan_sweep
from workers.generation.settings import Sweep, SweepError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", required=True, help="a config with sweeps, such as full.yaml"
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty directory")
    parser.add_argument(
        "--graph-format",
        choices=["binary", "text", "mlir"],
        default="binary",
        help="test.tosa (default), test.json or test.mlir",
    )


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    if not config.sweeps:
        raise UsageError(f"{args.config} has no sweeps")
    output_directory = require_empty_directory("--out", args.out)
    plans = []
    for key, prefix, sweep in get_sources(config):
        if isinstance(sweep, Sweep):
            try:
                plans.append((plan_sweep(sweep, config.target), output_directory / prefix))
            except SweepError as error:
                raise create_key_error(config, key, str(error)) from None
    with create_executor(Config()) as executor:
        count = sum(write_planned_cases(executor, *plan, args.graph_format) for plan in plans)
    print(f"wrote {format_count(count, 'test')} to {output_directory}")
    return 0
