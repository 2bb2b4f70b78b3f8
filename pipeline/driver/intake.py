"""Turns discovered tests into batches to schedule: hashes each test, selects it, and estimates its cost."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.config import Config, get_config_value
from pipeline.discovery import DiscoveredTest, discover_tests
from pipeline.driver.pending_tests import PendingTest
from pipeline.driver.selection import IdSet, Selection
from pipeline.driver.time_budget import TimeBudget
from pipeline.fingerprint import HashedFile, HashedTest, SuiteHasher
from pipeline.store import RunInfo, read_rows
from workers.generation.settings import is_random_graph
from workers.job import Case
from workers.result import Result, Status

BATCH_SIZE = 8192
BATCH_SECONDS = 2.0  # on a slow disk, workers must not wait for a full batch
FIRST_BATCH_SECONDS = 0.15  # doubles with each batch, up to BATCH_SECONDS
SHAPE_PATTERN = re.compile(rb'shape"?: *\[([\d,\s]{1,400})\]')
MAX_ELEMENT_COUNT = 1 << 40


class Checkpoint(NamedTuple):
    """The progress of discovery."""

    test_count: int = 0
    stamp: str = ""
    fingerprint: str = ""  # empty until discovery ends

    def apply_to(self, info: RunInfo) -> RunInfo:
        """A resumed run keeps its metadata until discovery has caught up with it."""
        if not self.fingerprint and self.test_count <= info.suite_size:
            return info
        return replace(
            info, suite_size=self.test_count, suite_stamp=self.stamp, suite_fingerprint=self.fingerprint
        )


class TestBatch(NamedTuple):
    tests: list[PendingTest]
    excluded_rows: list[Result]
    checkpoint: Checkpoint  # covers this batch and all before it


def iter_test_batches(
    config: Config,
    previous_files: Iterable[Path] = (),
    budget: TimeBudget | None = None,
    *,
    list_files: bool = False,
) -> Iterator[TestBatch]:
    """Skips the tests that have a row in `previous_files`. The last batch may be empty."""
    completed_ids = IdSet(
        test_id for file in previous_files for test_id in read_rows(file, ["test_id"])["test_id"].to_pylist()
    )
    tests: list[PendingTest] = []
    excluded_rows: list[Result] = []
    hasher, batch_seconds = _create_hasher(config), min(FIRST_BATCH_SECONDS, BATCH_SECONDS)
    deadline = time.monotonic() + batch_seconds
    for (case, _, cost), (fingerprint, files), exclusion_reason in _iter_hashed_tests(config, hasher):
        if case.test_id in completed_ids:
            pass
        elif exclusion_reason:
            excluded_rows.append(
                Result(test_id=case.test_id, status=Status.NOT_RUN, message=exclusion_reason)
            )
        else:
            cost = estimate_element_count(files, is_negative(case)) if cost is None else cost
            paths = tuple(file.path for file in files.values()) if list_files else ()
            tests.append(PendingTest(case, cost, fingerprint, paths))
        is_at_limit = budget and hasher.test_count >= budget.test_limit and is_random_graph(case)
        if is_at_limit or hasher.test_count % BATCH_SIZE == 0 or time.monotonic() > deadline:
            yield TestBatch(tests, excluded_rows, Checkpoint(hasher.test_count, hasher.stamp))
            batch_seconds = min(2 * batch_seconds, BATCH_SECONDS)
            tests, excluded_rows, deadline = [], [], time.monotonic() + batch_seconds
            if budget and is_at_limit and not budget.extend_limit(hasher.test_count):
                break
    yield TestBatch(tests, excluded_rows, Checkpoint(hasher.test_count, hasher.stamp, hasher.fingerprint))


def compute_suite_stamp(config: Config, test_count: int | None) -> str:
    """The stamp after the first `test_count` tests, or after all of them."""
    hasher = _create_hasher(config)
    for _ in _iter_hashed_tests(config, hasher):
        if hasher.test_count == test_count:
            break
    return hasher.stamp


def is_negative(case: Case) -> bool:
    return "ERRORIF" in case.test_id


def estimate_element_count(files: Mapping[str, HashedFile], is_negative_test: bool) -> int:
    """From the sizes of a test's files, and the shapes that it declares for lazily generated data."""
    declared_count = 0
    for name in () if is_negative_test else ("desc.json", "test.json"):
        shapes = SHAPE_PATTERN.findall(files[name].head) if name in files else ()
        if declared_count := sum(math.prod(map(int, shape.replace(b",", b" ").split())) for shape in shapes):
            break
    return min(MAX_ELEMENT_COUNT, max(declared_count, sum(file.size for file in files.values()) // 4))


def _create_hasher(config: Config) -> SuiteHasher:
    return SuiteHasher(get_config_value(config, "implementation.results"))


def _iter_hashed_tests(
    config: Config, hasher: SuiteHasher
) -> Iterator[tuple[DiscoveredTest, HashedTest, str | None]]:
    selection = Selection(config)
    for test in discover_tests(config, has_time_budget=config.time_budget is not None):
        exclusion_reason = selection.get_exclusion_reason(test.case.test_id)
        yield test, hasher.add_test(test.case, test.files, exclusion_reason is None), exclusion_reason
