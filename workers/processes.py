"""Finds and kills descendants, whatever their process group or session."""

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
KILL_TIMEOUT = 2.0  # seconds; a process of another user, such as one under sudo, cannot be killed

_libc = ctypes.CDLL(None)


def set_process_option(option: int, value: int) -> None:
    """prctl(2). It does nothing on other systems than Linux."""
    if sys.platform == "linux":
        _libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


@contextmanager
def contain_descendants(*, keep_python_workers: bool = False) -> Iterator[None]:
    """Kills, on exit, every process that the block started. Only one thread of a process may use it.

    `keep_python_workers` exempts the processes of `multiprocessing`, which starts its pools on first use.
    """
    existing = _list_children()
    set_process_option(PR_SET_CHILD_SUBREAPER, 1)  # orphans, daemons among them, become our children
    try:
        yield
    finally:
        if keep_python_workers:
            existing += filter(_is_multiprocessing_worker, _list_children())
        kill_descendants(existing)
        set_process_option(PR_SET_CHILD_SUBREAPER, 0)


def kill_descendants(exempt: Collection[Process] = ()) -> None:
    """Kills and reaps the children that are not in `exempt`, with their descendants."""
    deadline = time.monotonic() + KILL_TIMEOUT
    while time.monotonic() < deadline and (children := [c for c in _list_children() if c not in exempt]):
        for child in children:
            with suppress(_import_psutil().Error):
                _kill_processes([child, *child.children(recursive=True)])
        time.sleep(0.001)
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)


def kill_marked_processes(variable: str, value: str) -> None:
    """Kills the processes that inherited `variable=value`, for when no ancestor is left to find them."""
    deadline = time.monotonic() + KILL_TIMEOUT
    while time.monotonic() < deadline:
        processes = _import_psutil().process_iter(["environ"])
        if not (marked := [p for p in processes if (p.info["environ"] or {}).get(variable) == value]):
            return
        _kill_processes(marked)


def _kill_processes(processes: list[Process]) -> None:
    for process in processes:
        with suppress(_import_psutil().Error):
            process.kill()


def _list_children() -> list[Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # the usual case costs one system call, where psutil reads all of /proc
        return []
    return list(_import_psutil().Process().children())


def _is_multiprocessing_worker(process: Process) -> bool:
    with suppress(_import_psutil().Error):
        arguments = process.cmdline()
        is_fork = arguments == _import_psutil().Process().cmdline()
        return is_fork or any("from multiprocessing." in argument for argument in arguments)
    return False


@cache
def _import_psutil() -> ModuleType:
    return importlib.import_module("psutil")  # 20 ms of each sandbox's start, and rarely needed
