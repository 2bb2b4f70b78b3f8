import numpy as np
import pytest

from tests.workers.formats.samples import (
    get_graph_contents,
    get_main_block,
    make_add_document,
    make_block,
    make_document,
    make_operator,
    make_tensor,
)
from workers.dtypes import BLOCK_SCALED, F4E2M1, F32, I32
from workers.errors import Malformed, Unsupported
from workers.formats.document import build_document
from workers.formats.lowering import lower_document
from workers.interpreter import execute_graph
from workers.values import widen_value


def lower_single_node(op, source, result, version, inputs="x", **attribute):
    tensors = [make_tensor("x", *source), make_tensor("y", *result)]
    operator = make_operator(op, inputs, "y", "SomeAttribute", **attribute)
    return lower_document(
        make_document(make_block("main", [operator], tensors, "x", "y"), version=version)
    ).main


def get_added_operands(main):
    """The operands that lowering made, as (type, numbers)."""
    created = [main.tensors[constant.outputs[0]] for constant in main.nodes[1:]]
    assert main.nodes[0].inputs[-len(created) :] == tuple(constant.outputs[0] for constant in main.nodes[1:])
    return [(str(each.type), widen_value(each.payload()).tolist()) for each in created]


CONV = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}


def test_old_zero_points_are_not_narrowed():
    main = lower_single_node(
        "CONV2D", ("FLOAT", [1]), ("FLOAT", [1]), (0, 40, 0), "xxx", **CONV, weight_zp=300
    )
    assert get_added_operands(main) == [("f32[1]", [0]), ("f32[1]", [300])]
    assert main.nodes[0].attrs == {k: tuple(v) for k, v in CONV.items()} | {
        "local_bound": False,
        "acc_type": F32,
    }


@pytest.mark.parametrize(("inputs", "count"), [("xx", 4), ("xxx", 5), ("xxx?", 6), ("", 2)])
def test_a_wrong_operand_list_stays_wrong(inputs, count):
    assert (
        len(
            lower_single_node("CONV2D", ("INT8", [1]), ("INT32", [1]), (0, 70, 0), inputs, **CONV)
            .nodes[0]
            .inputs
        )
        == count
    )


def test_old_rescale():
    fields = {"multiplier": [9], "shift": [3], "input_zp": 200, "double_round": True}
    main = lower_single_node("RESCALE", ("UINT8", [1]), ("INT8", [1]), (0, 80, 0), **fields)
    assert get_added_operands(main) == [("i16[1]", [9]), ("i8[1]", [3]), ("u8[1]", [200]), ("i8[1]", [0])]
    attrs = main.nodes[0].attrs
    assert (attrs["rounding_mode"], attrs["input_unsigned"], attrs["output_unsigned"]) == (
        "DOUBLE_ROUND",
        1,
        0,
    )


@pytest.mark.parametrize(
    ("version", "type", "fields", "constant"),
    [
        ((0, 50, 0), "FP16", {"pad_const_fp": 1.5, "pad_const_int": 9}, ("f16[1]", [1.5])),
        ((0, 60, 0), "FP16", {"pad_const_fp": [0, 0, 0xC0, 0x3F]}, ("f16[1]", [1.5])),
        ((0, 60, 0), "BOOL", {"pad_const_int": 1}, ("b[1]", [1])),
    ],
)
def test_old_pad(version, type, fields, constant):
    main = lower_single_node("PAD", (type, [1]), (type, [4]), version, padding=[1, 2], **fields)
    assert get_added_operands(main) == [("s[2]", [1, 2]), constant]


@pytest.mark.parametrize(
    ("version", "type", "fields", "bounds"),
    [
        ((0, 40, 0), "INT8", {"max_int": 2**31 - 1}, (0, 127)),
        ((0, 40, 0), "INT8", {"min_int": 300, "max_int": 200}, (300, 200)),
        ((0, 70, 0), "BF16", {"min_fp": [0, 0, 0xC0, 0xBF], "max_fp": [0, 0, 0x80, 0x7F]}, (-1.5, np.inf)),
        ((1, 0, 0), "FP16", {"min_val": [0, 0xBE, 0, 0], "max_val": [0, 0x3C]}, (-1.5, 1)),
        ((1, 0, 0), "INT8", {"min_val": [255, 0], "max_val": [5, 0]}, (-1, 5)),
    ],
)
def test_clamp_bounds(version, type, fields, bounds):
    attrs = lower_single_node("CLAMP", (type, [1]), (type, [1]), version, **fields).nodes[0].attrs
    assert attrs == {"min_val": bounds[0], "max_val": bounds[1], "nan_mode": "PROPAGATE"}


