"""Zeros, infinities, NaNs and subnormals. The expected values are from the tables and text of the spec."""

from math import copysign, inf, isnan, nan

import numpy as np
import pytest

from peer.arm_model import ArmModel
from tests.support import build_single_node_graph, values
from workers.dtypes import BY_SHORT_NAME
from workers.values import narrow_to_dtype

TABLE_INPUTS = (-inf, inf, -0.0, 0.0, nan)
TABLES = {
    "ABS": (inf, inf, 0.0, 0.0, nan),
    "CEIL": (-inf, inf, -0.0, 0.0, nan),
    "COS": (nan, nan, 1, 1, nan),
    "EXP": (0.0, inf, 1, 1, nan),
    "FLOOR": (-inf, inf, -0.0, 0.0, nan),
    "LOG": (nan, inf, -inf, -inf, nan),
    "NEGATE": (inf, -inf, 0.0, -0.0, nan),
    "RECIPROCAL": (-0.0, 0.0, -inf, inf, nan),
    "RSQRT": (nan, 0.0, -inf, inf, nan),
    "SIGMOID": (0.0, 1, 0.5, 0.5, nan),
    "SIN": (nan, nan, -0.0, 0.0, nan),
    "TANH": (-1, 1, -0.0, 0.0, nan),
}
TABLE_ROWS = [(op, *row) for op, results in TABLES.items() for row in zip(TABLE_INPUTS, results, strict=True)]
FLOAT_TYPES = ("f32", "f16", "bf16")
VERSIONS = [(1, 0), (1, 1)]
SUBNORMAL = 2.0**-20  # in FP16


def build_case(op, type, *operands, out=None, **settings):
    parameters = {"NEGATE": [values(type, [0])] * 2, "MUL": [values("i8", [0])]}.get(op, [])
    inputs = [values(type, operand) for operand in operands]
    out = out or f"{type}[{len(operands[0])}]"
    return build_single_node_graph(op, *inputs, *parameters, out=out, **settings)


def list_nearest_wrong_results(expected, dtype):
    if isnan(expected):
        return [0, 1, inf]
    if abs(expected) == inf:
        return [-expected, copysign(dtype.max, expected), nan]
    step = 2.0**-dtype.fraction_bits * (abs(expected) or dtype.normal_min)
    return [-float(expected), expected + step, expected - step, nan]


@pytest.mark.parametrize(("op", "x", "expected"), TABLE_ROWS)
def test_a_table_row_allows_only_its_result(get_verdict, op, x, expected):
    for type in FLOAT_TYPES:
        for version in VERSIONS:
            case = build_case(op, type, [x], version=version)
            verdict = get_verdict(case, [expected])
            assert (verdict.ok, verdict.unconstrained) == (True, 0)
            for result in list_nearest_wrong_results(expected, BY_SHORT_NAME[type]):
                assert not get_verdict(case, [result]).ok, (type, version, result)


def test_a_table_is_applied_to_every_tile_and_to_scalars(get_verdict):
    result = np.ones(100_000)
    result[-1] = 0.97
    verdict = get_verdict(build_case("COS", "f16", np.zeros(100_000)), result)
    assert (verdict.rule, verdict.mismatches, verdict.worst_index) == ("special_value", 1, (99_999,))
    assert not get_verdict(build_case("COS", "f16", 0, out="f16[]"), 0.97).ok


