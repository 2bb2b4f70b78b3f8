"""What determines a random graph, and its encoding as a test id."""

import re
from itertools import chain
from typing import NamedTuple

from workers.generation.fuzzing.search_space import get_features, get_search_space
from workers.generation.settings import MAX_NODE_COUNT, MIN_MAX_NODES

TEST_ID = re.compile(
    r"(?:.*/)?graph_seed=(-?\d{1,20})_nodes=(\d{1,4})-(\d{1,4})(?:_mask=([0-9a-f]{1,32}))?_(\d{1,18})"
)


class FuzzOptions(NamedTuple):
    seed: int
    min_nodes: int
    max_nodes: int
    excluded: frozenset[str] = frozenset()  # names from `get_features`

    def format_prefix(self) -> str:
        """The test id without the graph's index."""
        mask = sum(1 << bit for bit, name in enumerate(chain(*get_features())) if name in self.excluded)
        return f"graph_seed={self.seed}_nodes={self.min_nodes}-{self.max_nodes}_" + (
            f"mask={mask:x}_" if mask else ""
        )


def parse_test_id(test_id: str) -> tuple[FuzzOptions, int] | None:
    """The options and the index of a random graph, or None for the id of another test."""
    if not (match := TEST_ID.fullmatch(test_id)):
        return None
    seed, min_nodes, max_nodes, index = map(int, match.group(1, 2, 3, 5))
    mask = int(match[4] or "0", 16)
    excluded = frozenset(name for bit, name in enumerate(chain(*get_features())) if mask >> bit & 1)
    is_valid = 2 <= min_nodes <= max_nodes and MIN_MAX_NODES <= max_nodes <= MAX_NODE_COUNT
    is_valid = is_valid and bool(get_search_space(excluded).triples)
    return (FuzzOptions(seed, min_nodes, max_nodes, excluded), index) if is_valid else None
