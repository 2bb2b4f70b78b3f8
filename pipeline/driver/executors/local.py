"""Runs tasks on this machine, each in a thread that drives a sandbox."""

import socket
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

from pipeline.config import Cluster
from pipeline.driver.executors.base import Executor
from pipeline.driver.executors.memory import USABLE_FRACTION
from pipeline.driver.executors.runtime import TaskContext, WorkerRuntime
from pipeline.errors import UsageError
from pipeline.host_limits import count_usable_cores, get_memory_limit
from workers.job import Slot
from workers.sandbox.pool import prestart_sandboxes
from workers.sandbox.process import LaunchSettings

# Starting Dask and its dashboard takes about 0.7 s of CPU and 45 MB, which a shorter run would not amortize.
CLUSTER_DELAY_SECONDS = 10.0


class LocalExecutor(Executor):
    """Starts on a thread pool. With `use_dask`, tasks go to a local Dask cluster after a delay.

    With `starts_on_demand`, one sandbox starts at once, and each other one with its first task.
    """

    def __init__(
        self,
        launch: LaunchSettings,
        settings: Cluster,
        slots: tuple[Slot, ...],
        *,
        use_dask: bool,
        starts_on_demand: bool = False,
    ) -> None:
        super().__init__()
        host = socket.gethostname(), "127.0.0.1"
        slot_names: list[str | None] = [slot.name for slot in slots if slot.is_usable_on(*host)]
        if slots and not slot_names:
            raise UsageError("implementation.slots: all are tied to other hosts; give --scheduler")
        thread_count = settings.workers or len(slot_names) or count_usable_cores()
        slot_names = slot_names[:thread_count] or [None] * thread_count
        self.capacity = self.worker_count = len(slot_names)
        host_memory = (settings.host_memory_gb or 0) * 1e9 or get_memory_limit() * USABLE_FRACTION
        self._runtime = WorkerRuntime(launch, host_memory)
        for index, slot in enumerate(slot_names):
            self._runtime.add_unit(str(index), slot)
            if index == 0 or not starts_on_demand:
                prestart_sandboxes(launch, slot)
        self._resources = ExitStack()
        pool = self._resources.enter_context(futures.ThreadPoolExecutor(self.capacity, "task"))
        self._submit: Callable[[Callable[[], Any]], futures.Future[Any]] = pool.submit
        self._cluster_timer = threading.Timer(CLUSTER_DELAY_SECONDS, self._start_cluster)
        if use_dask:
            self._cluster_timer.start()

    def submit[T](
        self,
        function: Callable[[TaskContext], T],
        *,
        memory: float = 0,
        on_event: Callable[[Any], None] | None = None,
    ) -> futures.Future[T]:
        return self._submit(partial(self._runtime.run_task, function, memory, on_event or (lambda _: None)))

    def close(self) -> None:
        self._cluster_timer.cancel()
        self._runtime.close()
        if self._cluster_timer.is_alive():
            self._cluster_timer.join()
        self._resources.close()

    def _start_cluster(self) -> None:
        module = import_module("pipeline.driver.dask.local_cluster")
        self._submit, self.dashboard_url = self._resources.enter_context(module.start_cluster(self.capacity))
