"""No process outlives its test, and a sandbox's own messages hold no secret."""

import multiprocessing
import os
import subprocess
import sys
from functools import cache

import psutil
import pytest

from pipeline.discovery import walk_tree
from tests.support import verify_single_test
from workers.job import ImplementationSettings, Job
from workers.sandbox.batch import PROCESS_KILLED, run_batch
from workers.sandbox.pool import close_run
from workers.sandbox.process import LaunchSettings
from workers.sandbox.protocol import Batch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has subreapers")

# Starts a daemon in its own session, and waits until it has written its pid.
START_DAEMON = """(setsid {prefix} sh -c 'echo $$ > "$0/pid"; exec sleep 600' "$2" &)
until [ -s "$2/pid" ]; do sleep 0.01; done; echo started >&2"""


def is_running(pid):
    return any(p.pid == pid and p.info["status"] != "zombie" for p in psutil.process_iter(["status"]))


def run_in_sandbox(test_directory, settings, timeout=60.0):
    batch = Batch(Job(implementation=settings, timeout=timeout), [next(walk_tree(str(test_directory))).case])
    try:
        return run_batch(LaunchSettings(__name__), batch, lambda rows: None)[0]
    finally:
        close_run(__name__)


@pytest.mark.parametrize(
    ("ending", "timeout", "status"), [("exit 0", 60, "fail"), ("sleep 600", 2, "timeout")]
)
def test_daemon_of_command_is_killed(tmp_path, positive, make_command, ending, timeout, status):
    settings = make_command(f"{START_DAEMON.format(prefix='env -i')}; {ending}")
    row = verify_single_test(positive, implementation=settings, timeout=timeout)
    assert row.status == status and row.message.endswith("started")
    assert not is_running(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("victims", "prefix"), [("$outer", "env -i"), ("$inner", "env -i"), ("$outer $inner $PPID", "")]
)
def test_daemon_is_killed_after_sigkill_of_supervisor(tmp_path, positive, make_command, victims, prefix):
    find_supervisors = 'inner=$(cut -d" " -f4 /proc/$PPID/stat); outer=$(cut -d" " -f4 /proc/$inner/stat)'
    script = f"{START_DAEMON.format(prefix=prefix)}; {find_supervisors}; kill -KILL {victims}; sleep 600"
    assert run_in_sandbox(positive, make_command(script)).rule == PROCESS_KILLED
    assert not is_running(int((tmp_path / "pid").read_text()))


def start_daemon(graph, inputs):
    raise RuntimeError(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)


def test_daemon_of_function_is_killed_and_older_child_is_not(positive):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server:
        settings = ImplementationSettings(callable=f"{__name__}:start_daemon")
        row = verify_single_test(positive, implementation=settings)
        assert server.poll() is None
    assert not is_running(int(row.message.split()[-1]))


@cache
def get_pool():
    return multiprocessing.get_context("spawn").Pool(1)


def use_pool(graph, inputs):
    raise RuntimeError(get_pool().apply(os.getpid))


def test_multiprocessing_pool_of_function_persists(positive):
    settings = ImplementationSettings(callable=f"{__name__}:use_pool")
    row = verify_single_test(positive, implementation=settings)
    with get_pool():
        assert is_running(int(row.message.split()[-1]))


@pytest.mark.parametrize(
    ("ending", "timeout", "status"), [("os.abort()", 60, "crashed"), ("time.sleep(600)", 3, "timeout")]
)
def test_sandbox_message_holds_no_secret(tmp_path, positive, monkeypatch, ending, timeout, status):
    (tmp_path / "leaking.py").write_text(
        f"import os, time\ndef run(graph, inputs): print('login', os.environ['BOARD_TOKEN']); {ending}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("BOARD_TOKEN", "correct-horse")
    row = run_in_sandbox(positive, ImplementationSettings(callable="leaking:run"), timeout)
    assert row.status == status and row.message.endswith("login ***")
