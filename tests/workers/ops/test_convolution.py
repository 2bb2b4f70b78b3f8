import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    evaluate_graph,
    get_violated_rules,
    parse_type,
    prepare_execution,
    values,
)
from workers.dtypes import BY_SHORT_NAME, F32, I48
from workers.error_bounds import DotProduct
from workers.errors import Unpredictable

SLIDING = {"pad": (0, 0, 0, 0), "stride": (1, 1), "dilation": (1, 1)}
TRANSPOSED = {"out_pad": (0, 0, 0, 0), "stride": (1, 1)}


def build_convolution(
    x="i8[1,4,4,2]", w="i8[3,2,2,2]", bias=None, out="i32[1,3,3,3]", op="CONV2D", zp=(0, 0), **attrs
):
    out_type = parse_type(out)
    bias = bias or f"{out_type.dtype.short}[{out_type.shape[-1]}]"
    dtypes = [(parse_type(given) if isinstance(given, str) else given.type).dtype for given in (x, w)]
    points = [values("f32" if d.element else d.short, [point]) for d, point in zip(dtypes, zp, strict=True)]
    usual = {"acc_type": out_type.dtype, "local_bound": False}
    usual |= TRANSPOSED if op == "TRANSPOSE_CONV2D" else SLIDING
    return build_single_node_graph(op, x, w, bias, *points, out=out, **(usual | attrs))


def build_typed_convolution(x, w, out, acc, **attrs):
    return build_convolution(
        f"{x}[1,2,2,32]", f"{w}[1,2,2,32]", out=f"{out}[1,1,1,1]", acc_type=BY_SHORT_NAME[acc], **attrs
    )


def build_dot_product(xs, ws, bias=0, types=("i8", "i8", "i32"), **attrs):
    """One output, from a 1x1 kernel."""
    x, w = (
        values(name, np.reshape(numbers, (1, 1, 1, -1)))
        for name, numbers in zip(types, (xs, ws), strict=False)
    )
    return build_convolution(x, w, values(types[2], [bias]), f"{types[2]}[1,1,1,1]", **attrs)


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({}, set()),
        ({"zp": (5, -7)}, set()),
        ({"w": "i4[3,2,2,2]", "zp": (5, 1)}, {"weight_zero_point_not_zero"}),
        ({"x": "i16[1,4,4,2]", "out": "i48[1,3,3,3]", "zp": (1, 1)}, {"input_zero_point_not_zero"}),
        ({"pad": (-1, 1, 0, 0)}, {"pad_smaller_zero"}),
        ({"stride": (1, 0)}, {"stride_smaller_one"}),
        ({"dilation": (0, 1), "out": "i32[1,4,3,3]"}, {"dilation_smaller_one"}),
        ({"stride": (2, 1), "out": "i32[1,2,3,3]"}, set()),
        ({"stride": (3, 1), "out": "i32[1,1,3,3]"}, {"conv_output_shape_non_integer"}),
        ({"out": "i32[1,3,4,3]"}, {"conv_output_shape_mismatch"}),
        ({"out": "i32[2,3,3,3]"}, {"batch_mismatch"}),
        ({"x": "i8[1,4,4,3]"}, {"channel_mismatch"}),
        ({"bias": "i32[3]", "out": "i32[1,3,3,4]"}, {"channel_mismatch"}),
        ({"bias": "i32[2]"}, {"conv_bias_shape_mismatch"}),
        ({"bias": "i32[1]", "version": (0, 70)}, {"conv_bias_shape_mismatch"}),
        ({"bias": "i32[1]", "version": (0, 80)}, set()),
        ({"w": "i8[3,5,2,2]", "out": "i32[1,0,3,3]"}, {"dimension_smaller_one"}),
        ({"op": "DEPTHWISE_CONV2D", "w": "i8[2,2,2,3]", "out": "i32[1,3,3,6]"}, set()),
        ({"op": "DEPTHWISE_CONV2D", "w": "i8[2,2,1,6]", "out": "i32[1,3,3,6]"}, {"channel_mismatch"}),
    ],
)
def test_convolution_reports_violated_rule(changes, rules):
    assert get_violated_rules(build_convolution(**changes)) == rules


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({"out_pad": (-1, 0, 0, 2), "out": "i32[1,4,7,3]"}, set()),
        ({"out_pad": (0, 0, 0, -2), "out": "i32[1,5,3,3]"}, {"pad_larger_equal_kernel"}),
        ({"stride": (2, 1), "out": "i32[1,9,5,3]"}, {"conv_output_shape_mismatch"}),
        ({"out": "i32[1,5,5,3]", "output_shape": (1, 5, 5, 3), "version": (0, 60)}, set()),
        (
            {"out": "i32[1,5,5,3]", "output_shape": (1, 5, 6, 3), "version": (0, 60)},
            {"output_shape_attribute_mismatch"},
        ),
    ],
)
def test_transposed_convolution_reports_violated_rule(changes, rules):
    assert get_violated_rules(build_convolution(op="TRANSPOSE_CONV2D", **changes)) == rules