@pytest.mark.parametrize(("given", "lowered"), [([2, -1], [2, 3]), ([4, -1], [4, -1]), ([-1, -1], [-1, -1])])
def test_old_reshape_infers_one_whole_dimension(given, lowered):
    main = lower_single_node("RESHAPE", ("INT8", [6]), ("INT8", given), (0, 70, 0), new_shape=given)
    assert get_added_operands(main) == [("s[2]", lowered)]
    assert main.tensors["y"].type.shape == tuple(lowered)


def test_oldest_average_pool_has_an_accumulator():
    window = {"kernel": [1, 1], "stride": [1, 1], "pad": [0] * 4}
    assert (
        lower_single_node("AVG_POOL2D", ("INT8", [1]), ("INT8", [1]), (0, 40, 0), **window)
        .nodes[0]
        .attrs["acc_type"]
        is I32
    )


@pytest.mark.parametrize(
    ("op", "attribute", "cause"),
    [
        ("ARGMAX", {"axis": "1"}, r"ARGMAX \(node 0 of main\): attribute: Expected `int`.*axis"),
        ("ARGMAX", {"axes": 1}, "unknown field `axes`"),
        ("ARGMAX", {"axis": 2**31}, "axis"),
        ("CONV2D", CONV | {"pad": [0]}, "length >= 4.*pad"),
        ("CONV3D", CONV, "length >= "),
        ("RESIZE", {"mode": "CUBIC"}, "CUBIC"),
        ("COND_IF", {"then_graph": "a", "else_graph": "b"}, '"a", which the file does not hold'),
        ("WHILE_LOOP", {"cond_graph": "main", "body_graph": "main"}, "calls itself"),
    ],
)
def test_bad_attributes(op, attribute, cause):
    with pytest.raises(Malformed, match=cause):
        lower_single_node(op, ("INT8", [1]), ("INT8", [1]), (1, 0, 0), **attribute)


@pytest.mark.parametrize(
    ("op", "type", "version", "name"),
    [
        ("GELU", "INT8", (1, 0, 0), "operator GELU"),
        ("FULLY_CONNECTED", "INT8", (1, 0, 0), "operator FULLY_CONNECTED"),
        ("ABS", "FP64", (1, 0, 0), "type FP64"),
        ("ABS", "INT8", (0, 90, 0), "TOSA 0.90.0"),
        ("ABS", "INT8", (1, 1, 0), "TOSA 1.1.0;"),
        ("ABS", "INT8", (2, 0, 0), "TOSA 2.0.0"),
    ],
)
def test_unknown_features_are_named(op, type, version, name):
    with pytest.raises(Unsupported, match=name):
        lower_single_node(op, (type, [1]), (type, [1]), version)


def test_compatibility():
    later, current = {"_major": 2027, "_minor": 2}, {"_major": 2026, "_minor": 11}
    draft = make_add_document((1, 1, 0), draft=True) | {"software_version": later}
    assert lower_document(
        draft | {"compatibility": {"min_reader_version": current, "features": 7}}
    ).version == (
        1,
        1,
        0,
    )
    with pytest.raises(Unsupported, match="feature bit 3"):
        lower_document(draft | {"compatibility": {"min_reader_version": current, "features": 10}})
    with pytest.raises(Unsupported, match=r"tosa-tools 2027\.2"):
        lower_document(draft | {"compatibility": {"min_reader_version": later}})


@pytest.mark.parametrize(
    ("version", "type"), [((0, 40, 0), "FLOAT"), ((0, 50, 0), "FP16"), ((0, 60, 0), "INT8")]
)
def test_an_empty_version_is_implied(version, type):
    old = make_add_document(version) | {"version": {}}
    get_main_block(old)["tensors"][0]["type"] = type
    assert lower_document(old).version == version