def test_a_flushed_input_takes_the_row_of_its_zero(get_verdict):
    case = build_case("RSQRT", "f16", [-SUBNORMAL])
    assert [get_verdict(case, [result]).ok for result in (nan, -inf, inf)] == [True, True, False]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("op", "operands", "allowed", "forbidden"),
    [
        ("ADD", (nan, 1), [nan], [1]),
        ("ADD", (inf, -inf), [nan], [0, inf]),
        ("ADD", (1, -1), [0.0, -0.0], []),
        ("ADD", (-1.5 * 2.0**-14, 2.0**-14), [-0.0], [0.0]),
        ("SUB", (inf, inf), [nan], [0]),
        ("SUB", (1.5 * 2.0**-14, 2.0**-14), [0.0], [-0.0]),
        ("MUL", (inf, 0), [nan], [0, inf]),
        ("MUL", (-inf, -inf), [inf], [-inf, nan]),
        ("MUL", (inf, SUBNORMAL), [inf, nan], [0]),
        ("MUL", (2.0**-10, -(2.0**-10)), [-SUBNORMAL, -0.0], [0.0]),
        ("POW", (0, 2), [0], [2.0**-24]),
        ("POW", (3, 0), [1], [1 + 2.0**-10]),
        ("LOG", (-1,), [nan], [0, -inf]),
        ("CEIL", (-0.5,), [0.0, -0.0], [-1]),
        ("MAXIMUM", (0.0, -0.0), [0.0, -0.0], []),
        ("MAXIMUM", (nan, 1), [nan], [1]),
        ("MINIMUM", (SUBNORMAL, 1), [SUBNORMAL, 0.0, -0.0], [2 * SUBNORMAL]),
    ],
)
def test_special_results_that_the_text_states(get_verdict, version, op, operands, allowed, forbidden):
    case = build_case(op, "f16", *([operand] for operand in operands), version=version)
    verdicts = [get_verdict(case, [result]).ok for result in allowed + forbidden]
    assert verdicts == [True] * len(allowed) + [False] * len(forbidden)


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize(
    ("version", "source", "x", "target", "allowed", "forbidden"),
    [
        *((version, "f32", 65536, "f16", [inf], [65504, 65472]) for version in VERSIONS),
        *((version, "f32", 65550, "f16", [inf], [65504, nan]) for version in VERSIONS),
        *((version, "f32", 65535, "f16", [inf, 65504], [65472]) for version in VERSIONS),
        *((version, "f32", 480, "f8e4m3", [nan], [448]) for version in VERSIONS),
        *((version, "f32", 479, "f8e4m3", [nan, 448], [416]) for version in VERSIONS),
        *((version, "f32", 65536, "f8e5m2", [inf], [57344]) for version in VERSIONS),
        *((version, "f32", 1e-10, "f16", [0.0], [-0.0]) for version in VERSIONS),
        *((version, "f32", SUBNORMAL, "f16", [SUBNORMAL, 0.0], [-0.0]) for version in VERSIONS),
        *((version, "f16", 0.0, "f32", [0.0], [-0.0]) for version in VERSIONS),
        *((version, "f32", nan, "f16", [nan, -nan], [inf]) for version in VERSIONS),
        ((1, 0), "f32", 65500, "f16", [65504, 65472], [inf]),
        ((1, 1), "f32", 65500, "f16", [65504, 65472, inf], []),
        ((1, 0), "f32", 1024.3, "f16", [1024], [1025]),
        ((1, 1), "f32", 1024.3, "f16", [1024, 1025], [1026]),
        ((1, 1), "f32", 1024.2, "f16", [1024], [1025]),
        ((1, 0), "i16", 4099, "f16", [4100], [4096]),
        ((1, 1), "i16", 4099, "f16", [4100, 4096], [4104]),
        ((1, 0), "i16", 4097, "f16", [4096], [4100]),
        ((1, 1), "i16", 4097, "f16", [4096, 4100], [4092]),
    ],
)
def test_cast_to_a_float(get_verdict, sign, version, source, x, target, allowed, forbidden):
    case = build_case("CAST", source, [sign * x], out=f"{target}[1]", version=version, input_unsigned=False)
    verdicts = [get_verdict(case, [sign * result]).ok for result in allowed + forbidden]
    assert verdicts == [True] * len(allowed) + [False] * len(forbidden)


@pytest.mark.parametrize(
    ("op", "ignored", "ordered"),
    [
        ("EQUAL", [1, 1, 1, 0], [0, 0, 1, 0]),
        ("GREATER", [0, 0, 0, 0], [1, 0, 0, 0]),
        ("GREATER_EQUAL", [1, 1, 1, 0], [1, 0, 1, 0]),
    ],
)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_comparison_may_order_zeros_from_1_1(get_verdict, version, op, ignored, ordered):
    case = build_case(op, "f32", [0.0, -0.0, -0.0, 1], [-0.0, 0.0, -0.0, 2], out="b[4]", version=version)
    assert get_verdict(case, ignored).ok
    assert get_verdict(case, ordered).ok == (version >= (1, 1))
    for index in np.flatnonzero(np.equal(ignored, ordered)):
        assert not get_verdict(case, np.array(ordered) ^ (np.arange(4) == index)).ok


