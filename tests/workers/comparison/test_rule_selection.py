import math
from dataclasses import replace

import numpy as np
import pytest

from tests.support import build_single_node_graph, parse_type, values
from workers import error_bounds as rules
from workers.builder.single_node import SingleNodeGraph
from workers.comparison.check import Output
from workers.comparison.compliance import parse_declared_rule
from workers.comparison.graph import compare_outputs
from workers.dtypes import F32
from workers.errors import Malformed, Unsupported
from workers.graph import Block, Graph, Node, Tensor, Version
from workers.interpreter import validate_graph
from workers.job import Tolerance

F16_ULP = 2.0**-10
ADD = build_single_node_graph("ADD", values("f16", [1]), values("f16", [0.5]), out="f16[1]")


class Chain(SingleNodeGraph):
    """The operators in a row, each on the result of the one before."""

    def build_graph(self):
        names = ["input-0", *(f"result-{i}" for i in range(len(self.op)))]
        nodes = tuple(Node(op, (names[i],), (names[i + 1],), {}) for i, op in enumerate(self.op))
        tensors = dict.fromkeys(names, Tensor(self.inputs[0].type))
        outputs = tuple(names[-len(self.outputs) :])
        return Graph(self.version, Block("main", nodes, tensors, ("input-0",), outputs), {})


class Fork(Chain):
    """The operators side by side, each on the input."""

    def build_graph(self):
        graph = super().build_graph()
        nodes = tuple(replace(node, inputs=("input-0",)) for node in graph.main.nodes)
        return replace(graph, main=replace(graph.main, nodes=nodes))


def chain(*ops, x, outputs=1, type="f32", kind=Chain):
    return kind(ops, [values(type, [x])], [parse_type(f"{type}[1]")] * outputs)


@pytest.mark.parametrize(
    ("entry", "rule"),
    [
        ({"mode": "DOT_PRODUCT", "dot_product_info": {"s": 3, "ks": 10}}, rules.DotProduct(10, 10, 4, 3)),
        ({"mode": "DOT_PRODUCT", "dot_product_info": {"s": -1, "ksb": 10}}, rules.DotProduct(10, 20, 16, -1)),
        ({"mode": "RELATIVE", "relative_info": {"max": 2, "scale": 0.5}}, rules.MaxRelative(2, 0.5)),
        (
            {"mode": "MAX_RELATIVE", "max_relative_info": {"max": 2**128, "scale": 0.5, "ulp_bound": 20}},
            rules.MaxRelative(2.0**128, 0.5, 20),
        ),
        ({"mode": "ABS_ERROR", "abs_error_info": {"lower_bound": 0.5}}, rules.AbsError(0.5)),
    ],
)
def test_spellings_of_each_version(entry, rule):
    assert parse_declared_rule({"out": entry}, Output("out", F32, np.zeros(1)), None).rule == rule


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("ULP", "Expected `object`"),
        ({"data_type": "FP16"}, "mode"),
        ({"mode": "EXACT", "data_type": "FP32"}, "declares FP16"),
        ({"mode": "EXACT", "shape": [2]}, "declares FP16 of shape"),
        ({"mode": "ULP"}, "needs `ulp_info`"),
        ({"mode": "ULP", "ulp_info": {"ulp": "1"}}, "ulp_info.ulp"),
        ({"mode": "ULP", "ulp_info": {"ulp": -1}}, "ulp_info.ulp"),
        ({"mode": "ULP", "ulp_info": {"ulp": math.inf}}, "ulp_info.ulp"),
        ({"mode": "ULP", "ulp_info": {"ulp": math.nan}}, "ulp_info.ulp"),
        ({"mode": "ULP", "ulp_info": {"ulp": 1, "ulp_lowr": 0}}, "ulp_lowr"),
        ({"mode": "DOT_PRODUCT", "dot_product_info": {"s": 0}}, "ksb"),
        ({"mode": "DOT_PRODUCT", "dot_product_info": {"s": 6, "ksb": 1}}, "dot_product_info.s"),
    ],
)
def test_a_malformed_rule_names_its_cause(get_verdict, entry, cause):
    with pytest.raises(Malformed, match=f'meta.compliance of "result-0".*{cause}'):
        get_verdict(ADD, [1.5], compliance={"result-0": entry})


def test_an_unknown_mode_is_unsupported(get_verdict):
    with pytest.raises(Unsupported, match="ROUGHLY"):
        get_verdict(ADD, [1.5], mode="ROUGHLY")


def test_a_rule_for_a_tensor_that_is_no_output_is_malformed(get_verdict):
    with pytest.raises(Malformed, match="result-7"):
        get_verdict(ADD, [1.5], compliance={"result-7": {"mode": "EXACT"}})


@pytest.mark.parametrize("mode", ["FP_SPECIAL", "ABS_ERROR", "PRECOMPUTED"])
def test_a_mode_that_does_not_suit_the_operator_is_replaced_by_the_spec(get_verdict, mode):
    assert not get_verdict(ADD, [1.5 + F16_ULP], mode=mode).ok
    assert f"mode {mode} of meta.compliance does not suit" in get_verdict(ADD, [1.5], mode=mode).message


def test_integers_stay_exact_under_a_float_mode(get_verdict):
    case = build_single_node_graph("ABS", values("i32", [2**30]), out="i32[1]")
    assert not get_verdict(case, [2**30 + 1], mode="ULP", ulp_info={"ulp": 5}).ok


