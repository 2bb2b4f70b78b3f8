"""Timing of a call, shared by all benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from workers.kernels.blas import get_blas_environment
from workers.sandbox.process import TUNING


def restart_with_test_environment() -> None:
    """The settings that a test has in a run, for both sides. They are read as a process starts."""
    if (environment := get_blas_environment() | os.environ | TUNING) != os.environ:
        os.execve(sys.executable, sys.orig_argv, environment)


def measure_cpu_seconds(function: Callable[[], object], repeats: int = 5) -> float:
    """The minimum CPU time, which other load on the machine disturbs less than wall time."""

    def time_call() -> float:
        start = time.process_time()
        function()
        return time.process_time() - start

    return min(time_call() for _ in range(repeats))


def time_command(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None, max_exit_code: int = 0
) -> tuple[float, str]:
    """Wall seconds and stdout."""
    start_time = time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not 0 <= process.returncode <= max_exit_code:
        raise SystemExit(f"{command} exited with {process.returncode}:\n{process.stdout}{process.stderr}")
    return time.perf_counter() - start_time, process.stdout


def time_pipeline(*arguments: str | Path, max_exit_code: int = 0) -> float:
    """Wall seconds of `python -m pipeline`."""
    return time_command([sys.executable, "-m", "pipeline", *arguments], max_exit_code=max_exit_code)[0]
