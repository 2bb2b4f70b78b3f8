"""Which tests a target claims, and which ones the filters select."""

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache

from workers.job import Filters, Target
from workers.result import Outcome


def is_in_target(target: Target, profiles: Sequence[str], extensions: Sequence[str]) -> bool:
    has_profile = target.profiles is None or not profiles or not set(profiles).isdisjoint(target.profiles)
    return has_profile and (target.extensions is None or set(extensions) <= set(target.extensions))


def matches_name_filter(filters: Filters, test_id: str) -> bool:
    """A glob may match the whole id or the test's own name."""
    return not filters.names or bool(find_matching_globs(filters.names, test_id))


def find_matching_globs(globs: tuple[str, ...], test_id: str) -> set[str]:
    literals, patterns = _compile_globs(globs)
    names = {test_id, test_id.rpartition("/")[2]}
    return (names & literals) | {glob for glob, pattern in patterns.items() if any(map(pattern.match, names))}


@lru_cache(maxsize=2)
def _compile_globs(globs: tuple[str, ...]) -> tuple[set[str], dict[str, re.Pattern[str]]]:
    """Literal ids are kept apart, so that a list of thousands costs one look-up per test."""
    patterns = {glob: re.compile(fnmatch.translate(glob)) for glob in globs if re.search(r"[*?[]", glob)}
    return set(globs) - patterns.keys(), patterns


def find_excluding_filter(
    filters: Filters, op: str | None, tosa_version: str | None, expected: Outcome | None
) -> str | None:
    if filters.operators and op not in filters.operators:
        return "operators"
    if filters.versions and not any(
        _matches_version(tosa_version or "", requested) for requested in filters.versions
    ):
        return "versions"
    if filters.kind and (filters.kind == "negative") != (expected is Outcome.ERROR):
        return "kind"
    return None


def _matches_version(version: str, requested: str) -> bool:
    """Graphs of the 1.0.2 suite may state any 1.0 version, as patch releases of 1.x change no format."""
    parts = requested.split(".")
    parts = parts if parts[0] == "0" else parts[:2]
    return version.split(".")[: len(parts)] == parts