@pytest.mark.parametrize(
    ("at_limit", "beyond", "rule"),
    [
        (
            {"pad": (8192, 0, 0, 0), "out": "i32[1,8195,3,3]"},
            {"pad": (8193, 0, 0, 0), "out": "i32[1,8196,3,3]"},
            "pad_larger_than_level",
        ),
        (
            {"x": "i8[1,2,4,2]", "stride": (8192, 1), "out": "i32[1,1,3,3]"},
            {"x": "i8[1,2,4,2]", "stride": (8193, 1), "out": "i32[1,1,3,3]"},
            "stride_larger_than_level",
        ),
        (
            {"x": "i8[1,4098,4,2]", "dilation": (4096, 1), "out": "i32[1,2,3,3]"},
            {"x": "i8[1,4098,4,2]", "dilation": (4097, 1), "out": "i32[1,1,3,3]"},
            "kernel_larger_than_level",
        ),
    ],
)
def test_level_limits_hold_only_at_8k(at_limit, beyond, rule):
    assert get_violated_rules(build_convolution(**at_limit)) == set()
    assert get_violated_rules(build_convolution(**beyond)) == {rule}
    assert get_violated_rules(build_convolution(**beyond), level="none") == set()
    assert get_violated_rules(build_convolution(**beyond, version=(0, 40))) == set()


@pytest.mark.parametrize(
    ("types", "legal_in"),
    [
        ("f32 f32 f32 f32", [(0, 40), (0, 80), (1, 0), (1, 1)]),
        ("bf16 bf16 f32 f32", [(0, 80), (1, 1)]),
        ("bf16 bf16 bf16 f32", [(1, 0), (1, 1)]),
        ("f8e4m3 f8e5m2 f16 f16", [(1, 1)]),
        ("f16 bs32-f8ue8m0-f4e2m1 f16 f32", [(1, 1)]),
        ("f16 bf16 f16 f32", []),
        ("i8 i8 i32 i48", []),
    ],
)
def test_legal_types_follow_the_version(types, legal_in):
    versions = [(0, 40), (0, 80), (1, 0), (1, 1)]
    assert [
        v for v in versions if not get_violated_rules(build_typed_convolution(*types.split(), version=v))
    ] == legal_in


@pytest.mark.parametrize(
    ("types", "version", "expected"),
    [
        ("f16 f16 f16 f16", (1, 0), DotProduct(129, 258, 1.6 * 129)),
        ("f16 f16 f16 f32", (1, 0), DotProduct(3, 6, 1.6 * 3)),
        ("f32 f32 f32 f32", (1, 0), DotProduct(129, 258, 1.6 * 129)),
        ("f32 f32 f32 f32", (1, 1), DotProduct(129, 774, 1.6 * 129)),
        ("f8e4m3 bs32-f8ue8m0-f6e2m3 f32 f32", (1, 1), DotProduct(129, 2**17, 1.6 * 2**26)),
        ("f32 f32 f32 f32", (0, 80), DotProduct(129, 129, 0.4 * 129)),
    ],
)
def test_precision_of_128_products_and_a_bias(types, version, expected):
    assert (
        prepare_execution(build_typed_convolution(*types.split(), version=version)).get_precision()
        == expected
    )


@pytest.mark.parametrize(("version", "ksb"), [((1, 0), 3), ((1, 1), 2)])
def test_a_bias_of_zeros_adds_no_rounding_from_1_1(version, ksb):
    case = build_dot_product([1, 2], [3, 4], types=("f32",) * 3, acc_type=F32, version=version)
    assert prepare_execution(case).get_precision().ksb == ksb


@pytest.mark.parametrize("side", [1, 100])
@pytest.mark.parametrize("length", [257, 259, 2001])
def test_odd_sums_around_the_end_of_float32_are_exact(side, length):
    x, w = (values("i8", np.full(shape, 127)) for shape in ((1, 1, side, length), (side, 1, 1, length)))
    case = build_convolution(x, w, values("i32", [0]), f"i32[1,1,{side},{side}]", zp=(-128, -128))
    assert (evaluate_graph(case) == 255 * 255 * length).all()


def test_int48_sums_are_exact():
    case = build_dot_product(
        [32767] * 70001, [127] * 70001, bias=2**46 + 1, types=("i16", "i8", "i48"), acc_type=I48
    )
    assert evaluate_graph(case).item() == 32767 * 127 * 70001 + 2**46 + 1


@pytest.mark.parametrize(("product", "bias"), [(1, 2**31 - 2), (-1, -(2**31) + 1)])
def test_the_bias_may_take_a_sum_to_the_limit_but_not_beyond(product, bias):
    assert evaluate_graph(build_dot_product([product], [1], bias)).item() == bias + product
    with pytest.raises(Unpredictable, match=r"with its bias, output \[0, 0, 0, 0\]"):
        evaluate_graph(build_dot_product([product], [2], bias))


def test_overflow_of_a_partial_sum_is_unpredictable_although_the_total_fits():
    count = 2**17  # of products of 2^14
    with pytest.raises(Unpredictable, match="reaches 2147483648"):
        evaluate_graph(build_dot_product([-128] * (count + 1), [-128] * count + [127]))
    assert (
        evaluate_graph(build_dot_product([-128] * (count + 1), [127] + [-128] * count)).item()
        == 2**31 - 128 * 127
    )
