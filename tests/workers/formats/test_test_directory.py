import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.workers.formats.samples import (
    get_exact_contents,
    get_graph_contents,
    get_main_block,
    make_add_document,
    write_add_test,
)
from workers.data.seeded import SeededRandom
from workers.errors import Malformed, Unsupported
from workers.formats import lazy
from workers.formats.document_writer import serialize_binary
from workers.formats.loaded_test import create_test, replace_graph
from workers.formats.lowering import lower_document
from workers.formats.reader import load_test
from workers.formats.writer import write_test
from workers.interpreter import execute_graph
from workers.result import NEEDS_ARM_EXTRA, Outcome


def load_from_directory(directory):
    return load_test(directory, directory.parent)


def test_a_described_test(tmp_path):
    requirements = {"profiles_supported": ["tosa-pro-int"], "extensions_required": ["tosa-ext-mx-int8"]}
    test = load_from_directory(write_add_test(tmp_path / "größe 1", test_requirements=requirements))
    assert (test.name, test.expected) == ("größe 1", Outcome.VALID)
    assert (test.profiles, test.extensions) == (("PRO-INT",), ("EXT-MX-INT8",))
    assert test.read_input("x").tolist() == [10, 20]
    assert test.expected_results["y"]().tolist() == [11, 18]


@pytest.mark.parametrize(
    ("description", "expected", "error_name"),
    [
        ({}, Outcome.VALID, None),
        ({"expected_failure": True}, Outcome.ERROR, "WrongRank"),
        ({"expected_return_code": 2}, Outcome.ERROR, "WrongRank"),
        (
            {"expected_failure": True, "test_details": {"ERRORIF": "RankMismatch"}},
            Outcome.ERROR,
            "RankMismatch",
        ),
        ({"expected_failure": False, "expected_return_code": 1}, Outcome.UNPREDICTABLE, None),
    ],
)
def test_description_overrides_the_name(tmp_path, description, expected, error_name):
    test = load_from_directory(write_add_test(tmp_path / "add_ERRORIF_WrongRank_2_i32", **description))
    assert (test.expected, test.error_name) == (expected, error_name)


def test_loading_reads_no_payload_and_no_input(tmp_path):
    graph = make_add_document()
    get_main_block(graph)["tensors"][1]["data"] = [1]
    directory = write_add_test(tmp_path / "t", graph)
    (directory / "x.json").unlink()
    test = load_from_directory(directory)
    with pytest.raises(Malformed, match=r'test\.json: tensor "c": the data has 1 bytes'):
        test.graph.main.tensors["c"].payload()
    with pytest.raises(Malformed, match=r"x\.npy: the file is missing"):
        test.read_input("x")


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"expected_result_file": ["gone.npy"]}, "gone.npy: the file is missing"),
        ({"tosa_file": "gone.tosa"}, "gone.tosa: the file is missing"),
        ({"profile": ["tosa-b1"]}, 'unknown profile "tosa-b1"'),
        ({"test_requirements": {"profiles_supported": ["tosa-pro-itn"]}}, 'did you mean "tosa-pro-int"'),
        ({"test_requirements": {"extensions_required": ["tosa-ext-bf61"]}}, 'did you mean "tosa-ext-bf16"'),
        ({"expected_failures": True}, 'did you mean "expected_failure"'),
        ({"ifm_file": []}, "ifm_name has 1 entries, but ifm_file has 0"),
        ({"ofm_name": ["c"]}, "the graph's outputs are"),
        ({"expected_failure": "false"}, r"desc.json: Expected `bool.*\$.expected_failure"),
        ({"ifm_file": ["a\0b"]}, "not a file name"),
        ({"ifm_file": ["../../x.npy"]}, "leads out of the tree"),
        ({"ofm_file": ["../../y.npy"]}, "leads out of the tree"),
        ({"expected_result_file": ["../../y.npy"]}, "leads out of the tree"),
        ({"tosa_file": "../../test.json"}, "leads out of the tree"),
    ],
)
def test_bad_descriptions(tmp_path, description, cause):
    with pytest.raises(Malformed, match=cause):
        load_from_directory(write_add_test(tmp_path / "tree" / "t", **description))


