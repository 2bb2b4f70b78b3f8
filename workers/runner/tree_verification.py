"""Verifies a test of a tree: its graph gives the expected result, or violates the rule that it names."""

from workers.comparison.errata import find_erratum
from workers.comparison.expected_results import compare_expected_results
from workers.errors import Illegal
from workers.result import Outcome, Status
from workers.runner.context import Conclusion, Stage, TestContext
from workers.runner.expectation import (
    NEEDS_LEVEL_8K,
    describe_outcome,
    describe_unexpected_outcome,
    find_expected_violations,
    needs_level_8k,
)


def verify_tree_test(context: TestContext) -> Conclusion:
    context.read_inputs()
    context.compute_reference()
    expected, is_unpredictable = context.test.expected, context.outcome is Outcome.UNPREDICTABLE
    if needs_level_8k(context):
        return NEEDS_LEVEL_8K
    if expected is Outcome.ERROR:
        return _verify_negative_test(context)
    if is_unpredictable and expected is Outcome.UNPREDICTABLE:
        return Conclusion(Status.PASS, describe_outcome(context.rule_failure), oracle="expected outcome")
    if expected is Outcome.UNPREDICTABLE:
        return _report_unexpected_outcome(context, "expected outcome")
    if is_unpredictable and expected is None and not context.case.digest:
        return Conclusion(Status.COMPUTED, describe_outcome(context.rule_failure))
    return (
        _verify_expected_results(context) if context.test.expected_results else _verify_digest(context, None)
    )


def _report_unexpected_outcome(context: TestContext, oracle: str) -> Conclusion:
    return Conclusion(Status.FAIL, describe_unexpected_outcome(context), oracle=oracle)


def _verify_negative_test(context: TestContext) -> Conclusion:
    if violations := find_expected_violations(context, context.rule_failure):
        return Conclusion(Status.PASS, str(violations[0]), violations[0].rule, "expected error")
    if isinstance(context.rule_failure, Illegal) and context.validator.read_error:
        raise context.validator.read_error
    return _report_unexpected_outcome(context, "expected error")


def _verify_expected_results(context: TestContext) -> Conclusion:
    test, plan, oracle = context.test, context.plan, "recorded result"
    if plan and context.reference:
        with context.run_stage(Stage.READ):
            expected_results = {name: read() for name, read in test.expected_results.items()}
        with context.run_stage(Stage.COMPARISON):
            context.graph_verdict = compare_expected_results(
                test, plan, context.reference, expected_results, context.job.tolerance
            )
    if context.verdict and context.verdict.ok:
        return _verify_digest(context, context.conclude_from_verdict(oracle))
    if plan and context.outcome is not Outcome.ERROR and (erratum := find_erratum(test, plan)):
        return Conclusion(Status.ERRATUM, erratum.description, erratum.name, oracle)
    if context.verdict:
        return context.conclude_from_verdict(oracle)
    return _report_unexpected_outcome(context, oracle)


def _verify_digest(context: TestContext, earlier: Conclusion | None) -> Conclusion:
    """`earlier` is the passing comparison with the expected results, if the test has any."""
    expected_digest = context.case.digest
    oracle = (earlier and earlier.oracle) or ("recorded digest" if expected_digest else "expected outcome")
    if context.rule_failure:
        return _report_unexpected_outcome(context, oracle)
    if not expected_digest:
        return earlier or Conclusion(Status.COMPUTED)
    if context.digest == expected_digest:
        return earlier or Conclusion(Status.PASS, oracle=oracle)
    actual = f"the outputs have the digest {context.digest}" if context.digest else "the result is not exact"
    return Conclusion(
        Status.FAIL, f"{actual}, but the expected digest is {expected_digest}", "digest", oracle
    )
