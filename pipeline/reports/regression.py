"""Whether a test that fails in two runs has regressed. `--baseline` and `diff` both decide with this."""

from collections.abc import Iterator
from enum import StrEnum, auto

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.rows import Column, count_true, intersect_masks, is_distinct, is_in, union_masks
from workers.result import FAILING_STATUSES, Status


class RegressionReason(StrEnum):
    TEST_REPLACED = auto()
    DIFFERENT_KIND = auto()
    WORSE = auto()


# Rows of format 1 have no test_fingerprint, and a generated test can change while its recipe does not.
IDENTITY_COLUMNS = ("test_fingerprint", "digest", "op", "types", "shapes", "attributes", "expected")
KIND_COLUMNS = ("status", "rule", "implementation_outcome")
# A column is clearly worse above `factor * old + margin`.
SEVERITY_LIMITS = {"mismatches": (1.5, 1), "error_share": (2.0, 0), "worst_error": (2.0, 0)}
# What identifies a crash. The rest of its stderr, line numbers included, varies between runs and builds.
CRASH_CAUSE_REGEXES = (
    r"^[^\n]*?(?P<cause>exited with \d+|killed by (?:signal \d+|SIG\w+)|raised \w+|reports a crash)",
    r"^the implementation reports a crash \((?:\d+ +)?(?P<cause>[\w ]*)",  # a shell prints the pid first
    r"Assertion [`'](?P<cause>[^\n]*)' failed",
)
COLUMNS = [*IDENTITY_COLUMNS, *KIND_COLUMNS, "node", "message", *SEVERITY_LIMITS]


def find_regression_reasons(old: pa.Table, new: pa.Table) -> Column:
    """For aligned rows: the RegressionReason where both rows fail and `new` has regressed, else null."""
    masks = {
        # A null decides nothing here: the row of a crash or timeout may lack the test's description.
        RegressionReason.TEST_REPLACED: [pc.not_equal(old[name], new[name]) for name in IDENTITY_COLUMNS],
        RegressionReason.DIFFERENT_KIND: [
            *(is_distinct(old[name], new[name]) for name in KIND_COLUMNS),
            pc.not_equal(old["node"], new["node"]),
            *_compare_crash_causes(old, new),
        ],
        RegressionReason.WORSE: [
            pc.greater(new[name], pc.add(pc.multiply(old[name], factor), margin))
            for name, (factor, margin) in SEVERITY_LIMITS.items()
        ],
    }
    both_fail = intersect_masks(*(is_in(rows["status"], FAILING_STATUSES) for rows in (old, new)))
    conditions = [intersect_masks(both_fail, union_masks(*alternatives)) for alternatives in masks.values()]
    return pc.case_when(pc.make_struct(*conditions), *(reason.value for reason in masks))


def _compare_crash_causes(old: pa.Table, new: pa.Table) -> Iterator[Column]:
    """For each of CRASH_CAUSE_REGEXES, whether it differs. Null unless both rows are matching crashes."""
    both_crash = intersect_masks(*(is_in(rows["status"], [Status.CRASHED]) for rows in (old, new)))
    if count_true(both_crash):
        messages = [pc.if_else(both_crash, rows["message"], None) for rows in (old, new)]
        for regex in CRASH_CAUSE_REGEXES:
            yield pc.not_equal(*(pc.struct_field(pc.extract_regex(each, regex), 0) for each in messages))


def describe_regression(reason: str | None) -> str:
    """Returns an empty string for a null `reason`."""
    descriptions: dict[str | None, str] = {
        RegressionReason.TEST_REPLACED: "the test was replaced",
        RegressionReason.DIFFERENT_KIND: "a different kind of failure",
        RegressionReason.WORSE: "worse than the known failure",
    }
    return descriptions.get(reason, "")
