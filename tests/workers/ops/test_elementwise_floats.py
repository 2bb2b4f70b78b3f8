"""Float operators against the spec's tables of special values, its bounds, and Python's math."""

import math

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    evaluate_graph,
    get_violated_rules,
    prepare_execution,
    values,
)
from workers.error_bounds import AbsError, Ulp
from workers.errors import Unpredictable

INF, NAN = math.inf, math.nan
TYPES = ["f16", "bf16", "f32"]


def format_numbers(numbers):
    """As text, NaN equals NaN and the zeros differ."""
    return [repr(float(number)) for number in numbers]


def apply_operator(op, name, *lists, out=None, parameters=(), **attrs):
    operands = [values(name, numbers) for numbers in lists]
    return format_numbers(
        evaluate_graph(
            build_single_node_graph(
                op, *operands, *parameters, out=f"{out or name}[{len(lists[0])}]", **attrs
            )
        )
    )


def get_first_tile(case):
    return next(prepare_execution(case).iter_tiles())


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("ABS", [INF, INF, 0.0, 0.0]),
        ("CEIL", [-INF, INF, -0.0, 0.0]),
        ("COS", [NAN, NAN, 1, 1]),
        ("ERF", [-1, 1, -0.0, 0.0]),
        ("EXP", [0.0, INF, 1, 1]),
        ("FLOOR", [-INF, INF, -0.0, 0.0]),
        ("LOG", [NAN, INF, -INF, -INF]),
        ("NEGATE", [INF, -INF, 0.0, -0.0]),
        ("RECIPROCAL", [-0.0, 0.0, -INF, INF]),
        ("RSQRT", [NAN, 0.0, -INF, INF]),
        ("SIGMOID", [0.0, 1, 0.5, 0.5]),
        ("SIN", [NAN, NAN, -0.0, 0.0]),
        ("TANH", [-1, 1, -0.0, 0.0]),
    ],
)
def test_special_values(op, expected, name):
    parameters = [values(name, [0])] * 2 if op == "NEGATE" else ()
    assert apply_operator(op, name, [-INF, INF, -0.0, 0.0, NAN], parameters=parameters) == format_numbers(
        [*expected, NAN]
    )


@pytest.mark.parametrize(
    ("op", "function", "largest", "absolute"),
    [
        ("ERF", math.erf, 7, 0),
        ("TANH", math.tanh, 3e38, 0),
        ("SIN", math.sin, 2**24 - 1, 0),
        ("SIN", math.sin, 3e38, 0),
        ("COS", math.cos, 2**24 - 1, 0),
        ("COS", math.cos, 3e38, 1e-15),
    ],
)
def test_custom_approximations_have_float64_accuracy(op, function, largest, absolute):
    magnitudes = np.r_[
        np.geomspace(1e-44, largest, 5000),
        np.linspace(0, 7, 9001),
        np.r_[:999, 999 : 10**7 : 9973] * math.pi / 2,
    ]
    x = np.r_[magnitudes, -magnitudes].astype(np.float32)
    reference = get_first_tile(build_single_node_graph(op, x, out=f"f32[{x.size}]")).reference
    np.testing.assert_allclose(reference, [*map(function, x.tolist())], rtol=1e-13, atol=absolute)


@pytest.mark.parametrize(("op", "function"), [("SIN", math.sin), ("COS", math.cos), ("TANH", math.tanh)])
@pytest.mark.parametrize("number", [-0.0, 0.0, 2.5])
def test_custom_approximations_take_rank_0_and_keep_the_sign_of_a_zero(op, function, number):
    result = evaluate_graph(build_single_node_graph(op, values("f32", number), out="f32[]"))
    assert format_numbers([result]) == format_numbers([np.float32(function(number))])


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_a_large_16_bit_tensor_gives_the_same_function(name):
    x = values(name, np.linspace(-5, 5, 70000))
    (result,) = prepare_execution(build_single_node_graph("TANH", x, out=f"{name}[70000]")).compute_results()
    np.testing.assert_allclose(result, [*map(math.tanh, x.value.astype(float).tolist())], rtol=1e-14)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("op", "nan_mode", "expected"),
    [
        ("MAXIMUM", "PROPAGATE", [NAN, NAN, NAN, 2, -0.0, 0.0]),
        ("MAXIMUM", "IGNORE", [1, -INF, NAN, 2, -0.0, 0.0]),
        ("MINIMUM", "PROPAGATE", [NAN, NAN, NAN, -3, 0.0, -0.0]),
        ("MINIMUM", "IGNORE", [1, -INF, NAN, -3, 0.0, -0.0]),
    ],
)
def test_extremes_by_nan_mode(op, nan_mode, expected, name):
    a, b = [NAN, -INF, NAN, -3, -0.0, 0.0], [1, NAN, NAN, 2, 0.0, -0.0]
    assert apply_operator(op, name, a, b, nan_mode=nan_mode) == format_numbers(expected)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(("nan_mode", "for_nan"), [("PROPAGATE", NAN), ("IGNORE", -1)])
