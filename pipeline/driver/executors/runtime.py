"""The state of one run in one worker process: its slots, memory limits and sandboxes."""

import math
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.driver.executors.memory import MemoryLedger
from pipeline.errors import RunStopped
from pipeline.text import escape_control_characters
from workers.sandbox.batch import SandboxStartError
from workers.sandbox.pool import close_run
from workers.sandbox.process import LaunchSettings


class TaskCancelledError(Exception):
    """The task's result is no longer needed."""


class ExecutionUnit(NamedTuple):
    """The right to run one task at a time."""

    worker_name: str
    slot: str | None


class WorkerRuntime:
    def __init__(self, launch: LaunchSettings, host_memory: float, worker_memory: float = math.inf) -> None:
        self.launch = launch
        self.hostname = socket.gethostname()
        self.is_closed = False
        self.sees_driver_files = True
        self.state: dict[Any, Any] = {}  # what the tasks of this run cache in this process
        directory = Path(tempfile.gettempdir(), f"{launch.run}-memory")
        self._memory = MemoryLedger(directory, host_memory, worker_memory)
        self._idle_units: list[ExecutionUnit] = []
        self._busy_count = 0
        self._condition = threading.Condition()

    def add_unit(self, worker_name: str, slot: str | None) -> None:
        with self._condition:
            self._idle_units.insert(0, ExecutionUnit(f"{self.hostname}/{worker_name}", slot))
            self._condition.notify_all()

    def run_task[T](
        self,
        function: Callable[[TaskContext], T],
        memory: float,
        send_event: Callable[[Any], None],
        cancelled: threading.Event | None = None,
    ) -> T:
        with self._borrow_unit() as unit:
            context = TaskContext(self, *unit, send_event, cancelled or threading.Event())
            with self._memory.reserve(memory, context.check_cancelled):
                try:
                    return function(context)
                except SandboxStartError as error:
                    message = f"worker {unit.worker_name} cannot run tests: {error}"
                    raise RunStopped(escape_control_characters(message)) from None

    def close(self) -> None:
        """Cancel the running tasks, and return once their processes are gone."""
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()
            self._condition.wait_for(lambda: not self._busy_count)
        close_run(self.launch.run)

    @contextmanager
    def _borrow_unit(self) -> Iterator[ExecutionUnit]:
        with self._condition:
            self._condition.wait_for(lambda: self._idle_units or self.is_closed)
            if self.is_closed:
                raise TaskCancelledError
            unit = self._idle_units.pop()
            self._busy_count += 1
        try:
            yield unit
        finally:
            with self._condition:
                self._idle_units.append(unit)
                self._busy_count -= 1
                self._condition.notify_all()


@dataclass(frozen=True)
class TaskContext:
    """The argument of a task's function."""

    runtime: WorkerRuntime
    worker_name: str
    slot: str | None
    send_event: Callable[[Any], None]
    cancelled: threading.Event = field(repr=False)

    @property
    def location(self) -> str:
        """The host and slot, as a phrase for messages."""
        return f"on {self.runtime.hostname}" + (f" in slot {self.slot}" if self.slot else "")

    def check_cancelled(self, timeout: float = 0) -> None:
        """A thread cannot be interrupted, so a task calls this several times a second."""
        if (timeout and self.cancelled.wait(timeout)) or self.cancelled.is_set() or self.runtime.is_closed:
            raise TaskCancelledError
