import json
import os
import shutil

import pytest

from pipeline.discovery import walk_tree
from pipeline.fingerprint import CHUNK_BYTES, SuiteHasher

DESCRIPTION = {
    "tosa_file": "graph.bin",
    "ifm_file": ["input.npy", "data/nested.npy", "../shared.npy", "scaled.npy"],
    "ofm_file": ["result.npy"],
    "expected_result_file": ["expected/result.npy"],
    "variable_file": ["state.npy"],
}
READ_FILES = [
    *("t/graph.bin", "t/input.npy", "t/data/nested.npy", "shared.json", "t/scaled.npy", "t/scaled_scale.npy"),
    *("t/expected/result.npy", "t/state.npy"),
]


def write_file(path, contents):
    """The modification time is fixed, so that only the contents can reveal an edit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    os.utime(path, (1, 1))


def hash_tree(tree, results_directory=None):
    hasher = SuiteHasher(results_directory and str(results_directory))
    return hasher, [hasher.add_test(case, files) for case, files, _ in walk_tree(str(tree))]


@pytest.fixture
def tree(tmp_path):
    for name in READ_FILES:
        write_file(tmp_path / "tree" / name, b"1")
    write_file(tmp_path / "tree/t/desc.json", json.dumps(DESCRIPTION).encode())
    return tmp_path / "tree"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_hashed_files_are_those_that_the_test_reads(tree, encoding):
    write_file(tree / "t/desc.json", f"// comment\n{json.dumps(DESCRIPTION)}".encode(encoding))
    _, (test,) = hash_tree(tree)
    paths = {os.path.relpath(file.path, tree) for file in test.files.values()}
    assert paths == {"t/desc.json", *READ_FILES}


@pytest.mark.parametrize("name", READ_FILES)
def test_an_edit_of_the_last_byte_of_a_large_file_changes_the_fingerprints(tree, name):
    write_file(tree / name, bytes(2 * CHUNK_BYTES) + b"1")
    old_suite, (old_test,) = hash_tree(tree)
    write_file(tree / name, bytes(2 * CHUNK_BYTES) + b"2")
    new_suite, (new_test,) = hash_tree(tree)
    assert old_suite.fingerprint != new_suite.fingerprint
    assert old_test.fingerprint != new_test.fingerprint


def test_a_copy_has_the_same_stamp_despite_outputs_and_logs(tree, tmp_path):
    copy = shutil.copytree(tree, tmp_path / "copy", copy_function=shutil.copy)
    for name in ("desc_binary.json", "bounds_result.npy", "result.npy", "log.txt"):
        write_file(copy / "t" / name, b"2")
    assert hash_tree(copy)[0].stamp == hash_tree(tree)[0].stamp


@pytest.mark.parametrize("name", ["t/result.npy", "t/nested/result.npy", "t/return_code", "manifest.json"])
def test_an_edit_of_a_stored_result_changes_the_stamp_alone(tree, tmp_path, name):
    write_file(tmp_path / "results" / name, b"0")
    old, _ = hash_tree(tree, tmp_path / "results")
    write_file(tmp_path / "results" / name, b"2")
    new, _ = hash_tree(tree, tmp_path / "results")
    assert old.fingerprint == new.fingerprint
    assert old.stamp != new.stamp


def test_named_pipes_and_files_outside_the_tree_are_not_read(tmp_path):
    write_file(tmp_path / "outside.npy", b"1")
    names = ["pipe.npy", "link.npy", "../../outside.npy", str(tmp_path / "outside.npy"), "a/\0.npy"]
    write_file(tmp_path / "tree/t/desc.json", json.dumps({"ifm_file": names}).encode())
    os.mkfifo(tmp_path / "tree/t/pipe.npy")
    (tmp_path / "tree/t/link.npy").symlink_to(tmp_path / "outside.npy")
    _, (test,) = hash_tree(tmp_path / "tree")
    assert list(test.files) == ["desc.json"]


@pytest.mark.parametrize("graph", ["model.tosa", "model.mlir", "model.mlirbc"])
@pytest.mark.parametrize("array", ["inputs.npz", "expected.npz", "x.npy", "x.json"])
def test_an_array_beside_a_bare_graph_changes_its_fingerprint(tmp_path, graph, array):
    write_file(tmp_path / graph, b"1")
    fingerprints = set()
    for contents in (b"1", b"2"):
        write_file(tmp_path / array, contents)
        fingerprints |= {hash_tree(tree)[1][0].fingerprint for tree in (tmp_path, tmp_path / graph)}
    assert len(fingerprints) == 2


def test_a_graph_that_is_named_directly_is_hashed_despite_a_description_beside_it(tree):
    write_file(tree / "t/model.tosa", b"1")
    _, (test,) = hash_tree(tree / "t/model.tosa")
    assert "model.tosa" in test.files
