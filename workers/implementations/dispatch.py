"""Runs one test on the configured adapter."""

from dataclasses import replace
from typing import TYPE_CHECKING

from workers.formats.loaded_test import LoadedTest
from workers.implementations import stored
from workers.implementations.control import create_unconfirmed_failure
from workers.implementations.execution import ExecutionFailure, ExecutionRequest, ExecutionResult
from workers.implementations.input_hash import make_derived_id
from workers.implementations.kept_outputs import discard_kept_outputs, keep_outputs
from workers.implementations.session import SESSION
from workers.job import Job
from workers.lazy_imports import import_lazily
from workers.result import Outcome

if TYPE_CHECKING:
    from workers.implementations import command, function, sut_module, transformation
else:  # a run needs one adapter at most
    command, function, sut_module, transformation = (
        import_lazily(f"workers.implementations.{name}")
        for name in ("command", "function", "sut_module", "transformation")
    )


def run_implementation(test_id: str, test: LoadedTest, job: Job, slot: str | None) -> ExecutionResult:
    """Raises ExecutionFailure if the implementation gives no result, or an unconfirmed rejection."""
    request = _create_request(test_id, test, job, slot)
    return stored.execute_request(request) if request.settings.results else _run_and_keep(request, test_id)


def run_derived_test(test_id: str, test: LoadedTest, job: Job, slot: str | None) -> ExecutionResult | None:
    """Runs a further legal graph for the test `test_id`, such as one with exposed intermediates.

    Returns None if stored results lack it. Its outputs are never kept as those of `test_id`.
    """
    request = _create_request(test_id, test, job, slot)
    if request.settings.results:
        return stored.read_derived_result(request)
    return _run_and_keep(
        request, make_derived_id(test_id, test) if request.settings.keep_outputs else test_id
    )


def _create_request(test_id: str, test: LoadedTest, job: Job, slot: str | None) -> ExecutionRequest:
    assert job.implementation
    return ExecutionRequest(test_id, test, job.implementation, job.target, job.timeout, slot)


def _run_and_keep(request: ExecutionRequest, kept_id: str) -> ExecutionResult:
    if request.settings.keep_outputs:
        discard_kept_outputs(replace(request, test_id=kept_id))
    result = _execute_request(request)
    if result.outcome is Outcome.ERROR and request.test.expected is Outcome.ERROR:
        _confirm_rejection(request, result)
    if request.settings.keep_outputs:
        keep_outputs(replace(request, test_id=kept_id), result)
    return result


def _execute_request(request: ExecutionRequest) -> ExecutionResult:
    SESSION.get().restart_deadline()
    if request.settings.command and transformation.is_transformation(request.settings.command):
        return transformation.execute_request(request)
    if request.settings.command:
        return command.execute_request(request)
    if request.settings.callable:
        return function.execute_request(request)
    return sut_module.execute_request(request)


def _confirm_rejection(request: ExecutionRequest, rejection: ExecutionResult) -> None:
    """The control runs at once: a later one would also confirm the rejections of an outage that has ended."""
    test_id, test = SESSION.get().load_control()
    try:
        result = _execute_request(replace(request, test_id=test_id, test=test, owner_id=request.test_id))
    except ExecutionFailure as failure:
        cause = str(failure)
    else:
        if result.outputs is not None:
            return
        cause = (result.output_error or f'the outcome is "{result.outcome}"') + result.diagnostics
    raise create_unconfirmed_failure(rejection, f"the legal graph {test_id} then gave no outputs: {cause}")
