"""Seeded inputs must satisfy every REQUIRE of the graph, also behind other operators."""

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.data.legal_inputs import make_seeded_input_reader
from workers.dtypes import F32, I8, I16, I32
from workers.errors import Unpredictable
from workers.interpreter import execute_graph

GRAPHS = {}


def register_graph(*types):
    def register(add_nodes):
        builder = GraphBuilder()
        add_nodes(builder, *(builder.add_input(parse_type(type)) for type in types))
        GRAPHS[add_nodes.__name__.removeprefix("add_")] = builder.build()

    return register


@register_graph("f16[40]", "f16[40]")
def add_pow(builder, x, y):
    builder.add_node("POW", builder.add_node("SUB", x, [10]), y)


@register_graph("f32[40]", "f32[40]", "f32[40]")
def add_pow_of_difference(builder, x, y, z):
    builder.add_node("POW", builder.add_node("SUB", x, y), z)


@register_graph("f32[40]")
def add_cast_of_logarithm(builder, x):
    logarithm = builder.add_node("LOG", builder.add_node("LOG", x))
    builder.add_node("CAST", builder.add_node("MUL", logarithm, [20], [0]), output_dtype=I8)


@register_graph("f32[1,5,2]", "i16[40]")
def add_gather_with_offset_indices(builder, values, x):
    indices = builder.add_node("ADD", builder.add_node("CAST", x, output_dtype=I32), [1000])
    builder.add_node("GATHER", values, builder.add_node("RESHAPE", indices, [1, 40]))


@register_graph("i8[2,9,2]", "i32[18]", "i8[2,9,2]")
def add_scatter(builder, values, indices, updates):
    builder.add_node("SCATTER", values, builder.add_node("RESHAPE", indices, [2, 9]), updates)


@register_graph("i32[999]", "i8[999]")
def add_division(builder, x, y):
    builder.add_node("INTDIV", x, builder.add_node("CAST", y, output_dtype=I32))


@register_graph("i32[40]", "i32[40]", "i32[40]")
def add_shift_by_sum(builder, x, y, z):
    builder.add_node("LOGICAL_LEFT_SHIFT", x, builder.add_node("ADD", y, z))


@register_graph("i32[4,500]")
def add_rescaled_sum(builder, x):
    total, multiplier = builder.add_node("REDUCE_SUM", x, axis=1), builder.add_constant(I32, [2**30])
    builder.add_node(
        "RESCALE", total, multiplier, [20], [0], builder.add_constant(I16, [0]), output_dtype=I16
    )
    builder.add_node("ABS", total)


@register_graph("i16[999]", "i16[513]")
def add_table(builder, x, table):
    builder.add_node("TABLE", x, table)


@register_graph("i32[1]", "f32[40]")
def add_loop_with_seeded_bound(builder, count, x):
    condition, body = builder.create_body("condition"), builder.create_body("body")
    counter, _ = (condition.add_input(builder.get_type(name)) for name in (count, x))
    condition.add_node("GREATER", counter, [0])
    counter, value = (body.add_input(builder.get_type(name)) for name in (count, x))
    body.add_node("SUB", counter, [1])
    body.add_node("POW", value, body.add_constant(F32, [0.999]))
    bodies = {"cond_graph": condition.build_body(), "body_graph": body.build_body()}
    builder.add_multi_output_node("WHILE_LOOP", builder.add_node("ABS", count), x, **bodies)


def draw_inputs(graph, seed, **options):
    read_input = make_seeded_input_reader(graph, seed, **options)
    return {name: read_input(name) for name in graph.main.inputs}


@pytest.mark.parametrize("seed", "ab")
@pytest.mark.parametrize("name", GRAPHS)
def test_inputs_are_legal_and_not_constant(name, seed):
    inputs = draw_inputs(GRAPHS[name], seed)
    execute_graph(GRAPHS[name], inputs)
    assert all(len(np.unique(value)) > 1 for value in inputs.values() if value.size > 1)


def test_given_inputs_are_kept_even_if_they_are_illegal():
    graph = GRAPHS["division"]
    inputs = draw_inputs(graph, "a", given={graph.main.inputs[1]: np.zeros(999, np.int8)})
    with pytest.raises(Unpredictable, match="holds a zero"):
        execute_graph(graph, inputs)
