"""`reduce`, and the reduction of a run's failure groups, through the command line."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.formats.graph_file import read_graph
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.result import Outcome

REPOSITORY = Path(__file__).parents[3]


def write_chain_test(
    directory, operators=("BITWISE_NOT",) * 9 + ("ABS", "CLZ") + ("BITWISE_NOT",) * 9, **options
):
    builder = GraphBuilder()
    x = builder.add_input(parse_type("i32[5,40]"), "x")
    for op in operators:
        x = builder.add_node(op, x)
    inputs = {"x": np.arange(200, dtype=np.int32).reshape(5, 40)}
    write_test(create_test(directory.name, builder.build(), inputs, **options), directory)
    return directory


@pytest.fixture
def run_cli(tmp_path):
    def run(*arguments, function=None):
        log = tmp_path / "calls.log"
        implementation = (
            ["--callable", f"tests.pipeline.reduction.faulty_compilers:{function}"] if function else []
        )
        with subprocess.Popen(
            [sys.executable, "-m", "pipeline", *map(str, arguments), *implementation],
            cwd=REPOSITORY,
            env=os.environ | {"CALL_LOG": str(log)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            log.with_suffix(".pid").write_text(str(process.pid))
            output = process.communicate(timeout=300)[0]
        return process.returncode, output

    return run


def list_operators(directory):
    return [node.op for node in read_graph(directory / "test.json").main.nodes]


def test_a_wrong_value_reduces_to_a_test_that_still_fails(tmp_path, run_cli):
    test, out = write_chain_test(tmp_path / "chain"), tmp_path / "out"
    exit_code, output = run_cli("reduce", test, "--out", out, function="run_with_wrong_fusion")
    assert exit_code == 0, output
    assert list_operators(out) == ["ABS", "CLZ"]
    assert len((tmp_path / "calls.log").read_text().splitlines()) <= 200
    (expected,), (actual,) = (map(np.load, (out / name).iterdir()) for name in ("expected", "actual"))
    assert (expected.tolist(), actual.tolist()) == ([[32]], [[33]])  # the input has become zero
    assert "tosa.clz" in (out / "graph.mlir").read_text()
    assert "tosa_reference_model --test_desc desc.json" in (out / "report.md").read_text()
    assert run_cli("explain", out, function="run_with_wrong_fusion")[0] == 1


def test_a_crash_does_not_turn_into_another_crash(tmp_path, run_cli):
    test, out = write_chain_test(tmp_path / "chain"), tmp_path / "out"
    exit_code, output = run_cli("reduce", test, "--out", out, function="run_with_two_crashes")
    assert exit_code == 0, output
    assert list_operators(out) == ["ABS", "CLZ"]
    assert "cannot fuse i32[1,1]" in (out / "report.md").read_text()


def test_a_failure_that_does_not_repeat_is_flaky(tmp_path, run_cli):
    test, out = write_chain_test(tmp_path / "chain"), tmp_path / "out"
    exit_code, output = run_cli("reduce", test, "--out", out, function="run_with_one_crash")
    assert (exit_code, len(list_operators(out))) == (1, 20)
    assert "flaky" in output


def test_an_interrupted_reduction_leaves_its_best_test(tmp_path, run_cli):
    test, out = write_chain_test(tmp_path / "chain"), tmp_path / "out"
    exit_code, output = run_cli("reduce", test, "--out", out, function="run_and_interrupt")
    assert exit_code == 130, output
    assert list_operators(out) == ["BITWISE_NOT"] * 9 + ["ABS", "CLZ"]
    assert "interrupted" in (out / "report.md").read_text()


@pytest.mark.parametrize(
    ("options", "function", "expected_message"),
    [
        ({"operators": ["ABS"]}, "run_with_rejection", "does not fail: its status is pass"),
        ({"expected": Outcome.ERROR}, "run_with_rejection", "only a valid graph can be reduced"),
        ({}, None, "give --command"),
    ],
)
def test_a_wrong_call_writes_nothing(tmp_path, run_cli, options, function, expected_message):
    test = write_chain_test(tmp_path / "chain", **options)
    exit_code, output = run_cli("reduce", test, "--out", tmp_path / "out", function=function)
    assert exit_code == 2
    assert expected_message in output
    assert not (tmp_path / "out").exists()


def test_a_run_merges_the_groups_whose_reduced_graphs_match(tmp_path, run_cli):
    write_chain_test(tmp_path / "tree/passing", ["ABS"])
    write_chain_test(tmp_path / "tree/first", ["ABS", "CLZ", "BITWISE_NOT"])
    write_chain_test(tmp_path / "tree/second", ["BITWISE_NOT", "ABS", "CLZ"])
    arguments = ("--tree", tmp_path / "tree", "--out", tmp_path / "run", "--reduce", 5)
    exit_code, output = run_cli(*arguments, function="run_with_wrong_fusion")
    assert exit_code == 1
    assert "2 groups reduced to 1 distinct graph" in output
    assert list_operators(tmp_path / "run/reduced/group-1") == ["ABS", "CLZ"]
    assert "| 1, 2 |" in (tmp_path / "run/reduced/README.md").read_text()
