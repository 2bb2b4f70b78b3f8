import pytest

from tests.pipeline.driver.harness import LENGTHS, Workspace
from workers.generation.settings import Grid, Sweep
from workers.generation.tree import write_tree


@pytest.fixture(scope="session")
def suite(tmp_path_factory):
    tree = tmp_path_factory.mktemp("suite")
    grid = Grid(operators=("ADD",), types=("i32",), shapes=tuple(map(str, LENGTHS)))
    write_tree(Sweep(name="adds", grids=(grid,)), tree)
    return tree


@pytest.fixture
def workspace(tmp_path, suite):
    workspace = Workspace(tmp_path, suite)
    yield workspace
    workspace.close()
