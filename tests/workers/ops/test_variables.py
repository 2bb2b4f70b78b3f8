import numpy as np
import pytest

from workers.dtypes import I8
from workers.errors import Unpredictable
from workers.formats.reader import load_test
from workers.graph import Block, Graph, Node, Tensor, TensorType, Version
from workers.interpreter import execute_graph, execute_plan, validate_graph

PAIR = TensorType(I8, (2,))


def build_read_write_read(initial):
    nodes = (
        Node("VARIABLE", (), (), {}),
        Node("VARIABLE_READ", ("state",), ("before",), {}),
        Node("VARIABLE_WRITE", ("new",), ("state",), {}),
        Node("VARIABLE_READ", ("state",), ("after",), {}),
    )
    tensors = {"state": Tensor(PAIR, initial, "state")} | dict.fromkeys(
        ("before", "new", "after"), Tensor(PAIR)
    )
    graph = Graph(Version(1, 0), Block("main", nodes, tensors, ("new",), ("before", "after")), {})
    return execute_graph(graph, {"new": np.int8([3, 4])})


def test_a_read_sees_the_last_write_before_it():
    outputs = build_read_write_read(lambda: np.int8([1, 2]))
    assert {name: value.tolist() for name, value in outputs.items()} == {"before": [1, 2], "after": [3, 4]}


def test_reading_what_was_never_written_is_unpredictable():
    with pytest.raises(Unpredictable, match="before it is written"):
        build_read_write_read(None)


def test_stateful_lstm_example_matches_arms_model():
    pytest.importorskip("tosa_tools")
    arm_model = pytest.importorskip("peer.arm_model")

    example = arm_model.get_arm_file("assets/reference_model/examples/test_lstm_stateful_13x21x3_f32")
    test = load_test(example / "flatbuffer-tflite", example)
    inputs = {name: test.read_input(name) for name in test.graph.main.inputs}
    (actual,) = execute_plan(validate_graph(test.graph, test.read_input)).outputs.values()
    # The model refuses the file itself, whose bodies read outer tensors; our graph form passes them in.
    (expected,) = arm_model.ArmModel(test.graph, inputs).run().outputs.values()
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(actual, np.load(example / "tflite_result.npy"), rtol=0, atol=1e-6)
