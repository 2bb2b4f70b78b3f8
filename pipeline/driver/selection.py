"""Selects tests by id, before they are read: `shard`, `failed_in` and the `names` filter."""

import logging
from array import array
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np
import xxhash

from pipeline.config import Config, create_key_error, parse_shard
from pipeline.discovery import discover_tests
from pipeline.driver.run_directory import UNEXECUTED
from pipeline.reports.rows import select_by_status
from pipeline.storage.local_copies import get_origin
from pipeline.store import load_run
from workers.result import FAILING_STATUSES, Status
from workers.scope import find_matching_globs, matches_name_filter

# Not under "pipeline.driver", whose records are shown only once the progress display has started.
logger = logging.getLogger("pipeline.selection")


def get_shard_index(test_id: str, shard_count: int) -> int:
    """From 1. It depends on the id alone, so a test stays in its shard as the suite grows."""
    return _hash_test_id(test_id) % shard_count + 1


class IdSet:
    """Test ids at eight bytes each. A run counts its rows at the end, so a collision cannot lose a test."""

    def __init__(self, test_ids: Iterable[str]) -> None:
        self._hashes = array("Q", map(_hash_test_id, test_ids))
        np.frombuffer(self._hashes, np.uint64).sort()

    def __len__(self) -> int:
        return len(self._hashes)

    def __contains__(self, test_id: str) -> bool:
        if not self._hashes:
            return False
        id_hash = _hash_test_id(test_id)
        index = bisect_left(self._hashes, id_hash)
        return index < len(self._hashes) and self._hashes[index] == id_hash


class Selection:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._shard = parse_shard(config)
        self._failed_ids: IdSet | None = None
        self._required_ids: IdSet | None = None  # the suite must contain one of these
        if config.failed_in:
            self._load_failed_ids(config.failed_in)

    def get_exclusion_reason(self, test_id: str) -> str | None:
        if self._shard and (index := get_shard_index(test_id, self._shard[1])) != self._shard[0]:
            return f"in shard {index}/{self._shard[1]}"
        if self._failed_ids is not None and test_id not in self._failed_ids:
            return "did not fail in the run of --failed-in"
        return None

    def require_match(self) -> None:
        """A shard or a rerun may be empty, so a mistyped glob or a wrong `failed_in` is refused here."""
        config, required_ids = self._config, self._required_ids
        unmatched_globs = set(config.filters.names)
        if not unmatched_globs and required_ids is None:
            return
        known_count = selected_count = 0
        for case, _, _ in discover_tests(config):
            unmatched_globs -= find_matching_globs(config.filters.names, case.test_id)
            if required_ids is None and not unmatched_globs:
                return
            if required_ids is not None and case.test_id in required_ids:
                known_count += 1
                selected_count += matches_name_filter(config.filters, case.test_id)
        if unmatched_globs:
            problem = f"no test id matches {', '.join(map(repr, sorted(unmatched_globs)))}"
            if unmatched_globs == set(config.filters.names):
                raise create_key_error(config, "filters.names", problem)
            logger.warning("filters.names: %s", problem)
        if required_ids is not None and not selected_count:
            kind, run = "failing" if self._failed_ids else "executed", get_origin(str(config.failed_in))
            problem = f"none of the {len(required_ids):,} {kind} test ids of {run} is selected"
            raise create_key_error(config, "failed_in", problem)
        if self._failed_ids and (missing_count := len(self._failed_ids) - known_count):
            logger.warning("failed_in: %d of its failing tests are not in this suite", missing_count)

    def _load_failed_ids(self, path: str) -> None:
        run = load_run(path, ["test_id", "status"])
        if not run.info.complete:
            problem = f"{get_origin(path)} is an incomplete run; finish it with --resume"
            raise create_key_error(self._config, "failed_in", problem)
        executed = select_by_status(run.table, set(Status).difference(UNEXECUTED))
        self._failed_ids = IdSet(select_by_status(executed, FAILING_STATUSES)["test_id"].to_pylist())
        self._required_ids = self._failed_ids or IdSet(executed["test_id"].to_pylist())


def _hash_test_id(test_id: str) -> int:
    return xxhash.xxh3_64_intdigest(test_id.encode())
