"""The executor interface on this machine, and the memory ledger."""

import math
import os
import subprocess
import sys
from functools import partial

import pytest

from pipeline.config import load_config
from pipeline.discovery import walk_tree
from pipeline.driver.executors import create_executor
from pipeline.driver.executors.memory import MemoryLedger
from pipeline.driver.tasks import map_in_sandboxes, verify_cases
from pipeline.errors import RunStopped, UsageError
from workers.job import Job


def test_cases_and_functions_run_in_sandboxes_and_return_in_order(suite):
    cases = [test.case for test in walk_tree(str(suite))]
    with create_executor(load_config(workers=2)) as executor:
        rows = verify_cases(executor, Job(), cases)
        assert [(row.test_id, row.status) for row in rows] == [(case.test_id, "computed") for case in cases]
        assert list(map_in_sandboxes(executor, partial(pow, 2), range(50), 3)) == [2**n for n in range(50)]
        with pytest.raises(ValueError, match="invalid literal"):
            list(map_in_sandboxes(executor, int, ["x"]))
        with pytest.raises(RunStopped, match="exited with 3"):
            list(map_in_sandboxes(executor, os._exit, [3]))


def test_slots_that_are_all_on_other_hosts_need_a_scheduler():
    with pytest.raises(UsageError, match="tied to other hosts"):
        create_executor(load_config(command="true", slots=[{"name": "board", "host": "other.invalid"}]))


def must_wait(ledger, size):
    def abort(_):
        raise TimeoutError

    try:
        with ledger.reserve(size, abort):
            return False
    except TimeoutError:
        return True


def test_a_task_waits_for_memory_unless_it_is_alone(tmp_path):
    ledger = MemoryLedger(tmp_path / "ledger", host_limit=100, worker_limit=math.inf)
    assert not must_wait(ledger, 500)
    with ledger.reserve(60, None):
        assert (must_wait(ledger, 40), must_wait(ledger, 41)) == (False, True)
    assert not ledger.directory.exists()


HOLD_RESERVATION = """
import pathlib, sys
from pipeline.driver.executors.memory import MemoryLedger
with MemoryLedger(pathlib.Path(sys.argv[1]), 100, 100).reserve(50, None):
    print(flush=True)
    sys.stdin.read()
"""


def test_the_host_limit_spans_workers_and_the_worker_limit_does_not(tmp_path):
    ledger = MemoryLedger(tmp_path / "ledger", host_limit=100, worker_limit=30)
    command = [sys.executable, "-c", HOLD_RESERVATION, ledger.directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other_worker:
        other_worker.stdout.readline()
        assert must_wait(ledger, 51)
        with ledger.reserve(20, None):
            assert (must_wait(ledger, 10), must_wait(ledger, 11)) == (False, True)
        other_worker.kill()
    assert not must_wait(ledger, 51)
