"""A faulty test does not affect others, and an interrupted run resumes without loss."""

import shutil
import signal
import sys
from datetime import UTC, datetime

import pytest

from pipeline.store import load_run
from tests.pipeline.driver.harness import LENGTHS, wait_until


def test_tests_that_hang_crash_or_run_out_of_memory_affect_no_other_test(workspace):
    workspace.set_faults(
        {10: "hang", 15: "segfault", 16: "chatter", 20: "exit", 25: "hog", 30: "killed", 35: "once killed"}
    )
    workspace.run_driver("--timeout", 4, config={"cluster": {"test_memory_gb": 2}}, code=1)
    assert workspace.get_non_passing() == {10: "timeout"} | dict.fromkeys((15, 20, 25, 30), "crashed")
    rows = workspace.read_rows()
    assert rows[10]["message"].endswith("deadline of 4 s; its output ends with: waiting for the board")
    assert rows[15]["message"].endswith("SIGSEGV; its output ends with: about to touch address 0")
    assert "exited with 0" in rows[20]["message"]
    assert "MemoryError" in rows[25]["message"]
    assert "lack of memory" in rows[30]["message"]
    assert (rows[35]["attempts"], rows[35]["flaky"]) == (2, False)
    assert (rows[10]["op"], rows[15]["types"]) == ("ADD", rows[16]["types"])
    workspace.wait_for_cleanup()


def test_a_sandbox_that_cannot_start_stops_the_run_with_a_message(workspace):
    output = workspace.run_driver("--workers", 1, config={"cluster": {"test_memory_gb": 0.001}}, code=1)
    assert "cannot run tests: the process for tests" in output


def test_a_retry_marks_a_test_flaky(workspace):
    workspace.set_faults({10: "once wrong", 11: "wrong"})
    assert "Flaky" in workspace.run_driver("--retries", 2, "--workers", 1, code=1)
    assert workspace.get_non_passing() == {11: "fail"}
    retried = {
        length: (row["attempts"], row["flaky"])
        for length, row in workspace.read_rows().items()
        if row["attempts"] > 1
    }
    assert retried == {10: (2, True), 11: (3, False)}


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
)
def test_a_driver_that_is_killed_leaves_nothing_running_and_resumes(workspace, number, code):
    workspace.set_faults({20: "hang", 7: "wrong", 30: "wrong"})
    driver = workspace.start_driver(
        "--workers", 1, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    workspace.wait_for_hang()
    finished_lengths = set(workspace.take_calls()[1:-1])  # the first call is the probe
    wait_until(
        lambda: workspace.read_rows().keys() == finished_lengths,
        "the rows that precede the hung test in its shard",
    )
    driver.send_signal(number)
    assert ("--resume" in workspace.wait_for_exit(driver, code)) == (number != signal.SIGKILL)
    workspace.wait_for_cleanup()
    assert not load_run(workspace.out).info.complete
    first_session = load_run(workspace.out).info

    workspace.set_faults({7: "wrong", 30: "wrong"})
    resume_time = datetime.now(UTC)
    workspace.run_driver("--resume", "--workers", 1, code=1)
    assert workspace.get_non_passing() == {7: "fail", 30: "fail"}
    info = load_run(workspace.out).info
    assert (
        0
        < info.elapsed_seconds - first_session.elapsed_seconds
        < (info.finished - resume_time).total_seconds()
    )
    assert sorted(workspace.take_calls()[1:]) == sorted(set(LENGTHS) - finished_lengths)


def test_resume_refuses_a_busy_directory_and_a_changed_config_build_or_tree(workspace):
    workspace.suite = shutil.copytree(workspace.suite, workspace.directory / "suite")
    workspace.set_faults({20: "hang"})
    flags = ("--workers", 1, "--resume", "--build", "r1")
    driver = workspace.start_driver(*flags)
    wait_until(workspace.read_rows, "rows")
    assert "another run is writing" in workspace.run_driver(*flags, code=2)
    driver.kill()
    driver.wait()
    rows = workspace.read_rows()
    refusal = workspace.run_driver(*flags, "--build", "r2", "--timeout", 9, code=2)
    assert "timeout was 300.0, and is now 9.0" in refusal
    assert "the implementation's build was \"r1" in refusal
    tensor = next(workspace.suite.rglob("*.npy"))
    tensor.write_bytes(tensor.read_bytes()[:-1] + bytes([tensor.read_bytes()[-1] ^ 1]))
    assert "tests were added, removed or edited" in workspace.run_driver(*flags, code=2)
    assert workspace.read_rows() == rows


# The disk is full from the run's third file on: Parquet goes to /dev/full, where every write fails.
FULL_DISK = """
import itertools, pathlib, sys
from pipeline.cli import main
opened, count = pathlib.Path.open, itertools.count()
def open_or_full(path, *args, **kwargs):
    full = path.suffix == ".partial" and next(count) >= 2
    return opened(pathlib.Path("/dev/full") if full else path, *args, **kwargs)
pathlib.Path.open = open_or_full
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_stops_the_run_and_loses_no_test(workspace):
    workspace.set_faults({"*": "slow slow slow"})
    flags = ("--tree", workspace.suite, "--out", workspace.out, "--callable", "faulty:add", "--workers", 1)
    output = workspace.wait_for_exit(workspace.start_python("-c", FULL_DISK, *flags), 1)
    assert "No space left on device" in output
    assert 0 < len(workspace.read_rows()) < len(LENGTHS)
    workspace.set_faults({})
    workspace.run_driver("--resume")
    assert workspace.get_non_passing() == {}
