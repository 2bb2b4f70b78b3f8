"""Further graphs of one test have their own stored outputs."""

from dataclasses import replace

import numpy as np
import pytest

from workers.builder import GraphBuilder
from workers.dtypes import I32
from workers.formats.loaded_test import create_test, replace_graph
from workers.graph import TensorType, Version
from workers.implementations.dispatch import run_derived_test, run_implementation
from workers.implementations.execution import ExecutionFailure
from workers.job import ImplementationSettings, Job


def run_graph(graph, inputs):
    values = {"inverted": ~inputs["x"], "result": np.abs(~inputs["x"])}
    return [values[name] for name in graph.main.outputs]


@pytest.fixture
def original():
    builder = GraphBuilder(Version(1, 0))
    inverted = builder.add_node("BITWISE_NOT", builder.add_input(TensorType(I32, (2,)), "x"), name="inverted")
    return create_test(
        "t", builder.build(builder.add_node("ABS", inverted, name="result")), {"x": np.int32([1, -5])}
    )


def select_outputs(test, *outputs):
    return replace_graph(test, replace(test.graph, main=replace(test.graph.main, outputs=outputs)))


def create_job(**settings):
    return Job(implementation=ImplementationSettings(**settings))


def test_derived_outputs_are_kept_apart_and_replayed(tmp_path, original):
    job = create_job(callable=f"{__name__}:run_graph", keep_outputs=str(tmp_path), build="1")
    replay, exposed = create_job(results=str(tmp_path)), select_outputs(original, "result", "inverted")
    run_implementation("t", original, job, None)
    assert run_derived_test("t", exposed, replay, None) is None
    run_derived_test("t", exposed, job, None)
    assert [path.name for path in (tmp_path / "t").glob("*.npy")] == ["result.npy"]
    assert run_implementation("t", original, replay, None).outputs["result"].tolist() == [2, 4]
    assert run_derived_test("t", exposed, replay, None).outputs["inverted"].tolist() == [-2, 4]
    assert run_derived_test("t", select_outputs(original, "inverted"), replay, None) is None
    with pytest.raises(ExecutionFailure, match='build "1"'):
        run_derived_test("t", exposed, create_job(results=str(tmp_path), build="2"), None)
