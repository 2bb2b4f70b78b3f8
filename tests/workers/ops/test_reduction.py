import itertools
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
from tests.workers.ops.special_values import assemble_reference, draw_edge_values, format_type
from workers.errors import Unpredictable
from workers.ops import reduction
from workers.values import widen_value

SHAPES = [(1,), (301,), (3, 70), (70, 3), (5, 4, 3), (2, 3, 60), (2, 260, 2)]
LINES = [(shape, axis) for shape in SHAPES for axis in range(len(shape))]


@pytest.fixture(params=[None, 4], ids=["whole", "in_pieces"], autouse=True)
def chunk_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(reduction, "TILE_ELEMENTS", request.param)


def build_reduction(op, x, name, axis, version=(1, 1), **attrs):
    out = format_type(name, [1 if i == axis else size for i, size in enumerate(x.shape)])
    return build_single_node_graph(op, x, out=out, axis=axis, version=version, **attrs)


def apply_along_axis(function, x, axis):
    lines = np.moveaxis(x if x.dtype.kind in "bi" else widen_value(x), axis, -1)
    results = [function(line) for line in lines.reshape(-1, x.shape[axis]).tolist()]
    return np.expand_dims(np.reshape(results, lines.shape[:-1]), axis)


def find_first_extremum(line, sign, nan_mode):
    nans = [i for i, value in enumerate(line) if value != value]
    if nans and (nan_mode == "PROPAGATE" or len(nans) == len(line)):
        return nans[0]
    return line.index(sign * max(sign * value for value in line if value == value))


@pytest.mark.parametrize("name", ["i8", "i16", "i64", "f16", "bf16", "f32", "f8e4m3", "f8e5m2"])
@pytest.mark.parametrize(("side", "sign"), [("MAX", 1), ("MIN", -1)])
@pytest.mark.parametrize("nan_mode", ["PROPAGATE", "IGNORE"])
def test_extremes_and_their_first_index_follow_the_comparison_rules(name, side, sign, nan_mode):
    random = np.random.default_rng(1)
    for (shape, axis), fraction in zip(LINES, itertools.cycle((0.02, 0.9, 0.3))):
        x = draw_edge_values(random, name, shape, fraction)
        indices = apply_along_axis(lambda line: find_first_extremum(line, sign, nan_mode), x, axis)
        out = format_type("i64", indices.squeeze(axis).shape)
        case = build_single_node_graph(f"ARG{side}", x, out=out, axis=axis, nan_mode=nan_mode, version=(1, 1))
        np.testing.assert_array_equal(evaluate_graph(case), indices.squeeze(axis))
        if not name.startswith("f8"):
            actual = evaluate_graph(build_reduction(f"REDUCE_{side}", x, name, axis, nan_mode=nan_mode))
            expected = np.take_along_axis(x, indices, axis)
            np.testing.assert_array_equal(
                *(a if name[0] == "i" else widen_value(a) for a in (actual, expected))
            )


@pytest.mark.parametrize(("op", "function", "fraction"), [("REDUCE_ALL", all, 0.9), ("REDUCE_ANY", any, 0.1)])
def test_boolean_reductions(op, function, fraction):
    for shape, axis in LINES:
        x = np.random.default_rng(2).random(shape) < fraction
        np.testing.assert_array_equal(
            evaluate_graph(build_reduction(op, x, "b", axis)), apply_along_axis(function, x, axis)
        )


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_float_sums_are_bounded_by_the_sum_of_magnitudes(name):
    for shape, axis in LINES:
        x = values(name, np.random.default_rng(3).integers(-9, 9, shape) / 8)
        case = build_reduction("REDUCE_SUM", x.value, name, axis)
        (reference,), (bound,) = assemble_reference(prepare_execution(case))
        least = x.type.dtype.normal_min
        np.testing.assert_array_equal(reference, apply_along_axis(sum, x.value, axis))
        np.testing.assert_array_equal(prepare_execution(case).compute_results()[0], reference)
        expected = apply_along_axis(
            lambda line, least=least: sum(max(abs(v), least) for v in line), x.value, axis
        )
        np.testing.assert_allclose(bound, expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "ksb", "abs_bound"), [("bf16", 2, 4), ("f16", 300, 600), ("f32", 300, 1800)]
)
def test_a_wider_accumulator_tightens_the_sums_precision(name, ksb, abs_bound):
    rule = prepare_execution(
        build_single_node_graph("REDUCE_SUM", f"{name}[300]", out=f"{name}[1]", axis=0, version=(1, 1))
    ).get_precision()
    assert (rule.ksb, rule.abs_bound) == (ksb, abs_bound)