def test_paths_and_links_may_go_anywhere_in_the_tree_but_not_out(tmp_path):
    tree = tmp_path / "tree"
    directory = write_add_test(tree / "t", ifm_file=["../x.npy"])
    (tree / "x.json").symlink_to(directory / "x.json")
    assert load_from_directory(directory).read_input("x").tolist() == [10, 20]
    (directory / "x.json").rename(tmp_path / "outside.json")
    (directory / "x.json").symlink_to(tmp_path / "outside.json")
    with pytest.raises(Malformed, match="leads out of the tree"):
        load_from_directory(directory).read_input("x")


def test_runner_byproducts_are_not_data(tmp_path):
    directory = write_add_test(tmp_path / "t", expected_result_file=[])
    for name in ("y.npy", "y.tosa_refmodel_sut_run.npy", "bounds_y.npy", "desc_binary.json", "test.tosa"):
        (directory / name).write_text("stale")
    assert load_from_directory(directory).expected_results == {}
    for path in (directory / "desc.json", *directory.glob("*.npy")):
        path.unlink()
    assert load_from_directory(directory).graph_file.name == "test.json"


def test_a_bare_graph(tmp_path):
    (tmp_path / "add_2.tosa").write_bytes(serialize_binary(make_add_document()))
    test = load_from_directory(tmp_path / "add_2.tosa")
    assert test.expected is None
    assert get_exact_contents(test.read_input("x")) == get_exact_contents(
        SeededRandom("add_2/x").draw_tensor(test.graph.main.tensors["x"].type)
    )
    directory = write_add_test(tmp_path / "add_ERRORIF_WrongRank_2")
    for path in (directory / "desc.json", *directory.glob("*.npy")):
        path.unlink()
    assert (load_from_directory(directory).expected, load_from_directory(directory).error_name) == (
        Outcome.ERROR,
        "WrongRank",
    )


def test_huge_tensors_are_refused_but_a_negative_test_may_declare_them(tmp_path):
    graph = make_add_document()
    get_main_block(graph)["tensors"][2]["shape"] = [2**15, 2**15 + 1]
    with pytest.raises(Malformed, match=r'tensor "y" .* past the limit'):
        load_from_directory(write_add_test(tmp_path / "positive", graph))
    test = load_from_directory(write_add_test(tmp_path / "negative", graph, expected_failure=True))
    with pytest.raises(Malformed, match="past the limit"):
        test.read_input("x")


def test_unknown_dimensions_are_inferred(tmp_path):
    graph = make_add_document()
    get_main_block(graph)["tensors"][2]["shape"] = [-1]
    assert load_from_directory(write_add_test(tmp_path / "t", graph)).graph.main.tensors["y"].type.shape == (
        2,
    )


RECIPE = {
    "generator": "FIXED_DATA",
    "data_type": "INT32",
    "shape": [2],
    "op": "ADD",
    "input_pos": 0,
    "input_type": "VARIABLE",
    "fixed_data_info": {"data": [3, -4]},
}


def load_lazy_test(directory, **changes):
    write_add_test(directory, meta={"data_gen": {"version": "1.2", "tensors": {"x": RECIPE | changes}}})
    (directory / "x.json").unlink()
    return load_from_directory(directory)


def test_lazy_input(tmp_path):
    pytest.importorskip("tosa_tools")
    assert load_lazy_test(tmp_path / "t").read_input("x").tolist() == [3, -4]


@pytest.mark.parametrize("graph_format", ["text", "binary", "mlir"])
def test_lazy_constant_is_embedded_in_a_written_test(tmp_path, graph_format):
    pytest.importorskip("tosa_tools")
    document = make_add_document()
    get_main_block(document)["inputs"].append("c")
    del get_main_block(document)["tensors"][1]["data"]
    lists = {"ifm_name": ["x", "c"], "ifm_file": ["x.npy", "c.npy"]}
    directory = write_add_test(
        tmp_path / "t", document, meta={"data_gen": {"tensors": {"c": RECIPE}}}, **lists
    )
    write_test(load_from_directory(directory), tmp_path / "out", graph_format)
    reloaded = load_from_directory(tmp_path / "out")
    assert (reloaded.graph.main.inputs, reloaded.description["meta"]) == (("x",), {})
    assert execute_graph(reloaded.graph, {"x": reloaded.read_input("x")})["y"].tolist() == [13, 16]


