"""Compares the outcome of a graph with the outcome that its test expects."""

from workers.errors import Illegal, Malformed, Unpredictable, Unsupported, Violation
from workers.interpreter import validate_graph
from workers.interpreter.rule_checks import find_rules_by_arm_name
from workers.result import Outcome, Status
from workers.runner.context import Conclusion, RuleFailure, TestContext

MAX_VIOLATIONS_SHOWN = 4
NEEDS_LEVEL_8K = Conclusion(Status.OUT_OF_SCOPE, "the expected outcome holds only at level 8K")


def describe_outcome(failure: RuleFailure | None) -> str:
    if isinstance(failure, Illegal):
        omitted_count = len(failure.violations) - MAX_VIOLATIONS_SHOWN
        shown = "; ".join(map(str, failure.violations[:MAX_VIOLATIONS_SHOWN]))
        return f"the graph is illegal: {shown}" + (f"; {omitted_count} more" if omitted_count > 0 else "")
    return f"the result is unpredictable: {failure}" if failure else "the graph is valid"


def describe_unexpected_outcome(context: TestContext) -> str:
    test = context.test
    expected = {
        Outcome.ERROR: f"ERRORIF_{test.error_name}" if test.error_name else "an error",
        Outcome.UNPREDICTABLE: "an unpredictable result",
    }.get(test.expected or Outcome.VALID, "a valid graph")
    return f"the test expects {expected}, but {describe_outcome(context.rule_failure)}"


def find_expected_violations(context: TestContext, failure: RuleFailure | None) -> list[Violation]:
    """Those of the rule that a negative test names, or all if it names none."""
    if not isinstance(failure, Illegal):
        return []
    if not (error_name := context.test.error_name):
        return failure.violations
    return [
        violation
        for violation in failure.violations
        # A constant of a wrong type or rank is no substitute for the operator under test.
        if violation.op == context.metadata.op or not violation.op.startswith("CONST")
        if violation.rule in find_rules_by_arm_name(error_name, violation.op)
    ]


def needs_level_8k(context: TestContext) -> bool:
    """True for a negative test of rank 7, for example, which is legal for a target without a level."""
    test = context.test
    if context.job.target.level == "8K" or test.expected in (Outcome.VALID, None):
        return False
    if _is_expected(context, context.rule_failure):
        return False
    try:
        validate_graph(test.graph, test.read_input, "8K")
    except (Illegal, Unpredictable) as failure:
        return _is_expected(context, failure)
    except Malformed, Unsupported:
        pass
    return False


def _is_expected(context: TestContext, failure: RuleFailure | None) -> bool:
    if context.test.expected is Outcome.ERROR:
        return bool(find_expected_violations(context, failure))
    return isinstance(failure, Unpredictable)
