"""Runs the example of docs/api.md in a separate pytest process."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline import api

CHECKOUT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture
def run_pytest(tmp_path):
    """The results lack ADD and RESCALE. The baseline lists RESCALE, and CLAMP is out of scope."""
    (example,) = re.findall(r"```py\n(.*?)```", (CHECKOUT / "docs" / "api.md").read_text(), re.S)
    (tmp_path / "test_npu.py").write_text(example)
    shutil.copytree(FIXTURES / "kept", tmp_path / "results", ignore=shutil.ignore_patterns("add", "rescale"))
    (tmp_path / "known.txt").write_text("rescale/*")
    config = {
        "trees": [str(FIXTURES / "export")],
        "target": {"profiles": ["PRO-INT"]},
        "implementation": {"results": "results"},
        "baseline": "known.txt",
    }
    (tmp_path / "nightly.yaml").write_text(json.dumps(config))

    def run_pytest(*flags):
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "--basetemp=base", *flags]
        output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
        (results,) = (tmp_path / "base").rglob("results.parquet")
        return output, api.load(results).table.to_pylist()

    return run_pytest


def test_xdist_workers_share_one_run_and_each_status_becomes_an_outcome(run_pytest):
    output, rows = run_pytest("-p", "xdist.plugin", "-n", "2")
    assert re.search(r"1 failed, \d passed, \d skipped, 1 xfailed", output), output
    assert f"{[row['status'] for row in rows].count('pass')} passed" in output
    assert "FAILED test_npu.py::test_npu[add/add/add_i32_4_0]" in output
    assert "pipeline explain" in output


def test_only_the_selected_items_run(run_pytest):
    output, rows = run_pytest("-k", "conv2d")
    assert "1 passed, 7 deselected" in output
    assert [row["op"] for row in rows if row["status"] != "not_run"] == ["CONV2D"]
