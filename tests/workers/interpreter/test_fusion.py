"""Fused steps against the spec's integer arithmetic, and the rules that are cached by signature."""

import numpy as np
import pytest

from workers.builder import GraphBuilder
from workers.dtypes import I8, I16, I32, I48
from workers.errors import Illegal, Unpredictable
from workers.graph import TensorType
from workers.interpreter import execute_graph, validate_graph
from workers.interpreter.fusion import fuse_plan


def build_layer(x, weights, bias, multiplier, shift, *, zero_points=(0, 0), bounds=None, returns=(), **attrs):
    """A 1x1 CONV2D, a RESCALE and a CLAMP. `returns` names intermediates that are outputs too."""
    builder = GraphBuilder()
    source, accumulator, scale = (I8, I32, I32) if x.dtype == np.int8 else (I16, I48, I16)
    operands = (
        builder.add_input(TensorType(source, x.shape), "x"),
        builder.add_constant(I8, weights[:, None, None]),
        builder.add_constant(accumulator, bias),
    )
    sums = builder.add_node("CONV2D", *operands, [zero_points[0]], [0], name="sums")
    scaled = builder.add_node(
        "RESCALE",
        *(
            sums,
            builder.add_constant(scale, multiplier),
            shift,
            [0],
            builder.add_constant(I8, zero_points[1:]),
        ),
        output_dtype=I8,
        name="scaled",
        scale32=scale is I32,
        per_channel=len(shift) > 1,
        **attrs,
    )
    low, high = bounds or (-128, 127)
    return builder.build(builder.add_node("CLAMP", scaled, min_val=low, max_val=high, name="y"), *returns)


def list_fused_ops(graph, x):
    return [step.node.op for step in fuse_plan(validate_graph(graph, {"x": x}.__getitem__)).main.steps]


@pytest.mark.parametrize("seed", range(60))
def test_fused_layer_equals_the_integer_arithmetic_of_the_spec(seed):
    random = np.random.default_rng(seed)
    is_wide, is_double = seed % 5 == 0, seed % 5 > 2
    channels, filters = random.choice([1, 7, 1500]), int(random.choice([1, 5, 40]))
    limit, dtype = (2**15, np.int16) if is_wide else (2**7, np.int8)
    x = random.integers(-limit, limit, (1, 3, 100 if channels > 100 else 3001, channels), dtype)
    weights = random.integers(-127, 128, (filters, channels))
    bias = random.integers(-1, 2, random.choice([1, filters])) * random.integers(2 ** random.integers(1, 29))
    scale_count, bits = random.choice([1, filters]), 15 if is_wide else 31
    multiplier = (
        random.integers(2 ** (bits - 1), 2**bits, scale_count)
        if seed % 3
        else [2 ** (bits - 1)] * scale_count
    )
    shift = random.integers(bits + 1, bits + 14, scale_count) + 8 * is_wide
    zero_points = (0 if is_wide else int(random.integers(-128, 128)), int(random.integers(-128, 128)))
    bounds = sorted(random.integers(-128, 128, 2).tolist()) if seed % 2 else (-128, 127)
    if seed % 4 == 0:  # ReLU
        bounds = zero_points[1], 127
    mode = "DOUBLE_ROUND" if is_double else "SINGLE_ROUND"
    graph = build_layer(
        x, weights, bias, multiplier, shift, zero_points=zero_points, bounds=bounds, rounding_mode=mode
    )

    sums = (x.astype(np.int64) - zero_points[0]) @ weights.T + bias
    rounding = (1 << (shift - 1)) + is_double * np.where(sums >= 0, 2**30, -(2**30))
    expected = (((sums * multiplier + rounding) >> shift) + zero_points[1]).clip(*bounds)
    assert list_fused_ops(graph, x) == ["CONV2D+RESCALE+CLAMP"]
    np.testing.assert_array_equal(execute_graph(graph, {"x": x})["y"], expected)


@pytest.mark.parametrize("seed", range(24))
def test_products_next_to_a_tie_are_rounded_exactly_at_every_shift(seed):
    """Each channel has a product at a tie or one below it. Large shifts exceed float64."""
    random, is_double = np.random.default_rng(seed), seed % 2
    channels = []
    for shift in [*range(33, 44)] * 4 + [*range(44, 50)] * (seed % 4):
        target = (2 * int(random.integers(1, 9)) + 1 << shift - 1) - is_double * 2**30 - seed // 2 % 2
        sums = np.arange(target // 2**31 + 1, target // 2**31 + 2**16)
        value = int(sums[(target % sums).argmin() if seed % 8 < 4 else (-target % sums).argmin()])
        channels.append((value, min(round(target / value), 2**31 - 1), shift))
    bias, multiplier, shift = np.array(channels).T
    bias *= random.choice([-1, 1], len(bias))
    x, zero_point = np.arange(-2, 3, dtype=np.int8).reshape(1, 1, -1, 1), int(random.integers(90, 118))
    mode = "DOUBLE_ROUND" if is_double else "SINGLE_ROUND"
    weights = np.ones((len(bias), 1), int)
    graph = build_layer(x, weights, bias, multiplier, shift, zero_points=(0, zero_point), rounding_mode=mode)

    sums = x + bias
    rounding = (1 << (shift - 1)) + is_double * np.where(sums >= 0, 2**30, -(2**30))
    expected = ((sums * multiplier + rounding) >> shift) + zero_point
    np.testing.assert_array_equal(execute_graph(graph, {"x": x})["y"], expected)


ONES = np.ones((1, 1, 1, 2), np.int8)
WEIGHTS = np.ones((2, 2), int)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"returns": ["sums"]}, ["CONV2D", "RESCALE+CLAMP"]),
        ({"returns": ["scaled"]}, ["CONV2D+RESCALE", "CLAMP"]),
        ({"rounding_mode": "INEXACT_ROUND"}, ["CONV2D", "RESCALE", "CLAMP"]),
    ],
)
def test_returned_and_inexact_tensors_are_not_fused(options, expected):
    graph = build_layer(ONES, WEIGHTS, [4, 8], [2**30], [31], **options)
    assert list_fused_ops(graph, ONES) == expected
    assert execute_graph(graph, {"x": ONES})["y"].ravel().tolist() == [3, 5]


@pytest.mark.parametrize(
    ("legal_bias", "shift", "rule"),
    [(2**31 - 3, 62, "accumulator_overflow"), (125, 8, "value_exceeds_shift")],
)
def test_fused_layer_checks_each_require_with_the_bias_added(legal_bias, shift, rule):
    execute_graph(build_layer(ONES, WEIGHTS, [0, legal_bias], [1], [shift]), {"x": ONES})
    with pytest.raises(Unpredictable) as raised:
        execute_graph(build_layer(ONES, WEIGHTS, [0, legal_bias + 1], [1], [shift]), {"x": ONES})
    assert raised.value.rule == rule


def test_rules_on_values_run_again_for_a_known_signature():
    x = ONES.astype(np.int16)
    execute_graph(build_layer(x, WEIGHTS, [0, 0], [1], [8]), {"x": x})
    with pytest.raises(Illegal, match="input_zp is 1"):
        execute_graph(build_layer(x, WEIGHTS, [0, 0], [1], [8], zero_points=(1, 0)), {"x": x})
    with pytest.raises(Unpredictable, match="shift holds 63"):
        execute_graph(build_layer(x, WEIGHTS, [0, 0], [1], [63]), {"x": x})
