"""Short graphs of which only the final output is observed. The expected statuses follow from the spec."""

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.comparison.graph import compare_outputs
from workers.dtypes import BY_SHORT_NAME, F8E4M3, F16, F32, I8, I32
from workers.graph import Version
from workers.interpreter import validate_graph
from workers.values import narrow_to_dtype


def get_status(builder, output, **inputs):
    graph = builder.build()
    (name,) = graph.main.outputs
    dtype, shape = graph.main.tensors[name].type
    actual = narrow_to_dtype(np.broadcast_to(output, shape).astype(float if dtype.is_float else int), dtype)
    verdict = compare_outputs(validate_graph(graph, inputs.__getitem__), {name: actual}).summary
    return "pass" if verdict.ok else "suspect" if verdict.is_suspect else "fail"


def add_matmul(builder, a, b):
    return builder.add_node(
        "MATMUL", *(builder.add_constant(F16, x) for x in (a, b)), [0], [0], output_dtype=F16
    )


def draw_factors(length=300, rows=16):
    random = np.random.default_rng(1)
    shapes = (1, rows, length), (1, length, rows)
    return [random.normal(size=shape).astype(np.float16).astype(float) for shape in shapes]


def multiply_in_order(a, b):
    total = np.float16(0)
    for index in range(a.shape[2]):
        total = (total + a[:, :, index, None] * b[:, None, index]).astype(np.float16)
    return total


@pytest.mark.parametrize(("output", "expected"), [(1, "pass"), (2, "pass"), (7, "fail")])
def test_a_comparison_of_1_1_may_order_zeros_before_another_node(output, expected):
    builder = GraphBuilder(Version(1, 1))
    is_greater = builder.add_node("GREATER", builder.add_constant(F32, [0.0]), [-0.0])
    builder.add_node("SELECT", is_greater, builder.add_constant(F32, [1]), [2])
    assert get_status(builder, output) == expected


@pytest.mark.parametrize("output", [np.inf, -np.inf])
def test_the_maximum_of_two_zeros_may_have_either_sign(output):
    builder = GraphBuilder(Version(1, 1))
    builder.add_node("RECIPROCAL", builder.add_node("MAXIMUM", builder.add_constant(F32, [-0.0]), [0.0]))
    assert get_status(builder, output) == "pass"


@pytest.mark.parametrize(
    ("op", "result", "wrong"), [("COS", 1, 0.97), ("SIGMOID", 0.5, 0.5005), ("EXP", 1, 1.001)]
)
def test_a_special_value_is_required_before_another_node(op, result, wrong):
    builder = GraphBuilder()
    builder.add_node("IDENTITY", builder.add_node(op, builder.add_constant(F16, [0])))
    assert (get_status(builder, result), get_status(builder, wrong)) == ("pass", "fail")


def test_an_fp8_overflow_must_give_nan():
    builder = GraphBuilder()
    builder.add_node("CAST", builder.add_node("EXP", builder.add_constant(F32, [10])), output_dtype=F8E4M3)
    assert (get_status(builder, np.nan), get_status(builder, 448)) == ("pass", "fail")


@pytest.mark.parametrize(("value", "expected"), [(1000, "pass"), (np.nan, "fail")])
def test_a_wider_intermediate_avoids_an_fp8_overflow_but_keeps_a_nan(value, expected):
    builder = GraphBuilder()
    narrow = builder.add_node("CAST", builder.add_constant(F32, [value]), output_dtype=F8E4M3)
    builder.add_node("CAST", narrow, output_dtype=F32)
    assert (get_status(builder, np.nan), get_status(builder, 1000)) == ("pass", expected)


def test_a_number_in_place_of_infinity_minus_infinity_is_suspect():
    builder = GraphBuilder()
    builder.add_node("SUB", builder.add_node("ADD", builder.add_constant(F32, [np.inf]), [1]), [np.inf])
    assert (get_status(builder, np.nan), get_status(builder, 0)) == ("pass", "suspect")


