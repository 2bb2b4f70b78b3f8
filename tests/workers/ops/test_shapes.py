import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, values
from workers.errors import Unpredictable

DRAFT = (1, 1)


def build_shape_op(op, *shapes, length=None, **attrs):
    out = [] if op == "ASSERT_EQUAL_SHAPE" else f"s[{length or len(shapes[0])}]"
    return build_single_node_graph(
        op, *(values("s", shape) for shape in shapes), out=out, version=DRAFT, **attrs
    )


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("ADD_SHAPE", ([1, -2], [3, 4]), [4, 2]),
        ("SUB_SHAPE", ([1, 9], [3, 4]), [-2, 5]),
        ("MUL_SHAPE", ([2, -3], [5, 4]), [10, -12]),
        ("MAX_SHAPE", ([1, 9], [3, -4]), [3, 9]),
        ("MIN_SHAPE", ([1, 9], [3, -4]), [1, -4]),
        ("MOD_SHAPE", ([7, 8, 0], [4, 4, 3]), [3, 0, 0]),
        ("DIV_FLOOR_SHAPE", ([7, 8, 0], [4, 4, 3]), [1, 2, 0]),
        ("DIV_CEIL_SHAPE", ([5, 8, 0], [4, 4, 3]), [2, 2, 0]),
        ("DIV_FLOOR_SHAPE", ([-7], [-2]), [3]),
        ("DIV_CEIL_SHAPE", ([-7], [-2]), [4]),
        ("EXP2_SHAPE", ([0, 3, 30],), [1, 8, 2**30]),
        ("LOG2_FLOOR_SHAPE", ([1, 7, 8, 9],), [0, 2, 3, 3]),
        ("LOG2_CEIL_SHAPE", ([1, 7, 8, 9],), [0, 3, 3, 4]),
        ("CONCAT_SHAPE", ([1, 2], [3], [4]), [1, 2, 3, 4]),
    ],
)
def test_shape_arithmetic(op, operands, expected):
    assert evaluate_graph(build_shape_op(op, *operands, length=len(expected))).tolist() == expected


@pytest.mark.parametrize(("dividend", "divisor"), [(7, 0), (-7, 2), (7, -2)])
def test_a_negative_or_infinite_quotient_is_unpredictable(dividend, divisor):
    assert get_violated_rules(build_shape_op("DIV_CEIL_SHAPE", [dividend], [divisor])) == {
        "shape_division_undefined"
    }


def test_a_result_must_fit_the_size_type_of_the_level():
    assert evaluate_graph(build_shape_op("ADD_SHAPE", [2**31 - 2], [1])).tolist() == [2**31 - 1]
    with pytest.raises(Unpredictable, match="2147483648"):
        evaluate_graph(build_shape_op("ADD_SHAPE", [2**31 - 1], [1]))
    assert evaluate_graph(build_shape_op("ADD_SHAPE", [2**31 - 1], [1]), level="none").tolist() == [2**31]


@pytest.mark.parametrize(
    ("second", "allow_broadcast", "rules"),
    [
        ([4, 1, 3], False, set()),
        ([4, 5, 1], False, {"assert_shapes_not_equal"}),
        ([4, 5, 1], True, set()),
        ([2, 1, 3], True, {"assert_shapes_not_equal"}),
        ([4, 1], True, {"input_shape_rank_mismatch"}),
    ],
)
def test_assert_equal_shape(second, allow_broadcast, rules):
    case = build_shape_op("ASSERT_EQUAL_SHAPE", [4, 1, 3], second, allow_broadcast=allow_broadcast)
    assert get_violated_rules(case) == rules


def build_slice_shape(start, size, length):
    operands = values("s", [5, 6, 7, 8]), values("i32", [start]), values("i32", [size])
    return build_single_node_graph("SLICE_SHAPE", *operands, out=f"s[{length}]", version=DRAFT)


def test_slice_shape_may_reach_the_end():
    assert evaluate_graph(build_slice_shape(1, 3, 3)).tolist() == [6, 7, 8]


@pytest.mark.parametrize(
    ("start", "size", "length", "rule"),
    [
        (-1, 2, 2, "start_smaller_zero"),
        (0, 0, 1, "size_smaller_equal_zero"),
        (2, 3, 3, "start_size_outside_bounds"),
        (0, 2, 3, "size_output_shape_mismatch"),
    ],
)
def test_slice_shape_reports_violated_rule(start, size, length, rule):
    assert get_violated_rules(build_slice_shape(start, size, length)) == {rule}


def test_dim_gives_a_scalar_in_0_80_and_a_shape_in_the_draft():
    assert (
        evaluate_graph(build_single_node_graph("DIM", "i8[2,5]", out="s[]", version=(0, 80), axis=1)).tolist()
        == 5
    )
    assert evaluate_graph(
        build_single_node_graph("DIM", "i8[2,5]", out="s[1]", version=DRAFT, axis=0)
    ).tolist() == [2]
    assert "wrong_input_type" in get_violated_rules(
        build_single_node_graph("DIM", "i8[2,5]", out="s[1]", axis=0)
    )
