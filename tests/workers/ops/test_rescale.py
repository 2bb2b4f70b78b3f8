"""RESCALE against the spec's pseudocode in Python's unbounded integers."""

import random

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    evaluate_graph,
    get_violated_rules,
    prepare_execution,
    values,
)
from workers.dtypes import BY_SHORT_NAME
from workers.errors import Unpredictable


def build_rescale(source, x, target, multipliers, shifts, zero_points=(0, 0), version=(1, 0), **attrs):
    defaults = {"scale32": source != "i48", "rounding_mode": "SINGLE_ROUND", "per_channel": len(shifts) > 1}
    attrs = defaults | {"input_unsigned": source[0] == "u", "output_unsigned": target[0] == "u"} | attrs
    return build_single_node_graph(
        "RESCALE",
        values(source, x),
        values("i32" if attrs["scale32"] else "i16", multipliers),
        values("i8", shifts),
        values(source, [zero_points[0]]),
        values(target, [zero_points[1]]),
        out=f"{target}[{','.join(map(str, np.shape(x)))}]",
        version=version,
        **attrs,
    )


def apply_spec_scaling(value, multiplier, shift, double, zero_point, dtype):
    rounding = 1 << (shift - 1)
    if double and shift > 31:
        rounding += 2**30 if value >= 0 else -(2**30)
    return min(max(((value * multiplier + rounding) >> shift) + zero_point, dtype.min), dtype.max)


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize(
    ("target", "zero_point"), [("i8", 0), ("i8", -128), ("i8", 127), ("i8", -127), ("i16", 0), ("i32", 0)]
)
def test_every_shift_with_every_kind_of_tie(target, zero_point, mode):
    """A value and a multiplier are chosen so that their product is as near a rounding step as can be."""
    dtype, draw, double = BY_SHORT_NAME[target], random.Random(0), mode == "DOUBLE_ROUND"
    for shift in range(2, 63):
        limit, x, multipliers = 2 ** min(shift - 1, 31), [], []
        for _ in range(90):
            step = draw.choice((draw.randint(-260, 260), draw.randint(-33000, 33000), -1, 0))
            product = (2 * step + 1 << shift - 1) + draw.choice((0, 2**30, -(2**30))) * (shift > 31)
            magnitude = min(max(abs(product) >> draw.randint(20, 30), 1) + draw.randint(0, 9), limit - 1)
            x.append(magnitude if product > 0 else -magnitude)
            multipliers.append(min(max(abs(product) // magnitude + draw.randint(-1, 1), 0), 2**31 - 1))
        x[:3], multipliers[:3] = (-limit, limit - 1, -1), (2**31 - 1, 2**31 - 1, 0)
        # Alone, and as the few among many that the estimate for 8-bit outputs must leave to exact arithmetic.
        expected = [
            apply_spec_scaling(*pair, shift, double, zero_point, dtype)
            for pair in zip(x, multipliers, strict=True)
        ]
        for rows in (1, 100):
            padded = np.pad([x], [(rows - 1, 0), (0, 0)])
            case = build_rescale(
                "i32", padded, target, multipliers, [shift] * 90, (0, zero_point), rounding_mode=mode
            )
            result = evaluate_graph(case)
            assert result[-1].tolist() == expected, shift
            assert (result[:-1] == zero_point).all()


def test_a_product_one_below_a_tie_rounds_down_beyond_float64_precision():
    value, multiplier = 2**30 + 1, 2**30 - 1  # their product is 2^60 - 1
    assert evaluate_graph(build_rescale("i32", [value], "i8", [multiplier], [61])).tolist() == [0]


@pytest.mark.parametrize("mode", ["SINGLE_ROUND", "DOUBLE_ROUND"])
@pytest.mark.parametrize(("target", "shifts"), [("i8", (28, 36)), ("i8", (36, 50)), ("i16", (24, 40))])
@pytest.mark.parametrize("shape", [(23001, 3), (7, 11, 1000), (2, 40000)])
def test_channels_keep_their_scales_across_tiles(shape, target, shifts, mode):
    draw = np.random.default_rng(3)
    x, dtype = draw.integers(-32768, 32768, shape) >> draw.integers(0, 12, shape), BY_SHORT_NAME[target]
    multipliers, shifts = draw.integers(0, 2**31, shape[-1]), draw.integers(*shifts, shape[-1])
    rounding = (1 << shifts - 1) + (mode == "DOUBLE_ROUND") * (shifts > 31) * np.where(x < 0, -(2**30), 2**30)
    expected = ((x * multipliers + rounding) >> shifts).clip(dtype.min, dtype.max)
    case = build_rescale("i16", x, target, multipliers, shifts, rounding_mode=mode)
    assert np.array_equal(evaluate_graph(case), expected)


@pytest.mark.parametrize("multiplier", [2**30, 1234567890])
def test_one_scale_for_a_large_unsigned_output(multiplier):
    x = np.resize(np.arange(-128, 128), 70001)
    case = build_rescale("i8", x, "i8", [multiplier], [31], (-100, 200 - 256), output_unsigned=True)
    expected = ((((x + 100) * multiplier + 2**30) >> 31) + 200).clip(0, 255)
    assert np.array_equal(evaluate_graph(case).view(np.uint8), expected)


def test_unsigned_values_and_zero_points_are_bit_patterns():
    one = [2**30], [30]
    assert evaluate_graph(
        build_rescale("i8", [-1, 0], "i16", *one, (-128, 0), input_unsigned=True)
    ).tolist() == [
        127,
        -128,
    ]
    to_u16 = build_rescale("i16", [-32768, 32767], "i16", *one, (0, -32768), output_unsigned=True)
    assert evaluate_graph(to_u16).tolist() == [0, -1]
    assert evaluate_graph(build_rescale("i16", [-9, 300], "u8", *one, (0, 3), version=(0, 70))).tolist() == [
        0,
        255,
    ]


@pytest.mark.parametrize(
    ("x", "fits"), [([-8, 511], True), ([7, -512], True), ([8, 0], False), ([0, -513], False)]
)
def test_each_value_must_fit_the_shift_of_its_own_channel(x, fits):
    case = build_rescale("i16", [x], "i32", [16, 1024], [4, 10])
    if fits:
        assert evaluate_graph(case).tolist() == [x]
    else:
        with pytest.raises(Unpredictable, match="as a shift by"):
            evaluate_graph(case)


@pytest.mark.parametrize(
    ("x", "zero_point"), [(2**33 - 2, 0), (-(2**33) - 3, 0), (2**33 - 3, 1), (-(2**33), -1)]
)
def test_a_16_bit_scale_must_stay_within_i32_with_its_zero_point(x, zero_point):
    with pytest.raises(Unpredictable, match="does not fit i32"):
        evaluate_graph(build_rescale("i48", [x], "i8", [1], [2], (0, zero_point)))


def test_a_16_bit_scale_reaches_the_ends_of_i32():
    assert evaluate_graph(build_rescale("i48", [2**33 - 3, -(2**33) - 2], "i32", [1], [2])).tolist() == [
        2**31 - 1,
        -(2**31),
    ]
    assert evaluate_graph(build_rescale("i48", [2**47 - 1, -(2**47)], "i8", [32767], [62])).tolist() == [
        1,
        -1,
    ]


@pytest.mark.parametrize("x", [[1000], 1000])
def test_inexact_rounding_has_a_real_reference_and_the_specs_bound(x):
    execution = prepare_execution(
        build_rescale("i16", x, "i8", [3 * 2**24], [32], (0, -20), rounding_mode="INEXACT_ROUND")
    )
    (tile,) = execution.iter_tiles()
    assert tile.reference.item() == 11.71875 - 20
    assert tile.bound.item() == 0.5 + (3 * 11.71875 + 8.28125) * 2.0**-24


@pytest.mark.parametrize(
    ("source", "target", "zero_points", "attrs", "expected"),
    [
        ("i16", "i8", (-32768, 0), {"input_unsigned": True}, set()),
        ("i16", "i8", (-32768, 0), {}, {"input_zero_point_not_zero"}),
        ("i16", "i8", (32767, 0), {"input_unsigned": True}, {"u16_input_zero_point_not_valid"}),
        ("i8", "i32", (0, 0), {"input_unsigned": True}, {"rescale_i32_output_input_unsigned"}),
        ("i8", "i32", (0, 0), {"input_unsigned": True, "version": (0, 80)}, set()),
        ("u16", "i16", (32768, 0), {"version": (0, 40)}, set()),  # that spec's own rule is a misprint
    ],
)
def test_rules_on_unsigned_sides(source, target, zero_points, attrs, expected):
    assert get_violated_rules(build_rescale(source, [1], target, [1], [30], zero_points, **attrs)) == expected