def test_a_name_is_declared_once():
    twice = make_add_document()
    get_main_block(twice)["shapes"] = [{"name": "x", "rank": 1}]
    with pytest.raises(Malformed, match='declares "x" twice'):
        lower_document(twice)


def test_block_scaled_variable_with_an_initial_value():
    scaled = {"scale_type": "FP8UE8M0", "block_shape": "BLOCK_SHAPE_32"}
    state = make_tensor("v", "FP4E2M1", [32], data=[0x21] * 16, scale_data=[128], variable=True, **scaled)
    read = make_operator("IDENTITY", "v", "y", "VariableReadAttribute")
    main = make_block("main", [read], [state, make_tensor("y", "FP4E2M1", [32], **scaled)], "", "y")
    graph = lower_document(make_document(main, version=(1, 1, 0), draft=True))
    variable = graph.main.tensors["v"]
    assert (graph.main.nodes[0].op, variable.variable) == ("VARIABLE_READ", "v")
    assert variable.type.dtype is BLOCK_SCALED[F4E2M1]
    assert widen_value(variable.payload()).tolist() == [1, 2] * 16
    assert get_graph_contents(lower_document(build_document(graph))) == get_graph_contents(graph)


def make_nested_document(depth):
    def make_level(name, inner):
        call = make_operator("COND_IF", "c", "", "CondIfAttribute", then_graph=inner, else_graph=inner)
        return make_block(name, [call], [make_tensor("c", "BOOL", [])], "", "")

    names = ["main", *map(str, range(depth))]
    return make_document(
        *map(make_level, names, names[1:], strict=False), make_block(names[-1], [], [], "", "")
    )


def test_nesting_limit():
    assert len(lower_document(make_nested_document(64)).bodies) == 64
    with pytest.raises(Malformed, match="past the limit of 64 levels"):
        lower_document(make_nested_document(65))


def test_bodies_may_use_outer_tensors():
    """while (10 > i) i += 2 * x, with the constant 10 and the computed 2 * x both in the outer block."""

    def make_scalars(names):
        return [make_tensor(name, "INT32", []) for name in names]

    loop = make_operator("WHILE_LOOP", "x", "y", "WhileLoopAttribute", cond_graph="cond", body_graph="body")
    ten = make_tensor("t", "INT32", [], data=[10, 0, 0, 0])
    graph = lower_document(
        make_document(
            make_block(
                "main",
                [loop, make_operator("ADD", "xx", "d"), make_operator("CONST", "", "t")],
                [*make_scalars("xdy"), ten],
                "x",
                "y",
            ),
            make_block(
                "cond",
                [make_operator("GREATER", "td", "g")],
                [*make_scalars("d"), make_tensor("g", "BOOL", [])],
                "d",
                "g",
            ),
            make_block("body", [make_operator("ADD", "id", "j")], make_scalars("ij"), "i", "j"),
        )
    )
    assert execute_graph(graph, dict.fromkeys(graph.main.inputs, np.array(1, np.int32))) == {"y": 11}


def read_prerelease_constant(data, size):
    tensor = make_tensor("x", "BF16", [size], data=data)
    block = make_block("main", [make_operator("CONST", "", "x")], [tensor], "", "x")
    return widen_value(lower_document(make_document(block, version=(0, 100, 0))).main.tensors["x"].payload())


def test_prerelease_text_with_two_byte_bfloat16_is_read():
    assert read_prerelease_constant([0x80, 0x3F, 0x00, 0x40, 0, 0, 0, 0], 2).tolist() == [1.0, 2.0]
    assert read_prerelease_constant([0] * 8, 1).tolist() == [0.0]


@pytest.mark.parametrize("values", [[1.0], [1.0, 0.0], [1.0, 2.0, -3.0]])
def test_prerelease_text_with_four_byte_bfloat16_is_refused(values):
    with pytest.raises(Unsupported, match="4 bytes for each BF16"):
        read_prerelease_constant(list(np.float32(values).tobytes()), len(values))
