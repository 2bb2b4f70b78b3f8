"""A lock on remote storage, which has no kernel to release the lock of a process that died."""

import itertools
import logging
import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from pipeline.errors import RunStopped, UsageError
from pipeline.storage.remote import RemoteLocation

RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 15.0

logger = logging.getLogger(__name__)


class Lease:
    """A file whose holder keeps changing it. A contender watches for a change, so no clocks are compared.

    A suspended holder can lose the lease, so it must call `require_held` and write its files exclusively.
    """

    def __init__(self, remote: RemoteLocation, name: str) -> None:
        self._remote, self._name = remote, name
        self._token = secrets.token_hex(16).encode()
        self._is_released = threading.Event()
        self._thread = threading.Thread(target=self._renew_until_released, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._remote.write_bytes(self._name, self._token, exclusive=True)
        except FileExistsError:
            self._take_over()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_released.set()
        self._thread.join()
        with suppress(OSError, RunStopped):  # an unreleased lease expires
            self.require_held()
            self._remote.remove_files([self._name])

    def require_held(self) -> None:
        if not (self._remote.read_bytes(self._name) or b"").startswith(self._token):
            raise RunStopped(f"{self._remote.redacted_url}: another run has taken over this directory")

    def _take_over(self) -> None:
        logger.info("Waiting %g s for the lock of %s to expire", EXPIRY_SECONDS, self._remote.redacted_url)
        contents, deadline = self._remote.read_bytes(self._name), time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 4)
            if self._remote.read_bytes(self._name) != contents:
                raise UsageError(f"{self._remote.redacted_url}: another run is writing to this directory")
        self._remote.write_bytes(self._name, self._token)

    def _renew_until_released(self) -> None:
        counter = itertools.count()
        with suppress(RunStopped):
            while not self._is_released.wait(RENEWAL_SECONDS):
                with suppress(OSError):
                    self.require_held()
                    self._remote.write_bytes(self._name, b"%s %d" % (self._token, next(counter)))
