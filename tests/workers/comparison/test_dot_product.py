import math

import numpy as np
import pytest

from tests.support import build_single_node_graph, prepare_execution, values
from workers.comparison.check import Output
from workers.comparison.dot_product import DotProductCheck, SpecialValuesCheck
from workers.comparison.node import compare_node
from workers.dtypes import F16, F32
from workers.error_bounds import DotProduct

NAN, INF = math.nan, math.inf
COUNT = 4000


def check_dot_product(actual, reference, bound, test_set=0):
    check = DotProductCheck(Output("out", F16, np.array(actual, np.float16)), DotProduct(4, 8, 6.4, test_set))
    with np.errstate(all="ignore"):
        return check.compare_tensor(np.array(reference, float), np.array(bound, float)).get_verdict()


def check_errors(units, test_set):
    """With a bound of 2048, the spec's unit of error is 1."""
    return check_dot_product(units, np.zeros(COUNT), 2048, test_set)


def test_one_element_may_use_the_absolute_bound():
    units = np.zeros(COUNT)
    units[7] = -8
    assert check_errors(units, 3).error_share == 1
    assert check_errors(units, 3).ok
    units[7] = -8.01
    verdict = check_errors(units, 3)
    assert (verdict.ok, verdict.rule, verdict.mismatches, verdict.worst_index) == (
        False,
        "dot_product",
        1,
        (7,),
    )


@pytest.mark.parametrize("test_set", [-1, 0, 5])
def test_errors_together_must_keep_to_the_variance(test_set):
    signs = np.resize([1, -1], COUNT)
    assert check_errors(2.5 * signs, test_set).error_share == pytest.approx(2.5 / math.sqrt(6.4))
    verdict = check_errors(2.6 * signs, test_set)
    assert (verdict.ok, verdict.rule) == (False, "dot_product_variance")


@pytest.mark.parametrize(("test_set", "ok"), [(-1, True), (2, True), (3, False), (4, False), (5, False)])
def test_only_sets_3_to_5_must_be_unbiased(test_set, ok):
    # sqrt(10 * 6.4 * 4000) / 4000 = 0.1265
    assert check_errors(np.full(COUNT, -0.125), test_set).ok
    verdict = check_errors(np.full(COUNT, -0.128), test_set)
    assert (verdict.ok, verdict.rule) == (ok, "dot_product" if ok else "dot_product_bias")


@pytest.mark.parametrize(
    ("actual", "reference", "bound", "ok"),
    [
        (NAN, NAN, NAN, True),
        (1, NAN, NAN, False),
        (1, NAN, INF, False),
        (NAN, 1, 2, False),
        (INF, 1, 2, False),
        (NAN, 1, NAN, True),
        (NAN, 1, 65300, True),  # 65300 * (1 + 8 / 2048) rounds to infinity
        (NAN, 1, 65200, False),
        (-0.0, 0, 0, True),
        (2.0**-24, 0, 0, False),
        (2.0**-14, 0, 2.0**-20, True),  # the unit of error is at least the least normal number
        (2.0**-10, 0, 2.0**-20, False),
    ],
)
def test_special_elements_alone_and_among_ordinary_ones(actual, reference, bound, ok):
    assert check_dot_product([actual], [reference], [bound]).ok == ok
    assert check_dot_product([1, actual, 1], [1, reference, 1], [2, bound, 2]).ok == ok
    assert not check_dot_product([1, actual, 3], [1, reference, 1], [2, bound, 2]).ok


def test_a_sum_without_terms_is_allowed_no_error():
    assert check_dot_product([1], [0], [0]).message.endswith("[0]: got 1, reference 0")


def test_a_pass_that_bounds_nothing_says_so():
    assert "may overflow" in check_dot_product([1, 2], [3, 4], [1e5, 1e6]).message
    assert check_dot_product([1, 4], [3, 4], [1e5, 4]).message is None


def test_indices_of_strided_tiles_are_those_of_the_output():
    actual = np.ones((2, 6, 4), np.float32)
    actual[1, 3, 2], actual[1, 4, 0] = 2, 3
    check = DotProductCheck(Output("out", F32, actual), DotProduct(1, 2, 1.6, 0))
    for batch in (1, 0):
        for phase in (0, 1):
            check.compare_tile((batch, slice(phase, None, 2)), np.ones((3, 4)), np.ones((1, 4)))
    message = check.get_verdict().message
    assert "first at [1,3,2]: got 2," in message
    assert "worst at [1,4,0]: got 3," in message


