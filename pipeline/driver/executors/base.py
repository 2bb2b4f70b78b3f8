"""The interface through which every command runs tasks in parallel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from pipeline.driver.executors.runtime import TaskContext
from pipeline.errors import RunStopped


class WorkerLostError(RunStopped):
    """The worker that had started the task died or became unreachable."""

    def __init__(self, worker_name: str) -> None:
        super().__init__(f"worker {worker_name} was lost while it ran a task")
        self.worker_name = worker_name


class ConnectionLostError(RunStopped):
    """The connection to the scheduler was dropped, which is no fault of the task."""


class Executor(ABC):
    """A context manager. Leaving it cancels unfinished tasks and kills their processes."""

    is_remote = False

    def __init__(self) -> None:
        self.capacity = 0  # the number of tasks that can run at once now
        self.worker_count = 0
        self.dashboard_url: str | None = None
        self.on_capacity_change: Callable[[], None] = lambda: None
        self.pending_count = 0  # set by the caller: work not submitted yet, for which a cluster may grow

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def submit[T](
        self,
        function: Callable[[TaskContext], T],
        *,
        memory: float = 0,
        on_event: Callable[[Any], None] | None = None,
    ) -> Future[T]:
        """Call `function` in a worker thread that holds a slot and `memory` bytes.

        The function and its result must be picklable. `on_event` receives what it passes to
        `TaskContext.send_event`, in an arbitrary thread, and must not block.

        If a cluster's connection is dropped, a task without `on_event` is called again, and one with it
        raises ConnectionLostError. No other task is called twice.
        """

    @abstractmethod
    def close(self) -> None:
        """May be called more than once."""
