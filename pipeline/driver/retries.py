"""Decides whether a test's row is final, or the test runs again."""

from msgspec.structs import replace

from pipeline.driver.pending_tests import PendingTest
from workers.result import FAILING_STATUSES, Result, Status
from workers.sandbox.batch import PROCESS_KILLED

WORKER_LOST = "worker_lost"  # a value of `rule`
MAX_WORKER_LOSSES = 3
RETRIED_STATUSES = frozenset({Status.FAIL, Status.SUSPECT, Status.CRASHED, Status.TIMEOUT})


def record_attempt(test: PendingTest, row: Result, retries: int) -> Result | None:
    """Returns the final row, or None if the test must run again."""
    test.attempts += 1
    if row.rule == PROCESS_KILLED and not test.was_killed:
        test.was_killed = True  # an operator or the OOM killer may have chosen a correct test
        return None
    first = test.first_failure
    if row.status in RETRIED_STATUSES and test.attempts - test.was_killed <= retries:
        test.first_failure = first or row
        return None
    if first and row.status not in FAILING_STATUSES:
        message = f"flaky: the first attempt ended as {first.status}: {first.message}"
        row = replace(row, flaky=True, message=message)
    return row if test.attempts == 1 else replace(row, attempts=test.attempts)


def record_worker_loss(test: PendingTest, worker_name: str) -> Result | None:
    """Returns the final row, or None if the test must run again. Its last attempt ran in isolation."""
    test.worker_losses += 1
    if test.worker_losses < MAX_WORKER_LOSSES:
        return None
    return Result(
        test_id=test.case.test_id,
        status=Status.CRASHED,
        rule=WORKER_LOST,
        message=f"{MAX_WORKER_LOSSES} workers were lost while they ran this test; the last was {worker_name}",
        attempts=test.attempts + test.worker_losses,
    )
