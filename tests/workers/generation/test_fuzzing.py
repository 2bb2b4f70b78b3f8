from collections import Counter
from functools import cache
from itertools import islice

import numpy as np
import pytest

from pipeline.config import load_config
from pipeline.discovery import find_case
from workers.generation import list_legal_triples, load_case, plan_sweep
from workers.generation.fuzzing.options import FuzzOptions
from workers.generation.fuzzing.schedule import create_schedule
from workers.generation.settings import RandomGraphs, Sweep, SweepError
from workers.interpreter import validate_graph
from workers.interpreter.execution import ReferenceInterpreter
from workers.job import Job, Target
from workers.ops import OPERATORS
from workers.runner.metadata import list_triples
from workers.runner.verify import verify_test
from workers.values import widen_value

SAMPLE_SIZE = 900


def plan_cases(target=None, seed=0, **settings):
    sweep = Sweep(name="s", seed=seed, random_graphs=RandomGraphs(**settings))
    return [case for case, _ in plan_sweep(sweep, target or Target())]


@cache
def plan_shipped_cases():
    return [case for case, _ in plan_sweep(load_config("fuzz.yaml").sweeps[0])]


@cache
def load_sample():
    return [load_case(case) for case in plan_shipped_cases()[:SAMPLE_SIZE]]


def iter_nodes(graph):
    return (node for block in (graph.main, *graph.bodies.values()) for node in block.nodes)


class RecordingInterpreter(ReferenceInterpreter):
    def __init__(self, plan):
        super().__init__(plan)
        self.values = []

    def evaluate_node(self, block, step, operands):
        states = super().evaluate_node(block, step, operands)
        self.values += [widen_value(state.value) for state in states]
        return states


def test_graphs_are_valid_and_their_values_are_finite_and_vary():
    counts = Counter()
    for test in load_sample()[::3]:
        interpreter = RecordingInterpreter(validate_graph(test.graph, test.read_input))
        interpreter.run()
        assert all(np.isfinite(value).all() for value in interpreter.values), test.name
        counts.update(bool(np.ptp(value)) for value in interpreter.values if value.size >= 4)
    assert counts[False] < counts[True] / 100


def test_first_graphs_cover_every_legal_pair():
    legal_pairs = {triple.partition(":")[0] for triple in list_legal_triples(load_sample()[0].name)}
    pairs = {triple.partition(":")[0] for test in load_sample() for triple in list_triples(test.graph)}
    assert pairs == legal_pairs


@pytest.mark.parametrize(
    ("triple", "is_legal"),
    [
        ("PAD>CONV2D:i8", True),
        ("IDENTITY>CONV2D:i4", True),  # as the weights
        ("ARGMAX>CONV3D:i32", True),  # as the bias
        ("MATMUL>RESCALE:i48", True),
        ("EQUAL>SELECT:b", True),
        ("FFT2D>LOG:f32", True),
        ("WHILE_LOOP>COND_IF:bf16", True),
        ("CONV3D>CONV2D:f32", False),  # rank 5 against ranks 4 and 1
        ("MATMUL>MAX_POOL2D:f32", False),
        ("ADD>CLAMP:i32", False),
    ],
)
def test_legal_triples_follow_the_type_and_rank_tables_of_the_spec(triple, is_legal):
    assert (triple in list_legal_triples(plan_shipped_cases()[0].test_id)) == is_legal


def test_shipped_config_is_long_enough_to_schedule_every_triple():
    schedule = create_schedule(FuzzOptions(seed=1, min_nodes=2, max_nodes=50))
    assert len(schedule) <= len(plan_shipped_cases()) <= 3000
    scheduled = sorted({str(triple) for triples in schedule for triple in triples})
    assert scheduled == sorted(list_legal_triples(plan_shipped_cases()[0].test_id))


