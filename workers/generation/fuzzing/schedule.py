"""Assigns triples to graphs, so that a run covers them all although each graph is built independently."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle, islice

from workers.data.seeded import SeededRandom
from workers.dtypes import DType
from workers.generation.fuzzing.options import FuzzOptions
from workers.generation.fuzzing.search_space import CONTROL_FLOW, Triple, get_search_space
from workers.ops import OPERATORS

CONTROL_FLOW_NODE_COUNT = 11
MIN_INSTANCES_PER_PAIR = 3  # a pair with one legal type would otherwise see one set of attributes


def get_scheduled_triples(options: FuzzOptions, index: int) -> list[Triple]:
    """Once the graphs have covered every triple, the schedule repeats with other random draws."""
    schedule = create_schedule(options)
    return schedule[index % len(schedule)]


@lru_cache(maxsize=8)
def create_schedule(options: FuzzOptions) -> list[list[Triple]]:
    """The triples of each graph: first one type of every pair of operators, then all other types."""
    random = SeededRandom(f"{options.seed}/schedule")
    by_pair: dict[tuple[str, str], list[Triple]] = defaultdict(list)
    for triple in random.shuffle_items(get_search_space(options.excluded).triples):
        by_pair[triple[:2]].append(triple)
    first_types: list[Triple] = []
    other_types: list[Triple] = []
    for triples in by_pair.values():
        count = max(len(triples), 1 if _has_control_flow(triples[0]) else MIN_INSTANCES_PER_PAIR)
        first_types.append(triples[0])
        other_types += islice(cycle(triples), 1, count)
    return [
        group
        for phase in (first_types, random.shuffle_items(other_types))
        for group in random.shuffle_items(list(_pack_triples(phase, options, random)))
    ]


def _pack_triples(
    triples: list[Triple], options: FuzzOptions, random: SeededRandom
) -> Iterator[list[Triple]]:
    """A graph's triples have one type, and all or none have control flow: a missing feature fails few graphs.

    Where possible they form a path, in which each consumer is the next producer.
    """
    queues: dict[tuple[DType, bool], dict[str, list[Triple]]] = defaultdict(lambda: defaultdict(list))
    for triple in triples:
        queues[triple.dtype, _has_control_flow(triple)][triple.producer].append(triple)
    max_count = options.max_nodes * 2 // 3  # the rest is for broken paths, patterns and random consumers
    for (_, has_control_flow), by_producer in queues.items():
        group: list[Triple] = []
        free_nodes = 0
        while by_producer:
            is_path = bool(group) and group[-1].consumer in by_producer
            producer = group[-1].consumer if is_path else random.draw_choice(list(by_producer))
            triple = by_producer[producer].pop()
            if not by_producer[producer]:
                del by_producer[producer]
            free_nodes -= _estimate_node_count(triple.consumer) + (
                0 if is_path else _estimate_node_count(producer)
            )
            if free_nodes < 0 or triple in group:
                if group:
                    yield group
                group = []
                node_count = max_count if has_control_flow else random.draw_integer(0, max_count)
                free_nodes = node_count - sum(map(_estimate_node_count, triple[:2]))
            group.append(triple)
        yield group


def _has_control_flow(triple: Triple) -> bool:
    return triple.producer in CONTROL_FLOW or triple.consumer in CONTROL_FLOW


def _estimate_node_count(op: str) -> int:
    """The node, and a constant for each input but the first."""
    return CONTROL_FLOW_NODE_COUNT if op in CONTROL_FLOW else max(len(OPERATORS[op].inputs), 1)
