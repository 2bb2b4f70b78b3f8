"""Finds conjunctions of conditions that separate failing tests from passing ones.

It is a greedy weighted set cover. A rule's cost is its description length in nats: its conditions, plus
which of the tests that it covers fail. Each step takes the rule with the lowest cost per failure, so a
large cause with few conditions beats both a vague rule and an accident of the sample. Afterwards,
rules are replaced by a more general one, or chosen again given the later ones, wherever that lowers the
total cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.reports.groups.conditions import Condition, Feature

MAX_CONDITIONS = 3
MAX_RULES = 64
BEAM_WIDTH = 16
EXTRA_RULE_COST = 5.0
# About the logarithm of the number of alternatives to each condition.
CONDITION_COSTS = {
    Feature.OPERATOR: 4.0,
    Feature.EXTENSION: 4.1,
    Feature.TYPE: 4.5,
    Feature.VERSION: 4.6,
    Feature.KIND: 4.7,
    Feature.ATTRIBUTE: 5.5,
    Feature.SHAPE: 6.5,
}

type Rule = tuple[Condition, ...]


class _Candidate(NamedTuple):
    cost_per_failure: float
    condition_indices: tuple[int, ...]


class _FoundRule(NamedTuple):
    condition_indices: tuple[int, ...]
    members: np.ndarray  # the failures that no earlier rule covers
    cost: float


def induce_rules(conditions: Sequence[Condition], failing: np.ndarray, passing: np.ndarray) -> list[Rule]:
    """`failing` and `passing` are row indices. Failures that no rule explains stay uncovered.

    A failure that several rules cover belongs to the first: the most precise, and of those the simplest.
    """
    search = _Search(conditions, failing, passing)
    search.cover_all()
    while search.generalize_next():
        pass
    for rule in list(search.rules):
        search.revise_rule(rule.condition_indices)
    rules = sorted((rule.condition_indices for rule in search.rules), key=search.rank_rule)
    return [tuple(search.conditions[index] for index in rule) for rule in rules]


class _Search:
    """Sets of tests are bit vectors, with one row for each condition."""

    def __init__(self, conditions: Sequence[Condition], failing: np.ndarray, passing: np.ndarray) -> None:
        self.conditions = [condition for condition in conditions if condition.evaluate(failing).any()]
        self._costs = np.array(
            [
                CONDITION_COSTS[condition.feature] + np.log(condition.threshold_count) / 2
                for condition in self.conditions
            ]
        )
        self._failing, self._passing = (
            np.array([_pack_bits(condition.evaluate(indices)) for condition in self.conditions])
            for indices in (failing, passing)
        )
        self._uncovered = self._all_failing = _pack_bits(np.ones(len(failing), bool))
        self._all_passing = _pack_bits(np.ones(len(passing), bool))
        self.rules: list[_FoundRule] = []
        self._passing_counts: dict[tuple[int, ...], np.ndarray] = {}

    def cover_all(self) -> None:
        while len(self.rules) < MAX_RULES and self._cover_next():
            pass

    def revise_rule(self, indices: tuple[int, ...]) -> None:
        """Covers the rule's failures again after all other rules, and keeps the result if it costs less.

        A greedy step may join one cause with most of another, whose own rule is then found from the rest.
        """
        members = next((rule.members for rule in self.rules if rule.condition_indices == indices), None)
        others = [rule.condition_indices for rule in self.rules if rule.condition_indices != indices]
        if members is None or not any(self._select(other, members)[0].any() for other in others):
            return
        previous_state, previous_cost = (self.rules, self._uncovered), self._compute_total_cost()
        self._uncovered = self._all_failing
        self.rules = [self._cover(other, self._select(other)[0]) for other in others]
        self.cover_all()
        if self._compute_total_cost() >= previous_cost:
            self.rules, self._uncovered = previous_state

    def rank_rule(self, indices: tuple[int, ...]) -> tuple[float, float]:
        failure_count, passing_count = map(_count_bits, self._select(indices, self._all_failing))
        return passing_count / failure_count, self._costs[list(indices)].sum()

    def _compute_total_cost(self) -> float:
        return round(sum(rule.cost for rule in self.rules) + float(_compute_entropy(*self._count(()))), 9)

    def _cover_next(self) -> bool:
        """Adds the best rule for the uncovered failures. Returns False if none helps."""
        failure_count, passing_count = self._count(())
        if not failure_count or not self.conditions:
            return False
        best = _Candidate(float(_compute_entropy(failure_count, passing_count)) / failure_count, ())
        beam = [best]
        for _ in range(MAX_CONDITIONS):
            beam = self._extend([candidate.condition_indices for candidate in beam])
            best = min([best, *beam[:1]])
        if indices := self._prune(best.condition_indices):
            self.rules.append(self._cover(indices, self._select(indices)[0]))
        return bool(indices)

    def generalize_next(self) -> bool:
        """Replaces the rules within one condition by that condition. Returns False if no cost is saved.

        The greedy steps split a cause that fails only some of its tests into accidentally purer parts.
        """
        if not self.rules:
            return False
        sizes = np.array([_count_bits(rule.members) for rule in self.rules], np.int64)
        is_within = (
            sizes == np.array([_count_intersections(self._failing, rule.members) for rule in self.rules]).T
        )
        uncovered_counts = _count_intersections(self._failing, self._uncovered)
        uncovered_count, passing_count = self._count(())
        old_costs = is_within @ [rule.cost for rule in self.rules] + _compute_entropy(
            uncovered_count, passing_count
        )
        new_costs = (
            self._costs
            + _compute_entropy(is_within @ sizes + uncovered_counts, self._count_passing(()))
            + _compute_entropy(uncovered_count - uncovered_counts, passing_count)
        )
        savings = np.where(is_within.any(axis=1), old_costs - new_costs, 0).round(9)
        if savings[best := int(savings.argmax())] <= 0:
            return False
        replaced = np.flatnonzero(is_within[best])
        members = np.bitwise_or.reduce(
            [self._select((best,))[0], *(self.rules[index].members for index in replaced)]
        )
        self.rules[replaced[-1]] = self._cover((best,), members)
        self.rules = [rule for index, rule in enumerate(self.rules) if index not in replaced[:-1]]
        return True

    def _cover(self, indices: tuple[int, ...], members: np.ndarray) -> _FoundRule:
        self._uncovered = self._uncovered & ~members
        entropy = _compute_entropy(_count_bits(members), self._count(indices)[1])
        return _FoundRule(indices, members, float(entropy + self._costs[list(indices)].sum()))

    def _count_passing(self, parent: tuple[int, ...]) -> np.ndarray:
        """For each condition, the passing tests that meet it and the conditions of `parent`."""
        if parent not in self._passing_counts:
            self._passing_counts[parent] = _count_intersections(self._passing, self._select(parent)[1])
        return self._passing_counts[parent]

    def _extend(self, parents: list[tuple[int, ...]]) -> list[_Candidate]:
        """Returns the best rules that have one more condition, without two that cover equal numbers."""
        best_by_counts: dict[tuple[int, int], _Candidate] = {}
        for parent in parents:
            failure_counts = _count_intersections(self._failing, self._select(parent)[0])
            passing_counts = self._count_passing(parent)
            costs = (
                _compute_entropy(failure_counts, passing_counts)
                + self._costs
                + self._costs[list(parent)].sum()
            )
            parent_failures, parent_passes = self._count(parent)
            useful = np.flatnonzero(
                (failure_counts > 1) & (failure_counts * parent_passes > passing_counts * parent_failures)
            )
            ratios = costs[useful] / failure_counts[useful]
            for rank in np.argsort(ratios, kind="stable")[: 2 * BEAM_WIDTH]:
                index = int(useful[rank])
                candidate = _Candidate(round(float(ratios[rank]), 9), tuple(sorted((*parent, index))))
                counts = int(failure_counts[index]), int(passing_counts[index])
                best_by_counts[counts] = min(candidate, best_by_counts.get(counts, candidate))
        return sorted(best_by_counts.values())[:BEAM_WIDTH]

    def _prune(self, indices: tuple[int, ...]) -> tuple[int, ...]:
        """Drops each condition that tells less about which tests fail than it costs."""
        while indices:
            covered = np.array(self._count(indices))
            margins = {}
            for index in indices:
                rest = tuple(other for other in indices if other != index)
                general = np.array(self._count(rest))
                gain = (
                    _compute_entropy(*general)
                    - _compute_entropy(*covered)
                    - _compute_entropy(*general - covered)
                )
                # Failures that the condition excludes would need a rule of their own.
                excluded_failures, excluded_passes = general - covered
                needs_rule = 3 * excluded_failures > excluded_passes
                margins[rest] = float(gain - self._costs[index] - needs_rule * EXTRA_RULE_COST)
            rest = min(margins, key=margins.__getitem__)
            if margins[rest] > 0:
                break
            indices = rest
        return indices

    def _select(
        self, indices: tuple[int, ...], failing: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tests that meet the conditions. `failing` defaults to the uncovered failures."""
        failing, passing = self._uncovered if failing is None else failing, self._all_passing
        for index in indices:
            failing, passing = failing & self._failing[index], passing & self._passing[index]
        return failing, passing

    def _count(self, indices: tuple[int, ...]) -> tuple[int, int]:
        failing, passing = self._select(indices)
        return _count_bits(failing), _count_bits(passing)


def _count_bits(bit_vector: np.ndarray) -> int:
    return int(np.bitwise_count(bit_vector).sum())


def _pack_bits(mask: np.ndarray) -> np.ndarray:
    words = np.zeros(-(-len(mask) // 64), np.uint64)
    packed = np.packbits(mask)
    words.view(np.uint8)[: len(packed)] = packed
    return words


def _count_intersections(bit_vectors: np.ndarray, selection: np.ndarray) -> np.ndarray:
    words = np.flatnonzero(selection)
    return np.asarray(np.bitwise_count(bit_vectors[:, words] & selection[words]).sum(axis=1, dtype=np.int64))


def _compute_entropy(failures: np.ndarray | int, passes: np.ndarray | int) -> np.ndarray:
    """The nats needed to say which of `failures + passes` tests fail."""
    total, first, second = (
        count * np.log(np.maximum(count, 1)) for count in (failures + passes, failures, passes)
    )
    return np.asarray(total - first - second)
