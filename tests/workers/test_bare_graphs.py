"""Graphs that come without a desc.json, so that inputs, profiles and extensions are ours to derive."""

import json

import pytest

from tests.support import build_single_node_graph, parse_type, values, verify_single_test, verify_tree
from workers.formats.graph_file import serialize_graph
from workers.graph import Block, Graph, Node, Tensor, Version
from workers.job import Filters, Job, Target, TreeCase
from workers.runner.export import export_case

RESCALE = {
    "scale32": True,
    "rounding_mode": "SINGLE_ROUND",
    "per_channel": False,
    "input_unsigned": False,
    "output_unsigned": False,
}


def save_graph(graph, path):
    path.write_bytes(serialize_graph(graph))
    return path


def build_cast_abs_graph(outputs):
    types = {"a": "f32[4]", "b": "i32[4]", "c": "i32[4]"}
    nodes = (Node("CAST", ("a",), ("b",), {}), Node("ABS", ("b",), ("c",), {}))
    tensors = {name: Tensor(parse_type(text)) for name, text in types.items()}
    return Graph(Version(1, 0), Block("main", nodes, tensors, ("a",), outputs), {})


@pytest.mark.parametrize(
    ("builder", "extensions"),
    [
        (build_single_node_graph("NEGATE", "f32[9]", "f32[1]", "f32[1]", out="f32[9]"), ["EXT-DYNAMIC"]),
        (build_single_node_graph("NEGATE", "i16[9]", "i16[1]", "i16[1]", out="i16[9]"), ["EXT-DYNAMIC"]),
        (
            build_single_node_graph("NEGATE", "i16[9]", values("i16", [0]), values("i16", [0]), out="i16[9]"),
            [],
        ),
        (build_single_node_graph("MUL", "i8[9]", "i8[9]", "i8[1]", out="i32[9]"), ["EXT-DYNAMIC"]),
        (
            build_single_node_graph(
                "RESCALE", "i16[9]", "i32[1]", "i8[1]", "i16[1]", "i8[1]", out="i8[9]", **RESCALE
            ),
            ["EXT-DYNAMIC"],
        ),
        (build_single_node_graph("LOGICAL_LEFT_SHIFT", "i8[9]", "i8[9]", out="i8[9]"), []),
        (build_single_node_graph("GATHER", "i8[1,5,2]", "i32[1,9]", out="i8[1,9,2]"), []),
    ],
)
def test_seeded_inputs_keep_a_graph_valid(tmp_path, builder, extensions):
    row = verify_single_test(save_graph(builder.build_graph(), tmp_path / "model.tosa"))
    assert (row.status, row.outcome, row.extensions) == ("computed", "valid", extensions)


def test_a_zero_point_is_wrong_where_the_test_is_about_that(tmp_path):
    graph = build_single_node_graph("NEGATE", "i32[9]", "i32[1]", "i32[1]", out="i32[9]").build_graph()
    assert (
        verify_single_test(save_graph(graph, tmp_path / "negate_ERRORIF_InputZeroPointNotZero.tosa")).status
        == "pass"
    )


@pytest.mark.parametrize(
    ("profiles", "status"),
    [(("PRO-INT",), "out_of_scope"), (("PRO-FP",), "out_of_scope"), (("PRO-INT", "PRO-FP"), "computed")],
)
def test_a_graph_that_mixes_profiles_needs_both(tmp_path, profiles, status):
    path = save_graph(build_cast_abs_graph(("c",)), tmp_path / "model.tosa")
    assert verify_single_test(path, target=Target(profiles=profiles)).status == status


def test_a_tensor_that_is_returned_twice_is_exported_twice(tmp_path):
    path = save_graph(build_cast_abs_graph(("c", "c")), tmp_path / "model.tosa")
    export_case(TreeCase("model", str(path), str(tmp_path)), Job(), tmp_path / "out", "binary")
    assert json.loads((tmp_path / "out/model/desc.json").read_text())["ofm_name"] == ["c", "c"]
    assert verify_single_test(tmp_path / "out/model").status == "computed"


def test_a_constant_that_a_branch_returns_sets_the_profile(corpus, tmp_path):
    (source,) = corpus("tosa-1.0").rglob("cond_if_const_0_bf16_cond0")
    graph_file = json.loads((source / "desc.json").read_text())["tosa_file"]
    (tmp_path / graph_file).write_bytes((source / graph_file).read_bytes())
    row = verify_single_test(tmp_path)
    assert (row.profiles, row.extensions) == (["PRO-FP"], ["EXT-BF16", "EXT-CONTROLFLOW"])


def test_a_shape_operator_with_a_wrong_output_is_chosen_by_its_name(corpus):
    rows = verify_tree(corpus("tosa-1.1"), "dim_ERRORIF_Wrong*", filters=Filters(operators=("DIM",)))
    assert {row.status for row in rows} == {"pass"}
