"""Executors run tasks in worker threads, within the limits of slots and memory.

This package imports neither Arrow nor Dask, so sandboxes can start while a command imports the rest.
"""

import secrets
from importlib import import_module

from pipeline.config import Config, get_module_directories, get_slots, make_importable
from pipeline.driver.executors.base import Executor
from pipeline.driver.executors.local import LocalExecutor
from workers.sandbox.process import LaunchSettings


def create_executor(config: Config, *, use_dask: bool = False) -> Executor:
    """On the config's scheduler, or else on this machine. `use_dask` moves a long local run to Dask too."""
    make_importable(config)
    run_id, memory_limit = (
        f"tosa-sweep-{secrets.token_hex(6)}",
        int((config.cluster.test_memory_gb or 0) * 1e9),
    )
    launch = LaunchSettings(run_id, tuple(get_module_directories(config)), memory_limit)
    if config.cluster.is_local:
        # A run that calls no implementation may need only one sandbox, and the others would slow its start.
        starts_on_demand = use_dask and (not config.implementation or bool(config.implementation.results))
        return LocalExecutor(
            launch, config.cluster, get_slots(config), use_dask=use_dask, starts_on_demand=starts_on_demand
        )
    executor: Executor = import_module("pipeline.driver.dask.executor").DaskExecutor(launch, config)
    return executor
