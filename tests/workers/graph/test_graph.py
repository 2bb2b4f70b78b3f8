import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.dtypes import F32, I32
from workers.errors import Malformed
from workers.graph import Tensor
from workers.graph.transforms import extract_subgraph
from workers.interpreter import execute_graph


def build_graph(constant=(1, 2)):
    builder = GraphBuilder()
    x = builder.add_input(parse_type("i32[2]"), "x")
    total = builder.add_node("ADD", x, builder.add_constant(I32, constant, "c"), name="total")
    builder.add_node("CAST", builder.add_node("ABS", total, name="magnitude"), output_dtype=F32, name="y")
    builder.add_node("REDUCE_SUM", x, axis=0, name="sum")
    return builder.build()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_is_equal_and_executes(duplicate):
    graph = duplicate(build_graph())
    assert graph == build_graph()
    assert hash(graph) == hash(build_graph())
    assert execute_graph(graph, {"x": np.int32([-5, 1])})["y"].tolist() == [4, 3]


def test_graphs_that_differ_in_a_constant_are_unequal():
    assert build_graph((1, 2)) != build_graph((1, 3))


def test_a_graph_cannot_be_modified():
    graph = build_graph()
    for mapping in (graph.bodies, graph.main.tensors, graph.main.nodes[-1].attrs):
        with pytest.raises(TypeError):
            mapping["axis"] = 1


def test_an_undecodable_payload_is_pickled_with_its_error():
    def decode():
        raise Malformed("3 bytes are too few")

    tensor = pickle.loads(pickle.dumps(Tensor(parse_type("i32[1]"), decode)))
    with pytest.raises(Malformed, match="3 bytes are too few"):
        tensor.payload()


def test_a_subgraph_has_only_the_ancestors_of_its_outputs():
    subgraph = extract_subgraph(build_graph(), ["magnitude"])
    assert [node.op for node in subgraph.main.nodes] == ["CONST", "ADD", "ABS"]
    assert execute_graph(subgraph, {"x": np.int32([-5, 1])})["magnitude"].tolist() == [4, 3]


def test_cut_tensors_become_inputs():
    subgraph = extract_subgraph(build_graph(), ["y"], cut={"total", "sum"})
    assert (subgraph.main.inputs, set(subgraph.main.tensors)) == (("total",), {"total", "magnitude", "y"})
    assert execute_graph(subgraph, {"total": np.int32([-7, 2])})["y"].tolist() == [7, 2]


def test_a_location_does_not_affect_equality():
    node = build_graph().main.nodes[1]
    assert replace(node, location="layer1/add") == node