@pytest.mark.parametrize(
    ("op", "x", "version", "allowed"),
    [
        ("ARGMAX", [-1, -0.0, 0.0, 0.0], (1, 0), {1}),
        ("ARGMAX", [-1, -0.0, 0.0, 0.0], (1, 1), {1, 2}),
        ("ARGMAX", [-1, 0.0, -0.0, 0.0], (1, 1), {1}),
        ("ARGMIN", [1, 0.0, -0.0, -0.0], (1, 1), {1, 2}),
    ],
)
def test_an_index_reduction_may_order_zeros_from_1_1(get_verdict, op, x, version, allowed):
    case = build_case(op, "f16", x, out="i32[]", axis=0, version=version)
    assert {index for index in range(4) if get_verdict(case, index).ok} == allowed


def test_only_the_results_that_flushing_makes_undefined_are_unconstrained(get_verdict):
    case = build_case("POW", "f16", [SUBNORMAL, 0, 2], [-0.5, SUBNORMAL, 2])
    assert get_verdict(case, [1024, 0, 4]).unconstrained == 0
    verdict = get_verdict(case, [inf, nan, 4])
    assert (verdict.ok, verdict.unconstrained) == (True, 2)
    assert not get_verdict(case, [inf, nan, 5]).ok


@pytest.mark.parametrize(
    ("op", "operands", "results"),
    [("EXP", [[800, 0]], [-5, 1]), ("POW", [[0.5, 1], [1e30, 0]], [7, 1])],
)
def test_a_bound_that_is_not_finite_leaves_its_element_unconstrained(get_verdict, op, operands, results):
    case = build_case(op, "f32", *operands)
    verdict = get_verdict(case, results)
    assert (verdict.ok, verdict.unconstrained) == (True, 1)
    assert not get_verdict(case, [results[0], 2]).ok


@pytest.mark.parametrize(
    ("version", "first", "ok"), [((1, 0), 0, False), ((1, 1), 0, True), ((1, 1), nan, False)]
)
def test_a_product_of_zero_and_infinity_is_unconstrained_from_1_1(get_verdict, version, first, ok):
    case = build_case("REDUCE_PRODUCT", "f32", [first, inf], out="f32[1]", axis=0, version=version)
    verdict = get_verdict(case, [3])
    assert (verdict.ok, verdict.unconstrained) == (ok, int(ok))


def test_sums_that_may_overflow_are_counted_as_unconstrained(get_verdict):
    case = build_case("REDUCE_SUM", "f16", [[6e4, -6e4], [1, 2], [nan, 1]], out="f16[3,1]", axis=1)
    verdict = get_verdict(case, [[5], [3], [nan]])
    assert (verdict.ok, verdict.unconstrained) == (True, 1)


@pytest.mark.parametrize(("corner", "unconstrained"), [(4, 0), (inf, 1), (nan, 1)])
def test_resize_has_no_bound_if_an_input_is_not_finite(get_verdict, corner, unconstrained):
    x = values("f32", np.reshape([1, 2, 3, corner], (1, 2, 2, 1)))
    parameters = values("s", [1, 2, 1, 2]), values("s", [0, 0]), values("s", [-1, -1])
    case = build_single_node_graph("RESIZE", x, *parameters, out="f32[1,1,1,1]", mode="NEAREST")
    verdict = get_verdict(case, [[[[2]]]])
    assert (verdict.ok, verdict.unconstrained) == (bool(unconstrained), unconstrained)


@pytest.mark.parametrize("op", TABLES)
def test_arms_model_passes_on_every_fp16_input(get_verdict, op):
    pytest.importorskip("tosa_tools")
    every_value = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        case = build_case(op, "f16", every_value)
    (result,) = ArmModel(case.build_graph(), case.get_input_values()).run().outputs.values()
    assert get_verdict(case, narrow_to_dtype(result, BY_SHORT_NAME["f16"])).ok