@pytest.mark.parametrize(("name", "top"), [("i32", 2**31 - 1), ("i64", 2**63 - 1)])
def test_every_running_sum_must_fit(name, top):
    def total(*numbers):
        x = values(name, [numbers[0], *[0] * 40, *numbers[1:]]).value
        return evaluate_graph(build_reduction("REDUCE_SUM", x, name, 0)).item()

    assert total(top, -1, 1) == top
    assert total(-top, -1, top) == -1
    for numbers in ((top, 1, -1), (-top, -2, 2)):
        with pytest.raises(Unpredictable, match="running sum"):
            total(*numbers)


def test_integer_sums_along_every_axis():
    for (shape, axis), top in itertools.product(LINES, (1000, 2**24)):
        x = np.random.default_rng(4).integers(-top, top, shape, np.int32)
        np.testing.assert_array_equal(
            evaluate_graph(build_reduction("REDUCE_SUM", x, "i32", axis)), apply_along_axis(sum, x, axis)
        )


def test_products_and_their_bounds():
    for shape, axis in LINES:
        x = np.random.default_rng(5).uniform(-2, 2, shape).astype(np.float32)
        (reference,), (bound,) = assemble_reference(
            prepare_execution(build_reduction("REDUCE_PRODUCT", x, "f32", axis))
        )
        np.testing.assert_allclose(reference, apply_along_axis(math.prod, x, axis), rtol=1e-13)
        np.testing.assert_allclose(
            bound, apply_along_axis(math.prod, np.maximum(abs(x), 1), axis), rtol=1e-13
        )


def test_a_product_that_reached_zero_stays_zero():
    x = np.array([0] * 16 + [1e38] * 16, np.float32)
    assert evaluate_graph(build_reduction("REDUCE_PRODUCT", x, "f32", 0)).item() == 0


@pytest.mark.parametrize(
    ("op", "given", "out", "axis", "version", "rules"),
    [
        ("REDUCE_SUM", "i32[2,3]", "i32[2,1]", 1, (1, 0), set()),
        ("REDUCE_SUM", "i32[2,3]", "i32[2,1]", -1, (1, 0), {"axis_smaller_zero"}),
        ("REDUCE_SUM", "i32[2,3]", "i32[2,1]", 2, (1, 0), {"axis_larger_rank"}),
        ("REDUCE_SUM", "i32[2,3]", "i32[2,3]", 1, (1, 0), {"shape_of_axis_not_one"}),
        ("REDUCE_SUM", "i32[2,3]", "i32[3,1]", 1, (1, 0), {"reduced_shape_mismatch"}),
        ("REDUCE_SUM", "i32[2,3]", "i32[2]", 1, (1, 0), {"rank_mismatch"}),
        ("REDUCE_SUM", "i32[2,1,1,1,1]", "i32[1,1,1,1,1]", 0, (0, 80, 0), {"rank_larger_four"}),
        ("REDUCE_SUM", "i32[2,1,1,1,1]", "i32[1,1,1,1,1]", 0, (0, 80, 1), set()),
        ("REDUCE_SUM", "i64[2]", "i64[1]", 0, (1, 0), {"wrong_input_type", "wrong_output_type"}),
        ("ARGMAX", "i8[2,3]", "i32[2,1]", 1, (1, 0), {"argmax_output_rank_mismatch"}),
        ("ARGMAX", "i8[2,3]", "i32[3]", 1, (1, 0), {"argmax_output_shape_mismatch"}),
        ("ARGMAX", "i8[2,1,1,1,1]", "i32[1,1,1,1]", 0, (0, 60), {"rank_larger_four"}),
        ("ARGMAX", "i8[2,1,1,1,1]", "i32[1,1,1,1]", 0, (0, 70), set()),
        ("ARGMIN", "i32[2]", "i32[]", 0, (1, 1), {"wrong_output_type"}),
        ("ARGMIN", "i32[2]", "i64[]", 0, (1, 1), set()),
    ],
)
def test_reports_violated_rule(op, given, out, axis, version, rules):
    assert (
        get_violated_rules(
            build_single_node_graph(op, given, out=out, axis=axis, version=version, nan_mode="PROPAGATE")
        )
        == rules
    )
