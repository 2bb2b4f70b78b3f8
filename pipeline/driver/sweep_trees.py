"""Writes the tests of sweeps as trees, on all of an executor's workers."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from pipeline.config import Config
from pipeline.driver.executors.base import Executor
from pipeline.driver.tasks import map_in_sandboxes
from workers import generation
from workers.generation.cache import ensure_tree
from workers.generation.settings import Sweep, SweepError
from workers.job import SweepCase

CASES_PER_TASK = 32


def write_planned_cases(
    executor: Executor,
    planned: Iterable[tuple[SweepCase, float]],
    output_directory: Path,
    graph_format: Literal["binary", "text", "mlir"] = "binary",
) -> int:
    """Returns the number of tests. The workers must share this machine's files."""
    write = partial(generation.write_cases, output_directory=output_directory, graph_format=graph_format)
    chunks = itertools.batched((case for case, _ in planned), CASES_PER_TASK, strict=False)
    return sum(map_in_sandboxes(executor, write, chunks))


def cache_sweep_trees(config: Config, executor: Executor) -> None:
    """Discovery would otherwise write the trees of `as_tree` sweeps in one thread."""

    def write_tree(sweep: Sweep, directory: Path) -> None:
        planned = generation.plan_sweep(sweep)
        try:
            write_planned_cases(executor, planned, directory)
        except BaseException:
            executor.close()  # no task may write to `directory` while it is removed
            raise

    for sweep in config.sweeps:
        if sweep.as_tree and not executor.is_remote:
            with suppress(SweepError):  # discovery reports it, with its key
                ensure_tree(sweep, write_tree)
