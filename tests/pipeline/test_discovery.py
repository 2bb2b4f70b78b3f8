import os

import pytest

from pipeline.config import load_config
from pipeline.discovery import discover_tests, find_case, walk_tree
from pipeline.errors import UsageError


def create_files(root, *files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("{}")
    return root


def list_test_ids(tree):
    return [test.case.test_id for test in walk_tree(str(tree))]


def test_tests_are_found_at_any_depth_in_a_stable_order(tmp_path):
    tests = [
        "b/desc.json",
        "b/test.json",
        "b/other.tosa",
        "b/inner/test.tosa",
        "a/é x/y/test.json",
        "c/lone.tosa",
    ]
    create_files(
        tmp_path, *tests, "d/notes.json", ".git/e/desc.json", "__MACOSX/b/desc.json", "c/._lone.tosa"
    )
    assert list_test_ids(tmp_path) == ["a/é x/y", "b", "b/inner", "c/lone.tosa"]


def test_a_tree_that_is_one_test_takes_its_directorys_name(tmp_path):
    create_files(tmp_path, "add_1/desc.json")
    assert list_test_ids(tmp_path / "add_1") == list_test_ids(tmp_path / "add_1" / "desc.json") == ["add_1"]


def test_a_name_that_is_not_utf8_becomes_text(tmp_path):
    assert list_test_ids(create_files(tmp_path, os.fsdecode(b"caf\xe9/desc.json"))) == ["caf\\xe9"]


def test_symlink_cycles_add_no_tests(tmp_path):
    tree = create_files(tmp_path / "tree", "a/t/desc.json")
    create_files(tmp_path, "outside/desc.json")
    for name, target in {
        "a/up": "..",
        "a/t/here": ".",
        "a/self": "self",
        "a/out": "../..",
        "gone": "nil",
    }.items():
        (tree / name).symlink_to(target)
    assert list_test_ids(tree) == ["a/t"]


def test_directories_that_all_link_to_each_other_are_each_entered_once_per_link(tmp_path):
    create_files(tmp_path, *(f"{i}/desc.json" for i in range(12)))
    for i in range(12):
        for j in range(12):
            (tmp_path / f"{i}/to{j}").symlink_to(f"../{j}")
    assert len(list_test_ids(tmp_path)) == 12 + 12 * 11


def test_a_tree_may_be_made_of_links_to_tests_elsewhere(tmp_path):
    create_files(tmp_path, "suite/t/desc.json")
    (tmp_path / "picked").mkdir()
    (tmp_path / "picked/one").symlink_to(tmp_path / "suite/t")
    ((case, _, _),) = walk_tree(str(tmp_path / "picked"))
    assert (case.test_id, case.root) == ("one", str(tmp_path / "picked/one"))


def test_a_directory_that_cannot_be_listed_becomes_a_case(tmp_path, monkeypatch):
    create_files(tmp_path, "open/desc.json", "denied/t/desc.json")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir(path + "?" * path.endswith("denied")))
    assert list_test_ids(tmp_path) == ["denied", "open"]


def test_several_trees_prefix_their_ids_and_digests_use_the_bare_id(tmp_path):
    create_files(tmp_path, "old/t/desc.json", "new/t/desc.json")
    (tmp_path / "sums").write_text("0123456789abcdef  t\n")
    (tmp_path / "c.yaml").write_text("trees: [old, {path: new, name: v1, digests: sums}]")
    config = load_config(tmp_path / "c.yaml")
    cases = [test.case for test in discover_tests(config)]
    assert [(case.test_id, case.digest) for case in cases] == [("old/t", None), ("v1/t", "0123456789abcdef")]
    assert find_case(config, "v1/t") == find_case(config, str(tmp_path / "new/t")) == cases[1]


def test_one_empty_tree_among_several_is_an_error(tmp_path):
    create_files(tmp_path, "full/t/desc.json", "empty/readme.txt")
    with pytest.raises(UsageError, match=r"no test found in .*/empty"):
        list(discover_tests(load_config(trees=[tmp_path / "full", tmp_path / "empty"])))


@pytest.mark.parametrize("contents", ["", "0123456789abcdef  other\n"])
def test_a_digest_file_that_lists_no_test_is_an_error(tmp_path, contents):
    create_files(tmp_path, "suite/t/desc.json")
    (tmp_path / "sums").write_text(contents)
    (tmp_path / "c.yaml").write_text("trees: [{path: suite, digests: sums}]")
    with pytest.raises(UsageError, match="sums lists no test of"):
        list(discover_tests(load_config(tmp_path / "c.yaml")))