def test_clamp_by_nan_mode(nan_mode, for_nan, name):
    result = apply_operator(
        "CLAMP", name, [NAN, -INF, INF, 0.5, -0.0], min_val=-1.0, max_val=6.0, nan_mode=nan_mode
    )
    assert result == format_numbers([for_nan, -1, 6, 0.5, -0.0])


def test_a_nan_bound_is_an_error_from_1_0_and_unpredictable_before():
    attrs = {"out": "f32[2]", "min_val": NAN, "max_val": 1.0, "nan_mode": "PROPAGATE"}
    assert get_violated_rules(build_single_node_graph("CLAMP", "f32[2]", **attrs)) == {"bound_is_nan"}
    with pytest.raises(Unpredictable):
        evaluate_graph(build_single_node_graph("CLAMP", "f32[2]", version=(0, 80), **attrs))


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("op", "expected"),
    [("EQUAL", [0, 0, 1, 1, 0]), ("GREATER", [0, 0, 0, 0, 1]), ("GREATER_EQUAL", [0, 0, 1, 1, 1])],
)
def test_comparisons(op, expected, name):
    assert apply_operator(
        op, name, [NAN, 1, -0.0, INF, -1], [NAN, NAN, 0.0, INF, -2], out="b"
    ) == format_numbers(expected)


def test_sums_round_once_to_even():
    assert apply_operator("ADD", "bf16", [256, 258, INF], [1, 1, -INF]) == format_numbers([256, 260, NAN])
    assert apply_operator("SUB", "f16", [2048, 65504], [-1, -16]) == format_numbers([2048, INF])


@pytest.mark.parametrize(
    ("base", "exponent", "rule"),
    [
        (-2, 2, "pow_negative_base"),
        (0, 0, "pow_zero_base"),
        (0, -1, "pow_zero_base"),
        (INF, 1, "pow_operand_not_finite"),
        (1, NAN, "pow_operand_not_finite"),
    ],
)
def test_pow_outside_its_domain_is_unpredictable(base, exponent, rule):
    with pytest.raises(Unpredictable) as raised:
        apply_operator("POW", "f32", [1, base], [1, exponent])
    assert raised.value.rule == rule


def test_pow_at_its_domain_boundary_and_before_1_0():
    assert apply_operator("POW", "f32", [0, 5, 4], [2, 0, -0.5]) == format_numbers([0, 1, 0.5])
    assert apply_operator("POW", "f32", [-2, -2], [2, 0.5], version=(0, 80)) == format_numbers([4, NAN])


def test_pow_bound_is_the_specs():
    x, y, ulp = 3.0, -2.5, 2.0**-10
    mul_error = ulp * 5.5 * abs(y * math.log(x))
    exp_error = ulp * x**y * (1 + 2 * abs(y * math.log(x) + mul_error))
    tile = get_first_tile(
        build_single_node_graph("POW", values("f16", [x, 0, 7]), values("f16", [y, 1, 0]), out="f16[3]")
    )
    assert tile.bound.tolist() == pytest.approx([x**y * math.expm1(mul_error) + exp_error, 0, 0], rel=1e-12)


@pytest.mark.parametrize(
    ("op", "name", "version", "bounds_value"),
    [
        ("EXP", "f32", (1, 0), 3 + 2 * 1.5),
        ("EXP", "f16", (1, 0), 1 + 2 * 1.5),
        ("EXP", "f32", (0, 80, 1), 1 + 1.5),
        ("LOG", "f32", (1, 0), 5),
        ("SIGMOID", "bf16", (1, 0), 2 * (1 + 1.5)),
        ("TANH", "f32", (1, 0), 4 * (3 + 2 * 1.5)),
        ("TANH", "f32", (0, 80, 1), 4 * (1 + 1.5)),
    ],
)
def test_bounds_values(op, name, version, bounds_value):
    case = build_single_node_graph(op, values(name, [-1.5]), out=f"{name}[1]", version=version)
    rule = prepare_execution(case).get_precision()
    assert isinstance(rule, AbsError)
    assert (get_first_tile(case).bound + rule.base_bound).item() == bounds_value


@pytest.mark.parametrize(("version", "ulp"), [((1, 0), 0.5), ((1, 1), 1.0)])
def test_bf16_sums_may_be_truncated_only_from_1_1(version, ulp):
    case = build_single_node_graph("ADD", "bf16[2]", "bf16[2]", out="bf16[2]", version=version)
    assert prepare_execution(case).get_precision() == Ulp(ulp, signed_flush=True)
