"""Runs tasks on the user's Dask cluster. An asynchronous client has a thread of its own."""

import asyncio
import itertools
import logging
import pickle
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent import futures
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

import dask
from distributed import Client, Future, KilledWorker

from pipeline.config import Config, get_slots
from pipeline.driver.dask.connection import CLOSE_SECONDS, connect_client, get_dashboard_url
from pipeline.driver.dask.plugin import TaskOutcome, WorkerSettings, remove_plugin, run_task
from pipeline.driver.dask.workers import WorkerInfo, WorkerRegistry
from pipeline.driver.executors.base import ConnectionLostError, Executor, WorkerLostError
from pipeline.driver.executors.runtime import TaskContext
from pipeline.driver.shipping.bundle import FilesNeededError
from pipeline.driver.shipping.modules import find_user_modules
from pipeline.driver.shipping.visibility import describe_shared_paths
from pipeline.errors import RunStopped, UsageError
from pipeline.fingerprint import LOADED_CODE_FINGERPRINT
from pipeline.text import escape_control_characters
from workers.sandbox.process import LaunchSettings

REFRESH_SECONDS = 1.0  # of the workers' heartbeat times; joins and exits arrive as events
WAIT_NOTICE_SECONDS = 2.0
# An adaptive cluster asks for a thread per 5 s of work, and counts 0.5 s for a task that has never run.
PLACEHOLDERS_PER_THREAD = 10
MIN_REQUESTED_THREADS = 32
MAX_RECONNECTIONS = 5  # without a task that finishes in between

logger = logging.getLogger(__name__)


