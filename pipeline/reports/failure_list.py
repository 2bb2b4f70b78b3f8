"""A baseline in text form: one known failure per line."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UsageError
from pipeline.reports.regression import RegressionReason
from pipeline.reports.rows import (
    WRONG_RESULT_STATUSES,
    Column,
    count_true,
    intersect_masks,
    is_in,
    union_masks,
)
from workers.result import FAILING_STATUSES, Status

# An entry without `status=` excuses a wrong result only: a crash or a timeout is a different failure.
DEFAULT_STATUSES = WRONG_RESULT_STATUSES
OPTION_PATTERN = re.compile(r"\s+(status|max_mismatches)\s*=\s*([^\s=,]*(?:\s*,\s*[^\s=,]+)*)$")


class Entry(NamedTuple):
    pattern: str  # a test id, in which * matches any text
    statuses: frozenset[Status] = DEFAULT_STATUSES
    max_mismatches: int | None = None
    comment: str = ""


@dataclass(frozen=True)
class FailureList:
    name: str
    entries: Sequence[Entry]
    info: None = None  # only a run has metadata

    def match_rows(self, rows: pa.Table) -> Column:
        return _match_patterns(rows["test_id"], [entry.pattern for entry in self.entries])

    def find_regression_reasons(self, failures: pa.Table) -> Column:
        """For listed failures: null where an entry excuses the row, else its RegressionReason."""
        patterns_by_limits = defaultdict(list)
        for entry in self.entries:
            patterns_by_limits[entry.statuses, entry.max_mismatches].append(entry.pattern)
        has_status = is_excused = pa.repeat(False, failures.num_rows)
        for (statuses, max_mismatches), patterns in patterns_by_limits.items():
            matches = intersect_masks(
                _match_patterns(failures["test_id"], patterns), is_in(failures["status"], statuses)
            )
            exceeds_limit = union_masks(
                pc.greater(failures["mismatches"], pa.scalar(max_mismatches, pa.int64()))
            )
            has_status = pc.or_(has_status, matches)
            is_excused = pc.or_(is_excused, pc.and_not(matches, exceeds_limit))
        reasons = pc.if_else(has_status, RegressionReason.WORSE.value, RegressionReason.DIFFERENT_KIND.value)
        return pc.if_else(is_excused, None, reasons)

    def get_comment(self, test_id: str) -> str:
        comments = self._comments_by_pattern
        if test_id in comments:
            return comments[test_id]
        globs = (pattern for pattern in comments if "*" in pattern)
        return next((comments[glob] for glob in globs if re.match(_glob_to_regex(glob), test_id)), "")

    def list_unmatched_entries(self, test_ids: Column) -> list[str]:
        patterns = self._comments_by_pattern
        matched = set(test_ids.filter(is_in(test_ids, patterns)).to_pylist())
        matched.update(
            pattern
            for pattern in patterns
            if "*" in pattern and count_true(_match_patterns(test_ids, [pattern]))
        )
        return [pattern for pattern in patterns if pattern not in matched]

    @cached_property
    def _comments_by_pattern(self) -> dict[str, str]:
        return {entry.pattern: entry.comment for entry in self.entries}


def parse_failure_list(name: str, text: str) -> FailureList:
    entries = []
    for line_number, line in enumerate(text.split("\n"), 1):
        content, *comment = re.split(r"(?:^|\s)#", line, maxsplit=1)
        if content := content.strip():
            entries.append(_parse_entry(content, "".join(comment).strip(), f"{name}, line {line_number}"))
    return FailureList(name, entries)


def _parse_entry(content: str, comment: str, location: str) -> Entry:
    statuses, max_mismatches = DEFAULT_STATUSES, None
    while option := OPTION_PATTERN.search(content):
        content, (key, value) = content[: option.start()], option.groups()
        if key == "status":
            names = [name.strip().lower() for name in value.split(",")]
            if not FAILING_STATUSES.issuperset(names):
                expected = ", ".join(sorted(FAILING_STATUSES))
                raise UsageError(f'{location}: status is "{value}", but must be one or more of {expected}')
            statuses = frozenset(map(Status, names))
        elif value.isdecimal() and len(value) <= 18:
            max_mismatches = int(value)
        else:
            raise UsageError(f'{location}: max_mismatches is "{value}", but must be a non-negative integer')
    return Entry(content.removeprefix("./").removesuffix("/"), statuses, max_mismatches, comment)


def _match_patterns(test_ids: Column, patterns: list[str]) -> Column:
    matches = is_in(test_ids, patterns)
    if regex := "|".join(_glob_to_regex(pattern) for pattern in patterns if "*" in pattern):
        return pc.or_(matches, pc.match_substring_regex(test_ids, regex))
    return matches


def _glob_to_regex(pattern: str) -> str:
    return "(?s:^" + ".*".join(map(re.escape, pattern.split("*"))) + "$)"
