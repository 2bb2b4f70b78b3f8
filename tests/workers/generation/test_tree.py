import os
import subprocess
import sys
from pathlib import Path

import pytest

from peer.arm_model import get_arm_file
from pipeline.cli import main
from pipeline.config import load_config
from pipeline.discovery import discover_tests
from workers.generation.cache import ensure_tree
from workers.generation.plan import plan_sweep
from workers.generation.settings import Grid, Sweep
from workers.job import Job
from workers.runner.verify import verify_test

SMALL = Sweep(name="small", grids=(Grid(operators=("ABS",), types=("i32",), repeats=2),))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tosa-sweep" / "trees"


def verify_cases(cases):
    return {
        case.test_id: (row.status, row.rule, row.digest)
        for case in cases
        for row in [verify_test(case, Job())]
    }


@pytest.mark.parametrize("graph_format", ["binary", "text"])
def test_a_generated_tree_gives_the_rows_of_its_sweep(tmp_path, graph_format):
    output_directory = tmp_path / "tree"
    assert (
        main(
            [
                "generate",
                "--config",
                "quick.yaml",
                "--out",
                str(output_directory),
                "--graph-format",
                graph_format,
            ]
        )
        == 0
    )
    (sweep,) = load_config("quick.yaml").sweeps
    from_files = verify_cases(test.case for test in discover_tests(load_config(trees=[output_directory])))
    assert from_files == verify_cases(case for case, _ in plan_sweep(sweep))
    assert {status for status, _, _ in from_files.values()} == {"pass", "computed"}


def test_arms_runner_accepts_a_generated_tree(tmp_path):
    pytest.importorskip("tosa_tools")
    output_directory = tmp_path / "tree"
    assert main(["generate", "--config", "quick.yaml", "--out", str(output_directory)]) == 0
    tools = {
        "--ref-model-path": "bin/tosa_reference_model",
        "--flatc-path": "bin/flatc",
        "--schema-path": "bin/tosa.fbs",
        "--verify-path": "bin/tosa_verify",
        "--generate-lib-path": "tosa_reference_model/libtosa_reference_generate_lib.so",
    }
    command = [sys.executable, "-m", "tosa_tools.runner.tosa_verif_run_tests", "-t", output_directory, "-r"]
    command += [word for flag, file in tools.items() for word in (flag, get_arm_file(file))]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": ""}, capture_output=True, text=True
    )
    assert "FAIL" not in process.stdout
    assert process.stdout.count("tosa_refmodel_sut_run: Result") == len(
        list(output_directory.rglob("desc.json"))
    )


def test_generate_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("mine")
    assert main(["generate", "--config", "quick.yaml", "--out", str(tmp_path)]) == 2
    assert "not a new or empty directory" in capsys.readouterr().err


def test_generate_names_a_bad_grid_and_writes_nothing(tmp_path, capsys):
    config = tmp_path / "config.yaml"
    config.write_text("sweeps: [{name: a, grids: [{operators: ABS}]}, {name: b, grids: [{operators: ASB}]}]")
    assert main(["generate", "--config", str(config), "--out", str(tmp_path / "tree")]) == 2
    assert 'config.yaml: sweeps[1]: grids[0].operators: "ASB" is no operator' in capsys.readouterr().err
    assert not (tmp_path / "tree").exists()


def test_a_cached_tree_is_written_once_for_each_sweep():
    tree = ensure_tree(SMALL)
    written = {path: path.stat().st_mtime_ns for path in tree.rglob("desc.json")}
    assert len(written) == 2
    assert {path: path.stat().st_mtime_ns for path in ensure_tree(SMALL).rglob("desc.json")} == written
    assert ensure_tree(Sweep(name="small", grids=SMALL.grids, seed=1)) != tree


def test_an_interrupted_tree_is_not_left_in_the_cache(cache, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        ensure_tree(SMALL)
    assert list(cache.iterdir()) == []


def test_trees_unused_for_a_month_are_removed(cache):
    old, recent = (ensure_tree(Sweep(name="s", grids=SMALL.grids, seed=seed)) for seed in (1, 2))
    os.utime(old, (0, 0))
    new = ensure_tree(SMALL)
    assert set(cache.iterdir()) == {recent, new}
