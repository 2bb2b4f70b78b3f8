"""What runs on the workers of the user's cluster. The scheduler imports it too, to read a task."""

import asyncio
import math
import os
import pickle
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Worker, WorkerPlugin, get_worker
from distributed.utils import sync
from msgspec.structs import replace

from pipeline.driver.executors.memory import USABLE_FRACTION
from pipeline.driver.executors.runtime import TaskCancelledError, WorkerRuntime
from pipeline.driver.shipping.bundle import write_bundle
from pipeline.driver.shipping.modules import UserModules
from pipeline.driver.shipping.visibility import SharedPaths
from pipeline.fingerprint import LOADED_CODE_FINGERPRINT, compute_code_fingerprint
from pipeline.host_limits import get_memory_limit
from workers.sandbox.process import LaunchSettings


class WorkerSettings(NamedTuple):
    launch: LaunchSettings
    client_id: str
    code_fingerprint: str
    shared_paths: SharedPaths
    user_modules: UserModules | None
    host_memory: float  # 0: a fraction of the host's
    has_slots: bool
    lease_seconds: float


class WorkerCheck(NamedTuple):
    hostname: str
    problem: str | None  # why the worker cannot take the run's tasks
    sees_driver_files: bool = False
    needs_modules: bool = False


class TaskOutcome(NamedTuple):
    """With neither `result` nor `error`, the worker declined or abandoned the task."""

    result: bytes | None = None
    error: Exception | None = None
    unusable_worker: str | None = None  # the address of a worker that must be admitted again


class SandboxPlugin(WorkerPlugin):
    """Owns the sandboxes of one run on one worker.

    With slots, they hold a lease that only contact with the scheduler renews. So the sandboxes of a frozen
    or disconnected worker kill themselves before the driver reassigns its slots.
    """

    def __init__(self, settings: WorkerSettings, sees_driver_files: bool, modules: dict[str, bytes]) -> None:
        self._settings, self._sees_driver_files, self._modules = settings, sees_driver_files, modules
        self._directory = tempfile.TemporaryDirectory(prefix=f"{settings.launch.run}-")
        self._lease_file: str | None = None
        self._lease_expiry = math.inf
        self.cancellations: dict[Key, threading.Event] = {}

    def setup(self, worker: Worker) -> None:
        settings = self._settings
        if settings.has_slots:
            self._lease_file = f"{self._directory.name}/lease"
            Path(self._lease_file).touch()
            self._renew_lease(time.time())
        modules_directory = f"{self._directory.name}/modules" if self._modules else None
        write_bundle(self._modules, f"{modules_directory}")
        self.runtime = WorkerRuntime(
            replace(settings.launch, lease_file=self._lease_file, shipped_modules=modules_directory),
            settings.host_memory or get_memory_limit() * USABLE_FRACTION,
            (worker.memory_manager.memory_limit or math.inf) * USABLE_FRACTION,
        )
        self.runtime.sees_driver_files = self._sees_driver_files
        self._watcher = asyncio.create_task(self._watch_driver(worker))

    def transition(self, key: Key, start: str, finish: str, **kwargs: Any) -> None:
        if finish == "cancelled" and (cancelled := self.cancellations.get(key)):
            cancelled.set()

    async def teardown(self, worker: Worker) -> None:
        if self._watcher is not asyncio.current_task():
            self._watcher.cancel()
        await asyncio.to_thread(self.runtime.close)
        self._directory.cleanup()

    @property
    def is_usable(self) -> bool:
        return not self.runtime.is_closed and time.time() < self._lease_expiry

    async def _watch_driver(self, worker: Worker) -> None:
        """A driver that was killed cannot remove the plugin, so the plugin removes itself."""
        while self.is_usable:
            await asyncio.sleep(self._settings.lease_seconds / 4)
            request_time = time.time()
            with suppress(OSError):
                async with asyncio.timeout(self._settings.lease_seconds / 2):
                    events = await worker.scheduler.events(topic=self._settings.client_id)
                if any(event["action"] == "remove-client" for _, event in events):
                    break
                if self.is_usable:
                    self._renew_lease(request_time)
        await asyncio.to_thread(self.runtime.close)  # first, so that a driver that reconnects waits for it
        await worker.plugin_remove(self._settings.launch.run)

    def _renew_lease(self, start_time: float) -> None:
        if self._lease_file:
            expiry = start_time + self._settings.lease_seconds
            os.utime(self._lease_file, (expiry, expiry))
            self._lease_expiry = expiry


