"""Real processes for the driver's tests: the command, and Dask clusters on loopback."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

from pipeline.errors import UsageError
from pipeline.store import load_run

TEST_DIRECTORY = Path(__file__).parent
CHECKOUT = TEST_DIRECTORY.parents[2]
LENGTHS = range(2, 42)  # the suite has one ADD of each
WITH_CLUSTER_DELAY = """
import sys
from pipeline import cli
from pipeline.driver.executors import local
local.CLUSTER_DELAY_SECONDS = %s
sys.exit(cli.main())
"""


def wait_until(condition, description, timeout=90):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)
    return value


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def parse_length(test_id):
    return int(re.search(r"/add_i32_(\d+)_", test_id)[1])


class Workspace:
    """A directory to work in, and the processes that a test started there."""

    def __init__(self, directory, suite):
        self.directory, self.suite, self.out = directory, suite, directory / "run"
        self.processes = []
        (directory / "tmp").mkdir()
        self.environment = os.environ | {
            "PYTHONPATH": f"{CHECKOUT}{os.pathsep}{TEST_DIRECTORY}",
            "FAULTY": str(directory),
            "TMPDIR": str(directory / "tmp"),
            "XDG_CACHE_HOME": str(directory / "cache"),
        }
        self.set_faults({})

    def set_faults(self, faults):
        (self.directory / "plan.new").write_text(json.dumps(faults))
        (self.directory / "plan.new").rename(self.directory / "plan.json")

    def start_python(self, *arguments, prefix=(), environment=None, **options):
        log = self.directory / f"process-{len(self.processes)}.log"
        with log.open("w") as stream:
            process = subprocess.Popen(
                [*prefix, sys.executable, *map(str, arguments)],
                **{"stdout": stream, "stderr": stream, "cwd": self.directory} | options,
                env=self.environment | (environment or {}),
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_driver(self, *flags, config=None, faulty=True, cluster_delay=None, **options):
        """The driver, on the suite, with the faulty implementation."""
        flags = ["--tree", self.suite] * ("--tree" not in flags) + ["--out", self.out, *flags]
        if config:
            (self.directory / "config.yaml").write_text(json.dumps(config))
            flags += ["--config", "config.yaml"]
        program = ("-m", "pipeline") if cluster_delay is None else ("-c", WITH_CLUSTER_DELAY % cluster_delay)
        return self.start_python(*program, *flags, *["--callable", "faulty:add"] * faulty, **options)

    def wait_for_exit(self, process, code):
        """Returns its output."""
        process.wait(180)
        output = process.log.read_text()
        assert (process.returncode, "\nTraceback" in f"\n{output}") == (code, False), output
        return output

    def run_driver(self, *flags, code=0, **options):
        return self.wait_for_exit(self.start_driver(*flags, **options), code)

    def read_rows(self):
        """By length. None is there twice."""
        try:
            rows = load_run(self.out).table.to_pylist()
        except UsageError:
            return {}
        by_length = {parse_length(row["test_id"]): row for row in rows}
        assert len(by_length) == len(rows)
        return by_length

    def get_non_passing(self):
        """Of a complete run that has every test exactly once."""
        rows = self.read_rows()
        assert load_run(self.out).info.complete
        assert sorted(rows) == list(LENGTHS)
        return {length: row["status"] for length, row in rows.items() if row["status"] != "pass"}

    def take_calls(self):
        """The length of each test that the implementation was given, and clears the log."""
        lines = (self.directory / "calls").read_text().splitlines()
        (self.directory / "calls").unlink()
        return [int(line.split()[0]) for line in lines]

    def wait_for_hang(self):
        """Waits for a test to hang. Returns its process, its daemon and its scratch file."""
        wait_until((self.directory / "hanging").exists, "a test to hang")
        return json.loads((self.directory / "hanging").read_text())

    def wait_for_cleanup(self):
        runner, daemon, scratch = self.wait_for_hang()
        wait_until(lambda: has_exited(runner) and has_exited(daemon), "the hung test's processes to end", 30)
        wait_until(lambda: not Path(scratch).parent.exists(), "its scratch directory to go", 30)

    def start_scheduler(self, *flags, host="127.0.0.1", **options):
        """Returns the driver's flags for it."""
        self.scheduler_process = self._start_dask("scheduler", host, "--port", "0", *flags, **options)
        file = self.directory / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        self.address = json.loads(file.read_text())["address"]
        return "--scheduler-file", file

    def start_workers(self, *names, flags=(), threads=1, host="127.0.0.1", **options):
        flags = ["--no-nanny", "--nthreads", threads, *flags]
        workers = [self._start_dask("worker", host, "--name", name, *flags, **options) for name in names]
        for worker in workers:
            wait_until(lambda worker=worker: "Registered to" in worker.log.read_text(), "a worker")
        return workers

    def _start_dask(self, command, host, *flags, **options):
        addresses = ["--host", host, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        return self.start_python(
            "-m", "dask", command, "--scheduler-file", "scheduler.json", *addresses, *flags, **options
        )

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
