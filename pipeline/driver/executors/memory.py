"""Reservations of a host's memory. Dask's resources are per worker, and several workers may share a host.

A reservation is a locked file, so the kernel releases it when its process dies. Requests are served in order.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

USABLE_FRACTION = 0.8
NEGLIGIBLE_FRACTION = 0.001  # of the limit; smaller requests are not recorded
RETRY_SECONDS = 0.05


@dataclass(frozen=True)
class MemoryLedger:
    directory: Path  # the same for all workers of a run on this host
    host_limit: float
    worker_limit: float  # for this process

    @contextmanager
    def reserve(self, size: float, wait: Callable[[float], None]) -> Iterator[None]:
        """Enter once `size` bytes fit beside all earlier reservations, or none is left.

        `wait(seconds)` is called between attempts, and may raise to give up.
        """
        if size < min(self.host_limit, self.worker_limit) * NEGLIGIBLE_FRACTION:
            yield
            return
        with ExitStack() as stack:
            with self._lock_directory():
                path = self.directory / f"{time.monotonic_ns():020d}-{os.getpid()}-{int(size)}"
                fcntl.flock(stack.enter_context(path.open("x")), fcntl.LOCK_EX)
                stack.callback(self._release, path)
            while not self._has_room(path, size):
                wait(RETRY_SECONDS)
            yield

    def _has_room(self, reservation: Path, size: float) -> bool:
        host_total = worker_total = 0
        for path in self.directory.iterdir():
            if path.name < reservation.name and _is_held(path):
                _, pid, other_size = map(int, path.name.split("-"))
                host_total += other_size
                worker_total += other_size if pid == os.getpid() else 0
        totals = ((host_total, self.host_limit), (worker_total, self.worker_limit))
        return all(not total or total + size <= limit for total, limit in totals)

    def _release(self, reservation: Path) -> None:
        with self._lock_directory():
            for path in self.directory.iterdir():
                if path == reservation or not _is_held(path):
                    path.unlink()
            with suppress(OSError):  # not empty
                self.directory.rmdir()

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Retries if the last holder removed the directory meanwhile."""
        while True:
            with ExitStack() as stack:
                with suppress(FileExistsError):
                    self.directory.mkdir(mode=0o700)
                try:
                    descriptor = os.open(self.directory, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    if not os.path.samestat(os.fstat(descriptor), self.directory.stat()):
                        continue
                except FileNotFoundError:
                    continue
                yield
                return


def _is_held(reservation: Path) -> bool:
    try:
        with reservation.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
