import shlex

import numpy as np
import pytest

from tests.support import build_single_node_graph, write_single_node_test
from workers.job import ImplementationSettings
from workers.result import Outcome


@pytest.fixture
def positive(tmp_path):
    graph = build_single_node_graph("BITWISE_NOT", np.int32([1, 2, 3]), out="i32[3]")
    return write_single_node_test(graph, tmp_path / "tree" / "a $(b); c")


@pytest.fixture
def negative(tmp_path):
    graph = build_single_node_graph("BITWISE_NOT", "i32[3]", out="i32[4]")
    return write_single_node_test(graph, tmp_path / "tree" / "bad", Outcome.ERROR)


@pytest.fixture
def make_command(tmp_path):
    """Settings for a shell script. It runs the built-in control graph correctly unless `control` is set."""
    np.save(tmp_path / "correct.npy", np.int32([-2, -3, -4]))

    def create_settings(script, control="cp input-0.npy result-0.npy", **settings):
        script = f'if [ "$1" = probe ]; then {control}; exit; fi; {script}'
        words = ["sh", "-c", script, "sh", "{test_id}", str(tmp_path)]
        return ImplementationSettings(command=shlex.join(words), **settings)

    return create_settings
