"""`--keep-outputs`, and `--results` on what it wrote."""

import json
import shutil

import numpy as np
import pytest

from pipeline.config import load_config
from pipeline.errors import UsageError
from tests.support import verify_single_test, verify_tree
from workers.formats.reader import load_test
from workers.implementations.identity import identify_build
from workers.implementations.input_hash import matches_test_hash
from workers.job import ImplementationSettings
from workers.result import LAUNCH_FAILURE, Outcome

CORRECT = '[ "$1" = bad ] && exit 2; cp "$2/correct.npy" result-0.npy'


@pytest.fixture
def kept(tmp_path):
    return str(tmp_path / "kept")


@pytest.fixture
def tree(positive, negative):
    return positive.parent


def verify_results(tree, results, **settings):
    rows = verify_tree(tree, implementation=ImplementationSettings(results=results, **settings))
    return [row.rule if row.rule == "stale_results" else row.status for row in rows]


def test_kept_outputs_are_verified_again_and_do_not_survive_a_crash(tree, kept, make_command):
    verify_tree(tree, implementation=make_command(CORRECT, keep_outputs=kept))
    assert verify_results(tree, kept) == ["pass", "pass"]
    verify_tree(tree, implementation=make_command("exit 9", keep_outputs=kept))
    assert verify_results(tree, kept) == ["fail", "fail"]


def test_kept_outputs_carry_their_build(tree, kept, make_command):
    verify_tree(tree, implementation=make_command(CORRECT, keep_outputs=kept, build="1"))
    assert identify_build(ImplementationSettings(results=kept)) == "1"
    assert verify_results(tree, kept) == verify_results(tree, kept, build="1") == ["pass", "pass"]
    assert verify_results(tree, kept, build="2") == ["stale_results", "stale_results"]
    verify_tree(tree, "bad", implementation=make_command(CORRECT, keep_outputs=kept, build="2"))
    assert verify_results(tree, kept) == verify_results(tree, kept, build="2") == ["stale_results", "pass"]


def test_outputs_kept_in_format_1_pass_under_any_build(tmp_path, positive, kept):
    (directory := tmp_path / "kept" / positive.name).mkdir(parents=True)
    (directory / "manifest.json").write_text(json.dumps({"tests": {positive.name: "5209889034216b0a"}}))
    (directory / "return_code").write_text("0\n")
    np.save(directory / "result-0.npy", np.int32([-2, -3, -4]))
    assert verify_results(positive, kept, build="2") == ["pass"]


@pytest.mark.parametrize(
    ("archive", "name", "format_1_hash"),
    [
        ("tosa-1.0", "clamp_17x3x7x1_bf16_modeI", "d2ef7c9c9f96e002"),
        ("tosa-1.0", "cond_if_const_1x5x5_b_cond1", "a0e7a02cb7d47344"),
        ("tosa-1.0", "reduce_max_ERRORIF_WrongRank_1x5x4x5x4x5x9_i*", "5d4229612f3c5a50"),
        ("tosa-1.0", "rescale_13x7x12x2x15_i32_outi16_sc1_rmS_pc0_*", "a20beac8ab3ca2f4"),
        ("tosa-1.0", "depthwise_conv2d_5x5_1x11x33x4_i16xi8_acci48*", "aaa71883c5f12be7"),
        ("tosa-0.80", "clamp_4x8x6_i8", "19fe3d73cb67f08e"),
    ],
)
def test_hash_equals_that_of_format_1(corpus, archive, name, format_1_hash):
    pytest.importorskip("tosa_tools")
    (directory,) = corpus(archive).rglob(name)
    assert matches_test_hash(load_test(directory, corpus(archive)), format_1_hash)


@pytest.mark.parametrize(("code", "status"), [(1, "pass"), (2, "fail")])
def test_kept_return_code_is_not_mapped_twice(negative, kept, make_command, code, status):
    swapped = {1: Outcome.ERROR, 2: Outcome.UNPREDICTABLE}
    settings = make_command(f"exit {code}", exit_codes=swapped, keep_outputs=kept)
    assert verify_single_test(negative, implementation=settings).status == status
    assert verify_results(negative, kept, exit_codes=swapped) == [status]


@pytest.mark.parametrize(
    "destination", ["own tree", "own tree, shared graph", "other tree", "data directory"]
)
def test_kept_outputs_overwrite_no_file_of_a_tree(tmp_path, positive, make_command, destination):
    (positive / "result-0.npy").write_text("the expected result")
    if destination == "own tree, shared graph":
        description = json.loads((positive / "desc.json").read_text())
        (positive / description["tosa_file"]).rename(positive.parent / "graph.bin")
        (positive / "desc.json").write_text(json.dumps(description | {"tosa_file": "../graph.bin"}))
    root = (
        positive.parent if destination.startswith("own") else shutil.copytree(positive.parent, tmp_path / "b")
    )
    if destination == "data directory":
        (root / positive.name / "desc.json").unlink()
        (root / positive.name / "test.tosa").unlink()
    before = {path: path.read_bytes() for path in root.rglob("*.*")}
    (row,) = verify_tree(positive.parent, implementation=make_command(CORRECT, keep_outputs=str(root)))
    assert (row.status, row.rule) == ("crashed", LAUNCH_FAILURE)
    assert {path: path.read_bytes() for path in root.rglob("*.*")} == before


def test_keeping_outputs_at_parent_of_two_trees_is_a_usage_error(tmp_path, tree):
    trees = [tree, shutil.copytree(tree, tmp_path / "second")]
    with pytest.raises(UsageError, match="inside the tree"):
        load_config(trees=trees, command="true", keep_outputs=tmp_path)
