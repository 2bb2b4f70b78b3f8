"""Writes one test for an implementation that runs elsewhere."""

from pathlib import Path
from typing import Literal

from workers.formats.writer import write_test
from workers.implementations.control import create_control_test
from workers.implementations.input_hash import hash_test, make_derived_id
from workers.implementations.layout import CONTROL_DIRECTORY
from workers.job import Case, Job
from workers.result import Outcome, Result, Status
from workers.runner.context import Conclusion, TestContext
from workers.runner.exposure_groups import iter_exposed_tests
from workers.runner.verify import process_test


def export_case(
    case: Case, job: Job, out: Path, graph_format: Literal["binary", "text", "mlir"]
) -> tuple[Result, str | None]:
    """The test's hash for the manifest or, without one, a row that says why it was not written."""
    hashes = []

    def export(context: TestContext) -> Conclusion:
        test_hash = hash_test(context.test)  # reads every input, so a bad one leaves no partial directory
        write_test(context.test, out / case.test_id, graph_format)
        if context.test.expected is Outcome.ERROR and context.test.graph.version >= (1, 0):
            write_test(create_control_test(), out / case.test_id / CONTROL_DIRECTORY, graph_format)
        for derived in iter_exposed_tests(context.test, context.plan) if context.plan else ():
            write_test(derived, out / make_derived_id(case.test_id, derived), graph_format)
        hashes.append(test_hash)
        return Conclusion(Status.NOT_RUN)

    return process_test(case, job, export)[0], next(iter(hashes), None)
