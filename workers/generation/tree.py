"""Writes a sweep as an ordinary test tree."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from workers.formats.writer import write_test
from workers.generation.plan import plan_sweep
from workers.generation.recipe import load_case
from workers.generation.settings import Sweep
from workers.job import SweepCase


def write_cases(
    cases: Iterable[SweepCase], output_directory: Path, graph_format: Literal["binary", "text", "mlir"]
) -> int:
    count = 0
    for case in cases:
        (output_directory / case.test_id).mkdir(parents=True)
        write_test(load_case(case), output_directory / case.test_id, graph_format)
        count += 1
    return count


def write_tree(sweep: Sweep, output_directory: Path) -> int:
    return write_cases((case for case, _ in plan_sweep(sweep)), output_directory, "binary")