def test_graphs_have_every_operator_and_structure():
    graphs = [test.graph for test in load_sample()]
    operators = {name for name, operator in OPERATORS.items() if operator.since <= (1, 0) < operator.before}
    assert operators - {node.op for graph in graphs for node in iter_nodes(graph)} == {
        "CUSTOM",
        "DIM",
        "VARIABLE",
    }
    node_counts = [len(list(iter_nodes(graph))) for graph in graphs]
    assert min(node_counts) == 2
    assert 45 <= max(node_counts) <= 50
    assert any(len(graph.main.outputs) > 1 for graph in graphs)
    assert any(node.bodies for graph in graphs for body in graph.bodies.values() for node in body.nodes)
    reads = [Counter(name for node in graph.main.nodes for name in set(node.inputs)) for graph in graphs]
    assert any(count > 1 and name.startswith("input") for each in reads for name, count in each.items())
    dimensions = {
        size for graph in graphs for tensor in graph.main.tensors.values() for size in tensor.type.shape
    }
    assert {1, 7, 13, 15, 17, 31, 33, 63, 65, 127, 129} <= dimensions


def list_paths(block):
    producers = {name: node for node in block.nodes for name in node.outputs}
    for node in block.nodes:
        for middle in filter(None, map(producers.get, node.inputs)):
            yield from (
                (first.op, middle.op, node.op) for first in filter(None, map(producers.get, middle.inputs))
            )


def test_graphs_have_fusion_patterns():
    paths = {path for test in load_sample() for path in list_paths(test.graph.main)}
    assert {("CAST",) * 3, ("RESHAPE",) * 3, ("TRANSPOSE",) * 3, ("CONV2D", "RESCALE", "CLAMP")} <= paths


def test_a_test_id_rebuilds_its_graph_without_a_config():
    case = plan_cases(
        Target(profiles=("PRO-FP",)), seed=-7, count=9, max_nodes=30, skip_operators=("*CONV*",)
    )[-1]
    expected, rebuilt = load_case(case), load_case(find_case(load_config(), f"prefix/{case.test_id}"))
    assert rebuilt.graph == expected.graph != load_case(plan_cases(count=9)[-1]).graph
    for name in expected.graph.main.inputs:
        assert rebuilt.read_input(name).tobytes() == expected.read_input(name).tobytes()


@pytest.mark.parametrize(
    "target",
    [
        Target(profiles=("PRO-INT",), extensions=()),
        Target(profiles=("PRO-FP",), extensions=("EXT-CONTROLFLOW", "EXT-BF16")),
        Target(profiles=("PRO-INT",), extensions=("EXT-CONTROLFLOW", "EXT-VARIABLE", "EXT-INT16")),
    ],
    ids=str,
)
def test_graphs_stay_within_the_target(target):
    rows = [verify_test(case, Job(target=target)) for case in plan_cases(target, count=60)]
    assert {(row.status, row.op) for row in rows} == {("computed", "GRAPH")}
    assert all(row.triples for row in rows)


def test_graphs_have_only_the_selected_operators_types_and_sizes():
    settings = {
        "operators": ("add", "REDUCE_*", "CAST"),
        "skip_operators": ("*_PRODUCT",),
        "types": ("f32", "i32"),
    }
    graphs = [
        load_case(case).graph for case in plan_cases(count=10, min_nodes=100, max_nodes=120, **settings)
    ]
    operators = {node.op for graph in graphs for node in graph.main.nodes}
    assert operators == {"ADD", "CAST", "CONST", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM"}
    assert {tensor.type.dtype.short for graph in graphs for tensor in graph.main.tensors.values()} == {
        "f32",
        "i32",
    }
    assert all(100 <= len(graph.main.nodes) <= 120 for graph in graphs)


def test_only_a_time_budget_lifts_the_default_count():
    sweep = Sweep(name="s", random_graphs=RandomGraphs())
    assert len(list(plan_sweep(sweep))) == 3000
    assert len(list(islice(plan_sweep(sweep, has_time_budget=True), 5000))) == 5000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"operators": ("CONV2",)}, 'operators: "CONV2" is no operator of random graphs; did you mean'),
        ({"skip_operators": ("ARGMIN",)}, 'skip_operators: "ARGMIN" is no operator'),
        ({"types": ("float",)}, 'types: "float" is no type'),
        ({"operators": ("EQUAL",)}, "operators: no two of the selected operators can be connected"),
        ({"min_nodes": 60}, "min_nodes: 60 is larger than max_nodes, 50"),
    ],
)
def test_bad_settings_are_refused_before_the_first_case(settings, message):
    with pytest.raises(SweepError, match=rf"random_graphs\.{message}"):
        plan_cases(**settings)