@pytest.mark.parametrize(("nan_mode", "index"), [("PROPAGATE", 1), ("IGNORE", 2)])
def test_a_nan_does_not_allow_every_index(nan_mode, index):
    builder = GraphBuilder()
    powers = builder.add_node("EXP", builder.add_constant(F32, [0.5, np.nan, 1, -3]))
    builder.add_node("ARGMAX", powers, axis=0, nan_mode=nan_mode)
    assert [each for each in range(4) if get_status(builder, each) == "pass"] == [index]


def test_a_wider_intermediate_may_avoid_the_overflow_of_a_sum():
    builder, values = GraphBuilder(), np.random.default_rng(0).integers(-400, 400, (4, 32))
    x = builder.add_constant(F16, values)
    total = builder.add_node("REDUCE_SUM", builder.add_node("MUL", x, x, [0]), axis=1)
    builder.add_node("MUL", x, builder.add_node("RSQRT", total), [0])
    wide = values / np.linalg.norm(values, axis=1, keepdims=True)
    assert [get_status(builder, output) for output in (wide, 0, 1000)] == ["pass", "pass", "suspect"]


def test_a_wider_intermediate_may_avoid_the_overflow_of_a_product():
    builder, (a, b) = GraphBuilder(), draw_factors()
    builder.add_node("CAST", add_matmul(builder, a * 64, b * 32), output_dtype=F32)
    assert get_status(builder, a @ b * 2048) == "pass"


@pytest.mark.parametrize(("op", "function"), [("LOG", np.log), ("RECIPROCAL", np.reciprocal)])
def test_a_few_unstable_elements_do_not_explain_the_others(op, function):
    builder, (a, b) = GraphBuilder(), draw_factors()
    builder.add_node(op, add_matmul(builder, a, b))
    with np.errstate(all="ignore"):
        assert get_status(builder, function(multiply_in_order(a, b))) == "pass"
    assert (get_status(builder, np.nan), get_status(builder, 0)) == ("suspect", "suspect")


def test_large_rows_do_not_hide_wrong_small_rows():
    builder, (a, b) = GraphBuilder(), draw_factors(600, 8)
    a *= 2.0 ** np.arange(-8, 8, 2)[:, None]
    builder.add_node("IDENTITY", add_matmul(builder, a, b))
    output = multiply_in_order(a, b)
    assert get_status(builder, output) == "pass"
    output[0, :3] = 0
    assert get_status(builder, output) == "suspect"


def test_the_bias_of_a_sum_of_positive_terms_in_order_is_not_suspect():
    builder, (a, b) = GraphBuilder(), map(np.abs, draw_factors(600, 8))
    add_matmul(builder, a, b)
    assert get_status(builder, multiply_in_order(a, b)) == "pass"
    assert get_status(builder, a @ b * 0.98) == "suspect"


def test_ties_of_an_inexact_rescale_do_not_explain_other_elements():
    builder, values = GraphBuilder(), np.arange(-128, 128)
    table = np.random.default_rng(0).integers(-128, 128, 256)
    halves = builder.add_node(
        "RESCALE",
        builder.add_constant(I8, values),
        builder.add_constant(I32, [1 << 30]),
        [31],
        [0],
        builder.add_constant(I8, [0]),
        output_dtype=I8,
        scale32=True,
        per_channel=False,
        rounding_mode="INEXACT_ROUND",
    )
    builder.add_node("TABLE", halves, builder.add_constant(I8, table))
    output = table[np.rint(values / 2).astype(int) + 128]
    assert (get_status(builder, output), get_status(builder, output ^ 8)) == ("pass", "suspect")


@pytest.mark.parametrize("name", sorted(name for name, dtype in BY_SHORT_NAME.items() if dtype.element))
def test_a_block_scaled_intermediate_may_be_wider(name):
    builder, x = GraphBuilder(Version(1, 1)), np.float32(np.random.default_rng(0).normal(size=(2, 32)))
    scaled = builder.add_node(
        "CAST", builder.add_input(parse_type("f32[2,32]"), "x"), output_dtype=BY_SHORT_NAME[name]
    )
    builder.add_node("CAST", scaled, output_dtype=F32)
    assert (get_status(builder, x, x=x), get_status(builder, -x, x=x)) == ("pass", "suspect")
