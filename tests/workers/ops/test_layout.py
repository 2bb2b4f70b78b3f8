import itertools

import numpy as np
import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, values
from tests.workers.ops.special_values import format_type
from workers.values import Scaled, view_bits, widen_value

SCALED = "bs32-f8ue8m0-f4e2m1"
# Long enough for the copies that go column by column.
SHAPES = [(5,), (3, 4, 2), (2100, 2), (3, 1100, 3), (2, 1500, 2, 2)]


def create_shape(*numbers):
    return values("s", list(numbers))


def evaluate_layout_op(op, *operands, shape, name, **attrs):
    """The numbers of the inputs and of the output."""
    case = build_single_node_graph(op, *operands, out=format_type(name, shape), version=(1, 1), **attrs)
    return [widen_value(case.get_value(i)) for i in range(len(operands))], widen_value(evaluate_graph(case))


def list_cases():
    plain = itertools.product(["b", "i16", "bf16", "f32"], SHAPES)
    return pytest.mark.parametrize(("name", "shape"), [*plain, (SCALED, (64,)), (SCALED, (2, 3, 96))])


@list_cases()
def test_concat_and_reverse_along_every_axis(name, shape):
    for axis in range(len(shape)):
        sized = [(*shape[:axis], shape[axis] * factor, *shape[axis + 1 :]) for factor in (1, 2, 1, 4)]
        inputs, output = evaluate_layout_op(
            "CONCAT", *(format_type(name, s) for s in sized[:3]), shape=sized[3], name=name, axis=axis
        )
        np.testing.assert_array_equal(output, np.concatenate(inputs, axis))
        (x,), output = evaluate_layout_op(
            "REVERSE", format_type(name, shape), shape=shape, name=name, axis=axis
        )
        np.testing.assert_array_equal(output, np.flip(x, axis))


@list_cases()
def test_every_transpose(name, shape):
    for perms in itertools.permutations(range(len(shape))):
        if name != SCALED or perms[-1] == len(shape) - 1:
            out = [shape[axis] for axis in perms]
            (x,), output = evaluate_layout_op(
                "TRANSPOSE", format_type(name, shape), shape=out, name=name, perms=perms
            )
            np.testing.assert_array_equal(output, x.transpose(perms))


@list_cases()
def test_slice_tile_and_reshape(name, shape):
    given, start = format_type(name, shape), [1] * (len(shape) - 1) + [32 if name == SCALED else 1]
    size = np.subtract(shape, start)
    (x, *_), output = evaluate_layout_op(
        "SLICE", given, create_shape(*start), create_shape(*size), shape=size, name=name
    )
    np.testing.assert_array_equal(output, x[tuple(slice(first, None) for first in start)])
    multiples = (2, 1, 3, 2)[-len(shape) :]
    (x, _), output = evaluate_layout_op(
        "TILE", given, create_shape(*multiples), shape=np.multiply(shape, multiples), name=name
    )
    np.testing.assert_array_equal(output, np.tile(x, multiples))
    (x, _), output = evaluate_layout_op(
        "RESHAPE", given, create_shape(1, x.size), shape=(1, x.size), name=name
    )
    np.testing.assert_array_equal(output, x.reshape(1, -1))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("constant", [-0.0, 1.5, np.nan])
def test_pad_writes_the_constants_own_bits(shape, constant):
    widths, fill = np.reshape([1, 0, 0, 2, 1, 1, 0, 1][: 2 * len(shape)], (-1, 2)), values("bf16", [constant])
    case = build_single_node_graph(
        "PAD",
        format_type("bf16", shape),
        create_shape(*widths.flat),
        fill,
        out=format_type("bf16", widths.sum(1) + shape),
    )
    expected = np.pad(view_bits(case.get_value(0)), widths, constant_values=view_bits(fill.value)[0])
    np.testing.assert_array_equal(view_bits(evaluate_graph(case)), expected)


def test_only_0_80_concatenates_scalars():
    scalars = values("i32", 4), values("i32", 7)
    assert evaluate_graph(
        build_single_node_graph("CONCAT", *scalars, out="i32[2]", axis=0, version=(0, 80))
    ).tolist() == [4, 7]
    assert "concat_rank_zero_input" in get_violated_rules(
        build_single_node_graph("CONCAT", *scalars, out="i32[2]", axis=0)
    )


