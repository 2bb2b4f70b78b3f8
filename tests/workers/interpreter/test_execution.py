"""Graphs of several operators, and kernels that run in tiles."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, parse_type, values
from workers.errors import Illegal, Malformed
from workers.graph import Block, Graph, Node, Tensor, Version
from workers.interpreter import execute_graph, execute_plan, validate_graph
from workers.tiling import iter_tile_indices


def execute_nodes(nodes, outputs, type="i32[2]", types=None, **inputs_by_name):
    """Nodes are written "c = ADD a b"."""
    parsed = [Node(op, tuple(inputs), (out,), {}) for out, _, op, *inputs in map(str.split, nodes)]
    names = {*inputs_by_name, *outputs, *(name for node in parsed for name in (*node.inputs, *node.outputs))}
    tensors = {name: Tensor(parse_type((types or {}).get(name, type))) for name in names}
    main = Block("main", tuple(parsed), tensors, tuple(inputs_by_name), tuple(outputs))
    return execute_plan(validate_graph(Graph(Version(1, 0), main, {}), inputs_by_name.__getitem__))


@given(st.permutations(["s = ADD a b", "d = SUB a b", "n = ABS d", "r = ADD s n"]))
def test_operators_may_come_in_any_order(nodes):
    outputs = execute_nodes(nodes, ["r", "d"], a=np.int32([1, 9]), b=np.int32([5, 2])).outputs
    assert {name: value.tolist() for name, value in outputs.items()} == {"r": [10, 18], "d": [-4, 7]}


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (["r = ADD a s", "s = ADD a r"], "cycle"),
        (["r = ABS a", "r = ABS a"], "given a value twice"),
        (["r = ADD a nothing"], 'nothing gives tensor "nothing"'),
        (["s = ABS a"], 'nothing gives tensor "r"'),
    ],
)
def test_a_graph_that_cannot_run_is_malformed(nodes, cause):
    with pytest.raises(Malformed, match=cause):
        execute_nodes(nodes, ["r"], a=np.int32([1, 2]))


def test_tensors_are_freed_after_their_last_use():
    ones = np.ones(2**20, np.int32)
    tracemalloc.start()
    result = execute_nodes(
        [f"t{i + 1} = BITWISE_NOT t{i}" for i in range(30)], ["t30"], f"i32[{ones.size}]", t0=ones
    ).outputs["t30"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(result, ones)
    assert peak < 5 * ones.nbytes


def test_only_what_follows_an_inexact_operator_is_inexact():
    reference = execute_nodes(
        ["e = EXP a", "r = IDENTITY e", "i = IDENTITY a"], ["r", "i"], "f32[1]", a=np.float32([1])
    )
    assert reference.inexact_outputs == {"r"}


def test_a_rule_on_a_computed_operand_waits_for_its_value():
    nodes, types = ["z = IDENTITY given", "r = NEGATE a z z"], {"z": "i32[1]", "given": "i32[1]"}
    assert (
        execute_nodes(nodes, ["r"], types=types, a=np.int32([1, 2]), given=np.int32([0])).outputs["r"][1]
        == -2
    )
    with pytest.raises(Illegal, match="input_zero_point_not_zero"):
        execute_nodes(nodes, ["r"], types=types, a=np.int32([1, 2]), given=np.int32([3]))


ZERO = values("i8", [0])


@pytest.mark.parametrize(
    ("case", "rules"),
    [
        (build_single_node_graph("ADD", "i32[2]", out="i32[2]"), {"wrong_input_list"}),
        (build_single_node_graph("ABS", "i32[2]", out=["i32[2]", "i32[2]"]), {"wrong_output_list"}),
        (build_single_node_graph("ABS", "b[2]", out="i32[2]"), {"wrong_input_type"}),
        (build_single_node_graph("ABS", "i32[2]", out="f32[2]"), {"wrong_output_type"}),
        (build_single_node_graph("GATHER", "i8[2,2]", "i32[2,2]", out="i8[2,2,1]"), {"wrong_rank"}),
        (
            build_single_node_graph("NEGATE", "i8[2]", values("i8", [0, 0]), ZERO, out="i8[2]"),
            {"wrong_operand_shape"},
        ),
        (build_single_node_graph("ABS", "i32[0]", out="i32[0]"), {"dimension_smaller_one"}),
        (build_single_node_graph("ABS", f"i32[{2**29}]", out=f"i32[{2**29}]"), {"tensor_larger_than_level"}),
        (build_single_node_graph("ABS", f"i32[{2**29 - 1}]", out=f"i32[{2**29 - 1}]"), set()),
        (
            build_single_node_graph("CONCAT", *["i8[1]"] * 65, out="i8[65]", axis=0),
            {"list_longer_than_level"},
        ),
        (build_single_node_graph("CONCAT", *["i8[1]"] * 64, out="i8[64]", axis=0), set()),
    ],
)
def test_rules_that_follow_from_the_declaration(case, rules):
    assert get_violated_rules(case) == rules


@pytest.mark.parametrize(("depth", "is_legal"), [(6, True), (7, False)])
def test_level_8k_nests_six_deep(depth, is_legal):
    tensors = {"c": Tensor(parse_type("b[]")), "r": Tensor(parse_type("b[]"))}

    def block(level):
        attrs = dict.fromkeys(("then_graph", "else_graph"), str(level + 1))
        node = (
            Node("COND_IF", ("c", "c"), ("r",), attrs)
            if level < depth
            else Node("IDENTITY", ("c",), ("r",), {})
        )
        return Block(str(level), (node,), tensors, ("c",), ("r",))

    graph = Graph(Version(1, 0), block(0), {str(level): block(level) for level in range(1, depth + 1)})
    inputs = {"c": np.array(True)}
    if is_legal:
        assert execute_graph(graph, inputs)["r"]
    else:
        with pytest.raises(Illegal, match="nesting_too_deep"):
            validate_graph(graph, inputs.__getitem__)


@given(st.lists(st.integers(1, 9), max_size=5), st.integers(1, 200))
def test_tiles_cover_a_shape_once_within_their_size(shape, elements):
    seen = np.zeros(shape, int)
    for index in iter_tile_indices(tuple(shape), elements):
        assert seen[(*index, ...)].size <= elements
        seen[(*index, ...)] += 1
    assert (seen == 1).all()


@pytest.mark.parametrize("other", [(3, 300, 500), (1, 300, 1), (3, 1, 500), (1, 1, 1)])
def test_broadcasting_holds_across_tiles(other):
    random = np.random.default_rng(0)
    a, b = (random.integers(-999, 999, shape, np.int32) for shape in ((3, 300, 500), other))
    assert np.array_equal(evaluate_graph(build_single_node_graph("SUB", a, b, out="i32[3,300,500]")), a - b)
