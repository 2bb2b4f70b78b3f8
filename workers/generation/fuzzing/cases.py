"""The cases of a sweep of random graphs. A case's recipe is its test id."""

import itertools
from collections.abc import Iterator
from fnmatch import filter as filter_names

from workers.formats.loaded_test import LoadedTest, create_test
from workers.generation.fuzzing.graphs import generate_graph
from workers.generation.fuzzing.options import FuzzOptions, parse_test_id
from workers.generation.fuzzing.search_space import get_features, get_search_space
from workers.generation.names import format_unknown
from workers.generation.settings import DEFAULT_GRAPH_COUNT, RANDOM_GRAPH, RandomGraphs, SweepError
from workers.job import SweepCase, Target

ESTIMATED_COST = 5000.0  # in elements; planning builds no graph


def plan_random_graphs(
    settings: RandomGraphs, seed: int, target: Target, has_time_budget: bool
) -> Iterator[tuple[SweepCase, float]]:
    """Validates the settings before it returns."""
    prefix = create_options(settings, seed, target).format_prefix()
    count = settings.count or (None if has_time_budget else DEFAULT_GRAPH_COUNT)
    test_ids = (f"{prefix}{index:06}" for index in itertools.islice(itertools.count(), count))
    return ((SweepCase(test_id, {RANDOM_GRAPH: test_id}), ESTIMATED_COST) for test_id in test_ids)


def create_options(settings: RandomGraphs, seed: int, target: Target) -> FuzzOptions:
    if settings.min_nodes > settings.max_nodes:
        raise SweepError(f"min_nodes: {settings.min_nodes} is larger than max_nodes, {settings.max_nodes}")
    features = get_features()
    operators, types = features.operators, features.types
    excluded = {
        *(name for name in features.profiles if target.profiles is not None and name not in target.profiles),
        *(
            name
            for name in features.extensions
            if target.extensions is not None and name not in target.extensions
        ),
        *(
            set(operators)
            - _match_names("operators", [p.upper() for p in settings.operators or "*"], operators)
        ),
        *_match_names("skip_operators", [p.upper() for p in settings.skip_operators], operators),
        *(set(types) - _match_names("types", [p.lower() for p in settings.types or "*"], types)),
    }
    triples = get_search_space(frozenset(excluded)).triples
    if all(triple.producer == "CONST" for triple in triples):
        raise SweepError(
            "operators: no two of the selected operators can be connected in the selected types and target"
        )
    return FuzzOptions(seed, settings.min_nodes, settings.max_nodes, frozenset(excluded))


def _match_names(key: str, patterns: list[str], known: list[str]) -> set[str]:
    for pattern in patterns:
        if not filter_names(known, pattern):
            kind = "type" if key == "types" else "operator"
            raise SweepError(f"{key}: {format_unknown(pattern, f'{kind} of random graphs', known)}")
    return {name for pattern in patterns for name in filter_names(known, pattern)}


def find_random_case(test_id: str) -> SweepCase | None:
    """The case that a test id stands for, with no config. None if it is not the id of a random graph."""
    return SweepCase(test_id, {RANDOM_GRAPH: test_id}) if parse_test_id(test_id) else None


def list_legal_triples(test_id: str) -> list[str]:
    """The triples, spelled as in the `triples` column, that the sweep of a random graph can have."""
    parsed = parse_test_id(test_id)
    return [str(triple) for triple in get_search_space(parsed[0].excluded).triples] if parsed else []


def load_random_case(case: SweepCase) -> LoadedTest:
    parsed = parse_test_id(case.recipe[RANDOM_GRAPH])
    assert parsed
    return create_test(case.test_id.rpartition("/")[2], *generate_graph(*parsed))
