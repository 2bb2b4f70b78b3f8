import itertools
import tracemalloc

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    evaluate_graph,
    get_violated_rules,
    prepare_execution,
    values,
)
from tests.workers.ops.special_values import assemble_reference, draw_edge_values, format_type
from workers.dtypes import F16, F32, I32
from workers.errors import Unpredictable
from workers.kernels import pooling as kernels
from workers.ops import pooling
from workers.values import widen_value


@pytest.fixture(params=["whole", "in_tiles", "in_strips"])
def tiling(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(pooling, "TILE_ELEMENTS", 16)
    if request.param == "in_strips":
        monkeypatch.setattr(kernels, "MAX_STRIP_ELEMENTS", 100)


def draw_axis(random):
    while True:
        kernel = int(random.choice([1, 2, 3, 5, 17, 20, 40]))
        stride, size = int(random.choice([1, 1, 2, 3, 7, 19])), int(random.choice([1, 2, 5, 8, 23, 45]))
        before, after = (int(pad) for pad in random.integers(0, kernel, 2))
        room = size + before + after - kernel
        if room >= 0 and room % stride == 0 and room // stride < 24:
            return size, kernel, stride, before, after, room // stride + 1


def iter_cases(seed, count=20):
    random = np.random.default_rng(seed)
    for _ in range(count):
        sizes, kernel, stride, before, after, outputs = zip(draw_axis(random), draw_axis(random), strict=True)
        batch, channels = int(random.choice([1, 2, 9])), int(random.choice([1, 3, 17]))
        attrs = {"kernel": kernel, "stride": stride, "pad": (before[0], after[0], before[1], after[1])}
        yield random, (batch, *sizes, channels), (batch, *outputs, channels), attrs


def apply_per_window(function, x, shape, kernel, stride, pad):
    """`function` gets the values inside each window as [N, count, C]."""
    results = []
    for oy, ox in itertools.product(range(shape[1]), range(shape[2])):
        y, left = oy * stride[0] - pad[0], ox * stride[1] - pad[2]
        window = x[:, max(y, 0) : y + kernel[0], max(left, 0) : left + kernel[1]]
        with np.errstate(invalid="ignore"):
            results.append(function(window.reshape(len(x), -1, x.shape[3])))
    return np.stack(results, 1).reshape(shape)


def build_average_pool(x, name, shape, zero_points=(0, 0), acc=I32, **attrs):
    points = [values(name, [point]) for point in zero_points]
    return build_single_node_graph(
        "AVG_POOL2D", x, *points, out=format_type(name, shape), acc_type=acc, **attrs
    )


@pytest.mark.parametrize("name", ["i8", "bf16", "f32", "f8e4m3"])
@pytest.mark.parametrize(("nan_mode", "ufunc"), [("PROPAGATE", np.maximum), ("IGNORE", np.fmax)])
def test_max_pool_takes_the_maximum_inside_the_input(tiling, name, nan_mode, ufunc):
    for random, shape, out, attrs in iter_cases(len(name) + len(nan_mode), 12):
        x = draw_edge_values(random, name, shape, random.choice([0.01, 0.5]))
        if name == "i8":
            x = random.integers(-128, 0, shape, np.int8)
        actual = evaluate_graph(
            build_single_node_graph("MAX_POOL2D", x, out=format_type(name, out), nan_mode=nan_mode, **attrs)
        )
        np.testing.assert_array_equal(
            widen_value(actual), apply_per_window(lambda w: ufunc.reduce(w, 1), widen_value(x), out, **attrs)
        )


@pytest.mark.parametrize(("name", "limit", "points"), [("i8", 128, (-100, 27)), ("i16", 32768, (0, 0))])
def test_integer_averages_use_the_reciprocal_scale_of_the_count(tiling, name, limit, points):
    def mean(window):
        count = window.shape[1]
        k = (count - 1).bit_length()
        total = (window.astype(np.int64) - points[0]).sum(1)
        scaled = (total * ((((1 << 30) + 1) << k) // count) + (1 << (29 + k))) >> (30 + k)
        return np.clip(scaled + points[1], -limit, limit - 1)

    for random, shape, out, attrs in iter_cases(limit):
        x = values(name, random.integers(-limit, limit, shape)).value
        actual = evaluate_graph(build_average_pool(x, name, out, points, **attrs))
        np.testing.assert_array_equal(actual, apply_per_window(mean, x, out, **attrs))


def test_float_averages_keep_special_values_to_their_own_windows(tiling):
    for random, shape, out, attrs in iter_cases(7):
        x = draw_edge_values(random, "f16", shape, 0.01)
        execution = prepare_execution(build_average_pool(x, "f16", out, acc=F32, **attrs))
        (reference,), (bound,) = assemble_reference(execution)
        magnitudes = np.maximum(np.abs(widen_value(x)), F16.normal_min)
        np.testing.assert_array_equal(
            reference, apply_per_window(lambda w: w.mean(1), widen_value(x), out, **attrs)
        )
        np.testing.assert_array_equal(bound, apply_per_window(lambda w: w.mean(1), magnitudes, out, **attrs))
        np.testing.assert_array_equal(execution.compute_results()[0], reference)


def test_an_average_is_unpredictable_only_if_a_running_sum_overflows():
    attrs = {"kernel": (600, 256), "stride": (1, 1), "pad": (0, 0, 0, 0)}
    x = np.zeros((1, 601, 257, 1), np.int16)
    x[0, 1:257, 1:], x[0, 300:556, 1:] = -32768, 32767  # the lowest sum is just -2^31
    assert evaluate_graph(build_average_pool(x, "i16", (1, 2, 2, 1), **attrs)).ravel().tolist() == [
        0,
        0,
        0,
        0,
    ]
    x[0, 257, 256] = -1
    with pytest.raises(Unpredictable, match="running sum"):
        evaluate_graph(build_average_pool(x, "i16", (1, 2, 2, 1), **attrs))


def test_huge_kernels_strides_and_pads_take_no_memory():
    big = 2**30
    attrs = {"kernel": (big, big), "stride": (big, big), "pad": (big - 1, big - 2, big - 2, big - 1)}
    x = np.arange(9, dtype=np.int8).reshape(1, 3, 3, 1)
    tracemalloc.start()
    highest = evaluate_graph(
        build_single_node_graph("MAX_POOL2D", x, out="i8[1,2,2,1]", nan_mode="PROPAGATE", **attrs), "none"
    )
    mean = evaluate_graph(build_average_pool(x, "i8", (1, 2, 2, 1), **attrs), "none")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (highest.ravel().tolist(), mean.ravel().tolist()) == ([1, 2, 7, 8], [1, 2, 5, 7])
    assert peak < 1 << 20


def test_the_adaptive_forms_take_their_windows_as_operands():
    x = np.arange(9, dtype=np.int8).reshape(1, 3, 3, 1)
    window = [values("s", numbers) for numbers in ([2, 3], [2, 1], [1, 0, 0, 0])]
    common = {"out": "i8[1,2,1,1]", "version": (1, 1)}
    highest = build_single_node_graph("MAX_POOL2D_ADAPTIVE", x, *window, nan_mode="PROPAGATE", **common)
    mean = build_single_node_graph(
        "AVG_POOL2D_ADAPTIVE", x, values("i8", [1]), values("i8", [10]), *window, acc_type=I32, **common
    )
    assert (evaluate_graph(highest).ravel().tolist(), evaluate_graph(mean).ravel().tolist()) == (
        [2, 8],
        [10, 15],
    )


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({}, set()),
        ({"stride": (0, 2)}, {"stride_smaller_one"}),
        ({"pad": (-1, 1, 0, 0)}, {"pad_smaller_zero"}),
        ({"pad": (2, 0, 0, 0), "out": "i8[1,3,2,3]"}, {"pad_larger_equal_kernel"}),
        ({"pad": (1, 0, 0, 0)}, {"pooling_output_shape_non_integer"}),
        ({"out": "i8[1,2,3,3]"}, {"pooling_output_shape_mismatch"}),
        ({"out": "i8[2,2,2,4]"}, {"batch_mismatch", "channel_mismatch"}),
        ({"kernel": (4, 2), "stride": (8192, 2), "out": "i8[1,1,2,3]"}, set()),
        ({"kernel": (4, 2), "stride": (8193, 2), "out": "i8[1,1,2,3]"}, {"stride_larger_than_level"}),
        ({"kernel": (4, 2), "stride": (8193, 2), "out": "i8[1,1,2,3]", "version": (0, 40)}, set()),
        ({"kernel": (8193, 2), "pad": (8191, 0, 0, 0)}, {"kernel_larger_than_level"}),
    ],
)
def test_reports_violated_rule(change, rules):
    legal = {"out": "i8[1,2,2,3]", "kernel": (2, 2), "stride": (2, 2), "pad": (0, 0, 0, 0)}
    assert (
        get_violated_rules(
            build_single_node_graph("MAX_POOL2D", "i8[1,4,4,3]", nan_mode="PROPAGATE", **legal | change)
        )
        == rules
    )
