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
from workers.dtypes import BY_SHORT_NAME
from workers.error_bounds import Conversion, Ulp
from workers.errors import Unpredictable
from workers.values import widen_value

INF, NAN = math.inf, math.nan


def evaluate_cast(source, numbers, target, unsigned=False):
    operand, out = values(source, numbers), f"{target}[{len(numbers)}]"
    return evaluate_graph(
        build_single_node_graph("CAST", operand, out=out, version=(1, 1), input_unsigned=unsigned)
    )


@pytest.mark.parametrize(
    ("source", "numbers", "target", "expected"),
    [
        ("i32", [256, 0, -(2**31)], "b", [1, 0, 1]),
        ("f32", [-0.0, NAN, 0.25], "b", [0, 1, 1]),
        ("b", [0, 1], "f32", [0, 1]),
        ("i32", [200, -129, 65541], "i8", [-56, 127, 5]),
        ("i64", [2**62 + 1, -1], "i32", [1, -1]),
        ("i8", [-128, 127], "i32", [-128, 127]),
        ("f32", [0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -INF], "i8", [0, 2, 2, 0, -2, 127, -128]),
        ("f32", [2.0**31, 2.0**31 - 128, -3e9, INF], "i32", [2**31 - 1, 2**31 - 128, -(2**31), 2**31 - 1]),
        ("f16", [32768, -65504, 2.5], "i16", [32767, -32768, 2]),
        ("i32", [2**24 + 1, 2**24 + 3], "f32", [2**24, 2**24 + 4]),
        ("i32", [2**30 + 2**22 + 1], "bf16", [2**30 + 2**23]),  # by way of float32 it would be a tie
        ("i32", [65519, 65520], "f16", [65504, INF]),
        ("f32", [464, 465, -INF, 2.0**-10, 1.1 * 2.0**-10], "f8e4m3", [448, NAN, NAN, 0, 2.0**-9]),
        ("f32", [61439, 61440, NAN], "f8e5m2", [57344, INF, NAN]),
        ("f8e4m3", [448, 2.0**-9, NAN], "f16", [448, 2.0**-9, NAN]),
    ],
)
def test_cast_rounds_saturates_or_truncates(source, numbers, target, expected):
    result = evaluate_cast(source, numbers, target)
    assert result.dtype == BY_SHORT_NAME[target].storage
    np.testing.assert_array_equal(widen_value(result), expected)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("i8", "i16", 255),
        ("i16", "f32", 65535),
        ("i32", "i64", 2**32 - 1),
        ("i32", "f32", 2**32),
        ("i16", "i8", -1),
    ],
)
def test_an_unsigned_input_is_zero_extended(source, target, expected):
    assert evaluate_cast(source, [-1], target, unsigned=True).tolist() == [expected]


def test_nan_has_no_integer():
    with pytest.raises(Unpredictable, match="NaN"):
        evaluate_cast("f16", [1, NAN], "i8")


@pytest.mark.parametrize(
    ("source", "target", "last_without", "first_with"),
    [("f16", "f32", (0, 50), (0, 60)), ("f32", "f8e4m3", (0, 80, 1), (1, 0)), ("f32", "b", (1, 0), (1, 1))],
)
def test_pairs_of_types_come_with_their_version(source, target, last_without, first_with):
    for version, expected in ((last_without, {"wrong_output_type"}), (first_with, set())):
        case = build_single_node_graph(
            "CAST", f"{source}[2]", out=f"{target}[2]", version=version, input_unsigned=False
        )
        assert get_violated_rules(case) == expected


@pytest.mark.parametrize(("source", "expected"), [("f32", Conversion(0.5, 1.0)), ("i32", Ulp(0.5))])
def test_only_floats_may_be_rounded_toward_zero(source, expected):
    case = build_single_node_graph("CAST", f"{source}[2]", out="f16[2]", input_unsigned=False)
    assert prepare_execution(case).get_precision() == expected


@pytest.mark.parametrize(
    ("element", "largest", "scale", "value"),
    [
        ("f8e4m3", 464, 1, 448),  # the tie rounds down to even, so it needs no larger scale
        ("f8e4m3", -465, 2, -240),
        ("f8e5m2", 61439, 1, 57344),
        ("f8e5m2", 61440, 2, 32768),
        ("f6e2m3", 7.7, 1, 7.5),
        ("f6e3m2", 30, 2, 16),
        ("f4e2m1", 6.9, 1, 6),
        ("f4e2m1", 7, 2, 4),
        ("mxint8", 1.99, 1, 127 / 64),
        ("mxint8", 255 / 128, 2, 1),
        ("f4e2m1", 0, 2.0**-127, 0),
        ("f8e4m3", 2.0**-130, 2.0**-127, 0.125),
        ("f8e5m2", INF, NAN, NAN),
        ("f8e4m3", NAN, NAN, NAN),
    ],
)
def test_a_block_gets_the_smallest_scale_that_holds_it(element, largest, scale, value):
    x = values("f32", [*[0] * 31, largest])
    outputs = [f"{element}[32]", "f8ue8m0[1]"]
    separate = evaluate_graph(
        build_single_node_graph("CAST_TO_BLOCK_SCALED", x, out=outputs, version=(1, 1), block_size=32)
    )
    joined = evaluate_cast("f32", x.value, f"bs32-f8ue8m0-{element}")
    for elements, scales in (separate, (joined.values, joined.scales)):
        assert elements.dtype == BY_SHORT_NAME[element].storage
        np.testing.assert_array_equal([widen_value(scales)[0], widen_value(elements)[-1]], [scale, value])


def test_each_block_is_multiplied_by_its_own_scale():
    operands = values("f4e2m1", [[1.5] * 64, [-6] * 64]), values("f8ue8m0", [[4, 0.25], [2.0**127, NAN]])
    case = build_single_node_graph(
        "CAST_FROM_BLOCK_SCALED", *operands, out="f32[2,64]", version=(1, 1), block_size=32
    )
    np.testing.assert_array_equal(evaluate_graph(case), np.repeat([[6, 0.375], [-INF, NAN]], 32, axis=1))
