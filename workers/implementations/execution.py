"""The request that an adapter receives, the result that it returns, and what the adapters share."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from workers.errors import Malformed
from workers.formats.loaded_test import LoadedTest
from workers.formats.tensors import read_output
from workers.implementations.diagnostics import find_crash_report, format_diagnostics
from workers.job import ExitMeaning, ImplementationSettings, Target
from workers.redaction import redact_text
from workers.result import IMPLEMENTATION_UNSUPPORTED, LAUNCH_FAILURE, Outcome, Status
from workers.values import Value

IMPLEMENTATION_CRASHED = "implementation_crashed"  # a value of `rule`
# If `exit_codes` maps one of these, the implementation is declared to reject a graph by aborting.
SIGNAL_EXIT_CODES = frozenset(code for number in range(1, 32) for code in (-number, 128 + number))


@dataclass(frozen=True)
class ExecutionRequest:
    test_id: str
    test: LoadedTest
    settings: ImplementationSettings
    target: Target
    timeout: float
    slot: str | None
    owner_id: str | None = None  # for a control graph, the id of the test that it confirms


@dataclass(frozen=True)
class ExecutionResult:
    outcome: Outcome
    outputs: Mapping[str, Value] | None = None  # all outputs, in their declared types and shapes
    output_error: str | None = None  # why `outputs` is None although `outcome` is VALID
    diagnostics: str = ""  # from `format_diagnostics`


class ExecutionFailure(Exception):
    """The implementation gave no result. The test's row takes `status`, `rule` and the message."""

    def __init__(self, status: Status, rule: str, message: str) -> None:
        super().__init__(message)
        self.status, self.rule = status, rule


def create_result(
    request: ExecutionRequest, outcome: Outcome | ExitMeaning, *streams: str, allows_crash: bool = False
) -> ExecutionResult:
    """A result without outputs. `streams` is what the implementation printed, stderr first."""
    for text in streams if outcome != Outcome.VALID and not allows_crash else ():
        if report := find_crash_report(text):
            message = f"the implementation reports a crash ({redact_text(report, request.settings)})"
            raise ExecutionFailure(
                Status.CRASHED, IMPLEMENTATION_CRASHED, message + format_diagnostics(text, request.settings)
            )
    diagnostics = quote_streams(request, *streams)
    if outcome == "unsupported":
        message = f"the implementation does not support the graph{diagnostics}"
        raise ExecutionFailure(Status.UNSUPPORTED, IMPLEMENTATION_UNSUPPORTED, message)
    return ExecutionResult(Outcome(outcome), diagnostics=diagnostics)


def quote_streams(request: ExecutionRequest, *streams: str) -> str:
    return format_diagnostics(next(filter(str.strip, streams), ""), request.settings)


def create_crash_failure(request: ExecutionRequest, name: str, error: BaseException) -> ExecutionFailure:
    trace = quote_streams(request, "".join(traceback.format_exception(error, limit=-3)))
    return ExecutionFailure(
        Status.CRASHED, IMPLEMENTATION_CRASHED, f"{name} raised {type(error).__name__}{trace}"
    )


def create_launch_failure(request: ExecutionRequest, message: str) -> ExecutionFailure:
    return ExecutionFailure(Status.CRASHED, LAUNCH_FAILURE, redact_text(message, request.settings))


def read_outputs(result: ExecutionResult, directory: Path, test: LoadedTest) -> ExecutionResult:
    """Adds the output files in `directory` to `result`, unless the test or the outcome has none."""
    if result.outcome is not Outcome.VALID or test.expected is Outcome.ERROR:
        return result
    outputs = {}
    for name in test.graph.main.outputs:
        if name not in test.output_files:
            raise Malformed(f'desc.json: ofm_name lacks the graph\'s output "{name}"')
        tensor_type = test.graph.main.tensors[name].type
        try:
            outputs[name] = read_output(directory / test.output_files[name], tensor_type, test.graph.version)
        except Malformed as error:
            return replace(result, output_error=f'output "{name}": {error}')
    return replace(result, outputs=outputs)
