import numpy as np
import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, parse_type, values
from workers.errors import Unpredictable


def build_matmul(a, b, out, op="MATMUL", zp=(0, 0), **attrs):
    dtypes = [(parse_type(given) if isinstance(given, str) else given.type).dtype for given in (a, b)]
    points = [values("f32" if d.element else d.short, [point]) for d, point in zip(dtypes, zp, strict=True)]
    return build_single_node_graph(op, a, b, *points, out=out, **attrs)


@pytest.mark.parametrize(
    ("a", "b", "out", "in_1_0", "in_1_1"),
    [
        ("2,3,4", "2,4,5", "2,3,5", set(), set()),
        ("2,3,4", "1,4,5", "2,3,5", {"matmul_batch_shape_mismatch"}, set()),
        ("3,4", "4,5", "3,5", {"matmul_rank_not_three"}, set()),
        ("6,1,3,4", "2,4,5", "6,2,3,5", {"matmul_rank_not_three", "matmul_batch_shape_mismatch"}, set()),
        ("2,3,4", "3,4,5", "2,3,5", {"matmul_batch_shape_mismatch"}, {"matmul_batch_shape_mismatch"}),
        ("2,3,4", "2,5,5", "2,3,5", {"matmul_input_shape_mismatch"}, {"matmul_input_shape_mismatch"}),
        ("2,3,4", "2,4,5", "2,3,4", {"matmul_output_shape_mismatch"}, {"matmul_output_shape_mismatch"}),
        ("4", "4,5", "1,5", {"wrong_rank", "matmul_rank_not_three"}, {"wrong_rank"}),
    ],
)
def test_shapes_follow_the_version(a, b, out, in_1_0, in_1_1):
    for version, rules in (((1, 0), in_1_0), ((1, 1), in_1_1)):
        assert (
            get_violated_rules(build_matmul(f"i8[{a}]", f"i8[{b}]", f"i32[{out}]", version=version)) == rules
        )


@pytest.mark.parametrize("zp", [(1, 0), (0, 1)])
def test_only_int8_takes_zero_points(zp):
    assert get_violated_rules(build_matmul("i8[1,1,2]", "i8[1,2,1]", "i32[1,1,1]", zp=zp)) == set()
    assert get_violated_rules(build_matmul("i16[1,1,2]", "i16[1,2,1]", "i48[1,1,1]", zp=zp)) == {
        "input_zero_point_not_zero"
    }


@pytest.mark.parametrize(("length", "rules"), [(64, set()), (48, {"wrong_scaled_block_shape_dimension"})])
def test_a_block_scaled_b_needs_whole_blocks(length, rules):
    a, b = f"f16[1,2,{length}]", f"bs32-f8ue8m0-f4e2m1[1,3,{length}]"
    assert get_violated_rules(build_matmul(a, b, "f32[1,2,3]", op="MATMUL_T", version=(1, 1))) == rules


@pytest.mark.parametrize(("a", "b", "rules"), [(2, 1, set()), (1, 2, {"matmul_batch_shape_mismatch"})])
def test_with_separate_scales_only_b_broadcasts(a, b, rules):
    operands = f"f4e2m1[{a},2,32]", f"f8ue8m0[{a},2,1]", f"f4e2m1[{b},3,32]", f"f8ue8m0[{b},3,1]"
    case = build_single_node_graph(
        "MATMUL_T_BLOCK_SCALED", *operands, out="f32[2,2,3]", version=(1, 1), block_size=32
    )
    assert get_violated_rules(case) == rules


def test_int48_holds_2_to_the_17_less_one_of_the_largest_products():
    def squares(count):
        row = np.full((1, 1, count), -32768)
        return build_matmul(values("i16", row), values("i16", row.swapaxes(1, 2)), "i48[1,1,1]")

    assert evaluate_graph(squares(2**17 - 1)).item() == 2**47 - 2**30
    with pytest.raises(Unpredictable, match="does not fit i48"):
        evaluate_graph(squares(2**17))
