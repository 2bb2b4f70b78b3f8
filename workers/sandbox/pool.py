"""The idle sandboxes of this process, reused across batches."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from workers.sandbox.process import EXIT_TIMEOUT, LaunchSettings, Sandbox

IDLE_TIMEOUT = 60  # a driver that was killed cannot close its run


class _IdleSandbox(NamedTuple):
    sandbox: Sandbox
    launch: LaunchSettings
    slot: str | None  # a process serves one slot, as it may keep the board open
    since: float


_idle: list[_IdleSandbox] = []
_lock = threading.Lock()
_reaper: threading.Thread | None = None


def prestart_sandboxes(launch: LaunchSettings, slot: str | None = None) -> None:
    """Returns at once; the sandbox imports its modules meanwhile."""
    _add_idle(Sandbox(launch), launch, slot)


@contextmanager
def borrow_sandbox(launch: LaunchSettings, slot: str | None) -> Iterator[Sandbox]:
    """After an exception the sandbox is killed, since it may be in the middle of a test."""
    _close_idle(lambda idle: not idle.sandbox.is_alive)
    with _lock:
        reusable = next((idle for idle in _idle if (idle.launch, idle.slot) == (launch, slot)), None)
        if reusable:
            _idle.remove(reusable)
    sandbox = reusable.sandbox if reusable else Sandbox(launch)
    try:
        yield sandbox
    except BaseException:
        sandbox.close()
        raise
    _add_idle(sandbox, launch, slot)


def close_run(run: str) -> None:
    _close_idle(lambda idle: idle.launch.run == run)


def _add_idle(sandbox: Sandbox, launch: LaunchSettings, slot: str | None) -> None:
    global _reaper
    with _lock:
        _idle.append(_IdleSandbox(sandbox, launch, slot, time.monotonic()))
        if _reaper is None:
            _reaper = threading.Thread(target=_close_expired, name="sandbox-reaper", daemon=True)
            _reaper.start()


def _close_expired() -> None:
    while True:
        time.sleep(IDLE_TIMEOUT / 4)
        _close_idle(lambda idle: time.monotonic() - idle.since > IDLE_TIMEOUT)


def _close_idle(predicate: Callable[[_IdleSandbox], bool]) -> None:
    with _lock:
        closing = [idle for idle in _idle if predicate(idle)]
        for idle in closing:
            _idle.remove(idle)
    for idle in closing:
        idle.sandbox.request_exit()
    for idle in closing:
        idle.sandbox.close(timeout=EXIT_TIMEOUT)
