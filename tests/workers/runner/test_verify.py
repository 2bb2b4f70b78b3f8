"""From a test's files to its row, when the tree itself is verified."""

import json
import os
import re
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.support import (
    build_single_node_graph,
    values,
    verify_single_test,
    verify_tree,
    write_single_node_test,
)
from workers.job import Filters, Job, Target, TreeCase
from workers.result import Outcome
from workers.runner.verify import verify_test

OLD_TREES = ["tosa-0.40", "tosa-0.50", "tosa-0.60", "tosa-0.70", "tosa-0.80", "edge"]


def build_add(type="i32", out=None):
    return build_single_node_graph("ADD", f"{type}[2,3]", f"{type}[2,3]", out=out or f"{type}[2,3]")


def make_writable_copy(source, directory, **options):
    shutil.copytree(source, directory, copy_function=shutil.copyfile, **options)
    for path in (directory, *directory.rglob("*/")):
        path.chmod(0o755)
    return directory


def test_a_negative_test_passes_only_by_the_rule_that_it_names(tmp_path):
    case = build_add(out="f32[2,3]")
    matching = verify_single_test(
        write_single_node_test(case, tmp_path / "add_ERRORIF_WrongOutputType", Outcome.ERROR)
    )
    assert (matching.status, matching.outcome, matching.rule) == ("pass", "error", "wrong_output_type")
    other = verify_single_test(
        write_single_node_test(case, tmp_path / "add_ERRORIF_RankMismatch", Outcome.ERROR)
    )
    assert other.status == "fail"
    assert "RankMismatch" in other.message and "wrong_output_type" in other.message


@pytest.mark.parametrize(
    ("case", "expected", "status", "outcome"),
    [
        (build_add(), Outcome.VALID, "computed", "valid"),
        (build_add(), Outcome.ERROR, "fail", "valid"),
        (build_add(), Outcome.UNPREDICTABLE, "fail", "valid"),
        (build_add(out="i32[2,4]"), Outcome.VALID, "fail", "error"),
        (
            build_single_node_graph("ABS", np.int32([-(2**31)]), out="i32[1]"),
            Outcome.VALID,
            "fail",
            "unpredictable",
        ),
        (
            build_single_node_graph("ABS", np.int32([-(2**31)]), out="i32[1]"),
            Outcome.UNPREDICTABLE,
            "pass",
            "unpredictable",
        ),
        (
            build_single_node_graph("ABS", np.int32([-(2**31)]), out="i32[1]"),
            Outcome.ERROR,
            "fail",
            "unpredictable",
        ),
    ],
)
def test_the_status_follows_from_expectation_and_outcome(tmp_path, case, expected, status, outcome):
    row = verify_single_test(write_single_node_test(case, tmp_path / "test", expected))
    assert (row.status, row.outcome) == (status, outcome)


def test_an_expected_digest_decides_and_only_exact_results_have_one(tmp_path):
    def get_status(directory, digest):
        return verify_test(TreeCase("t", str(directory), str(tmp_path), digest), Job()).status

    summed = write_single_node_test(
        build_single_node_graph("ADD", np.int32([1, 2]), np.int32([3, 4]), out="i32[2]"), tmp_path / "sum"
    )
    stated = write_single_node_test(
        build_single_node_graph("CONST", values("i32", [4, 6]), out="i32[2]"), tmp_path / "constant"
    )
    inexact = write_single_node_test(build_single_node_graph("EXP", "f32[2]", out="f32[2]"), tmp_path / "exp")
    assert get_status(summed, verify_single_test(stated).digest) == "pass"
    assert get_status(summed, "0" * 16) == "fail"
    assert verify_single_test(inexact).digest is None
    assert get_status(inexact, "0" * 16) == "fail"


@pytest.mark.parametrize(
    ("job", "status"),
    [
        ({"target": Target(profiles=("PRO-INT",))}, "out_of_scope"),
        ({"target": Target(profiles=("PRO-FP",), extensions=())}, "out_of_scope"),
        ({"target": Target(profiles=("PRO-FP",), extensions=("EXT-BF16",))}, "computed"),
        ({"filters": Filters(operators=("SUB",))}, "not_run"),
        ({"filters": Filters(names=("sub*",))}, "not_run"),
        ({"filters": Filters(versions=("0.80", "1.1"))}, "not_run"),
        ({"filters": Filters(kind="negative")}, "not_run"),
        ({"filters": Filters(("ADD",), ("add*",), ("1.0",), "positive")}, "computed"),
    ],
)
def test_the_target_and_filters_choose_what_runs(tmp_path, job, status):
    assert (
        verify_single_test(write_single_node_test(build_add("bf16"), tmp_path / "add_bf16"), **job).status
        == status
    )