def test_lazy_input_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tosa_tools", None)
    monkeypatch.setattr(lazy, "_load_generate_function", lazy._load_generate_function.__wrapped__)
    monkeypatch.setattr(lazy, "find_arm_package", lazy.find_arm_package.__wrapped__)
    with pytest.raises(Unsupported, match=r'pip install "\.\[arm\]"') as raised:
        load_lazy_test(tmp_path / "t").read_input("x")
    assert raised.value.rule == NEEDS_ARM_EXTRA


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": [3]}, "but the graph declares"),
        ({"input_pos": "first"}, r"\$.input_pos"),
        ({"pseudo_random_info": {"rng_seed": 1, "range": ["0", "1" * 12]}}, "cannot bound the range"),
    ],
)
def test_bad_recipes_never_reach_the_library(tmp_path, changes, cause):
    with pytest.raises(Malformed, match=cause):
        load_lazy_test(tmp_path / "t", **changes).read_input("x")


def test_lazy_inputs_equal_those_that_arms_generator_saved(corpus):
    pytest.importorskip("tosa_tools")
    compared = 0
    for path in sorted(corpus("tosa-0.80").rglob("desc.json")):
        recipes = json.loads(path.read_text()).get("meta", {}).get("data_gen", {}).get("tensors", {})
        for name, recipe in recipes.items():
            test = load_from_directory(path.parent)
            if recipe["generator"] == "DOT_PRODUCT" and name in test.input_files:
                created = lazy.generate_lazy_input(name, test.graph.main.tensors[name].type, recipes)
                assert get_exact_contents(created) == get_exact_contents(test.read_input(name)), path
                compared += 1
    assert compared > 50


@pytest.mark.parametrize("graph_format", ["text", "binary"])
def test_a_written_test_holds_no_expected_result(tmp_path, graph_format):
    source = write_add_test(tmp_path / "tree" / "t", ifm_file=["../y.npy"])
    shutil.move(source / "x.json", source.parent / "y.json")
    test = load_from_directory(source)
    files = write_test(test, tmp_path / "out", graph_format)
    assert sorted(files) == sorted((tmp_path / "out").iterdir())
    assert {file.name for file in files} - {"test.json", "test.tosa"} == {"desc.json", "_y.npy"}
    reloaded = load_from_directory(tmp_path / "out")
    assert get_graph_contents(reloaded.graph) == get_graph_contents(test.graph)
    assert (reloaded.read_input("x").tolist(), reloaded.expected_results) == ([10, 20], {})


@pytest.mark.parametrize("version", [(0, 40, 0), (0, 70, 0), (1, 0, 0)])
def test_replaced_outputs_are_written(tmp_path, version):
    test = load_from_directory(write_add_test(tmp_path / "t", make_add_document(version)))
    graph = replace(test.graph, main=replace(test.graph.main, outputs=("y", "c")))
    write_test(replace_graph(test, graph), tmp_path / "out")
    reloaded = load_from_directory(tmp_path / "out")
    assert (reloaded.graph, reloaded.output_files) == (graph, {"y": "y.npy", "c": "c.npy"})
    assert reloaded.read_input("x").tolist() == [10, 20]


def test_a_negative_test_is_written_unrepaired(tmp_path):
    document = make_add_document()
    get_main_block(document)["tensors"][1]["data"] = [1]
    test = load_from_directory(write_add_test(tmp_path / "t", document, expected_failure=True))
    assert json.loads(write_test(test, tmp_path / "out")[0].read_text()) == document


def test_a_test_made_in_memory_keeps_what_it_states(tmp_path):
    metadata = {
        "profiles": ("PRO-INT",),
        "extensions": ("EXT-INT16",),
        "compliance": {"y": {"mode": "EXACT"}},
    }
    created = create_test(
        "t", lower_document(make_add_document()), {"x": np.int32([1, 2])}, Outcome.UNPREDICTABLE, **metadata
    )
    write_test(created, tmp_path / "t", None)
    reloaded = load_from_directory(tmp_path / "t")
    assert reloaded.expected is Outcome.UNPREDICTABLE
    assert {key: getattr(reloaded, key) for key in metadata} == metadata


@pytest.mark.parametrize(
    "tree", [f"tosa-{v}" for v in ("0.40", "0.50", "0.60", "0.70", "0.80", "1.0", "1.1")]
)
def test_every_test_of_the_corpus_loads(corpus, tree):
    tests = [load_from_directory(path.parent) for path in corpus(tree).rglob("desc.json")]
    assert {"tosa-{}.{}".format(*test.graph.version) for test in tests} == {tree}
    assert all(test.error_name for test in tests if test.expected is Outcome.ERROR)