def test_inexact_operators_in_a_row_use_intervals_unless_a_tolerance_is_set(get_verdict):
    case = chain("EXP", "LOG", x=2)
    assert get_verdict(case, [2.0000002]).ok
    verdict = get_verdict(case, [2.001])
    assert (verdict.ok, verdict.rule, verdict.is_suspect) == (False, "interval", False)
    verdict = get_verdict(case, [2.001], tolerance=Tolerance())
    assert (verdict.ok, verdict.rule, verdict.exact) == (True, "tolerance", False)
    assert "the spec gives no bound" in verdict.message
    assert "1e-05 + 0.001 * |reference|" in verdict.message
    assert not get_verdict(case, [2.003], tolerance=Tolerance()).ok
    assert not get_verdict(case, [2.001], tolerance=Tolerance(relative=1e-4)).ok


def test_an_infinite_reference_gets_no_tolerance(get_verdict):
    assert get_verdict(chain("EXP", "EXP", x=20), [math.inf], tolerance=Tolerance()).ok
    assert not get_verdict(chain("EXP", "EXP", x=20), [1], tolerance=Tolerance()).ok


def test_exact_operators_in_a_row_stay_exact(get_verdict):
    assert get_verdict(chain("ABS", "IDENTITY", x=-2), [2]).exact
    assert not get_verdict(chain("ABS", "IDENTITY", x=-2), [2.000001]).ok


def test_an_operator_after_exact_ones_keeps_its_rule(get_verdict):
    case = chain("ABS", "IDENTITY", "RECIPROCAL", x=-4)
    assert (get_verdict(case, [0.25]).ok, get_verdict(case, [0.25]).requirement) == (True, "1 ulp")
    assert not get_verdict(case, [0.250001]).ok


def test_every_output_is_compared_by_its_own_rule(get_verdict):
    case = chain("ABS", "EXP", x=-1, outputs=2)
    assert get_verdict(case, [1], [math.e]).ok
    assert not get_verdict(case, [1], [2.718]).ok
    assert get_verdict(case, [1.0001], [math.e]).message.startswith('ABS "result-0"')
    assert get_verdict(case, [1], [3]).message.startswith('EXP "result-1"')
    assert get_verdict(case, [2], [3]).mismatches == 2


def test_independent_outputs_keep_the_bounds_of_their_operators(get_verdict):
    case = chain("TANH", "EXP", x=1, outputs=2, kind=Fork)
    verdict = get_verdict(case, [math.tanh(1)], [math.e])
    assert (verdict.ok, verdict.rule, verdict.message) == (True, "abs_error", None)
    assert get_verdict(case, [0.7616], [math.e]).message.startswith('TANH "result-0"')
    assert get_verdict(case, [math.tanh(1)], [2.7183]).message.startswith('EXP "result-1"')


def test_an_output_keeps_its_bound_although_an_operator_follows_it(get_verdict):
    case = chain("EXP", "LOG", x=1, outputs=2)
    assert get_verdict(case, [math.e], [1]).ok
    assert not get_verdict(case, [math.e], [1.0005]).ok
    assert get_verdict(case, [math.e], [1.0005], tolerance=Tolerance()).ok
    assert not get_verdict(case, [2.7183], [1], tolerance=Tolerance()).ok


@pytest.mark.parametrize(("ulps", "ok"), [(4, True), (5, False)])
def test_the_tolerance_of_16_bit_floats_counts_ulps(get_verdict, ulps, ok):
    case, result = chain("RECIPROCAL", "RECIPROCAL", x=1, type="bf16"), [1 + ulps * 2.0**-7]
    assert get_verdict(case, result, tolerance=Tolerance()).ok == ok
    assert "+ 4 ulp" in get_verdict(case, result, tolerance=Tolerance()).message
    assert not get_verdict(case, result, tolerance=Tolerance(ulp=0)).ok


def test_both_outputs_of_one_operator_are_compared(get_verdict):
    case = build_single_node_graph(
        "RFFT2D", np.float32([[[1, 2]]]), out=["f32[1,1,2]"] * 2, local_bound=False
    )
    assert get_verdict(case, [[[3, -1]]], [[[0, 0]]]).ok
    assert get_verdict(case, [[[3, -1]]], [[[0, 1]]]).message.startswith('output "result-1"')


@pytest.mark.parametrize(("condition", "result"), [(True, 1.5), (False, 0.5)])
def test_a_branch_of_one_operator_is_compared_by_that_operator(get_verdict, condition, result):
    tensors = dict.fromkeys("abc", Tensor(parse_type("f16[1]")))
    operands = values("b", [condition]), values("f16", [1]), values("f16", [0.5])
    case = build_single_node_graph("COND_IF", *operands, out="f16[1]", then_graph="ADD", else_graph="SUB")
    for op in ("ADD", "SUB"):
        case.bodies[op] = Block(op, (Node(op, ("a", "b"), ("c",), {}),), tensors, ("a", "b"), ("c",))
    assert get_verdict(case, [result]).requirement == "0.5 ulp"
    assert get_verdict(case, [result]).ok
    assert not get_verdict(case, [result + F16_ULP]).ok


def test_a_graph_without_outputs_cannot_pass():
    graph = ADD.build_graph()
    graph = Graph(Version(1, 0), replace(graph.main, outputs=()), {})
    plan = validate_graph(graph, ADD.read_input)
    with pytest.raises(Malformed, match="no outputs"):
        compare_outputs(plan, {}, {}, Tolerance())
