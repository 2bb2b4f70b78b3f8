"""A Dask cluster inside the driver's process. It opens no port for tasks, and one on loopback for HTTP."""

import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
from distributed import Client, Scheduler, Security, SpecCluster, Worker, fire_and_forget
from distributed.comm import inproc
from tornado.httputil import HTTPServerRequest
from tornado.routing import AnyMatches, Matcher, RuleRouter
from tornado.web import Application, ErrorHandler

from pipeline.reports.web.hosts import LOOPBACK, is_loopback_request

# These override the user's Dask configuration, which is meant for other clusters.
SETTINGS = {
    "distributed.dashboard.link": "{scheme}://{host}:{port}/status",
    "distributed.scheduler.dashboard.tls": {"ca-file": None, "key": None, "cert": None},
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.info",
        "distributed.http.scheduler.json",
        "distributed.http.health",
        "distributed.http.statics",
    ],
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.lifetime.duration": None,
    # The worker's threads only wait for sandboxes, so there is nothing to profile or to spill.
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
}

type Submit = Callable[[Callable[[], Any]], Future[Any]]

# The worker shares this process, so a task and its result need not be serialized.
_calls: dict[int, tuple[Callable[[], Any], Future[Any]]] = {}
_call_ids = itertools.count()


class _LoopbackRequests(Matcher):
    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        return {} if is_loopback_request(request.headers.get("Host"), request.headers.get("Origin")) else None


class _LoopbackScheduler(Scheduler):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        super().start_http_server(*args, **kwargs)  # type: ignore[no-untyped-call]
        forbidden = Application([(r".*", ErrorHandler, {"status_code": 403})], log_function=lambda _: None)
        self.http_server.request_callback = RuleRouter(
            [(_LoopbackRequests(), self.http_application), (AnyMatches(), forbidden)]
        )


class _WorkerWithoutHttp(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        super().start_http_server(*args, **kwargs)  # type: ignore[no-untyped-call]
        self.http_server.stop()


@contextmanager
def start_cluster(thread_count: int) -> Iterator[tuple[Submit, str]]:
    """Yields a function that submits a call, and the URL of the dashboard."""
    if not inproc.global_manager.listeners:
        # Dask would look up the interface that leads to the internet, and warn if there is none.
        inproc.Manager.ip = LOOPBACK  # type: ignore[method-assign, assignment]
    security = Security(require_encryption=False)
    common = {"protocol": "inproc://", "security": security, "dashboard_address": f"{LOOPBACK}:0"}
    worker_options = common | {"nthreads": thread_count, "memory_limit": 0}
    with (
        dask.config.set(SETTINGS),
        SpecCluster(
            scheduler={"cls": _LoopbackScheduler, "options": common | {"dashboard": True}},
            workers={"local": {"cls": _WorkerWithoutHttp, "options": worker_options}},
            security=security,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield partial(_submit_call, client), f"http://{LOOPBACK}:{cluster.scheduler.http_server.port}/status"


def _submit_call(client: Client, call: Callable[[], Any]) -> Future[Any]:
    call_id, future = next(_call_ids), Future[Any]()
    _calls[call_id] = call, future
    fire_and_forget(client.submit(_run_call, call_id, key=f"shard-{call_id:08x}"))
    return future


def _run_call(call_id: int) -> None:
    call, future = _calls.pop(call_id)
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
