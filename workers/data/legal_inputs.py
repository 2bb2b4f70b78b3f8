"""Seeded inputs for a graph that comes without any, such that every REQUIRE of the graph holds.

Ranges that operators require are propagated back to the inputs. What that cannot express, such as overflow
behind other operators, is found by executing the graph and narrowing the inputs of the node that fails.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain, cycle, product
from typing import NamedTuple

import numpy as np

from workers.data.operand_ranges import SHIFT_OPERATORS, ValueRange, find_required_ranges
from workers.data.seeded import DEFAULT_FLOAT_RANGE, SeededRandom
from workers.data.tracing import TracingInterpreter
from workers.errors import Illegal, Malformed, Unpredictable, Unsupported
from workers.graph import Block, Graph, Node, TensorType
from workers.interpreter import validate_graph
from workers.values import Value

MAX_SINGLE_INPUTS = 8  # limits the attempts for one failing node
MAX_BODY_EXECUTIONS = 2000  # seeded loop bounds would otherwise run for hours
# Fallback ranges, widest first.
INTEGER_RANGES = (
    *(ValueRange(-(2**bits), 2**bits - 1) for bits in (28, 24, 20, 15, 12, 9, 6, 3)),
    *(
        ValueRange(*ends)
        for ends in ((1, 2**15 - 1), (1, 127), (1, 7), (1, 2), (0, 1), (64, 127), (-128, -1))
    ),
)
FLOAT_RANGES = tuple(
    ValueRange(*ends)
    for ends in ((0.125, 2), (1.125, 2), (0.125, 0.875), (-2, -0.125), (4, 8), (-8, -4), (0, 0.125))
)
# The last resort, because a constant input hides most faults.
CONSTANT_RANGES = tuple(ValueRange(value, value) for value in (1, 0, -1))

type Ranges = Mapping[str, ValueRange]


def make_seeded_input_reader(
    graph: Graph, seed: str, error_name: str | None = None, given: Mapping[str, Value] | None = None
) -> Callable[[str], Value]:
    """`given` holds the inputs that must not change. Nothing is computed before the first call.

    If no legal inputs are found, those are returned with which execution gets furthest.
    """

    @cache
    def select_ranges() -> Ranges:
        if "ZeroPoint" in (error_name or ""):  # the negative test needs an illegal value
            return {}
        required = find_required_ranges(graph)
        return required if error_name else _search_ranges(graph, seed, required, given or {})

    return lambda name: _create_reader(graph, seed, select_ranges(), given or {})(name)


def _create_reader(
    graph: Graph, seed: str, ranges: Ranges, given: Mapping[str, Value]
) -> Callable[[str], Value]:
    def read_input(name: str) -> Value:
        if name in given:
            return given[name]
        return _draw_tensor(SeededRandom(f"{seed}/{name}"), graph.main.tensors[name].type, ranges.get(name))

    return cache(read_input)


def _draw_tensor(random: SeededRandom, type: TensorType, value_range: ValueRange | None) -> Value:
    if value_range is None:
        return random.draw_tensor(type)
    low, high, distinct_count = value_range
    if math.isinf(high) or math.isinf(low):
        width = DEFAULT_FLOAT_RANGE[1] if type.dtype.is_float else 16
        low, high = (low, max(low, 0) + width) if math.isinf(high) else (min(high, 0) - width, high)
        low = -width if math.isinf(low) else low
    dtype = type.dtype.element or type.dtype
    low, high = (min(max(end, dtype.min), dtype.max) for end in (low, high))
    if type.dtype.is_float:
        return random.draw_tensor(type, (low, high))
    low, high = math.ceil(low), max(math.ceil(low), math.floor(high))
    if not 1 < distinct_count <= high - low + 1:
        return random.draw_tensor(type, (low, high))
    run_count = math.ceil(type.size / distinct_count)
    runs = [random.draw_permutation(high - low + 1)[:distinct_count] for _ in range(run_count)]
    values: np.ndarray = np.concatenate(runs)[: type.size] + low
    return values.reshape(type.shape).astype(dtype.storage)


class _Failure(NamedTuple):
    completed_steps: int  # of the main block
    node: Node  # the node of the main block that failed


def _search_ranges(graph: Graph, seed: str, required: Ranges, given: Mapping[str, Value]) -> Ranges:
    """Greedy: accepts the first candidate with which more nodes execute."""

    def find_failure(ranges: Ranges) -> _Failure | None:
        plan = validate_graph(graph, _create_reader(graph, seed, ranges, given), "none")
        interpreter = TracingInterpreter(plan, MAX_BODY_EXECUTIONS)
        try:
            interpreter.run()
        except Unpredictable, Illegal:
            if not interpreter.started_nodes:
                raise
            return _Failure(len(interpreter.started_nodes) - 1, interpreter.started_nodes[-1])
        return None

    ranges = required
    if not _has_data_dependent_rules(graph):
        return ranges
    try:
        failure = find_failure(ranges)
    except Illegal, Unpredictable, Malformed, Unsupported:
        return ranges  # no range changes that outcome, and the verification reports it
    while failure:
        names = [name for name in _find_source_inputs(graph.main, failure.node) if name not in given]
        for candidate in _iter_candidates(graph.main, names, ranges, required):
            try:
                next_failure = find_failure(candidate)
            except Illegal, Unpredictable:
                continue
            except Malformed, Unsupported:
                return candidate
            if next_failure is None or next_failure.completed_steps > failure.completed_steps:
                ranges, failure = candidate, next_failure
                break
        else:
            break
    return ranges


def _has_data_dependent_rules(graph: Graph) -> bool:
    """False for most float networks, which are then not executed here."""
    main = graph.main
    if not all(
        name in main.tensors and min(main.tensors[name].type.shape, default=1) > 0 for name in main.inputs
    ):
        return False
    return any(
        node.op in ("POW", "WHILE_LOOP", "GATHER", "ROW_GATHER", "SCATTER", *SHIFT_OPERATORS)
        or any(not block.tensors[name].type.dtype.is_float for name in node.outputs if name in block.tensors)
        for block in (main, *graph.bodies.values())
        for node in block.nodes
        if not node.is_constant
    )


def _find_source_inputs(block: Block, node: Node) -> list[str]:
    producer_inputs = {name: producer.inputs for producer in block.nodes for name in producer.outputs}
    reached, pending = set(), list(node.inputs)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += producer_inputs.get(name, ())
    return [name for name in block.inputs if name in reached]


def _iter_candidates(block: Block, names: list[str], current: Ranges, required: Ranges) -> Iterator[Ranges]:
    """Narrows all of `names` together, and then one at a time."""
    groups, previous = [names, *([name] for name in names[:MAX_SINGLE_INPUTS] if len(names) > 1)], current
    varied = list(zip(INTEGER_RANGES, cycle(FLOAT_RANGES), strict=False))
    constant = list(zip(CONSTANT_RANGES, CONSTANT_RANGES, strict=True))
    for group, (integers, floats) in chain(product(groups, varied), product(groups, constant)):
        candidate = dict(current)
        for name in group:
            dtype = block.tensors[name].type.dtype
            fallback = floats if dtype.is_float else integers
            narrowed = fallback.intersect(required.get(name, fallback))
            # A fallback that spans the type would draw the same values again.
            if narrowed and (dtype.is_float or fallback.low > dtype.min or fallback.high < dtype.max):
                candidate[name] = narrowed
        if candidate not in (current, previous):
            yield (previous := candidate)
