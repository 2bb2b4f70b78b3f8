"""Runs one test from start to end. This is the only module in which an exception becomes a result row."""

import errno
import math
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workers import generation
from workers.comparison.graph_verdict import GraphVerdict
from workers.errors import Illegal, Malformed, Unsupported
from workers.formats.loaded_test import LoadedTest
from workers.formats.reader import load_test
from workers.implementations.control import create_control_test
from workers.implementations.scratch import remove_scratch_directories
from workers.interpreter.validation import GraphValidator
from workers.job import Case, Job, ProbeCase, SweepCase
from workers.result import DISK_FULL, FAILING_STATUSES, NodeError, Result, Status
from workers.runner.context import Conclusion, Stage, TestContext
from workers.runner.implementation_verification import verify_implementation
from workers.runner.metadata import describe_test
from workers.runner.tree_verification import verify_tree_test
from workers.scope import find_excluding_filter, is_in_target, matches_name_filter


def verify_test(case: Case, job: Job, slot: str | None = None) -> Result:
    return examine_test(case, job, slot)[0]


def examine_test(case: Case, job: Job, slot: str | None = None) -> tuple[Result, TestContext | None]:
    """The result row, and the test's context if its graph could be read."""

    def verify(context: TestContext) -> Conclusion:
        if job.implementation is None:
            return verify_tree_test(context)
        remove_scratch_directories(case.test_id, job.implementation)  # of an earlier attempt
        conclusion = verify_implementation(context, slot)
        if conclusion.status not in FAILING_STATUSES:
            remove_scratch_directories(case.test_id, job.implementation)
        return conclusion

    return process_test(case, job, verify)


def process_test(
    case: Case, job: Job, action: Callable[[TestContext], Conclusion]
) -> tuple[Result, TestContext | None]:
    """Loads and validates a test, and calls `action` unless the target or a filter excludes the test."""
    start_time, context = time.perf_counter(), None
    try:
        if isinstance(case, ProbeCase) or matches_name_filter(job.filters, case.test_id):
            test = load_case_test(case)
            context = TestContext(
                case, job, test, GraphValidator(test.graph, test.read_input, job.target.level)
            )
            context.seconds[Stage.READ] = time.perf_counter() - start_time
            conclusion = _validate_and_select(context) or action(context)
        else:
            conclusion = Conclusion(Status.NOT_RUN, "excluded by the names filter")
    except Exception as error:
        conclusion = _conclude_from_exception(error)
    return _build_result(case, conclusion, context, time.perf_counter() - start_time), context


def load_case_test(case: Case) -> LoadedTest:
    if isinstance(case, ProbeCase):
        return create_control_test()
    if isinstance(case, SweepCase):
        return generation.load_case(case)
    return load_test(Path(case.path), Path(case.root))


def _validate_and_select(context: TestContext) -> Conclusion | None:
    """The conclusion of a test that is excluded, or None."""
    validation_error = None
    try:
        with context.run_stage(Stage.REFERENCE):
            context.plan = context.validator.create_plan()
    except (Malformed, Unsupported) as error:
        validation_error = error  # it matters only if the test is selected
    context.metadata = describe_test(context.test, context.validator)
    exclusion = None if isinstance(context.case, ProbeCase) else _find_exclusion(context)
    if validation_error and not exclusion:
        raise validation_error
    return exclusion


def _find_exclusion(context: TestContext) -> Conclusion | None:
    job, metadata = context.job, context.metadata
    profiles, extensions = metadata.profiles or [], metadata.extensions or []
    has_all_profiles = all(is_in_target(job.target, [name], ()) for name in metadata.additional_profiles)
    if not (has_all_profiles and is_in_target(job.target, profiles, extensions)):
        requirements = [" or ".join(profiles), *metadata.additional_profiles, *extensions]
        return Conclusion(Status.OUT_OF_SCOPE, f"needs {', '.join(filter(None, requirements))}")
    if name := find_excluding_filter(job.filters, metadata.op, metadata.tosa_version, context.test.expected):
        return Conclusion(Status.NOT_RUN, f"excluded by the {name} filter")
    return None


def _conclude_from_exception(error: Exception) -> Conclusion:
    match error:
        case Malformed():
            return Conclusion(Status.MALFORMED, str(error))
        case Unsupported():
            return Conclusion(Status.UNSUPPORTED, str(error), error.rule)
        case MemoryError():
            return Conclusion(Status.CRASHED, f"out of memory: {error}", "out_of_memory")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return Conclusion(Status.CRASHED, str(error), DISK_FULL)
        case OSError():
            return Conclusion(Status.CRASHED, str(error), "os_error")
    stack = "".join(traceback.format_exception(error, limit=-4))
    return Conclusion(Status.CRASHED, f"an internal error in tosa-sweep:\n{stack}", "internal_error")


def _build_result(case: Case, conclusion: Conclusion, context: TestContext | None, seconds: float) -> Result:
    status, message, rule, oracle = conclusion
    if context is None:
        return Result(test_id=case.test_id, status=status, rule=rule, message=message, seconds=seconds)
    metadata, failure = context.metadata, context.rule_failure
    if note := context.test.note:
        message = f"{message}\n{note}" if message else note
    if failure and not rule:
        rule = failure.violations[0].rule if isinstance(failure, Illegal) else failure.rule
    return Result(
        test_id=case.test_id,
        status=status,
        outcome=context.outcome,
        expected=context.test.expected,
        oracle=oracle,
        op=metadata.op,
        tosa_version=metadata.tosa_version,
        rule=rule,
        message=message,
        digest=context.digest,
        implementation_outcome=context.implementation_outcome,
        implementation_digest=context.implementation_digest,
        types=metadata.types,
        shapes=metadata.shapes,
        attributes=metadata.attributes,
        profiles=metadata.profiles,
        extensions=metadata.extensions,
        triples=metadata.triples,
        seconds=seconds,
        read_seconds=context.seconds.get(Stage.READ),
        reference_seconds=context.seconds.get(Stage.REFERENCE),
        implementation_seconds=context.seconds.get(Stage.IMPLEMENTATION),
        judge_seconds=context.seconds.get(Stage.COMPARISON),
        **(_describe_verdict(context.graph_verdict, status) if context.graph_verdict else {}),
    )


def _describe_verdict(graph_verdict: GraphVerdict, status: Status) -> dict[str, Any]:
    """The columns that a comparison fills."""
    verdict, failing_node = graph_verdict.summary, graph_verdict.failing_node
    columns: dict[str, Any] = {
        "mismatches": verdict.mismatches,
        "worst_index": None if verdict.worst_index is None else list(verdict.worst_index),
        "checked_nodes": graph_verdict.checked_node_count,
        "total_nodes": graph_verdict.total_node_count,
        "unconstrained_elements": verdict.unconstrained,
    }
    if status is Status.ERRATUM:
        return columns
    if not verdict.ok and verdict.worst:
        error = float(abs(verdict.worst[0].value - verdict.worst[0].reference))
        columns["worst_error"] = math.inf if math.isnan(error) else error
    if graph_verdict.total_node_count > 1:
        columns["node_errors"] = [
            NodeError(
                each.name,
                each.node.op if each.node else None,
                each.verdict.error_share if each.verdict.ok else each.verdict.error_share or math.inf,
            )
            for each in graph_verdict.nodes
        ]
    return columns | {"error_share": verdict.error_share, "node": failing_node and failing_node.name}
