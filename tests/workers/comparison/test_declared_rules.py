"""`meta.compliance` can tighten the spec's rule, and cannot loosen it."""

import math

import numpy as np
import pytest

from peer.arm_model import ArmModel
from tests.support import build_single_node_graph, values

HUGE_ULP = {"mode": "ULP", "ulp_info": {"ulp": 1e9}}
HUGE_RELATIVE = {"mode": "MAX_RELATIVE", "max_relative_info": {"max": 1e9, "scale": 1, "ulp_bound": 20}}
OFFICIAL_CAST = {"mode": "ULP", "ulp_info": {"ulp": 0.5, "ulp_lower": 1}}

ADD = build_single_node_graph("ADD", values("f32", [1]), values("f32", [1]), out="f32[1]")
IDENTITY = build_single_node_graph("IDENTITY", values("f32", [2]), out="f32[1]")
EXP = build_single_node_graph("EXP", values("f32", [1]), out="f32[1]")
ERF = build_single_node_graph("ERF", values("f16", [0.5]), out="f16[1]")
SUM = build_single_node_graph("REDUCE_SUM", values("f32", [1, 2]), out="f32[1]", axis=0)
PRODUCT = build_single_node_graph("REDUCE_PRODUCT", values("f32", [1, 2]), out="f32[1]", axis=0)
BF16_SUB = build_single_node_graph("SUB", values("bf16", [2]), values("bf16", [2**-9]), out="bf16[1]")
INTEGER_CAST = build_single_node_graph("CAST", values("i16", [4099]), out="f16[1]", input_unsigned=False)
RESIZE = build_single_node_graph(
    "RESIZE",
    values("f32", [[[[2]]]]),
    *(values("s", numbers) for numbers in ([1, 1, 1, 1], [0, 0], [0, 0])),
    out="f32[1,1,1,1]",
    mode="BILINEAR",
)


@pytest.mark.parametrize(
    ("case", "entry", "correct", "wrong"),
    [
        (ADD, HUGE_ULP, 2, 3),
        (ADD, HUGE_RELATIVE, 2, 3),
        (ADD, {"mode": "ULP", "ulp_info": {"ulp": 0, "ulp_lower": 1e9}}, 2, 1),
        (IDENTITY, HUGE_ULP, 2, 3),
        (EXP, HUGE_ULP, math.e, 3),
        (EXP, {"mode": "ABS_ERROR", "abs_error_info": {"base_bound": 1e9}}, math.e, 3),
        (EXP, {"mode": "ABS_ERROR", "abs_error_info": {"max_compare": 1}}, math.e, 3),
        (SUM, {"mode": "FP_SPECIAL"}, 3, 1234),
        (SUM, {"mode": "DOT_PRODUCT", "dot_product_info": {"s": -1, "ksb": 10**9}}, 3, 1234),
        (SUM, HUGE_ULP, 3, 4),
        (PRODUCT, {"mode": "REDUCE_PRODUCT", "reduce_product_info": {"n": 10**8}}, 2, 3),
        (RESIZE, HUGE_RELATIVE, 2, 3),
        # The rules of official 1.0 tests.
        (BF16_SUB, {"mode": "ULP", "ulp_info": {"ulp": 1}}, 2, 2 - 2**-7),
        (INTEGER_CAST, OFFICIAL_CAST, 4100, 4096),
    ],
)
def test_a_looser_rule_does_not_pass_what_the_spec_fails(get_verdict, case, entry, correct, wrong):
    shape = case.outputs[0].shape
    verdict = get_verdict(case, np.full(shape, correct, float), **entry)
    assert (verdict.ok, verdict.message) == (True, None)
    assert not get_verdict(case, np.full(shape, wrong, float), **entry).ok


def test_a_failure_says_that_the_declared_rule_is_looser(get_verdict):
    verdict = get_verdict(ADD, [3], **HUGE_ULP)
    assert verdict.requirement == "0.5 ulp"
    assert "meta.compliance cannot loosen" in verdict.message
    assert "meta.compliance" not in get_verdict(ADD, [3], mode="ULP", ulp_info={"ulp": 0.5}).message


@pytest.mark.parametrize(
    ("case", "entry", "result"),
    [
        (ERF, {"mode": "ULP", "ulp_info": {"ulp": 1}}, math.erf(0.5) + 3 * 2**-11),
        (ERF, {"mode": "EXACT"}, math.erf(0.5) + 2**-11),
        (EXP, {"mode": "ULP", "ulp_info": {"ulp": 1}}, math.e + 3 * 2**-22),
        (SUM, {"mode": "DOT_PRODUCT", "dot_product_info": {"s": -1, "ksb": 1}}, 3 + 2**-21),
        (RESIZE, {"mode": "MAX_RELATIVE", "max_relative_info": {"max": 2, "scale": 0.001}}, 2.005),
    ],
)
def test_a_tighter_rule_applies_as_well(get_verdict, case, entry, result):
    output = np.full(case.outputs[0].shape, result)
    assert get_verdict(case, output).ok
    assert not get_verdict(case, output, **entry).ok


def test_a_declared_rule_does_not_replace_the_table_of_special_values(get_verdict):
    case = build_single_node_graph("TANH", values("f32", [-0.0]), out="f32[1]")
    for entry in ({"mode": "EXACT"}, HUGE_ULP):
        assert get_verdict(case, [0.0], **entry).rule == "special_value"


def test_the_official_rule_admits_only_the_double_rounding_of_arms_int32_to_bf16_cast(get_verdict):
    pytest.importorskip("tosa_tools")
    x = values("i32", [2**30 + 2**22 + 1, 2**30 + 3 * 2**21])
    case = build_single_node_graph("CAST", x, out="bf16[2]", input_unsigned=False)
    (result,) = ArmModel(case.build_graph(), case.get_input_values()).run().outputs.values()
    assert not get_verdict(case, result).ok
    assert get_verdict(case, result, **OFFICIAL_CAST).ok
    assert not get_verdict(case, [2**30, 2**30], **OFFICIAL_CAST).ok