async def check_worker(settings: WorkerSettings) -> WorkerCheck:
    return await asyncio.to_thread(_check_worker, settings)


def _check_worker(settings: WorkerSettings) -> WorkerCheck:
    hostname = socket.gethostname()
    if (code := compute_code_fingerprint()) != settings.code_fingerprint:
        directory, expected = Path(__file__).parents[3], settings.code_fingerprint
        return WorkerCheck(hostname, f"has other code in {directory} ({code}; the driver has {expected})")
    if code != LOADED_CODE_FINGERPRINT:
        return WorkerCheck(hostname, "loaded other code before it was updated; restart it")
    modules = settings.user_modules
    needs_modules = bool(modules and not modules.are_importable(settings.launch.module_directories))
    return WorkerCheck(hostname, None, settings.shared_paths.are_visible(), needs_modules)


async def install_plugin(
    settings: WorkerSettings, sees_driver_files: bool, modules: dict[str, bytes], dask_worker: Worker
) -> None:
    """`Client.register_plugin` would outlive a killed driver, and keep workers without tosa-sweep out."""
    plugin = SandboxPlugin(settings, sees_driver_files, modules)
    await dask_worker.plugin_add(plugin, settings.launch.run, catch_errors=False)


async def grant_resources(
    run_id: str, slots: list[str | None], resources: dict[str, int], dask_worker: Worker
) -> None:
    for slot in slots:
        _get_plugin(dask_worker, run_id).runtime.add_unit(str(dask_worker.name), slot)
    await dask_worker.set_resources(**resources)


async def remove_plugin(run_id: str, dask_worker: Worker) -> None:
    if run_id in dask_worker.plugins:
        await dask_worker.plugin_remove(run_id)


def run_task(run_id: str, payload: bytes, memory: float) -> TaskOutcome:
    worker = get_worker()
    key, cancelled = worker.get_current_task(), threading.Event()
    try:
        plugin = _get_plugin(worker, run_id)
    except KeyError:
        return TaskOutcome(unusable_worker=worker.address)

    def send_event(event: object) -> None:
        worker.log_event(run_id, (key, pickle.dumps(event)))

    plugin.cancellations[key] = cancelled
    outcome = TaskOutcome()
    try:
        if plugin.is_usable and sync(worker.loop, _claim_task, worker, run_id, key):
            result = plugin.runtime.run_task(pickle.loads(payload), memory, send_event, cancelled)
            outcome = TaskOutcome(result=pickle.dumps(result))
    except TaskCancelledError:
        pass
    except Exception as error:
        outcome = TaskOutcome(error=error)
    finally:
        del plugin.cancellations[key]
    # An expired lease kills the test in progress, whose row would then be wrong.
    return outcome if plugin.is_usable else TaskOutcome(unusable_worker=worker.address)


async def _claim_task(worker: Worker, run_id: str, key: Key) -> bool:
    """Dask repeats the task of a lost worker, so a test that kills workers would kill one after another."""
    try:
        if await worker.scheduler.get_metadata(keys=[run_id, key], default=None):
            return False
        await worker.scheduler.set_metadata(keys=[run_id, key], value=worker.address)
    except OSError:  # a dropped connection; the driver submits the task again
        return False
    return True


def _get_plugin(worker: Worker, run_id: str) -> SandboxPlugin:
    plugin = worker.plugins[run_id]
    assert isinstance(plugin, SandboxPlugin)
    return plugin
