"""`api.run` with a function object as the implementation."""

import importlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from pipeline import api

TREE = Path(__file__).parent / "format_1" / "export" / "add"
SOURCE = "def add(graph, inputs):\n    return sum(inputs.values()) + OFFSET\n"


def test_a_closure_runs_with_its_captured_values(tmp_path):
    def create_adder(offset):
        return lambda graph, inputs: sum(inputs.values()) + offset

    runs = [api.run(trees=TREE, callable=create_adder(n), workers=1, out=tmp_path / str(n)) for n in (0, 1)]
    assert [run.table["status"].to_pylist() for run in runs] == [["pass"], ["fail"]]
    assert runs[1].table["reproduce"].to_pylist() == [None]
    assert "pickled_callable" not in runs[0].info.config["implementation"]


def test_an_importable_function_is_passed_by_name_with_the_callers_search_path(tmp_path, monkeypatch):
    (tmp_path / "off_by_one.py").write_text(f"OFFSET = 1\n{SOURCE}")
    monkeypatch.syspath_prepend(tmp_path)
    run = api.run(
        trees=TREE, callable=importlib.import_module("off_by_one").add, workers=1, out=tmp_path / "run"
    )
    (row,) = run.table.to_pylist()
    assert (row["status"], row["mismatches"]) == ("fail", 4)
    assert row["reproduce"].endswith("--callable off_by_one:add")


def test_a_function_of_a_script_without_a_main_guard_runs(tmp_path):
    call = f"api.run(trees={str(TREE)!r}, callable=add, workers=1, out='run')"
    (tmp_path / "script.py").write_text(f"from pipeline import api\nOFFSET = 0\n{SOURCE}{call}\n")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True, timeout=180)
    assert api.load(tmp_path / "run").table["status"].to_pylist() == ["pass"]


def test_a_function_that_cannot_be_pickled_is_a_usage_error():
    lock = threading.Lock()
    with pytest.raises(api.UsageError, match="cannot be pickled"):
        api.run(trees=TREE, callable=lambda graph, inputs: lock)
