"""Workers that see none of the driver's files."""

import shutil
import sys

import pytest

from pipeline.config import load_config
from pipeline.discovery import walk_tree
from pipeline.driver.shipping import packing
from pipeline.driver.shipping.modules import find_user_modules
from pipeline.store import SCHEMA, load_run
from tests.pipeline.driver.harness import TEST_DIRECTORY
from workers.job import Job

COMPARED_COLUMNS = [name for name in SCHEMA.names if not name.endswith("seconds") and name != "worker"]
PRIVATE = "/proc/self/cwd"  # a different directory for the driver and the workers


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_shipped_tests_modules_and_results_give_the_rows_of_a_local_run(workspace):
    private = workspace.directory / "driver"
    shutil.copytree(workspace.suite, private / "suite")
    next(private.glob("suite/**/add_i32_9_*/*.npy")).unlink()
    shutil.copy(TEST_DIRECTORY / "faulty.py", private / "helper.py")
    (private / "model.py").write_text("from helper import add")
    # The workers have a stale copy of both.
    (workspace.directory / "model.py").write_text("add = None")
    shutil.copytree(workspace.suite, workspace.directory / "suite")
    workspace.set_faults({7: "wrong", 11: "segfault"})
    cluster = workspace.start_scheduler()
    workspace.start_workers("a", threads=2)

    def run_both(*flags):
        tables, kept = [], []
        for executor in (cluster, ("--workers", 1)):
            shutil.rmtree(workspace.out, ignore_errors=True)
            output = workspace.run_driver(
                "--tree", f"{PRIVATE}/suite", *flags, *executor, cwd=private, faulty=False, code=1
            )
            assert ("sent with each shard" in output) == (executor == cluster)
            tables.append(load_run(workspace.out, COMPARED_COLUMNS).table.to_pylist())
            kept.append(read_files(private / "kept"))
        assert tables[0] == tables[1]
        assert kept[0] == kept[1] != {}
        return workspace.get_non_passing()

    kept = f"{PRIVATE}/kept"
    assert run_both("--callable", "model:add", "--keep-outputs", kept) == {
        7: "fail",
        9: "malformed",
        11: "crashed",
    }
    assert not (workspace.directory / "kept").exists()
    assert run_both("--results", kept) == {7: "fail", 9: "malformed", 11: "fail"}

    # An output of the earlier run must not survive a crash.
    workspace.set_faults({12: "segfault"})
    assert run_both("--callable", "model:add", "--keep-outputs", kept) == {9: "malformed", 12: "crashed"}
    assert not list(private.glob("kept/**/add_i32_12_*/*.npy"))


def test_a_bundle_is_cut_at_its_size_limit_but_holds_one_test(suite, monkeypatch):
    tests = [(test.case, packing.list_test_files(test.case)) for test in walk_tree(str(suite))]
    assert packing.pack_tests(Job(), tests)[1] == len(tests)
    monkeypatch.setattr(packing, "MAX_BUNDLE_BYTES", 1)
    bundle, count = packing.pack_tests(Job(), tests[1:], control=tests[0])
    assert count == 1
    assert {path for path, contents in bundle.items() if contents} == {*tests[0][1], *tests[1][1]}


def test_a_package_ships_whole_with_the_modules_that_it_imports(tmp_path, monkeypatch):
    files = {"npu/__init__.py": "import numpy, tables.lut", "npu/weights.bin": "w", "tables/lut.py": ""}
    for name, text in (files | {"unused.py": "", "npu/.env": "secret"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    modules = find_user_modules(load_config(callable="npu.model:run"))
    assert modules.read_files() == {name: text.encode() for name, text in files.items()}
    assert modules.are_importable([])
    (tmp_path / "tables/lut.py").write_text("changed = True")
    assert not modules.are_importable([])
    assert find_user_modules(load_config(callable="numpy:add")) is None


@pytest.mark.parametrize("tree", ["", "model.tosa"])
def test_the_arrays_beside_a_bare_graph_ship_with_it(tmp_path, tree):
    names = ["expected.npz", "inputs.npz", "model.tosa", "x.npy"]
    for name in [*names, "notes.txt"]:
        (tmp_path / name).write_text(name)
    (test,) = walk_tree(str(tmp_path / tree))
    assert packing.list_test_files(test.case) == [str(tmp_path / name) for name in names]
