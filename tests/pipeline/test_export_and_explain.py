"""The two commands that need no cluster."""

import json

import numpy as np
import pytest

from pipeline.cli import main
from tests.support import build_single_node_graph, verify_tree, write_single_node_test
from tests.workers.implementations import sample_kernels
from workers.job import ImplementationSettings
from workers.result import Outcome


def write_tree(tree, numbers=(1, -2)):
    write_single_node_test(
        build_single_node_graph("ABS", np.int32(numbers), out="i32[2]"), tree / "ops" / "abs"
    )
    write_single_node_test(
        build_single_node_graph("EXP", np.float32([0, 1]), out="f32[2]"), tree / "ops" / "exp"
    )
    return str(tree)


@pytest.fixture
def tree(tmp_path):
    return write_tree(tmp_path / "tree")


@pytest.fixture
def exported(tmp_path, tree):
    assert main(["export", "--tree", tree, "--out", str(tmp_path / "out")]) == 0
    np.save(tmp_path / "out/ops/abs/result-0.npy", np.int32([1, 2]))
    np.save(tmp_path / "out/ops/exp/result-0.npy", np.float32([1, 2.75]))
    return tmp_path / "out"


def verify_results(tree, results):
    return [
        (row.status, row.rule)
        for row in verify_tree(tree, implementation=ImplementationSettings(results=str(results)))
    ]


def test_results_for_other_inputs_are_refused_though_they_would_pass(tmp_path, tree, exported):
    assert verify_results(tree, exported)[0] == ("pass", "exact")
    other = write_tree(tmp_path / "other", (-1, 2))
    assert verify_results(other, exported)[0] == ("fail", "stale_results")
    (exported / "manifest.json").unlink()
    assert verify_results(other, exported)[0] == ("pass", "exact")


@pytest.mark.parametrize(
    ("saved", "status"),
    [(b"0", "pass"), (b"\xef\xbb\xbf0\r\n", "pass"), (b"2\n", "fail"), (b"", "fail"), (b"139", "crashed")],
)
def test_a_return_code_is_read_as_people_save_it(tree, exported, saved, status):
    (exported / "ops/abs/return_code").write_bytes(saved)
    assert verify_results(tree, exported)[0][0] == status


def test_export_keeps_to_the_target_and_overwrites_nothing(tmp_path, tree, exported):
    assert main(["export", "--tree", tree, "--out", str(tmp_path / "int"), "--profile", "PRO-INT"]) == 0
    assert list(json.loads((tmp_path / "int/manifest.json").read_text())["tests"]) == ["ops/abs"]
    assert main(["export", "--tree", tree, "--out", str(exported)]) == 2
    assert main(["export", "--tree", tree, "--out", f"{tree}/inside"]) == 2


def test_explain_shows_the_worst_element_and_saves_the_reference(tmp_path, tree, exported, capsys):
    saved = tmp_path / "reference"
    assert (
        main(["explain", f"{tree}/ops/exp", "--results", str(exported), "--save-reference", str(saved)]) == 1
    )
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("ops/exp: fail", "EXP(input-0: f32[2])", "2.75", "2.718281828"))
    assert np.array_equal(np.load(saved / "result-0.npy"), np.float32([1, np.e]))


@pytest.mark.parametrize(
    ("flags", "code"),
    [(["--command", "sh -c 'exit 2'"], 2), (["--callable", f"{sample_kernels.__name__}:run"], 0)],
)
def test_explain_trusts_an_error_only_from_an_implementation_that_works(tmp_path, flags, code):
    directory = write_single_node_test(
        build_single_node_graph("ADD", "i32[2,3]", "i32[3]", out="i32[2,3]"), tmp_path / "a", Outcome.ERROR
    )
    assert main(["explain", str(directory), *flags]) == code
