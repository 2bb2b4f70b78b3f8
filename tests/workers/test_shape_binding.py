"""Binding of dynamic dimensions and unranked tensors."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder, bind_shapes, has_dynamic_shapes
from workers.data.seeded import SeededRandom
from workers.dtypes import SHAPE
from workers.errors import Illegal, Malformed, Unsupported
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import DYNAMIC, UNRANKED, TensorType, Version
from workers.interpreter import execute_graph, validate_graph
from workers.ops import OPERATORS
from workers.ops.table import applies_to_version

VERSION = Version(1, 1)


def erase_shapes(graph, erase=lambda shape: UNRANKED):
    def erase_block(block):
        tensors = {
            name: tensor
            if tensor.payload
            else replace(tensor, type=tensor.type._replace(shape=erase(tensor.type.shape)))
            for name, tensor in block.tensors.items()
        }
        return replace(block, tensors=tensors)

    bodies = {name: erase_block(body) for name, body in graph.bodies.items()}
    return replace(graph, main=erase_block(graph.main), bodies=bodies)


def erase_batch(shape):
    return (DYNAMIC, *shape[1:])


def get_output_types(graph):
    return [str(graph.main.tensors[name].type) for name in graph.main.outputs]


@pytest.mark.parametrize("erase", [lambda shape: UNRANKED, lambda shape: (DYNAMIC,) * len(shape)])
def test_binding_restores_the_shapes_of_every_operator(erase):
    for op, operator in OPERATORS.items():
        if operator.infer_shapes and applies_to_version(operator, VERSION) and "VARIABLE" not in op:
            random = SeededRandom(op)
            request = CaseRequest(op, random.draw_choice(get_type_bindings(op, VERSION)), random, VERSION)
            case = generate_valid_case(request, op)
            graph = case.build_graph()
            types = {name: graph.main.tensors[name].type for name in graph.main.inputs}
            assert bind_shapes(erase_shapes(graph, erase), types, case.read_input) == graph, op


def test_shared_and_computed_reshape_operands_are_resolved():
    builder = GraphBuilder(VERSION)
    x, flat = builder.add_input(parse_type("i32[1,6]"), "x"), builder.add_constant(SHAPE, [-1])
    doubled = builder.add_node("TILE", x, [2, 1])
    computed = builder.add_node("CONCAT_SHAPE", flat, builder.add_node("DIM", x, axis=0))
    for source, shape in ((x, flat), (doubled, flat), (x, computed)):
        builder.add_node("RESHAPE", source, shape)
    builder.add_node("SLICE", x, [1, 2], [-1, 3])
    graph = bind_shapes(erase_shapes(builder.build()), {"x": parse_type("i32[3,6]")})
    assert not has_dynamic_shapes(graph)
    assert get_output_types(graph) == ["i32[18]", "i32[36]", "i32[6,3]", "i32[2,3]"]
    values = np.arange(18, dtype=np.int32).reshape(3, 6)
    assert list(execute_graph(graph, {"x": values}).values())[-1].tolist() == values[1:, 2:5].tolist()


def test_a_body_is_copied_for_callers_with_different_shapes():
    builder = GraphBuilder()
    body = builder.create_body("branch")
    body.add_node("ABS", body.add_input(parse_type("f32[1]")))
    name, condition = body.build_body(), builder.add_input(parse_type("b[1]"))
    for input_name in "xy":
        operand = builder.add_input(parse_type("f32[1]"), input_name)
        builder.add_node("COND_IF", condition, operand, then_graph=name, else_graph=name)
    types = {"x": parse_type("f32[2]"), "y": parse_type("f32[5]")}
    graph = bind_shapes(erase_shapes(builder.build(), erase_batch), {condition: parse_type("b[1]"), **types})
    assert get_output_types(graph) == ["f32[2]", "f32[5]"]
    assert len(validate_graph(graph, {}.__getitem__).bodies) == 2


def build_dynamic_sum(erase=erase_batch):
    builder = GraphBuilder()
    builder.add_node("ADD", *(builder.add_input(parse_type("f32[7,4]"), name) for name in "xy"))
    return erase_shapes(builder.build(), erase)


@pytest.mark.parametrize(
    ("types", "expected"), [({}, "f32[1,4]"), ({"y": parse_type("f32[3,4]")}, "f32[3,4]")]
)
def test_an_omitted_input_gets_the_default_or_the_common_batch_size(types, expected):
    assert str(bind_shapes(build_dynamic_sum(), types).main.tensors["x"].type) == expected


def test_only_the_batch_dimension_has_a_default():
    with pytest.raises(Unsupported, match=r'input "x" is f32\[\*\]; supply an input file'):
        bind_shapes(build_dynamic_sum(lambda shape: UNRANKED), {})


def test_an_input_must_match_the_declared_dimensions():
    with pytest.raises(Malformed, match=r'"x" has shape \[3, 5\], but is declared as f32\[-1,4\]'):
        bind_shapes(build_dynamic_sum(), {"x": parse_type("f32[3,5]")})


@pytest.mark.parametrize(("shape", "rule"), [((2, 4), "broadcast_shapes_mismatch"), ((4,), "rank_mismatch")])
def test_an_illegal_graph_stays_illegal(shape, rule):
    x = parse_type("f32[3,4]")
    graph = bind_shapes(build_dynamic_sum(lambda shape: UNRANKED), {"x": x, "y": TensorType(x.dtype, shape)})
    with pytest.raises(Illegal, match=rule):
        validate_graph(graph, {}.__getitem__)
