import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


def count_statuses(*arguments):
    process = subprocess.run(
        [sys.executable, "-m", "tests.workers.formats.mutations", *arguments],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread's buffers count against the cap
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])


def test_mutated_files_never_crash(corpus):
    trees = [corpus(name) for name in ("edge", "tosa-0.40", "tosa-0.80", "tosa-1.0", "tosa-1.1")]
    statuses = count_statuses("400", *trees)
    assert statuses["malformed"] > 100
    assert statuses["fail"] > 5


@pytest.mark.parametrize(
    ("format_name", "tree"), [("mlir", "edge"), ("mlirbc", "edge"), ("npz", "edge"), ("v0", "tosa-0.50")]
)
def test_mutated_bare_graphs_never_crash(corpus, format_name, tree):
    pytest.importorskip("tosa_tools")
    assert count_statuses("40", corpus(tree), "--format", format_name)["malformed"] > 10
