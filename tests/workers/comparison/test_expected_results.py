import math

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    create_plan,
    evaluate_graph,
    parse_type,
    values,
)
from workers.comparison.expected_results import compare_expected_result, compare_expected_results
from workers.dtypes import F16, F32
from workers.errors import Malformed
from workers.formats.loaded_test import LoadedTest
from workers.graph import Version
from workers.interpreter import execute_plan

OLD = Version(0, 60)


def compare_results(case, **expected):
    test = LoadedTest("test", case.build_graph(), {}, {}, {}, {}, case.read_input)
    return compare_expected_results(
        test,
        create_plan(case),
        execute_plan(create_plan(case)),
        {f"result-{key[1:]}": np.array(each) for key, each in expected.items()},
    ).summary


@pytest.mark.parametrize("version", [OLD, (1, 0)])
def test_integers_are_not_wrapped(version):
    case = build_single_node_graph("IDENTITY", values("i8", [1, -56]), out="i8[2]", version=version)
    assert compare_results(case, r0=[1, -56]).ok
    assert compare_results(case, r0=[1, -56]).exact
    assert "[1]: got 200, reference -56" in compare_results(case, r0=[1, 200]).message


@pytest.mark.parametrize(
    ("type", "reference", "expected", "ok"),
    [
        ("f32", 0, 0.00099, True),
        ("f32", 0, 0.00101, False),
        ("f32", 1000, 1000.0109, True),
        ("f32", 1000, 1000.0112, False),
        ("bf16", 128, 130, True),
        ("bf16", 128, 131, False),
        ("f16", 1024, 1026, True),
        ("f16", 1024, 1027, False),
        ("f32", math.nan, math.nan, True),
        ("f32", math.nan, 0, False),
        ("f32", 0, math.nan, False),
        ("f32", math.inf, math.inf, True),
        ("f32", math.inf, 3e38, False),
        ("f32", math.inf, -math.inf, False),
    ],
)
def test_old_floats_have_the_tolerance_of_their_checker(type, reference, expected, ok):
    reference_value, expected_value = (values(type, [number]).value for number in (reference, expected))
    assert (
        compare_expected_result("out", parse_type(f"{type}[1]"), reference_value, expected_value, OLD).ok
        == ok
    )


@pytest.mark.parametrize(("acc_type", "error", "ok"), [(F16, 2, True), (F16, 4, False), (F32, 2, False)])
def test_an_fp16_accumulator_may_lose_more(acc_type, error, ok):
    # The terms' magnitudes sum to 1000, so (4 + 1) * 2^-11 of it is 2.4.
    x, zero = values("f16", np.reshape([1000, -1000, 1000, -1000], (1, 2, 2, 1))), values("f16", [0])
    window = {"kernel": (2, 2), "stride": (1, 1), "pad": (0, 0, 0, 0), "acc_type": acc_type}
    case = build_single_node_graph("AVG_POOL2D", x, zero, zero, out="f16[1,1,1,1]", version=OLD, **window)
    assert compare_results(case, r0=np.full((1, 1, 1, 1), error, np.float16)).ok == ok


def test_a_bilinear_resize_in_bf16_arithmetic_passes():
    x = values("bf16", np.random.default_rng(0).uniform(-2, 2, (1, 2, 2, 500)))
    shapes = values("s", [7, 1, 7, 1]), values("s", [0, 0]), values("s", [0, 0])
    case = build_single_node_graph("RESIZE", x, *shapes, out="bf16[1,8,8,500]", version=OLD, mode="BILINEAR")
    far = values("bf16", np.arange(8) / 7).value
    weights = (1 - far).astype(far.dtype), far
    expected = sum(
        x.value[0, row, column] * weights[row][:, None, None] * weights[column][:, None]
        for row in (0, 1)
        for column in (0, 1)
    )[None]
    assert expected.dtype == far.dtype
    assert compare_results(case, r0=expected).ok
    assert not compare_expected_result("out", case.outputs[0], evaluate_graph(case), expected, OLD).ok
    assert not compare_results(case, r0=expected.astype(np.float32) + 0.125).ok


def test_an_expected_result_of_1_0_must_meet_the_spec():
    case = build_single_node_graph("ADD", values("f32", [1]), values("f32", [0.5]), out="f32[1]")
    assert compare_results(case, r0=np.float32([1.5])).ok
    assert compare_results(case, r0=np.float32([1.5001])).rule == "ulp"
    assert not compare_results(case, r0=np.float32([1.5001])).ok


def test_an_output_without_an_expected_result_is_malformed():
    with pytest.raises(Malformed, match="result-0"):
        compare_results(build_single_node_graph("IDENTITY", values("i8", [1]), out="i8[1]"), r1=[1])
