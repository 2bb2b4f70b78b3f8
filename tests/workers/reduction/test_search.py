"""The reducer's search, with predicates on the candidate in place of an implementation."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.data.legal_inputs import make_seeded_input_reader
from workers.data.seeded import SeededRandom
from workers.dtypes import F32, I32
from workers.formats.loaded_test import create_test
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.ops import OPERATORS
from workers.ops.table import applies_to_version
from workers.reduction.candidate import create_candidate
from workers.reduction.search import Failure, Search

VERSION = Version(1, 1)
SINGLE_OPERATORS = [
    op
    for op, operator in sorted(OPERATORS.items())
    if operator.infer_shapes and applies_to_version(operator, VERSION) and op != "VARIABLE"
]


class PredicateVerifier:
    def __init__(self, predicate, capacity):
        self.predicate, self.capacity, self.batch_sizes = predicate, capacity, []

    def verify_candidates(self, candidates):
        self.batch_sizes.append(len(candidates))
        for candidate in candidates:
            execute_graph(candidate.graph, candidate.inputs)  # raises unless the candidate is valid
        return [
            SimpleNamespace(fails=self.predicate(each), node=None, worst_index=None) for each in candidates
        ]

    def is_same_failure(self, original, other):
        return other.fails


def run_search(graph, predicate, inputs=None, capacity=1, **options):
    read_input = make_seeded_input_reader(graph, "seed")
    inputs = inputs or {name: read_input(name) for name in graph.main.inputs}
    candidate, verifier = (
        create_candidate(create_test("test", graph, inputs)),
        PredicateVerifier(predicate, capacity),
    )
    (row,) = verifier.verify_candidates([candidate])
    assert row.fails
    search = Search(Failure(candidate, row), verifier, "8K", **options)
    search.run()
    assert predicate(search.best.candidate)
    return search.best.candidate, verifier


def list_operators(candidate):
    return [node.op for block in candidate.blocks for node in block.nodes if not node.is_constant]


def find_consumer(candidate, producer_op, consumer_op):
    for block in candidate.blocks:
        produced = {name for node in block.nodes if node.op == producer_op for name in node.outputs}
        for node in block.nodes:
            if node.op == consumer_op and produced & set(node.inputs):
                return node
    return None


def build_network():
    """121 nodes. PAD feeds a convolution, and RESHAPE a TRANSPOSE, once each."""
    builder, random = GraphBuilder(), SeededRandom("network")
    x = builder.add_input(parse_type("f32[1,9,9,12]"))
    for layer in range(39):
        weight, bias = (
            builder.add_constant(F32, random.draw_uniform(-0.1, 0.1, shape))
            for shape in ((12, 3, 3, 12), (12,))
        )
        source, pad = (
            (builder.add_node("PAD", x, [0, 0, 1, 1, 1, 1, 0, 0], [0]), 0) if layer == 11 else (x, 1)
        )
        y = builder.add_node("CONV2D", source, weight, bias, [0], [0], pad=(pad,) * 4)
        x = builder.add_node("ADD", builder.add_node("TANH", y), x)
        if layer == 30:
            x = builder.add_node("TRANSPOSE", builder.add_node("RESHAPE", x, [1, 12, 81]), perms=(0, 2, 1))
            x = builder.add_node("RESHAPE", x, [1, 9, 9, 12])
    return builder.build()


@pytest.mark.parametrize("op", SINGLE_OPERATORS)
def test_every_operator_shrinks(op):
    random = SeededRandom(op)
    for _ in range(2):
        case = generate_valid_case(
            CaseRequest(op, random.draw_choice(get_type_bindings(op, VERSION)), random, VERSION), op
        )
        if not case.build_graph().main.outputs:
            return
        best, _ = run_search(
            case.build_graph(), lambda each: op in list_operators(each), case.get_input_values(), budget=5
        )
        assert best.max_tensor_size <= (513 if op == "TABLE" else 64)


@pytest.mark.parametrize("pair", [("PAD", "CONV2D"), ("RESHAPE", "TRANSPOSE"), ("TANH", "ADD")])
def test_a_network_reduces_to_the_failing_pair(pair):
    best, verifier = run_search(build_network(), lambda each: find_consumer(each, *pair))
    assert list_operators(best) == list(pair)
    assert all(value.size == 1 for value in best.inputs.values())
    assert sum(verifier.batch_sizes) <= 40


def test_sizes_and_attributes_that_the_failure_needs_are_kept():
    def fails(candidate):
        node = find_consumer(candidate, "CONV2D", "TANH")
        convolutions = [each for each in candidate.nodes if each.op == "CONV2D" and each.attrs["pad"][1]]
        return node and convolutions and candidate.graph.main.tensors[node.inputs[0]].type.shape[3] >= 7

    best, verifier = run_search(build_network(), fails, capacity=2, budget=100)
    convolution, _ = best.nodes
    assert convolution.attrs["pad"] == (0, 1, 0, 0)
    assert best.graph.main.tensors[convolution.inputs[1]].type.shape == (7, 1, 1, 1)
    assert max(verifier.batch_sizes) == 2


def test_the_element_that_triggers_the_failure_is_found():
    builder, values = GraphBuilder(), np.arange(60 * 70, dtype=np.int32).reshape(60, 70)
    builder.add_node("ABS", builder.add_input(parse_type("i32[60,70]"), "x"))
    best, _ = run_search(builder.build(), lambda each: 2999 in each.inputs["x"], {"x": values}, budget=100)
    assert best.inputs["x"][best.inputs["x"] != 0].tolist() == [2999]
    assert best.max_tensor_size <= 64


@pytest.mark.parametrize("pair", [("ABS", "CLZ"), ("COND_IF", "BITWISE_NOT")])
def test_control_flow_is_inlined_unless_the_failure_needs_it(pair):
    builder, type = GraphBuilder(), parse_type("i32[20,30]")
    then_body, else_body = builder.create_body("then"), builder.create_body("else")
    then_body.add_node("CLZ", then_body.add_node("ABS", then_body.add_input(type)))
    else_body.add_node("MAXIMUM", else_body.add_input(type), else_body.add_constant(I32, np.ones(type.shape)))
    bodies = {"then_graph": then_body.build_body(), "else_graph": else_body.build_body()}
    result = builder.add_node(
        "COND_IF", builder.add_input(parse_type("b[1]")), builder.add_input(type), **bodies
    )
    builder.add_node("BITWISE_NOT", result)
    best, _ = run_search(builder.build(), lambda each: find_consumer(each, *pair))
    assert list_operators(best) == list(pair)
    assert best.max_tensor_size == 1
