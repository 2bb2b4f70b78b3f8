"""Classifies the sequence of a test's results over several runs."""

import itertools
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import NamedTuple

# A streak ends an intermittent history only if chance would produce it less often than this.
STREAK_SIGNIFICANCE = 1e-4
MAX_STABLE_STREAKS = 5


class Trend(StrEnum):
    NEW = auto()
    PERSISTENT = auto()
    FLAKY = auto()
    FIXED = auto()
    PASSING = auto()


class Classification(NamedTuple):
    trend: Trend
    first_failure: int | None  # an index: the start of the latest failing streak; if flaky, of the first


def classify_results(has_failed: Sequence[bool], is_flaky: bool = False) -> Classification:
    """`has_failed` is in time order, with one value for each run in which the test ran.

    `is_flaky` says that the verdict changed between the attempts of one run.
    """
    if not any(has_failed):
        return Classification(Trend.FLAKY if is_flaky else Trend.PASSING, None)
    lengths = [len(list(streak)) for _, streak in itertools.groupby(has_failed)]
    is_intermittent = is_flaky or 1 in lengths[1:-1] or len(lengths) > MAX_STABLE_STREAKS
    streak_start = len(has_failed) - lengths[-1]
    if not has_failed[-1]:
        if is_intermittent:
            return Classification(Trend.FLAKY, has_failed.index(True))
        return Classification(Trend.FIXED, streak_start - lengths[-2])
    earlier_failure_rate = (sum(has_failed[:streak_start]) + 1) / (streak_start + 2)
    if is_intermittent and earlier_failure_rate ** lengths[-1] > STREAK_SIGNIFICANCE:
        return Classification(Trend.FLAKY, has_failed.index(True))
    return Classification(Trend.NEW if lengths[-1] == 1 else Trend.PERSISTENT, streak_start)
