import math

import numpy as np
import pytest

from tests.support import build_single_node_graph, values

NAN, INF = math.nan, math.inf
F16_ULP = 2.0**-10  # between 1 and 2


def build_add(type, a, b, **settings):
    return build_single_node_graph(
        "ADD", values(type, a), values(type, b), out=f"{type}[{len(a)}]", **settings
    )


def build_unary(op, type, x, out=None, **settings):
    return build_single_node_graph(op, values(type, x), out=f"{out or type}[{len(x)}]", **settings)


@pytest.mark.parametrize(
    ("a", "b", "result", "ok"),
    [
        (1, F16_ULP / 2, 1, True),  # a tie may go either way
        (1, F16_ULP / 2, 1 + F16_ULP, True),
        (1, F16_ULP * 0.75, 1, False),  # truncated
        (1, 0, 1 - F16_ULP / 2, True),  # the ulp is that of the reference, not of the value
        (1, 0, 1 - F16_ULP, False),
        (65504, 1, INF, True),  # the interval reaches past the largest number
        (65504, 1, 65504, True),
        (65504, 17, 65504, False),
        (65472, 0, INF, False),
        (-65504, -65504, INF, False),
        (-65504, -65504, -INF, True),
        (INF, 1, 65504, False),
        (INF, -INF, NAN, True),
        (INF, -INF, 0, False),
        (1, 1, NAN, False),
        (1, -1, -0.0, True),
        (1, -1, 2.0**-24, False),
        (1.5 * 2.0**-14, -(2.0**-14), 0, True),  # a flushed result
        (1.5 * 2.0**-14, -(2.0**-14), 2.0**-16, False),
        (2.0**-13, 0, 0, False),
    ],
)
def test_half_an_ulp(get_verdict, a, b, result, ok):
    assert get_verdict(build_add("f16", [a], [b]), [result]).ok == ok


def test_a_failure_names_output_count_first_and_worst(get_verdict):
    ones = np.ones((3, 40_000), np.float32)
    result = ones + ones
    result[1, 5] += 2.0**-22
    result[2, 39_999] = 3
    verdict = get_verdict(build_single_node_graph("ADD", ones, ones, out="f32[3,40000]"), result)
    assert (verdict.rule, verdict.mismatches, verdict.worst_index) == ("ulp", 2, (2, 39_999))
    assert verdict.message == (
        'output "result-0": 2 of 120000 values exceed 0.5 ulp; '
        "first at [1,5]: got 2.00000024, reference 2, allowed error 1.19e-07; "
        "worst at [2,39999]: got 3, reference 2, allowed error 1.19e-07"
    )
    assert [element.index for element in verdict.worst] == [(2, 39_999), (1, 5)]
    assert verdict.error_share == 2.0**23


def test_a_pass_reports_the_share_of_the_allowed_error(get_verdict):
    verdict = get_verdict(build_add("f16", [1, 1, NAN], [0, F16_ULP / 8, 0]), [1, 1, NAN])
    assert (verdict.ok, verdict.error_share, verdict.exact, verdict.message) == (True, 0.25, False, None)
    assert verdict.worst[0].index == (1,)


def test_scalars_are_compared(get_verdict):
    case = build_single_node_graph("ADD", values("f32", 1), values("f32", 2), out="f32[]")
    assert get_verdict(case, 3).ok
    assert get_verdict(case, 4).worst_index == ()


