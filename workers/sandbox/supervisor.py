"""The sandbox's first process. It forks the runner, and cleans up when the runner ends.

A runner that is stuck in native code cannot clean up, and nor can a worker that was killed. So a
supervisor runs no test. It waits until its child exits or its stdin, a pipe from the worker, becomes
readable. It then kills every descendant and removes TMPDIR. Two supervisors are nested, so that either
cleans up after the other is killed.

Usage: python -m workers.sandbox.supervisor CHANNEL_FD MEMORY_LIMIT_BYTES LEASE_FILE
"""

import gc
import importlib
import os
import resource
import select
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from workers.processes import PR_SET_CHILD_SUBREAPER, PR_SET_PDEATHSIG, kill_descendants, set_process_option

SIGNAL_EXIT_BASE = 128  # the exit status is this plus the signal's number, as in a shell


def main(channel_fd: int, memory_limit: int, lease_file: str) -> None:
    for parent_death_signal in (signal.SIGTERM, signal.SIGKILL):  # of the inner supervisor, of the runner
        set_process_option(PR_SET_CHILD_SUBREAPER, 1)  # orphans, daemons among them, become our children
        if child_pid := os.fork():
            os.close(channel_fd)
            _supervise(child_pid, lease_file)
        set_process_option(PR_SET_PDEATHSIG, parent_death_signal)
        os.setpgid(0, 0)
    _limit_runner(memory_limit)
    gc.disable()
    runner = importlib.import_module("workers.sandbox.runner")  # numpy must load after the forks and limits
    gc.freeze()  # later collections need not traverse the modules
    gc.enable()
    runner.serve_batches(channel_fd)


def _limit_runner(memory_limit: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if memory_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    with suppress(OSError):  # when memory runs out, the kernel should kill a test and not a worker
        Path("/proc/self/oom_score_adj").write_text("1000")


def _wait_for_stop_request(lease_file: str) -> None:
    """Returns once stdin is readable, or the lease has expired or was removed."""
    with suppress(OSError):
        while True:
            timeout = Path(lease_file).stat().st_mtime - time.time() if lease_file else None
            if (timeout is not None and timeout <= 0) or select.select([0], [], [], timeout)[0]:
                return


def _supervise(child_pid: int, lease_file: str) -> NoReturn:
    def kill_child(*_: object) -> None:
        if sys.platform != "linux":  # without a subreaper, orphans could not be found afterwards
            kill_descendants()
        with suppress(ProcessLookupError):
            os.kill(child_pid, signal.SIGKILL)

    def watch_worker() -> None:
        _wait_for_stop_request(lease_file)
        kill_child()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, kill_child)
    threading.Thread(target=watch_worker, daemon=True).start()
    pid, exit_code = 0, -signal.SIGKILL.value
    with suppress(ChildProcessError):  # `kill_descendants` may have reaped the child
        while pid != child_pid:
            pid, status = os.wait()
        exit_code = os.waitstatus_to_exitcode(status)
    kill_descendants()
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os._exit(exit_code if exit_code >= 0 else SIGNAL_EXIT_BASE - exit_code)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