def test_a_scalar_reshapes_and_a_block_scaled_tensor_stays_one():
    assert (
        evaluate_graph(build_single_node_graph("RESHAPE", values("i8", [[3]]), create_shape(), out="i8[]"))
        == 3
    )
    assert isinstance(
        evaluate_graph(
            build_single_node_graph("IDENTITY", f"{SCALED}[32]", out=f"{SCALED}[32]", version=(1, 1))
        ),
        Scaled,
    )


@pytest.mark.parametrize(
    ("op", "operands", "out", "attrs", "rule"),
    [
        ("CONCAT", [], "i8[2]", {"axis": 0}, "concat_no_input_list"),
        ("CONCAT", ["i8[2]", "i8[2,1]"], "i8[4]", {"axis": 0}, "concat_input_rank_mismatch"),
        ("CONCAT", ["i8[2,1]", "i8[2,3]"], "i8[4,1]", {"axis": 0}, "concat_input_dim_mismatch"),
        ("CONCAT", ["i8[2,1]", "i8[2,1]"], "i8[4,2]", {"axis": 0}, "concat_input_dim_mismatch"),
        ("CONCAT", ["i8[2]", "i8[2]"], "i8[5]", {"axis": 0}, "concat_shape_sum_mismatch"),
        ("CONCAT", ["i8[1]"] * 65, "i8[65]", {"axis": 0}, "list_longer_than_level"),
        ("CONCAT", [f"{SCALED}[16]"] * 2, f"{SCALED}[32]", {"axis": 0}, "wrong_scaled_block_shape_dimension"),
        ("PAD", ["i8[2]", create_shape(-1, 2), "i8[1]"], "i8[3]", {}, "pad_smaller_zero"),
        ("PAD", ["i8[2]", create_shape(1), "i8[1]"], "i8[3]", {}, "padding_length_mismatch"),
        ("PAD", ["i8[2]", create_shape(1, 1), "i8[1]"], "i8[3]", {}, "pad_output_shape_mismatch"),
        ("RESHAPE", ["i8[6]", create_shape(5)], "i8[5]", {}, "tensor_size_input_output_mismatch"),
        ("RESHAPE", ["i8[6]", create_shape(-1, 2)], "i8[3,2]", {}, "reshape_new_shape_output_mismatch"),
        ("REVERSE", ["i8[2,3]"], "i8[3,2]", {"axis": 0}, "output_shape_mismatch"),
        ("SLICE", ["i8[4]", create_shape(-1), create_shape(2)], "i8[2]", {}, "start_smaller_zero"),
        ("SLICE", ["i8[4]", create_shape(1), create_shape(0)], "i8[0]", {}, "size_smaller_equal_zero"),
        ("SLICE", ["i8[4]", create_shape(3), create_shape(2)], "i8[2]", {}, "start_size_outside_bounds"),
        ("SLICE", ["i8[4]", create_shape(2), create_shape(2)], "i8[1]", {}, "size_output_shape_mismatch"),
        (
            "SLICE",
            [f"{SCALED}[64]", create_shape(16), create_shape(32)],
            f"{SCALED}[32]",
            {},
            "start_inside_block",
        ),
        ("TILE", ["i8[4]", create_shape(2)], "i8[12]", {}, "tile_multiples_output_shape_mismatch"),
        ("TRANSPOSE", ["i8[2,2]"], "i8[2,2]", {"perms": (-1, 0)}, "index_outside_bounds"),
        ("TRANSPOSE", ["i8[2,2]"], "i8[2,2]", {"perms": (0, 0)}, "index_used_twice"),
        ("TRANSPOSE", ["i8[2,3]"], "i8[2,3]", {"perms": (1, 0)}, "transpose_perms_output_shape_mismatch"),
        ("TRANSPOSE", [f"{SCALED}[32,32]"], f"{SCALED}[32,32]", {"perms": (1, 0)}, "block_axis_moved"),
    ],
)
def test_reports_violated_rule(op, operands, out, attrs, rule):
    assert get_violated_rules(build_single_node_graph(op, *operands, out=out, version=(1, 1), **attrs)) == {
        rule
    }