def test_a_rank_past_level_8k_is_no_negative_test_without_a_level(tmp_path):
    case = build_single_node_graph("ABS", "f32[1,1,1,1,1,1,2]", out="f32[1,1,1,1,1,1,2]")
    directory = write_single_node_test(case, tmp_path / "abs_ERRORIF_WrongRank", Outcome.ERROR)
    assert verify_single_test(directory).status == "pass"
    assert verify_single_test(directory, target=Target(level="none")).status == "out_of_scope"


def test_a_row_describes_its_operator(tmp_path):
    case = build_single_node_graph("NEGATE", "i8[2,3]", values("i8", [5]), values("i8", [-1]), out="i8[2,3]")
    row = verify_single_test(write_single_node_test(case, tmp_path / "negate"))
    assert (row.op, row.types, row.shapes) == ("NEGATE", "i8->i8", "2x3->2x3")
    assert (row.attributes, row.profiles, row.extensions) == ("input1_zp=5 output_zp=-1", ["PRO-INT"], [])


def test_bare_graphs_are_tests(corpus, tmp_path):
    ignore = shutil.ignore_patterns("desc.json", "input-*", "Conformance-*")
    rows = verify_tree(make_writable_copy(corpus("five"), tmp_path / "bare", ignore=ignore))
    assert Counter(row.status for row in rows) == {"pass": 2, "computed": 3}
    assert all(row.digest for row in rows if row.outcome == "valid")


def test_a_repaired_negative_test_fails(corpus, tmp_path):
    (source,) = corpus("five").rglob("*DilationSmallerOne*")
    graph_file = make_writable_copy(source, tmp_path / source.name) / "test.json"
    graph_file.write_text(re.sub(r"dilation: \[[^]]*\]", "dilation: [1, 1]", graph_file.read_text()))
    assert verify_single_test(graph_file.parent).status == "fail"


@pytest.mark.parametrize("name", OLD_TREES)
def test_old_trees_are_sound(corpus, name):
    for row in verify_tree(tree := corpus(name)):
        description = json.loads((tree / row.test_id / "desc.json").read_text())
        has_oracle = description.get("expected_result_file") or row.expected != "valid"
        assert row.status in (("pass", "erratum") if has_oracle else ("computed",)), row


@pytest.mark.parametrize("name", OLD_TREES)
def test_one_changed_element_fails_every_integer_expected_result(corpus, tmp_path, name):
    random, changed_count = np.random.default_rng(0), 0
    for path in corpus(name).rglob("Conformance-*"):
        expected_result = json.loads(path.read_text()) if path.suffix == ".json" else None
        data = (
            np.array(expected_result["data"], expected_result["type"]) if expected_result else np.load(path)
        )
        if data.dtype.kind not in "biu":
            continue
        data.reshape(-1)[random.integers(data.size)] ^= True
        directory = make_writable_copy(path.parent, tmp_path / str(changed_count) / path.parent.name)
        if expected_result:
            (directory / path.name).write_text(json.dumps(expected_result | {"data": data.tolist()}))
        else:
            np.save(directory / path.name, data)
        assert verify_single_test(directory).status == "fail", path
        changed_count += 1
    assert changed_count


@pytest.mark.parametrize(("name", "count"), [("tosa-1.0", 427), ("tosa-1.1", 182)])
def test_negative_tests_pass_by_their_named_rule(corpus, name, count):
    pytest.importorskip("tosa_tools")
    rows = verify_tree(corpus(name), "*ERRORIF*")
    assert [row for row in rows if row.status != "pass"] == []
    assert len(rows) == count


def test_positive_tests_of_1_0_are_valid(corpus):
    pytest.importorskip("tosa_tools")
    rows = [row for row in verify_tree(corpus("tosa-1.0")) if row.expected == "valid"]
    assert Counter((row.status, row.outcome) for row in rows) == {("computed", "valid"): 1893}


@pytest.mark.parametrize(("data", "status"), [([1, -2], "computed"), ([1, -3], "malformed")])
def test_a_stale_npy_does_not_hide_an_edit_of_its_json(tmp_path, data, status):
    directory = write_single_node_test(
        build_single_node_graph("ABS", np.int32([1, -2]), out="i32[2]"), tmp_path / "abs"
    )
    os.utime(directory / "input-0.npy", (0, 0))
    (directory / "input-0.json").write_text(json.dumps({"type": "int32", "data": data}))
    assert verify_single_test(directory).status == status


@pytest.mark.parametrize(
    ("name", "last_dimension", "status"), [("WrongRank", 3, "out_of_scope"), ("WrongOutputType", 2, "fail")]
)
def test_without_a_level_only_the_named_rule_takes_a_test_out_of_scope(
    tmp_path, name, last_dimension, status
):
    case = build_single_node_graph("ABS", "f32[1,1,1,1,1,1,2]", out=f"f32[1,1,1,1,1,1,{last_dimension}]")
    directory = write_single_node_test(case, tmp_path / f"abs_ERRORIF_{name}", Outcome.ERROR)
    assert verify_single_test(directory, target=Target(level="none")).status == status