class DaskExecutor(Executor):
    """It connects in the background. A failure of the cluster is raised by every task's future."""

    is_remote = True
    _client: Client

    def __init__(self, launch: LaunchSettings, config: Config) -> None:
        super().__init__()
        self._launch, self._settings, self._slots = launch, config.cluster, get_slots(config)
        user_modules = find_user_modules(config)
        self._exit_stack = ExitStack()
        worker_settings = WorkerSettings(
            launch,
            "",
            LOADED_CODE_FINGERPRINT,
            self._exit_stack.enter_context(describe_shared_paths(config, launch.run)),
            user_modules,
            host_memory=(self._settings.host_memory_gb or 0) * 1e9,
            has_slots=bool(self._slots),
            lease_seconds=self._settings.silence / 2,
        )
        self._registry = WorkerRegistry(worker_settings, self._slots, self._settings.silence, self._on_change)
        self._keys = (f"shard-{launch.run[-12:]}{index:08x}" for index in itertools.count())
        self._resources: set[str] = set()  # those that admitted workers offer
        self._busy_slots: set[str] = set()
        self._resources_changed = asyncio.Condition()
        self._cluster_changed = asyncio.Event()
        self._waiting_count = 0
        self._placeholders: list[Future[Any]] = []
        self._in_flight: dict[str, tuple[asyncio.Task[TaskOutcome], Callable[[Any], None] | None]] = {}
        self._loop = asyncio.new_event_loop()
        self._reconnection_count = 0
        self._connection_error: ConnectionLostError | None = None  # that a task has met
        self._disconnected: asyncio.Future[None] = self._loop.create_future()  # one for each connection
        self._main_task = self._loop.create_task(self._serve())
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="dask-client", daemon=True)
        self._thread.start()

    def submit[T](
        self,
        function: Callable[[TaskContext], T],
        *,
        memory: float = 0,
        on_event: Callable[[Any], None] | None = None,
    ) -> futures.Future[T]:
        coroutine = self._execute_while_serving(pickle.dumps(function), memory, on_event)
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self) -> None:
        with suppress(RuntimeError):  # it is closed already
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._exit_stack.close()

    def _run_loop(self) -> None:
        async def wait_for_close() -> None:
            await self._closing.wait()
            self._main_task.cancel()
            await asyncio.gather(self._main_task, return_exceptions=True)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(wait_for_close())

    async def _serve(self) -> None:
        """Connections to a live scheduler drop too, as when a TLS error of one spreads to others."""
        cause = None
        while True:
            async with AsyncExitStack() as stack:
                connection = connect_client(self._settings, self._settings.silence if cause else None)
                try:
                    self._client = await stack.enter_async_context(connection)
                except UsageError as error:
                    raise RunStopped(f"the scheduler was lost: {error}") if cause else error from None
                try:
                    await self._serve_client()
                except ConnectionLostError as error:
                    cause = str(error)
                self._resources, self._placeholders, self._connection_error = set(), [], None
                self.capacity = self.worker_count = 0
                self._disconnected.set_result(None)
                self._disconnected = self._loop.create_future()
            self._reconnection_count += 1
            if self._reconnection_count > MAX_RECONNECTIONS:
                raise RunStopped(f"the scheduler was lost {self._reconnection_count} times in a row: {cause}")
            logger.warning("the connection to the scheduler was dropped (%s); reconnecting", cause)

    async def _serve_client(self) -> None:
        """Ends only with an exception."""
        self.dashboard_url = get_dashboard_url(self._client)
        try:
            with self._detect_lost_connection():
                self._client.subscribe_topic(self._launch.run, self._on_task_event)
                self._client.subscribe_topic("all", self._on_cluster_event)
                async with asyncio.timeout(2 * self._settings.silence):  # one is for a frozen worker
                    await self._registry.attach_client(self._client)
                try:
                    async with asyncio.TaskGroup() as background:
                        await self._monitor_cluster(background)
                except ExceptionGroup as group:
                    raise group.exceptions[0] from None
        except BaseException as error:
            if not isinstance(error, ConnectionLostError):
                await self._leave_cluster()
            raise

    async def _leave_cluster(self) -> None:
        run_id = self._launch.run
        with suppress(Exception):  # Dask raises several types once the scheduler is lost
            for topic in (run_id, "all"):  # the scheduler would log an error for each later event
                self._client.unsubscribe_topic(topic)
            async with asyncio.timeout(CLOSE_SECONDS):
                addresses = [worker.address for worker in self._registry.get_admitted()]
                await self._client.run(remove_plugin, run_id, workers=addresses, on_error="ignore")
                await self._client.set_metadata(run_id, None)

    async def _monitor_cluster(self, background: asyncio.TaskGroup) -> None:
        waiting_since, has_logged = time.monotonic(), False
        while True:
            self._cluster_changed.clear()
            if self._connection_error or self._client.status != "running":
                raise self._connection_error or ConnectionLostError("its stream was closed")
            async with asyncio.timeout(self._settings.silence):
                await self._registry.refresh(background)
                self._advertise_demand()
            missing = (
                "a worker on a host that has a slot" if self.worker_count and self._slots else "a worker"
            )
            if self.capacity or not self._waiting_count:
                waiting_since, has_logged = time.monotonic(), False
            elif time.monotonic() - waiting_since > self._settings.wait:
                raise RunStopped(f"waited {self._settings.wait:g} s (cluster.wait) for {missing}")
            elif not has_logged and time.monotonic() - waiting_since > WAIT_NOTICE_SECONDS:
                logger.info("waiting for %s", missing)
                has_logged = True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._cluster_changed.wait(), REFRESH_SECONDS)

    def _advertise_demand(self) -> None:
        """Dask sees only the shards in flight. Tasks that no worker can run stand for the rest."""
        thread_limit = len(self._slots) or 2 * self.capacity + MIN_REQUESTED_THREADS
        count = min(self.pending_count + self._waiting_count, thread_limit * PLACEHOLDERS_PER_THREAD)
        for placeholder in self._placeholders[count:]:
            placeholder.release()
        del self._placeholders[count:]
        if indexes := range(len(self._placeholders), count):
            keys = [next(self._keys).replace("shard", "pending", 1) for _ in indexes]
            self._placeholders += self._client.map(
                int, indexes, key=keys, resources={"tosa-sweep-pending": 1}
            )

    async def _execute_while_serving(
        self, payload: bytes, memory: float, on_event: Callable[[Any], None] | None
    ) -> Any:
        while True:
            disconnected = self._disconnected
            execution = asyncio.create_task(self._execute_connected(payload, memory, on_event, disconnected))
            try:
                await asyncio.wait(
                    [execution, self._main_task, disconnected], return_when=asyncio.FIRST_COMPLETED
                )
                if self._main_task.done() or execution.done():
                    return (self._main_task if self._main_task.done() else execution).result()
            finally:
                execution.cancel()
            if on_event:
                raise ConnectionLostError("the connection to the scheduler was dropped")

    async def _execute_connected(
        self,
        payload: bytes,
        memory: float,
        on_event: Callable[[Any], None] | None,
        disconnected: asyncio.Future[None],
    ) -> Any:
        """After a dropped connection it tells `_serve`, and waits to be cancelled."""
        try:
            return await self._execute(payload, memory, on_event)
        except ConnectionLostError as error:
            if not disconnected.done():  # otherwise the error would end the next connection too
                self._connection_error = error
                self._cluster_changed.set()
            await asyncio.Future()

    async def _execute(self, payload: bytes, memory: float, on_event: Callable[[Any], None] | None) -> Any:
        """Submits the task again as long as no worker has started it."""
        while True:
            key = next(self._keys)
            async with self._acquire_resource() as resource:
                result = asyncio.create_task(self._submit_task(key, payload, memory, resource))
                self._in_flight[key] = result, on_event
                try:
                    await asyncio.wait([result])
                finally:
                    del self._in_flight[key]
                    result.cancel()
            outcome = TaskOutcome() if result.cancelled() else result.result()
            if outcome.result is not None:
                self._reconnection_count = 0
                return pickle.loads(outcome.result)
            with self._detect_lost_connection():
                async with asyncio.timeout(self._settings.silence):
                    if worker := self._registry.workers.get(outcome.unusable_worker or ""):
                        await self._registry.evict(worker)
                    label = self._registry.labels.get(await self._get_claimant(key))
            if isinstance(outcome.error, UsageError | RunStopped | FilesNeededError):
                raise outcome.error
            if outcome.error:
                message = f"worker {label} cannot run tests: {outcome.error!r}"
                raise RunStopped(escape_control_characters(message)) from outcome.error
            if label:
                raise WorkerLostError(label)

    async def _submit_task(self, key: str, payload: bytes, memory: float, resource: str) -> TaskOutcome:
        if self._client.status != "running":
            raise ConnectionLostError("its stream was closed")
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):  # shipped files
            future = self._client.submit(
                run_task, self._launch.run, payload, memory, key=key, resources={resource: 1}, priority=memory
            )
        try:
            return TaskOutcome(*await future)
        except KilledWorker:
            return TaskOutcome()
        except futures.CancelledError:
            if self._client.status != "running":
                raise ConnectionLostError("its stream was closed") from None
            raise RunStopped("the run's tasks were cancelled on the scheduler") from None
        finally:
            future.release()

    @asynccontextmanager
    async def _acquire_resource(self) -> AsyncIterator[str]:
        """Dask would not reconsider a task that it received before any worker offered its resource."""
        self._waiting_count += 1
        try:
            async with self._resources_changed:
                resource = min(
                    await self._resources_changed.wait_for(lambda: self._resources - self._busy_slots)
                )
        finally:
            self._waiting_count -= 1
        if self._slots:
            self._busy_slots.add(resource)
        try:
            yield resource
        finally:
            self._busy_slots.discard(resource)
            async with self._resources_changed:
                self._resources_changed.notify_all()

    @contextmanager
    def _detect_lost_connection(self) -> Iterator[None]:
        try:
            yield
        except RunStopped, UsageError:
            raise
        except Exception as error:
            if self._client.status != "running":  # a closed client raises many types
                raise ConnectionLostError("its stream was closed") from None
            if isinstance(error, OSError | RuntimeError):
                raise ConnectionLostError(str(error) or "no response") from None
            raise

    async def _get_claimant(self, key: str) -> str:
        """The address of the worker that started the task, or an empty string."""
        return str(await self._client.get_metadata([self._launch.run, key], default=""))

    async def _on_change(self, lost_worker: WorkerInfo | None) -> None:
        workers = self._registry.get_admitted()
        self._resources = {name for worker in workers for name in worker.resources}
        self.capacity = sum(sum(worker.resources.values()) for worker in workers)
        self.worker_count = len(workers)
        if lost_worker:
            logger.warning("worker %s is gone; what it was running will run elsewhere", lost_worker.label)
            in_flight = dict(self._in_flight)
            claimants = await asyncio.gather(*map(self._get_claimant, in_flight))
            for (result, _), claimant in zip(in_flight.values(), claimants, strict=True):
                if claimant in (lost_worker.address, ""):  # an unclaimed task may be queued on that worker
                    result.cancel()
        async with self._resources_changed:
            self._resources_changed.notify_all()
        self.on_capacity_change()

    def _on_cluster_event(self, event: tuple[float, Any]) -> None:
        if isinstance(event[1], dict) and event[1].get("action") in ("add-worker", "remove-worker"):
            self._cluster_changed.set()

    def _on_task_event(self, event: tuple[float, Any]) -> None:
        key, payload = event[1]
        if key in self._in_flight and (on_event := self._in_flight[key][1]):
            on_event(pickle.loads(payload))
