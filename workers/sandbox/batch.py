"""Runs a batch in a sandbox, and creates the row of a test that hangs or crashes it."""

import pickle
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from workers.implementations.diagnostics import format_diagnostics
from workers.job import Case, Filters, Job, ProbeCase, Target
from workers.result import Result, Status
from workers.sandbox.pool import borrow_sandbox
from workers.sandbox.process import LaunchSettings, Sandbox, SandboxExited
from workers.sandbox.protocol import Batch, Call

# Values of `rule`.
DEADLINE = "deadline"
PROCESS_DIED = "process_died"
PROCESS_KILLED = "process_killed"  # by another process, so the test may not be the cause

EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
COMMAND_GRACE_SECONDS = 5.0  # the adapter times a command itself, so that it can quote its stderr
METADATA_TIMEOUT = 5.0
START_ATTEMPTS = 3


class SandboxStartError(Exception):
    """This machine cannot start a sandbox, whatever the test."""


def run_batch(
    launch: LaunchSettings, batch: Batch, on_progress: Callable[[list[Result]], None]
) -> list[Result]:
    """Rows for the first cases of the batch, at least one. The others were not started.

    `on_progress` receives the rows so far several times a second, and may raise to end the batch.
    """
    rows: list[Result] = []
    job, on_poll = batch.job, partial(on_progress, rows)
    timeout = job.timeout + (
        COMMAND_GRACE_SECONDS if job.implementation and job.implementation.command else 0
    )
    try:
        with _start_sandbox(launch, batch.slot, on_poll) as sandbox:
            start_time = time.monotonic()
            for row in sandbox.run_batch(batch, timeout, on_poll):
                rows.append(row)
                start_time = time.monotonic()
    except SandboxExited as error:
        if len(rows) < len(batch.cases):
            case = batch.cases[len(rows)]
            row = _create_exit_row(case, error, job, time.monotonic() - start_time)
            rows.append(_add_metadata(row, case, launch, batch, on_poll))
    return rows


def map_in_sandbox[T, R](
    launch: LaunchSettings,
    slot: str | None,
    function: Callable[[T], R],
    items: Sequence[T],
    on_poll: Callable[[], None],
) -> list[R]:
    """Raises the function's exception, or SandboxExited. There is no timeout."""
    with _start_sandbox(launch, slot, on_poll) as sandbox:
        response: list[R] | Exception = pickle.loads(sandbox.run_call(Call(function, items), on_poll))
    if isinstance(response, Exception):
        raise response
    return response


@contextmanager
def _start_sandbox(
    launch: LaunchSettings, slot: str | None, on_poll: Callable[[], None]
) -> Iterator[Sandbox]:
    for attempt in range(1, START_ATTEMPTS + 1):
        with borrow_sandbox(launch, slot) as sandbox:
            try:
                sandbox.wait_until_started(on_poll)
            except SandboxExited as error:
                if not error.timed_out and error.signal in EXTERNAL_SIGNALS and attempt < START_ATTEMPTS:
                    continue
                cause = "hung" if error.timed_out else error
                raise SandboxStartError(
                    f"the process for tests {cause} as it started:{format_diagnostics(error.log, None)}"
                ) from None
            yield sandbox
            return


def _create_exit_row(case: Case, error: SandboxExited, job: Job, seconds: float) -> Result:
    status, rule, message = Status.CRASHED, PROCESS_DIED, f"the test's process {error}"
    if error.timed_out:
        status, rule, message = (
            Status.TIMEOUT,
            DEADLINE,
            f"still running at its deadline of {job.timeout:g} s",
        )
    elif error.signal in EXTERNAL_SIGNALS:
        rule = PROCESS_KILLED
        message += ", perhaps for lack of memory" if error.signal == signal.SIGKILL else ""
    if log := format_diagnostics(error.log, job.implementation).strip():
        message += f"; its output ends with: {log}"
    return Result(test_id=case.test_id, status=status, rule=rule, message=message, seconds=seconds)


def _add_metadata(
    row: Result, case: Case, launch: LaunchSettings, batch: Batch, on_poll: Callable[[], None]
) -> Result:
    """Reports group by operator and type, so the test is loaded again with a filter that excludes it."""
    job = Job(target=Target(level=batch.job.target.level), filters=Filters(operators=("none",)))
    if not isinstance(case, ProbeCase):
        with suppress(SandboxExited), _start_sandbox(launch, batch.slot, on_poll) as sandbox:
            (described,) = sandbox.run_batch(
                Batch(job, [case]), min(METADATA_TIMEOUT, batch.job.timeout), on_poll
            )
            return replace(
                described, status=row.status, rule=row.rule, message=row.message, seconds=row.seconds
            )
    return row
