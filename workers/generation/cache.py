"""Caches the test tree of a sweep in the user's cache directory."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import xxhash

from workers import generation
from workers.cache import ensure_cache_entry, get_cache_directory
from workers.generation.settings import Sweep
from workers.source_hash import hash_sources

RETENTION_DAYS = 30  # since a cached tree was last used


def ensure_tree(sweep: Sweep, write_tree: Callable[[Sweep, Path], object] | None = None) -> Path:
    entry = get_cache_directory("trees") / _compute_key(sweep)
    return ensure_cache_entry(
        entry, lambda directory: (write_tree or generation.write_tree)(sweep, directory), RETENTION_DAYS
    )


def _compute_key(sweep: Sweep) -> str:
    return xxhash.xxh3_64_hexdigest(
        msgspec.json.encode([sweep.grids, sweep.random_graphs, sweep.seed, hash_sources("workers")])
    )
