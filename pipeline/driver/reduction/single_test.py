"""Reduces one failing test, and writes the result with its bug report."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.driver.executors.base import Executor
from pipeline.driver.reduction.verifier import CandidateVerifier, create_candidate_test
from pipeline.errors import UsageError
from pipeline.reports.bug_report import BugReport, Ending, describe_size, write_bug_report
from workers.formats.loaded_test import LoadedTest
from workers.job import Case, Filters, Job
from workers.reduction.candidate import create_candidate
from workers.reduction.search import DEFAULT_CANDIDATE_BUDGET, Failure, Search
from workers.result import FAILING_STATUSES, LAUNCH_FAILURE, Outcome, Result, Status
from workers.runner.context import Conclusion, TestContext
from workers.runner.verify import process_test

CONFIRMATION_RUNS = 2  # of the original test, and again of the result

logger = logging.getLogger(__name__)


class NotReducible(UsageError):
    """The test has no failure that a valid graph could show."""


@dataclass(frozen=True)
class Reduction:
    """The arguments of a reduction."""

    executor: Executor
    job: Job
    case: Case
    output_directory: Path
    budget: int = DEFAULT_CANDIDATE_BUDGET
    has_failed: bool = False  # in an earlier run, so a pass now makes it flaky


def can_run_candidates(job: Job) -> bool:
    return job.implementation is not None and not job.implementation.results


def reduce_test(reduction: Reduction) -> BugReport:
    """After a KeyboardInterrupt or an error in the search, the best test so far is still written."""
    test, directory = _load_valid_test(reduction), reduction.output_directory
    with tempfile.TemporaryDirectory(prefix="tosa-sweep-", ignore_cleanup_errors=True) as scratch:
        verifier = CandidateVerifier(reduction.executor, reduction.job, Path(scratch))
        row, is_repeatable = _confirm_failure(reduction, verifier)
        start = Failure(create_candidate(test), row)

        def report_improvement(best: Failure) -> None:
            verifier.discard_other_outputs(best.row)
            logger.info("candidate %d: %s", search.candidate_count, describe_size(best.candidate.graph))

        search = Search(start, verifier, reduction.job.target.level, reduction.budget, report_improvement)
        ending = Ending.INTERRUPTED
        try:
            ending = _run_search(search, verifier, test) if is_repeatable else Ending.FLAKY
        except KeyboardInterrupt as interruption:
            interruption.add_note(f"The smallest failing test so far is in {directory}")
            raise
        finally:
            best = search.best
            result = test if best is start else create_candidate_test(best.candidate, directory.name)
            report = BugReport(
                reduction.case.test_id,
                test.graph,
                result,
                best.row,
                reduction.job,
                ending,
                search.candidate_count,
            )
            write_bug_report(report, verifier.get_output_directory(best.row), directory)
    return report


def _load_valid_test(reduction: Reduction) -> LoadedTest:
    def compute_reference(context: TestContext) -> Conclusion:
        context.read_inputs()
        context.compute_reference()
        return Conclusion(Status.COMPUTED)

    row, context = process_test(reduction.case, replace(reduction.job, filters=Filters()), compute_reference)
    if context is None or row.status is not Status.COMPUTED:
        raise NotReducible(f"{row.test_id} is {row.status}: {row.message}")
    if context.outcome is not Outcome.VALID or context.test.expected not in (None, Outcome.VALID):
        cause = context.rule_failure or f'it expects the outcome "{context.test.expected}"'
        raise NotReducible(f"{row.test_id}: only a valid graph can be reduced: {cause}")
    return context.test


def _confirm_failure(reduction: Reduction, verifier: CandidateVerifier) -> tuple[Result, bool]:
    """A failing row, and whether every run failed in that way."""
    rows = [verifier.verify_case(reduction.case) for _ in range(CONFIRMATION_RUNS)]
    row = next((row for row in reversed(rows) if row.status in FAILING_STATUSES), rows[-1])
    if row.rule == LAUNCH_FAILURE or row.status is Status.MALFORMED:
        raise NotReducible(f"{row.test_id}: {row.message}")
    if row.status not in FAILING_STATUSES:
        if reduction.has_failed:
            return row, False
        raise NotReducible(f"{row.test_id} does not fail: its status is {row.status} in {len(rows)} runs")
    return row, all(verifier.is_same_failure(row, other) for other in rows)


def _run_search(search: Search, verifier: CandidateVerifier, test: LoadedTest) -> Ending:
    start = search.best
    logger.info("%s: %s with %s", start.row.test_id, start.row.status, describe_size(test.graph))
    is_complete = search.run()
    if search.best is start:
        if start.candidate.graph.version != test.graph.version:
            return Ending.OLD_VERSION
    else:
        rows = verifier.verify_candidates([search.best.candidate] * CONFIRMATION_RUNS)
        if not all(verifier.is_same_failure(search.best.row, row) for row in rows):
            return Ending.FLAKY
    return Ending.MINIMAL if is_complete else Ending.BUDGET_EXHAUSTED
