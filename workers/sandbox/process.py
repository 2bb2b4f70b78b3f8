"""The worker's handle to one sandbox."""

import math
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from workers.kernels.blas import get_blas_environment
from workers.processes import kill_marked_processes
from workers.result import Result
from workers.sandbox.protocol import (
    HEARTBEAT,
    IDLE,
    ORIGINAL_ENVIRONMENT,
    TEST_SEPARATOR,
    Batch,
    Call,
    Channel,
    decode_row,
)
from workers.sandbox.supervisor import SIGNAL_EXIT_BASE

START_TIMEOUT = 300
EXIT_TIMEOUT = 5
POLL_INTERVAL = 0.2
BUFFERED_ROWS = 100  # fit in the socket while the worker sleeps
LOG_BYTES = 1 << 14  # more than a row quotes, because secrets are redacted before truncation
SANDBOX_MARKER = "TOSA_SWEEP_SANDBOX"  # an environment variable that every descendant inherits

# Read once, as the runner starts, and not passed on to implementations.
TUNING = {
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    # glibc would return each large temporary to the kernel, and the next one would page-fault again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class LaunchSettings(msgspec.Struct, frozen=True):
    """How a run's sandboxes start. Runs share none, so each loads the implementation afresh."""

    run: str
    module_directories: tuple[str, ...] = ()
    memory_limit: int = 0  # bytes; 0 for none
    shipped_modules: str | None = None  # a directory that precedes the import path
    lease_file: str | None = None  # the sandbox is killed once this file's modification time is in the past


class SandboxExited(Exception):
    """The sandbox has exited. `log` is the end of the last test's output, not yet redacted."""

    def __init__(self, returncode: int, log: str, timed_out: bool) -> None:
        number = -returncode if returncode < 0 else returncode - SIGNAL_EXIT_BASE
        self.signal = signal.Signals(number) if number in list(signal.Signals) else None
        super().__init__(f"was killed by {self.signal.name}" if self.signal else f"exited with {returncode}")
        self.log, self.timed_out = log, timed_out


class Sandbox:
    def __init__(self, launch: LaunchSettings) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tosa-sweep-", ignore_cleanup_errors=True)
        worker_socket, runner_socket = socket.socketpair()
        # The same packages as this process, whatever the working directory contains.
        python_path = [entry or str(Path.cwd()) for entry in sys.path] + list(launch.module_directories)
        python_path[:0] = filter(None, [launch.shipped_modules])
        blas = {name: os.environ.get(name, value) for name, value in get_blas_environment().items()}
        overrides = TUNING | blas | {"PYTHONPATH": os.pathsep.join(python_path)}
        original = msgspec.json.encode({name: os.environ.get(name) for name in overrides}).decode()
        environment = {"OMP_NUM_THREADS": "1", **os.environ, **overrides, "TMPDIR": self._scratch.name}
        environment |= {SANDBOX_MARKER: self._scratch.name, ORIGINAL_ENVIRONMENT: original}
        with runner_socket:
            self._supervisor = subprocess.Popen(
                [
                    sys.executable,
                    "-Pum",
                    "workers.sandbox.supervisor",
                    f"{runner_socket.fileno()}",
                    f"{launch.memory_limit}",
                    launch.lease_file or "",
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=[runner_socket.fileno()],
                env=environment,
                start_new_session=True,
            )
        assert self._supervisor.stdin and self._supervisor.stdout
        self._stop_pipe, self._output = self._supervisor.stdin, self._supervisor.stdout
        worker_socket.settimeout(START_TIMEOUT)
        self._channel = Channel(worker_socket)
        self._selector = selectors.PollSelector()
        self._selector.register(worker_socket, selectors.EVENT_READ)
        self._selector.register(self._output, selectors.EVENT_READ)
        self._log = b""
        self._started = False

    @property
    def is_alive(self) -> bool:
        return self._supervisor.poll() is None

    def wait_until_started(self, on_poll: Callable[[], None]) -> None:
        if not self._started:
            self._receive_frame(START_TIMEOUT, on_poll)
            self._started = True

    def run_batch(self, batch: Batch, timeout: float, on_poll: Callable[[], None]) -> Iterator[Result]:
        """Raises SandboxExited. Each test, and each call of the implementation, has `timeout` seconds."""
        with suppress(ConnectionError):  # the next read reports the exit
            self._channel.send(pickle.dumps(batch))
        start_time, row_count = time.monotonic(), 0
        while (frame := self._receive_frame(timeout, on_poll)) != IDLE:
            if frame == HEARTBEAT:
                continue
            yield decode_row(frame)
            row_count += 1
            if not self._channel.frames and (remaining := len(batch.cases) - row_count) > 8:
                # Waking for every row would add 10% to the time of fast tests.
                row_seconds = (time.monotonic() - start_time) / row_count
                time.sleep(min(0.05, row_seconds * min(remaining / 8, BUFFERED_ROWS)))

    def run_call(self, call: Call, on_poll: Callable[[], None]) -> bytes:
        """Raises SandboxExited."""
        with suppress(ConnectionError):  # the next read reports the exit
            self._channel.send(pickle.dumps(call))
        response = self._receive_frame(math.inf, on_poll)
        self._receive_frame(math.inf, on_poll)  # IDLE
        return response

    def request_exit(self) -> None:
        """Asks an idle runner to exit, so that the implementation can clean up. `close` waits for it."""
        with suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_WR)

    def close(self, timeout: float = 0) -> None:
        """Returns once the sandbox's processes and files are gone."""
        if self._output.closed:
            return
        self._selector.unregister(self._channel.connection)
        if not (self._started and self._wait_for_exit(timeout)):
            with suppress(BrokenPipeError):
                self._stop_pipe.write(b"!")
            if not self._wait_for_exit(EXIT_TIMEOUT):
                self._supervisor.kill()
        if self._supervisor.wait() < 0:  # killed, perhaps together with the inner supervisor
            kill_marked_processes(SANDBOX_MARKER, self._scratch.name)
        for resource in (self._selector, self._channel.connection, self._stop_pipe, self._output):
            resource.close()
        self._scratch.cleanup()

    def _receive_frame(self, timeout: float, on_poll: Callable[[], None]) -> bytes:
        deadline = time.monotonic() + timeout
        while not self._channel.frames:
            on_poll()
            is_overdue = time.monotonic() > deadline  # before the last poll, in case this process stalled
            ready = [key.fileobj for key, _ in self._selector.select(0 if is_overdue else POLL_INTERVAL)]
            is_output_closed = self._output in ready and not self._read_log()
            has_exited = not self._channel.read() if self._channel.connection in ready else is_output_closed
            if has_exited or (is_overdue and not self._channel.frames):
                self._started = True
                self.close(timeout=EXIT_TIMEOUT if has_exited else 0)
                raise SandboxExited(
                    self._supervisor.returncode, self._log.decode(errors="replace").strip(), not has_exited
                )
        return self._channel.frames.popleft()

    def _wait_for_exit(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            if self._selector.select(min(remaining, POLL_INTERVAL)) and not self._read_log():
                return True
            # After a clean exit, only a process that cannot be killed still holds the pipe.
            if not self.is_alive and self._supervisor.returncode >= 0 and not self._selector.select(0):
                return True
        return False

    def _read_log(self) -> bool:
        data = self._output.read(1 << 16)
        self._log = (self._log + data).rpartition(TEST_SEPARATOR)[2][-LOG_BYTES:]
        return bool(data)
