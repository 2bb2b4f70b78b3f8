"""Partitions failures by symptom, then splits each partition by what separates it from the passing tests."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.groups import conditions
from pipeline.reports.groups.conditions import Condition, Feature
from pipeline.reports.groups.induction import Rule, induce_rules
from pipeline.reports.groups.signatures import encode_signatures, get_error_line
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import (
    PASSING_STATUSES,
    WRONG_RESULT_STATUSES,
    Column,
    get_failing_node_ops,
    intersect_masks,
    is_in,
    union_masks,
)
from pipeline.text import format_count
from workers.result import Status

COLUMNS = [
    "test_id",
    "status",
    "message",
    "mismatches",
    "implementation_outcome",
    "node",
    "node_errors",
    *conditions.COLUMNS,
]
MAX_PASSING_SAMPLE = 30_000
MAX_FAILING_SAMPLE = 5_000
MAX_ANALYSED_PARTITIONS = 24  # the largest; the others are groups as they are
MAX_NAMED_OPERATORS = 3
MIN_SPLIT_SIZE = 3


@dataclass(frozen=True)
class FailureGroup:
    id: int  # from 1, by descending size
    cause: str
    status: Status  # the most frequent
    rule: str | None  # if all members share it
    count: int
    passing: int | None  # tests that meet the group's conditions and pass; None without conditions
    example: str  # the first member by test id


class _Cause(NamedTuple):
    members: np.ndarray  # indices of failures
    conditions: Rule = ()  # without the operator, which the members give
    passing: int | None = None


class FailureGroups:
    """Each row that `mask` selects is in exactly one group. There may be as many groups as failures."""

    def __init__(self, rows: RowReader, mask: Column) -> None:
        is_selected = np.asarray(mask)
        ids = np.zeros(len(rows), np.int32)
        self._count = 0
        if is_selected.any():
            self._analysis = _Analysis(rows, is_selected)
            ids[is_selected] = self._analysis.group_ids
            self._count = int(ids.max())
        self.ids = pa.array(ids, mask=~is_selected)  # for each row, its group's id; null outside the mask

    def __len__(self) -> int:
        return self._count

    def describe_largest(self, limit: int) -> list[FailureGroup]:
        return self.describe(range(1, min(limit, len(self)) + 1))

    def describe(self, group_ids: Sequence[int]) -> list[FailureGroup]:
        """`group_ids` are in ascending order."""
        return self._analysis.build_groups(group_ids) if group_ids else []


class _Analysis:
    """Indices refer to the failures, followed by a sample of the passing tests. Only codes are kept."""

    def __init__(self, rows: RowReader, is_selected: np.ndarray) -> None:
        self._rows, self._row_indices = rows, np.flatnonzero(is_selected).astype(np.int32)
        passing = np.flatnonzero(np.asarray(is_in(rows["status"], PASSING_STATUSES)) & ~is_selected)
        self._is_analysed = is_selected.copy()
        self._is_analysed[_sample(passing, MAX_PASSING_SAMPLE)] = True
        self._order = np.argsort(~is_selected[self._is_analysed], kind="stable").astype(np.int32)
        self._passing_weight = max(1.0, len(passing) / MAX_PASSING_SAMPLE)
        self._is_negative = rows.map_batches(conditions.is_negative, ["expected"], self._is_analysed)[
            self._order
        ]
        self._id_ranks = pc.rank(rows.select(["test_id"], is_selected)["test_id"]).to_numpy().astype(np.int32)
        node_ops, node_op_codes = rows.encode_labels(
            get_failing_node_ops, ["node", "node_errors"], is_selected
        )
        self._has_node = np.asarray(pc.not_equal(node_ops, ""))[node_op_codes]
        ops, op_codes = rows.encode_column("op", is_selected)
        self._ops = sorted({*ops, *node_ops.to_pylist()})
        self._op_codes = np.where(
            self._has_node,
            np.searchsorted(self._ops, node_ops.to_pylist()).astype(np.int32)[node_op_codes],
            np.searchsorted(self._ops, ops).astype(np.int32)[op_codes],
        )
        self._statuses, self._status_codes = rows.encode_column("status", is_selected)
        self._rules, self._rule_codes = rows.encode_column("rule", is_selected)
        names = ["status", "expected", "implementation_outcome", "mismatches", "node", "node_errors"]
        self._is_wrong_result = rows.map_batches(_is_wrong_result, names, is_selected)
        self._causes: dict[int, _Cause] = {}  # by group id, of the analysed partitions
        self.group_ids = self._assign_groups()

    @cached_property
    def _conditions(self) -> list[Condition]:
        return conditions.list_conditions(self._rows, self._is_analysed, self._order)

    def build_groups(self, group_ids: Sequence[int]) -> list[FailureGroup]:
        members = np.flatnonzero(np.isin(self.group_ids, group_ids))
        by_group = _split_by_key(members, self.group_ids[members])
        examples = [int(each[self._id_ranks[each].argmin()]) for each in by_group]
        texts = self._read_failures(examples, ["test_id", "message"])
        return list(map(self._build_group, by_group, examples, texts, strict=True))

    def _build_group(self, members: np.ndarray, example: int, texts: dict[str, str]) -> FailureGroup:
        group_id = int(self.group_ids[example])
        cause = self._causes.get(group_id, _Cause(members))
        ops = sorted(filter(None, (self._ops[code] for code in np.unique(self._op_codes[members]))))
        operators = (
            " or ".join(ops) if len(ops) <= MAX_NAMED_OPERATORS else format_count(len(ops), "operator")
        )
        if self._has_node[members].all():
            operators += " in a graph"
        text = ", ".join(filter(None, [operators, *(condition.text for condition in cause.conditions)]))
        if not self._is_wrong_result[example]:
            text = ": ".join(filter(None, [text, get_error_line(texts["message"])]))
        elif self._is_negative[example]:
            text += ": illegal graph accepted"
        status = Status(self._statuses[np.bincount(self._status_codes[members]).argmax()])
        rule_codes = np.unique(self._rule_codes[members])
        rule = self._rules[rule_codes[0]] or None if len(rule_codes) == 1 else None
        return FailureGroup(
            group_id, text or "wrong result", status, rule, len(members), cause.passing, texts["test_id"]
        )

    def _create_row_mask(self, failures: np.ndarray | list[int]) -> np.ndarray:
        return self._rows.create_mask(self._row_indices[failures])

    def _read_failures(self, failures: list[int], names: list[str]) -> list[dict[str, str]]:
        rows = self._rows.select(names, self._create_row_mask(failures)).to_pylist()
        return [rows[rank] for rank in np.argsort(failures).argsort()]

    def _assign_groups(self) -> np.ndarray:
        """Numbers the groups by descending size, then by their first test id."""
        labels = self._partition_by_symptom()
        is_analysed = np.zeros(labels.max() + 1, bool)
        is_analysed[self._rank_labels(labels)[:MAX_ANALYSED_PARTITIONS]] = True
        # The row of a failing node describes the whole graph, not that node.
        is_analysed[labels[self._is_wrong_result]] = ~self._has_node[self._is_wrong_result]
        causes: list[_Cause] = []
        for label in np.flatnonzero(is_analysed).tolist():
            members = np.flatnonzero(labels == label).astype(np.int32)
            is_wrong_result = self._is_wrong_result[members[0]]
            causes += self._split_wrong_results(members) if is_wrong_result else self._split_errors(members)
        for label, cause in enumerate(causes, len(is_analysed)):
            labels[cause.members] = label
        ranked_labels = self._rank_labels(labels)
        ids = np.empty(len(ranked_labels), np.int32)
        ids[ranked_labels] = np.arange(1, len(ids) + 1)
        self._causes = dict(zip(ids[len(is_analysed) :].tolist(), causes, strict=True))
        return np.asarray(ids[labels])

    def _rank_labels(self, labels: np.ndarray) -> np.ndarray:
        sizes = np.bincount(labels)
        first_ranks = np.full(len(sizes), len(labels), np.int32)
        np.minimum.at(first_ranks, labels, self._id_ranks)
        return np.lexsort((first_ranks, -sizes))

    def _partition_by_symptom(self) -> np.ndarray:
        """Returns a label from 0 for each failure."""
        is_error = ~self._is_wrong_result
        node_codes = np.where(self._has_node, self._op_codes + 1, 0).astype(np.int64)
        keys = -1 - 2 * node_codes - self._is_negative[: len(is_error)]  # negative, unlike those of errors
        if is_error.any():
            batches = self._rows.iter_batches(["message"], self._create_row_mask(is_error))
            messages = (chunk for batch in batches for chunk in batch["message"].chunks)
            signatures = _renumber(encode_signatures(messages, list(filter(None, self._ops))))
            codes = signatures, self._rule_codes[is_error], self._status_codes[is_error]
            keys[is_error] = np.ravel_multi_index(codes, (len(keys), len(self._rules), len(self._statuses)))
        return _renumber(keys)

    def _split_wrong_results(self, members: np.ndarray) -> Iterator[_Cause]:
        causes, unexplained = self._find_causes(members)
        yield from causes
        passing = self._select_passing(members)
        if len(unexplained) > len(passing) > 0:  # most tests fail, whatever they are
            yield _Cause(unexplained, (), len(passing))
        else:
            yield from map(_Cause, _split_by_key(unexplained, self._op_codes[unexplained]))

    def _split_errors(self, members: np.ndarray) -> list[_Cause]:
        """The stderr of a crash identifies its cause. A bare signal or a rejection may have several."""
        causes, unexplained = self._find_causes(members)
        if len(causes) == 1 and not len(unexplained):
            return causes
        example = self._read_failures([members[0]], ["status", "message"])[0]
        has_stderr = "\n" in (example["message"] or "").strip()
        precise = [
            cause
            for cause in causes
            if len(cause.members) >= MIN_SPLIT_SIZE and (cause.passing or 0) <= len(cause.members) // 4
        ]
        is_explained = 10 * sum(len(cause.members) for cause in precise) >= 8 * len(members)
        if has_stderr:  # other operators alone do not make another cause
            is_explained &= example["status"] != Status.CRASHED and all(cause.conditions for cause in precise)
        if not is_explained:
            return [_Cause(members)]
        return [*causes, _Cause(unexplained)] if len(unexplained) else causes

    def _find_causes(self, members: np.ndarray) -> tuple[list[_Cause], np.ndarray]:
        """Also returns the members that no rule covers."""
        passing = self._select_passing(members)
        if len(members) < 2 or not len(passing):
            return [], members
        parts = defaultdict(list)
        failing = _sample(members, MAX_FAILING_SAMPLE)
        rules = induce_rules(self._conditions, failing, passing)
        for rule in [part for each in rules for part in self._replace_operator_proxy(each, failing, passing)]:
            if not (is_covered := _evaluate_rule(rule, members)).any():
                continue
            general = tuple(condition for condition in rule if condition.feature is not Feature.OPERATOR)
            # Operators that fail under the same extension, attribute or broken rule share a cause.
            is_shared = any(
                condition.feature in (Feature.EXTENSION, Feature.ATTRIBUTE, Feature.KIND)
                for condition in general
            )
            parts[general if is_shared else rule, general].append(
                (members[is_covered], _evaluate_rule(rule, passing).sum())
            )
            members = members[~is_covered]
        causes = []
        for (_, general), covered in parts.items():
            indices, passing_counts = zip(*covered, strict=True)
            causes.append(
                _Cause(np.concatenate(indices), general, round(sum(passing_counts) * self._passing_weight))
            )
        return causes, members

    def _replace_operator_proxy(self, rule: Rule, failing: np.ndarray, passing: np.ndarray) -> list[Rule]:
        """Shapes differ by operator. A shape that separates nothing within an operator only stands for it."""
        rest = tuple(condition for condition in rule if condition.feature is not Feature.SHAPE)
        if rest == rule:
            return [rule]
        covered = failing[_evaluate_rule(rule, failing)]
        parts = [
            (condition, *rest)
            for condition in self._conditions
            if condition.feature is Feature.OPERATOR and condition.evaluate(covered).any()
        ]
        if not 0 < len(parts) <= MAX_NAMED_OPERATORS:
            return [rule]
        excluded = passing[~_evaluate_rule(rule, passing)]
        return [rule] if any(_evaluate_rule(part, excluded).any() for part in parts) else parts

    def _select_passing(self, members: np.ndarray) -> np.ndarray:
        """Positive tests are compared with positive ones, and negative tests with negative ones."""
        passing = np.arange(len(self._row_indices), len(self._order))
        return np.asarray(passing[np.isin(self._is_negative[passing], np.unique(self._is_negative[members]))])


def _is_wrong_result(rows: pa.Table) -> Column:
    """A wrong value, or an accepted illegal graph. Its message describes the test, not the cause."""
    is_about_test = union_masks(
        pc.is_valid(rows["mismatches"]),
        is_in(rows["status"], [Status.SUSPECT]),
        intersect_masks(conditions.is_negative(rows), pc.is_valid(rows["implementation_outcome"])),
        pc.is_valid(get_failing_node_ops(rows)),
    )
    return intersect_masks(is_in(rows["status"], WRONG_RESULT_STATUSES), is_about_test)


def _renumber(keys: np.ndarray) -> np.ndarray:
    """Maps the distinct keys to 0, 1 and so on, with less memory than `np.unique`'s inverse."""
    return np.searchsorted(np.unique(keys), keys).astype(np.int32)


def _evaluate_rule(rule: Rule, indices: np.ndarray) -> np.ndarray:
    return np.asarray(np.logical_and.reduce([condition.evaluate(indices) for condition in rule]))


def _split_by_key(indices: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """In ascending order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(indices[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(indices) else []


def _sample(indices: np.ndarray, limit: int) -> np.ndarray:
    return (
        indices if len(indices) <= limit else np.random.default_rng(0).choice(indices, limit, replace=False)
    )