@pytest.mark.parametrize("tiles", [[], [slice(0, 2)], [slice(0, 2), slice(1, 3)], [slice(0, 4), slice(0, 1)]])
def test_there_is_no_verdict_unless_each_element_was_compared_once(tiles):
    check = DotProductCheck(Output("out", F32, np.ones(4, np.float32)), DotProduct(1, 2, 1.6, 0))
    for part in tiles:
        check.compare_tile((part,), np.ones(4)[part], np.ones(1))
    with pytest.raises(AssertionError, match="does not cover"):
        check.get_verdict()


@pytest.mark.parametrize(
    ("actual", "reference", "bound", "ok"),
    [
        (5, 1, 1, True),
        (-1, 1, 1, False),
        (-0.0, 0, 1, True),
        (INF, 1, INF, False),
        (-INF, INF, INF, False),
        (INF, INF, INF, True),
        (NAN, 1, NAN, True),
        (NAN, 1, INF, False),
        (1, NAN, NAN, False),
    ],
)
def test_special_values_agree_in_kind_and_sign(actual, reference, bound, ok):
    check = SpecialValuesCheck(Output("out", F32, np.array([actual], np.float32)))
    assert check.compare_tensor(np.array([reference], float), np.array(bound, float)).get_verdict().ok == ok


def build_matmul(type, length, low=-1):
    random = np.random.default_rng(length)
    a, b = random.uniform(low, 1, (1, 40, length)), random.uniform(low, 1, (1, length, 40))
    operands = values(type, a), values(type, b), values(type, [0]), values(type, [0])
    return build_single_node_graph("MATMUL", *operands, out=f"{type}[1,40,40]")


def accumulate_in_order(case, round_sum):
    a, b = (case.get_value(position).astype(float) for position in (0, 1))
    total = np.zeros((1, 40, 40))
    for term in range(a.shape[-1]):
        total = round_sum(total + a[:, :, term, None] * b[:, None, term])
    return total


def truncate_to_f32(numbers):
    return (numbers.view(np.uint64) >> 29 << 29).view(float)


@pytest.mark.parametrize("length", [1, 9, 2000])
@pytest.mark.parametrize("low", [-1, 0.5])
def test_other_data_passes_conforming_accumulators_and_fails_a_narrow_one(get_verdict, length, low):
    case = build_matmul("f32", length, low)
    assert get_verdict(case, accumulate_in_order(case, lambda total: total.astype(np.float32))).ok
    assert get_verdict(case, accumulate_in_order(case, truncate_to_f32)).ok == (
        length < 2000
    )  # a long sum drifts
    assert not get_verdict(case, accumulate_in_order(case, lambda total: total.astype(np.float16))).ok


def test_zeros_are_suspect_in_a_long_fp16_sum_whose_absolute_bound_allows_them(get_verdict):
    verdict = get_verdict(build_matmul("f16", 600), np.zeros((1, 40, 40)))
    assert (verdict.rule, verdict.is_suspect) == ("dot_product_rms", True)


def test_a_sum_that_absorbs_its_small_terms_conforms(get_verdict):
    terms = np.tile(np.float32([[1], *[[2.0**-24]] * 30, [-1]]), (1, 2000))
    case = build_single_node_graph("REDUCE_SUM", terms, out="f32[1,2000]", axis=0)
    verdict = get_verdict(case, np.zeros((1, 2000)))  # as IEEE additions in order give
    assert (verdict.ok, verdict.requirement) == (True, "the absolute error bound of a dot product")
    assert not get_verdict(case, np.full((1, 2000), 1e-3)).ok


@pytest.mark.parametrize("scale", [1.0, 2.0**-60, 2.0**58], ids=["normal", "tiny", "huge"])
@pytest.mark.parametrize("share", [0.25, 0.9999, 1.0001])
def test_a_large_matrix_product_is_held_to_the_bound_of_the_spec(scale, share):
    """The first pass estimates the bound in float32, which underflows for tiny operands."""
    length, random = 2048, np.random.default_rng(0)
    a, b = (
        (random.standard_normal(shape) * scale).astype(np.float32)
        for shape in [(1, 48, length), (1, length, 48)]
    )
    a[0, :, ::3] = 0
    zero = values("f32", [0])
    case = build_single_node_graph("MATMUL", a, b, zero, zero, out="f32[1,48,48]")
    wide_a, wide_b = a.astype(float), b.astype(float)
    bound = np.abs(wide_a).clip(F32.normal_min) @ np.abs(wide_b).clip(F32.normal_min)
    allowed = 2 * (length + 1) * np.maximum(bound * 2.0**-24, F32.normal_min)
    actual = wide_a @ wide_b
    actual[0, 5, 7] += share * allowed[0, 5, 7]
    verdict = compare_node(prepare_execution(case), [actual.astype(np.float32)])
    assert (verdict.ok, verdict.unconstrained, verdict.worst[0].index) == (share < 1, 0, (0, 5, 7))
    assert verdict.error_share == pytest.approx(share, rel=5e-5)