@pytest.mark.parametrize(("steps", "ok"), [(-1, False), (0, True), (1, False)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_cast_may_round_toward_zero_but_not_away(get_verdict, sign, steps, ok):
    case = build_unary("CAST", "f32", [sign * (1.5 + F16_ULP / 4)], out="f16")
    assert get_verdict(case, [sign * (1.5 + steps * F16_ULP)]).ok == ok
    assert get_verdict(build_unary("CAST", "f32", [sign * (1.5 + F16_ULP * 0.9)], out="f16"), [sign * 1.5]).ok


@pytest.mark.parametrize(("x", "result", "ok"), [(1000, NAN, True), (1000, 448, False), (100, NAN, False)])
def test_a_type_without_infinity_overflows_to_nan(get_verdict, x, result, ok):
    assert get_verdict(build_unary("CAST", "f32", [x], out="f8e4m3"), [result]).ok == ok


@pytest.mark.parametrize(("type", "ok"), [("f16", True), ("f8e5m2", False)])
def test_only_wide_types_may_flush(get_verdict, type, ok):
    assert get_verdict(build_unary("IDENTITY", type, [2.0**-16]), [0]).ok == ok


def test_exact_floats_match_any_nan_and_either_zero(get_verdict):
    case = build_unary("IDENTITY", "f32", [NAN, 0, 1])
    other_nan = np.array([0xFFC00001, 0x80000000, 0x3F800000], np.uint32).view(np.float32)
    verdict = get_verdict(case, other_nan)
    assert (verdict.ok, verdict.exact, verdict.error_share) == (True, True, 0)
    assert get_verdict(case, [0, 0, 1]).worst_index == (0,)
    assert get_verdict(case, [NAN, 0, 1 + 2.0**-23]).worst_index == (2,)


def test_int64_is_compared_beyond_the_digits_of_float64(get_verdict):
    verdict = get_verdict(build_add("i64", [2**62, 0], [0, 0], version=(1, 1)), [2**62 + 1, 0])
    assert not verdict.ok
    assert f"got {2**62 + 1}, reference {2**62}" in verdict.message


@pytest.mark.parametrize(("ulps", "ok"), [(13, True), (14, False)])
def test_exp_is_allowed_three_plus_twice_its_input(get_verdict, ulps, ok):
    # 5 * e = 13.6 units of 2^-23, and an ulp at e is two of them.
    result = float(np.float32(math.e)) + math.ceil(ulps / 2 + 0.1 * (not ok)) * 2.0**-22
    assert get_verdict(build_unary("EXP", "f32", [1]), [result]).ok == ok


@pytest.mark.parametrize(
    ("op", "x", "result"),
    [("LOG", 0, -INF), ("LOG", INF, INF), ("EXP", INF, INF), ("TANH", -INF, -1), ("SIGMOID", INF, 1)],
)
def test_an_infinite_bound_does_not_override_the_table_of_special_values(get_verdict, op, x, result):
    assert get_verdict(build_unary(op, "f32", [x]), [result]).ok
    assert not get_verdict(build_unary(op, "f32", [x]), [NAN]).ok
    assert not get_verdict(build_unary(op, "f32", [x]), [0.5]).ok


def test_inputs_may_be_flushed_all_or_not_at_all(get_verdict):
    case = build_unary("CEIL", "f16", [2.0**-20, 2.0**-21, 0.5])
    assert get_verdict(case, [1, 1, 1]).message is None
    flushed = get_verdict(case, [0, 0, 1])
    assert flushed.ok
    assert "FP16 subnormal inputs are flushed" in flushed.message
    assert not get_verdict(case, [0, 1, 1]).ok
    assert not get_verdict(case, [0, 0, 0]).ok


def test_a_comparison_may_flush_its_inputs(get_verdict):
    case = build_single_node_graph("GREATER", values("f32", [1e-40, 1]), values("f32", [0, 0]), out="b[2]")
    assert get_verdict(case, [0, 1]).ok
    assert not get_verdict(case, [0, 0]).ok


def test_an_implementation_that_writes_subnormals_does_not_flush(get_verdict):
    tiny = 2.0**-20
    case = build_add("f16", [tiny, 1.5 * 2.0**-14], [2.0**-14, -(2.0**-14)])
    assert get_verdict(case, [2.0**-14, 0]).ok
    assert not get_verdict(case, [2.0**-14, 2.0**-15]).ok


@pytest.mark.parametrize(("version", "ok"), [((0, 80, 1), True), ((1, 0), False)])
def test_before_1_0_an_underflow_may_give_any_subnormal(get_verdict, version, ok):
    case = build_add("f16", [1.5 * 2.0**-14], [-(2.0**-14)], version=version)
    assert get_verdict(case, [2.0**-16]).ok == ok


@pytest.mark.parametrize(("version", "ok"), [((1, 0), False), ((1, 1), True)])
def test_from_1_1_a_partial_product_may_overflow(get_verdict, version, ok):
    case = build_unary("REDUCE_PRODUCT", "f16", [1024, 1024, 2.0**-10], axis=0, version=version)
    case.change_output(shape=[1])
    assert get_verdict(case, [1024]).ok
    assert get_verdict(case, [INF]).ok == ok
    assert not get_verdict(case, [-INF]).ok
    assert not get_verdict(case, [1030]).ok


@pytest.mark.parametrize(
    ("unsigned", "x", "allowed"),
    [(False, 5, {2, 3}), (False, 4, {2}), (False, 1000, {127}), (True, 401, {200, 201}), (True, -9, {0})],
)
def test_inexact_rescale_takes_either_neighbour_of_a_tie_and_clips(get_verdict, unsigned, x, allowed):
    operands = [
        values(*pair) for pair in (("i16", [x]), ("i32", [2**30]), ("i8", [31]), ("i16", [0]), ("i8", [0]))
    ]
    flags = {"scale32": True, "per_channel": False, "input_unsigned": False, "output_unsigned": unsigned}
    case = build_single_node_graph("RESCALE", *operands, out="i8[1]", rounding_mode="INEXACT_ROUND", **flags)
    candidates = {(min(allowed) + step) % 256 for step in range(-2, 4)}
    assert {number for number in candidates if get_verdict(case, [number]).ok} == allowed
