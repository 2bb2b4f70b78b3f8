"""Admits the workers of the user's cluster to a run, grants them slots, and notices their loss.

Admission and slots are Dask resources, so the scheduler alone places the tasks.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, Scheduler
from distributed.comm.core import CommClosedError

from pipeline.driver.dask.plugin import (
    WorkerSettings,
    check_worker,
    grant_resources,
    install_plugin,
    remove_plugin,
)
from pipeline.errors import UsageError
from pipeline.text import escape_control_characters
from workers.job import Slot

# A worker that leaves this soon after a heartbeat has closed its connection: it was not frozen or cut off.
RECENT_HEARTBEAT_SECONDS = 5.0
SANDBOX_EXIT_SECONDS = 3.0  # the sandboxes of such a worker are gone by then

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class WorkerInfo:
    address: str
    name: str
    thread_count: int
    last_seen: float  # by the scheduler's clock
    heartbeat_time: float = field(default_factory=time.monotonic)  # when `last_seen` changed, by ours
    hostname: str = ""
    is_checked: bool = False
    is_admitted: bool = False
    assigned_slots: list[Slot] = field(default_factory=list)
    resources: dict[str, int] = field(default_factory=dict)  # that the scheduler has confirmed

    @property
    def label(self) -> str:
        return f"{self.hostname}/{self.name}"

    def can_take_slot(self, slot: Slot) -> bool:
        is_on_host = slot.is_usable_on(self.hostname, urlsplit(self.address).hostname or "")
        return self.is_admitted and is_on_host and len(self.assigned_slots) < self.thread_count


class WorkerRegistry:
    """`on_change` is awaited after the resources have changed, with the lost worker if there is one."""

    _client: Client

    def __init__(
        self,
        settings: WorkerSettings,
        slots: tuple[Slot, ...],
        silence: float,
        on_change: Callable[[WorkerInfo | None], Awaitable[None]],
    ) -> None:
        self._settings, self._silence, self._on_change = settings, silence, on_change
        self._run_id = settings.launch.run
        self._slot_resources = {slot: f"{self._run_id}-slot-{index}" for index, slot in enumerate(slots)}
        self._slot_available_times = dict.fromkeys(slots, 0.0)  # of the unassigned ones
        self._has_admitted = False
        self.workers: dict[str, WorkerInfo] = {}
        self.labels: dict[str, str] = {}  # by address, of lost workers too

    def get_admitted(self) -> list[WorkerInfo]:
        return [worker for worker in self.workers.values() if worker.is_admitted]

    async def attach_client(self, client: Client) -> None:
        """Ends what the workers run for an earlier client. `refresh` then admits them again."""
        self._client, self._settings = client, self._settings._replace(client_id=client.id)
        present = await self._list_workers()

        async def reset_worker(worker: WorkerInfo) -> None:
            is_removed = worker.address in present and not await self._call_worker(
                worker, remove_plugin, self._run_id
            )
            await self._revoke_resources(worker, has_exited=is_removed)

        await asyncio.gather(*map(reset_worker, self.workers.values()))

    async def refresh(self, background: asyncio.TaskGroup) -> None:
        """Compare the scheduler's list of workers, and their heartbeats, with the previous one."""
        present = await self._list_workers()
        for address, identity in present.items():
            if (worker := self.workers.get(address)) is None:
                name, thread_count = str(identity["name"]), identity["nthreads"]
                self.workers[address] = WorkerInfo(address, name, thread_count, identity["last_seen"])
            elif worker.last_seen != identity["last_seen"]:
                worker.last_seen, worker.heartbeat_time = identity["last_seen"], time.monotonic()
        unchecked = []
        for address, worker in list(self.workers.items()):
            silent_seconds = time.monotonic() - worker.heartbeat_time
            if address not in present:
                del self.workers[address]
                await self.evict(worker, has_exited=silent_seconds < RECENT_HEARTBEAT_SECONDS)
            elif silent_seconds > self._silence:  # Dask takes minutes to give up on it
                await self.evict(worker)
            elif not worker.is_checked:
                worker.is_checked = True
                unchecked.append(worker)
        if unchecked:
            background.create_task(self._admit_workers(unchecked, background))
        self._assign_slots(background)

    async def evict(self, worker: WorkerInfo, *, has_exited: bool = False) -> None:
        """It is admitted again if it stays in the cluster and sends heartbeats."""
        if worker.is_admitted:
            await self._revoke_resources(worker, has_exited=has_exited)
            await self._on_change(worker)

    async def _list_workers(self) -> dict[str, Any]:
        assert self._client.scheduler  # an asynchronous client's `scheduler_info` is a stale copy
        return dict((await self._client.scheduler.identity(n_workers=-1))["workers"])

    async def _revoke_resources(self, worker: WorkerInfo, *, has_exited: bool) -> None:
        delay = worker.heartbeat_time + self._silence - time.monotonic()
        available_time = time.monotonic() + (SANDBOX_EXIT_SECONDS if has_exited else delay)
        self._slot_available_times |= dict.fromkeys(worker.assigned_slots, available_time)
        worker.is_admitted = worker.is_checked = False
        worker.assigned_slots, worker.resources = [], {}
        await self._client.run_on_scheduler(_set_resources, worker.address, self._get_resources(worker))

    async def _admit_workers(self, workers: list[WorkerInfo], background: asyncio.TaskGroup) -> None:
        is_initial = not self._has_admitted
        problems = await asyncio.gather(*map(self._install_plugin, workers))
        messages = sorted(map(escape_control_characters, filter(None, problems)))
        if messages and is_initial:  # a mistake to correct, not one to work around
            raise UsageError("\n  ".join(["the cluster does not match the driver:", *messages]))
        for message in messages:
            logger.warning("%s; it gets no tests", message)
        for worker, problem in zip(workers, problems, strict=True):
            if worker.is_checked and not problem and worker.address in self.workers:
                worker.is_admitted = self._has_admitted = True
                self.labels[worker.address] = worker.label
                if not self._slot_resources:
                    background.create_task(self._grant(worker, [None] * worker.thread_count))
        self._assign_slots(background)

    async def _install_plugin(self, worker: WorkerInfo) -> str | None:
        """Returns the reason if the worker is incompatible."""
        check = await self._call_worker(worker, check_worker, self._settings)
        if isinstance(check, OSError):
            worker.is_checked = False
            return None
        if isinstance(check, Exception):
            return f"worker {worker.address} does not have this tosa-sweep: {check}"
        worker.hostname, problem, sees_driver_files, needs_modules = check
        if not problem:
            modules = self._module_files if needs_modules else {}
            error = await self._call_worker(
                worker, install_plugin, self._settings, sees_driver_files, modules
            )
            if isinstance(error, CommClosedError | ConnectionError | TimeoutError):
                worker.is_checked = False
            elif error:
                problem = f"cannot run tests: {error!r}"
        address = f" at {worker.address}" if worker.name != worker.address else ""
        return f"worker {worker.label}{address} {problem}" if problem else None

    @cached_property
    def _module_files(self) -> dict[str, bytes]:
        assert self._settings.user_modules
        return self._settings.user_modules.read_files()

    def _assign_slots(self, background: asyncio.TaskGroup) -> None:
        """Slots that are tied to a host come first, since no other host can use them."""
        new_slots: dict[WorkerInfo, list[str | None]] = {}
        for slot in sorted(self._slot_available_times, key=lambda slot: slot.host is None):
            candidates = [worker for worker in self.workers.values() if worker.can_take_slot(slot)]
            if candidates and self._slot_available_times[slot] <= time.monotonic():
                del self._slot_available_times[slot]
                worker = min(candidates, key=lambda worker: len(worker.assigned_slots))
                worker.assigned_slots.append(slot)
                new_slots.setdefault(worker, []).append(slot.name)
        for worker, names in new_slots.items():
            background.create_task(self._grant(worker, names))

    async def _grant(self, worker: WorkerInfo, slot_names: list[str | None]) -> None:
        resources = self._get_resources(worker)
        response = await self._call_worker(worker, grant_resources, self._run_id, slot_names, resources)
        if isinstance(response, Exception):
            await self.evict(worker)
        elif worker.is_admitted:
            worker.resources |= {name: count for name, count in resources.items() if count}
            await self._on_change(None)

    def _get_resources(self, worker: WorkerInfo) -> dict[str, int]:
        by_slot = {name: int(slot in worker.assigned_slots) for slot, name in self._slot_resources.items()}
        return by_slot or {self._run_id: worker.thread_count if worker.is_admitted else 0}

    async def _call_worker(self, worker: WorkerInfo, function: Callable[..., Any], *args: object) -> Any:
        """Returns the function's result or exception: an OSError if the worker is unreachable."""
        try:
            async with asyncio.timeout(self._silence):
                responses = await self._client.run(
                    function, *args, workers=[worker.address], on_error="return"
                )
        except OSError as error:
            return error
        return responses.get(worker.address, ConnectionError())


def _set_resources(address: str, resources: dict[str, int], dask_scheduler: Scheduler) -> None:
    with suppress(KeyError):  # the worker has left
        dask_scheduler.add_resources(address, resources)
