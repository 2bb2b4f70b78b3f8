import pytest

from pipeline.cli import main
from pipeline.config import Config
from pipeline.driver.executors import create_executor
from pipeline.driver.sweep_trees import CASES_PER_TASK, cache_sweep_trees
from workers.generation.settings import Grid, Sweep
from workers.generation.tree import write_tree


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tosa-sweep/trees"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_tree_that_the_workers_write_equals_one_that_a_single_process_writes(tmp_path, cache):
    sweep = Sweep(name="s", as_tree=True, grids=(Grid(operators=("ADD", "CONV2D", "CAST"), negative=True),))
    with create_executor(Config()) as executor:
        cache_sweep_trees(Config(sweeps=(sweep,)), executor)
    assert write_tree(sweep, tmp_path / "serial") > 2 * CASES_PER_TASK
    (tree,) = cache.iterdir()
    assert read_files(tree) == read_files(tmp_path / "serial")


def test_an_invalid_sweep_is_reported_by_its_key_and_caches_nothing(tmp_path, cache, capsys):
    (tmp_path / "c.yaml").write_text("sweeps: [{name: s, as_tree: true, grids: [{operators: ADDD}]}]")
    assert main(["--config", str(tmp_path / "c.yaml"), "--out", str(tmp_path / "run")]) == 2
    assert "sweeps[0]" in capsys.readouterr().err
    assert not list(cache.iterdir())
