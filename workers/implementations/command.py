"""Adapter for a command, which runs once per graph, without a shell, in a scratch directory."""

import os
import re
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from workers.formats.arm_package import INSTALL_HINT
from workers.formats.description import DESCRIPTION, RETURN_CODES
from workers.implementations.execution import (
    IMPLEMENTATION_CRASHED,
    SIGNAL_EXIT_CODES,
    ExecutionFailure,
    ExecutionRequest,
    ExecutionResult,
    create_launch_failure,
    create_result,
    quote_streams,
    read_outputs,
)
from workers.implementations.scratch import save_command, save_streams, write_scratch_copy
from workers.implementations.template import expand_command
from workers.processes import contain_descendants
from workers.result import LAUNCH_FAILURE, Outcome, Status

SHELL_LAUNCH_FAILURE_CODES = (126, 127)
MAX_STREAM_BYTES = 2**24

# Before Python 3.15 `wait(timeout)` polls, which adds latency, and so does a new thread for each call.
_WAITER = ThreadPoolExecutor(thread_name_prefix="command-waiter")


def execute_request(request: ExecutionRequest) -> ExecutionResult:
    with write_scratch_copy(request, request.settings.graph_format or "binary") as graph_path:
        return read_outputs(run_command(request, graph_path), graph_path.parent, request.test)


def run_command(request: ExecutionRequest, graph_path: Path, **further_placeholders: str) -> ExecutionResult:
    """Runs the command in the directory of `graph_path`, and interprets its exit code."""
    directory, settings = graph_path.parent, request.settings
    placeholders = {
        "dir": str(directory),
        "desc": str(directory / DESCRIPTION),
        "graph": str(graph_path),
        "test_id": request.test_id,
        "level": request.target.level,
        "slot": request.slot or "",
        **further_placeholders,
    }
    arguments = expand_command(str(settings.command), placeholders)
    if settings.keep_failures:
        save_command(directory, arguments, settings)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr, contain_descendants():
        exit_code = _run_process(arguments, request, directory, stdout, stderr)
        streams = _read_tail(stderr), _read_tail(stdout)
    if settings.keep_failures:
        save_streams(directory, *streams, settings)
    if exit_code is None:
        message = f"the command ran past {request.timeout:g} s{quote_streams(request, *streams)}"
        raise ExecutionFailure(Status.TIMEOUT, "deadline", message)
    outcome = (RETURN_CODES | settings.exit_codes).get(exit_code)
    if outcome is None:
        rule = LAUNCH_FAILURE if exit_code in SHELL_LAUNCH_FAILURE_CODES else IMPLEMENTATION_CRASHED
        message = f"the command {_describe_exit(exit_code)}{quote_streams(request, *streams)}"
        raise ExecutionFailure(Status.CRASHED, rule, message)
    result = create_result(request, outcome, *streams, allows_crash=exit_code in SIGNAL_EXIT_CODES)
    if result.outcome is Outcome.ERROR and not re.search(
        settings.error_pattern or "", streams[0], re.MULTILINE
    ):
        message = f"the command exited with {exit_code}, but its stderr lacks the error_pattern"
        raise ExecutionFailure(Status.CRASHED, "error_pattern_missing", message + result.diagnostics)
    return result


def _describe_exit(exit_code: int) -> str:
    if exit_code > 0:
        return f"exited with {exit_code}"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"


def _run_process(
    arguments: list[str], request: ExecutionRequest, directory: Path, stdout: IO[bytes], stderr: IO[bytes]
) -> int | None:
    """The exit code, or None after the timeout."""
    try:
        process = subprocess.Popen(
            arguments,
            cwd=directory,
            env=os.environ | request.settings.environment | {"PWD": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
    except OSError as error:
        hint = f"; {INSTALL_HINT}" if "{tosa_tools}" in arguments[0] else ""
        raise create_launch_failure(request, f"cannot start {arguments[0]}: {error.strerror}{hint}") from None
    exit_code = _WAITER.submit(process.wait)
    try:
        return exit_code.result(request.timeout)
    except TimeoutError:
        return None
    finally:
        process.kill()  # it may have left its group
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # only Linux can find orphans otherwise
        exit_code.result()


def _read_tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_STREAM_BYTES))
    return file.read().decode(errors="replace")
