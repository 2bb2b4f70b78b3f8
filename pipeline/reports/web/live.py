"""Serves the page while a run is in progress. It reads the run's parts only while someone is looking."""

import gzip
import ipaddress
import itertools
import socket
import tempfile
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, Self
from urllib.parse import parse_qsl

import msgspec

from pipeline.errors import UsageError
from pipeline.reports.analysed_run import AnalysedRun, PartsAnalyser
from pipeline.reports.baseline import Baseline
from pipeline.reports.web.content import build_content
from pipeline.reports.web.hosts import LOOPBACK, is_loopback_request
from pipeline.reports.web.page import render_dashboard
from pipeline.store import PARTS, Run, RunInfo, build_table

POLL_SECONDS = 1.0  # a request is held this long unless the content changes
VIEWER_TIMEOUT = 3.0  # since a viewer's last request; also the longest that a run waits for one as it ends
IDLE_FACTOR = 4  # the time between two builds of the content, relative to the duration of one


class LivePage:
    """A context manager. Port 0 takes any free one."""

    def __init__(
        self, directory: Path, info: RunInfo, baseline: Baseline | None, host: str = LOOPBACK, port: int = 0
    ) -> None:
        self._directory, self._info, self._baseline, self._address = directory, info, baseline, (host, port)
        self._condition = threading.Condition()
        self._session: dict[str, Any] = {"isRunning": True}
        self._content: dict[str, Any] | None = None
        self._version = 0
        self._viewer_ids = map(str, itertools.count())
        self._request_times: dict[str, float] = {}  # of the viewers that lack the final content
        self._demand_time = 0.0  # of the last request from a visible tab
        self._builder: threading.Thread | None = None
        self._closed = threading.Event()
        self.url = ""

    def __enter__(self) -> Self:
        host, port = self._address
        try:
            self._server = _Server(host, port, self)
        except (OSError, OverflowError) as error:
            raise UsageError(f"the live page cannot listen on {host}, port {port}: {error}") from error
        name = socket.gethostname() if self._server.address.is_unspecified else host
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{self._server.server_address[1]}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with suppress(OSError):  # wakes the server's thread
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
        if builder := self._builder:
            builder.join()

    def update(self, **session: object) -> None:
        """Sets fields that the page's script reads."""
        with self._condition:
            self._session |= session

    def finish(self, content: dict[str, Any] | None, note: str) -> None:
        """Returns once the open pages have the end of the run. Without `content` they keep theirs."""
        with self._condition:
            self._session |= {"isRunning": False, "note": note}
            self._content, self._version = content or self._content, self._version + 1
            self._condition.notify_all()
            deadline = max(self._request_times.values(), default=0) + VIEWER_TIMEOUT
            self._condition.wait_for(
                lambda: max(self._request_times.values(), default=0) < time.monotonic() - VIEWER_TIMEOUT,
                deadline - time.monotonic(),
            )

    def render(self) -> bytes:
        state = self.get_state(next(self._viewer_ids), known_version=0, is_visible=True)
        empty_run = AnalysedRun(Run(self._info, build_table([]), self._directory), self._baseline)
        return render_dashboard(
            state["content"] or build_content(empty_run, is_running=True), state["session"]
        )

    def get_state(self, viewer: str, known_version: int, is_visible: bool) -> dict[str, Any]:
        """The content is left out if the viewer has it, or is hidden and the run has not ended."""

        def has_update() -> bool:
            return self._version != known_version and (is_visible or not self._session["isRunning"])

        with self._condition:
            if self._session["isRunning"]:
                self._request_times[viewer] = time.monotonic()
                if is_visible:
                    self._request_content()
            is_updated = self._condition.wait_for(has_update, POLL_SECONDS)
            session = self._session | {
                "viewer": viewer,
                "version": self._version if is_updated else known_version,
            }
            return {"session": session, "content": self._content if is_updated else None}

    def remove_viewer(self, viewer: str) -> None:
        with self._condition:
            self._request_times.pop(viewer, None)
            self._condition.notify_all()

    def _request_content(self) -> None:
        self._demand_time = time.monotonic()
        if not (self._builder and self._builder.is_alive()):
            self._builder = threading.Thread(target=self._build_while_viewed, daemon=True)
            self._builder.start()

    def _build_while_viewed(self) -> None:
        # The parts are being merged, or the disk is full.
        with suppress(UsageError, OSError), tempfile.TemporaryDirectory() as scratch:
            analyser = PartsAnalyser(self._baseline, Path(scratch))
            while time.monotonic() < self._demand_time + VIEWER_TIMEOUT + POLL_SECONDS:
                start_time = time.monotonic()
                if parts := sorted((self._directory / PARTS).glob("*.parquet"))[analyser.part_count :]:
                    for part in parts:
                        analyser.add_part(part)
                    self._publish(
                        build_content(analyser.analyse(self._info, self._directory), is_running=True)
                    )
                if self._closed.wait(max(POLL_SECONDS / 4, IDLE_FACTOR * (time.monotonic() - start_time))):
                    return

    def _publish(self, content: dict[str, Any]) -> None:
        with self._condition:
            if self._session["isRunning"]:
                self._content, self._version = content, self._version + 1
                self._condition.notify_all()


class _Server(ThreadingTCPServer):
    # Not HTTPServer, whose start waits for a DNS look-up.
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, host: str, port: int, page: LivePage) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.page, self.host = page, host
        self.address = ipaddress.ip_address(str(self.server_address[0]))


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        is_local = is_loopback_request(self.headers["Host"], self.headers["Origin"], self.server.host)
        if self.server.address.is_loopback and not is_local:
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page as localhost")
        elif path == "/":
            self._send_body(self.server.page.render(), "text/html; charset=utf-8")
        elif path == "/state.json":
            self._send_state(dict(parse_qsl(query)))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_state(self, query: dict[str, str]) -> None:
        viewer, version = query.get("viewer", ""), query.get("version", "")
        known_version = int(version) if version.isdecimal() else 0
        state = self.server.page.get_state(viewer, known_version, query.get("hidden") != "true")
        self._send_body(msgspec.json.encode(state), "application/json")
        if not state["session"]["isRunning"]:
            self.server.page.remove_viewer(viewer)

    def _send_body(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        if "gzip" in self.headers.get("Accept-Encoding", ""):  # the page is often viewed through SSH
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Requests would scroll the progress bar away."""
