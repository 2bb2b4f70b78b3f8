"""Verifies an implementation on one test. It is compared with the spec, never with an expected result."""

from collections.abc import Mapping

from workers.data.digest import compute_digest
from workers.implementations.dispatch import run_implementation
from workers.implementations.execution import ExecutionFailure, ExecutionResult
from workers.result import Outcome, Status
from workers.runner.context import Conclusion, Stage, TestContext
from workers.runner.derived_runs import DerivedRunner
from workers.runner.dot_product_confirmation import confirm_suspect_dot_product
from workers.runner.expectation import (
    NEEDS_LEVEL_8K,
    describe_outcome,
    describe_unexpected_outcome,
    needs_level_8k,
)
from workers.runner.node_verification import verify_nodes
from workers.values import Value

OUTCOME_DESCRIPTIONS = {
    Outcome.VALID: "no error",
    Outcome.UNPREDICTABLE: "an unpredictable result",
    Outcome.ERROR: "an error",
}


def verify_implementation(context: TestContext, slot: str | None) -> Conclusion:
    context.read_inputs()
    if context.test.expected is not Outcome.VALID:
        context.compute_reference()  # an implementation must not get seeded inputs that are unpredictable
    if conclusion := _check_test_is_usable(context):
        return conclusion
    conclusion = _run_and_compare(context, slot)
    # The implementation is at fault only if the test is sound. After a timeout there is no time to check.
    if context.verdict is None and conclusion.status is not Status.TIMEOUT:
        context.compute_reference()
    return _check_test_is_usable(context) or conclusion


def _check_test_is_usable(context: TestContext) -> Conclusion | None:
    """The conclusion of a test that cannot say anything about the implementation, or None."""
    expected, outcome = context.test.expected, context.outcome or Outcome.VALID
    if needs_level_8k(context):
        return NEEDS_LEVEL_8K
    if outcome is Outcome.UNPREDICTABLE and expected in (Outcome.UNPREDICTABLE, None):
        message = f"the spec requires nothing, because {describe_outcome(context.rule_failure)}"
        return Conclusion(Status.OUT_OF_SCOPE, message)
    if outcome is not (expected or Outcome.VALID):
        return Conclusion(Status.MALFORMED, describe_unexpected_outcome(context))
    return None


def _run_and_compare(context: TestContext, slot: str | None) -> Conclusion:
    oracle = "spec: expected error" if context.rule_failure else "spec"
    try:
        with context.run_stage(Stage.IMPLEMENTATION):
            result = run_implementation(context.case.test_id, context.test, context.job, slot)
    except ExecutionFailure as failure:
        return Conclusion(failure.status, str(failure), failure.rule, oracle)
    context.implementation_outcome = result.outcome
    if context.rule_failure:
        return _verify_rejection(context, result)._replace(oracle=oracle)
    if result.outcome is not Outcome.VALID:
        message = f"the graph is valid, but {_describe_report(result)}{result.diagnostics}"
        return Conclusion(Status.FAIL, message, "refused_valid_graph", oracle)
    if result.outputs is None:
        return Conclusion(
            Status.FAIL, f"{result.output_error}{result.diagnostics}", "unreadable_output", oracle
        )
    return _verify_outputs(context, result.outputs, slot)


def _describe_report(result: ExecutionResult) -> str:
    return f"the implementation reports {OUTCOME_DESCRIPTIONS[result.outcome]}"


def _verify_rejection(context: TestContext, result: ExecutionResult) -> Conclusion:
    if result.outcome is Outcome.ERROR:
        return Conclusion(Status.PASS, result.diagnostics.strip() or None)
    message = f"{_describe_report(result)}, but {describe_outcome(context.rule_failure)}{result.diagnostics}"
    return Conclusion(Status.FAIL, message)


def _verify_outputs(context: TestContext, outputs: Mapping[str, Value], slot: str | None) -> Conclusion:
    test = context.test
    assert context.plan
    with context.run_stage(Stage.COMPARISON):
        context.implementation_digest = compute_digest(test.graph, outputs)
        runner = DerivedRunner(context, slot)
        verdict = verify_nodes(runner, context.plan, outputs)
        context.graph_verdict = confirm_suspect_dot_product(runner, test.graph, verdict)
    if context.graph_verdict is None:
        return Conclusion(Status.MALFORMED, describe_unexpected_outcome(context))
    if verdict.is_exact and verdict.is_identical:
        context.digest = context.implementation_digest  # saves a second execution
    elif verdict.is_exact or (verdict.first_failure and verdict.total_node_count > 1):
        context.compute_reference()  # the comparison may have stopped before a node that is unpredictable
    return context.conclude_from_verdict("configured tolerance" if verdict.summary.uses_tolerance else "spec")
