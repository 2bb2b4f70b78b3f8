import json

import numpy as np
import pytest

from tests.support import parse_type, verify_single_test, verify_tree
from tests.workers.formats.samples import get_main_block, make_add_document, write_add_test
from workers.formats.graph_file import write_graph
from workers.graph import Block, Graph, Node, Tensor, Version

A, B, DIFFERENCE = np.int32([[5, 7]]), np.int32([[1, 2]]), np.int32([[4, 5]])


def write_sub_graph(path, type="i32[1,2]"):
    tensors = {name: Tensor(parse_type(type)) for name in ("a", "in/b:0", "y")}
    nodes = (Node("SUB", ("a", "in/b:0"), ("y",)),)
    write_graph(Graph(Version(1, 0), Block("main", nodes, tensors, ("a", "in/b:0"), ("y",)), {}), path)


def write_arrays(directory, files):
    for name, contents in files.items():
        if isinstance(contents, bytes):
            (directory / name).write_bytes(contents)
        elif isinstance(contents, dict):
            np.savez_compressed(directory / name, **contents)
        else:
            np.save(directory / name, contents)


@pytest.mark.parametrize("graph_name", ["model.tosa", "test.json"])
@pytest.mark.parametrize(
    "files",
    [
        {"inputs.npz": {"arr_1": B, "arr_0": A}},
        {"inputs.npz": {"in/b:0": B, "a": A}},
        {"a.npy": A, "in_b_0.npy": B},
        {"arg0.npy": A, "inputs.npz": {"in/b:0": B}},
        {"a.json": b'{"type": "int32", "data": [[5, 7]]}', "arr_1.npy": B, "notes.json": b"{}"},
    ],
)
def test_inputs_match_by_name_or_order(tmp_path, graph_name, files):
    write_sub_graph(tmp_path / graph_name)
    write_arrays(tmp_path, files | {"expected.npz": {"y": DIFFERENCE}})
    assert verify_single_test(tmp_path).status == "pass"
    write_arrays(tmp_path, {"expected.npz": {"arr_0": -DIFFERENCE}})
    assert verify_single_test(tmp_path).status == "fail"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"image.npy": A}, 'image.npy: matches no input of the graph, which has "a", "in/b:0"'),
        ({"inputs.npz": {"arr_0": A, "arr_1": B, "arr_2": B}}, "inputs.npz[arr_2]: matches no input"),
        ({"a.npy": A}, 'no array matches input "in/b:0"'),
        ({"a.npy": A, "inputs.npz": {"arr_0": A, "arr_1": B}}, 'both match input "a"'),
        ({"input.npz": {"arr_0": A, "arr_1": B}}, "must be named inputs.npz"),
        ({"expected.npz": {"y": A}}, "add inputs.npz"),
        ({"inputs.npz": {"arr_0": A, "arr_1": B}, "expected.npz": {"z": A}}, "matches no output"),
        ({"inputs.npz": {}}, "holds no array"),
        ({"inputs.npz": b"PK\3\4"}, "not an .npz archive"),
        ({"inputs.npz": {"arr_0": A, "arr_1": np.array([{}])}}, "pickled"),
        ({"inputs.npz": {"arr_0": A, "arr_1": np.int32([1, 2, 3])}}, "has the shape [3]"),
    ],
)
def test_no_array_is_ignored(tmp_path, files, cause):
    write_sub_graph(tmp_path / "model.tosa")
    write_arrays(tmp_path, files)
    row = verify_single_test(tmp_path)
    assert row.status == "malformed"
    assert cause in row.message


def test_arrays_beside_several_graphs_are_ambiguous(tmp_path):
    for name in ("first.tosa", "second.tosa"):
        write_sub_graph(tmp_path / name)
    write_arrays(tmp_path, {"unrelated.npy": A})
    assert [row.status for row in verify_tree(tmp_path)] == ["computed"] * 2
    write_arrays(tmp_path, {"inputs.npz": {"arr_0": A, "arr_1": B}})
    assert [row.status for row in verify_tree(tmp_path)] == ["malformed"] * 2


def test_dynamic_batch_follows_the_inputs_or_defaults_to_one(tmp_path):
    write_sub_graph(tmp_path / "model.tosa", "i32[-1,2]")
    row = verify_single_test(tmp_path)
    assert (row.status, row.shapes) == ("computed", "1x2,1x2->1x2")
    assert "batch dimension defaults to 1" in row.message
    write_arrays(tmp_path, {"inputs.npz": {"arr_0": A.repeat(3, 0), "arr_1": B.repeat(3, 0)}})
    row = verify_single_test(tmp_path)
    assert (row.status, row.shapes, row.message) == ("computed", "3x2,3x2->3x2", None)


def test_description_may_name_an_archive(tmp_path):
    directory = write_add_test(tmp_path / "t", ifm_file=["data.npz"], expected_result_file=["data.npz"])
    write_arrays(directory, {"data.npz": {"x": np.int32([1, 2]), "y": np.int32([2, 0])}})
    assert verify_single_test(directory).status == "pass"


def test_variable_file_is_the_initial_value(tmp_path):
    document = make_add_document()
    del get_main_block(document)["operators"][0]
    get_main_block(document)["tensors"][1] |= {"variable": True, "variable_name": "state"}
    directory = write_add_test(tmp_path / "t", document, variable_name=["c"], variable_file=["state.npy"])
    assert verify_single_test(directory).status == "pass"  # from the payload
    write_arrays(directory, {"state.npy": np.int32([100, 200]), "Conformance-y.npy": np.int32([110, 220])})
    assert verify_single_test(directory).status == "pass"


@pytest.mark.parametrize("archive", ["files", "producers"])
def test_corpus_cases_get_their_expected_status(corpus, archive):
    if archive == "producers":
        pytest.importorskip("tosa_tools")
    expected = json.loads((corpus(archive) / "expected.json").read_text())
    statuses = {row.test_id.partition("/")[0]: row.status for row in verify_tree(corpus(archive) / "tree")}
    assert {
        name: statuses[name] for name, case in expected.items() if statuses[name] not in case["status"]
    } == {}
