"""Cases of COND_IF and WHILE_LOOP. Their bodies add and subtract integers."""

from dataclasses import replace

import numpy as np

from workers.builder import GraphBuilder
from workers.builder.single_node import Input, SingleNodeGraph, create_input
from workers.dtypes import BOOL, I8, I32
from workers.generation.registry import (
    CaseRequest,
    ErrorCaseGenerator,
    InfeasibleCase,
    case_generator,
    error_case_generator,
)
from workers.graph import Block, Node, Tensor, TensorType
from workers.ops.context import get_level_limits

VALUE_RANGE = (-(2**20), 2**20)
MAX_ITERATIONS = 2000  # the sum of that many values from VALUE_RANGE fits
COUNTER = TensorType(I32, ())


def _create_body(name: str, **inputs: TensorType) -> GraphBuilder:
    body = GraphBuilder(name=name)
    for input_name, type in inputs.items():
        body.add_input(type, input_name)
    return body


@case_generator("COND_IF")
def generate_cond_if_case(request: CaseRequest) -> SingleNodeGraph:
    data, random = TensorType(I32, request.draw_shape()), request.random
    shape = (1,) * random.draw_integer(0, 3)
    condition = np.full(shape, request.get_attribute("condition", random.draw_boolean()), bool)
    inputs = [Input(TensorType(BOOL, shape), condition), *(create_input(*data, VALUE_RANGE) for _ in "ab")]
    case = request.create_case(inputs, then_graph="then", else_graph="else")
    for name, op in (("then", "ADD"), ("else", "SUB")):
        body = _create_body(name, a=data, b=data)
        case.bodies[name] = body.build(body.add_node(op, "a", "b", name="c")).main
    return case


@case_generator("WHILE_LOOP")
def generate_while_loop_case(request: CaseRequest) -> SingleNodeGraph:
    """Adds `step` to `sum` while counting down."""
    data = TensorType(I32, request.draw_shape())
    iterations = request.get_attribute("iterations", request.random.draw_integer(0, 5))
    if iterations > MAX_ITERATIONS:
        raise InfeasibleCase(f"more than {MAX_ITERATIONS} iterations could overflow")
    cond, body = (_create_body(name, count=COUNTER, step=data, sum=data) for name in ("cond", "body"))
    cond.add_node("GREATER", "count", cond.add_constant(I32, 0, "zero"), name="more")
    body.add_node("SUB", "count", body.add_constant(I32, 1, "one"), name="next_count")
    body.add_node("ADD", "sum", "step", name="next_sum")
    inputs = [
        Input(COUNTER, np.array(iterations, np.int32)),
        *(create_input(*data, VALUE_RANGE) for _ in "ab"),
    ]
    case = request.create_case(inputs, cond_graph="cond", body_graph="body")
    case.bodies = {"cond": cond.build("more").main, "body": body.build("next_count", "step", "next_sum").main}
    return case


def _append_axis(type: TensorType) -> TensorType:
    return TensorType(type.dtype, (*type.shape, 2))


def retype(case: SingleNodeGraph, body: str, name: str, type: TensorType) -> None:
    block = case.bodies[body]
    case.bodies[body] = replace(block, tensors={**block.tensors, name: Tensor(type)})


def _make_reshaper(body: str, name: str) -> ErrorCaseGenerator:
    return lambda case: retype(case, body, name, _append_axis(case.bodies[body].tensors[name].type))


for rule, body, name in (
    ("cond_if_input_list_then_graph_mismatch", "then", "a"),
    ("cond_if_input_list_else_graph_mismatch", "else", "b"),
    ("cond_if_output_list_then_graph_mismatch", "then", "c"),
    ("cond_if_output_list_else_graph_mismatch", "else", "c"),
    ("input_list_cond_graph_mismatch", "cond", "step"),
    ("input_list_body_graph_input_mismatch", "body", "sum"),
    ("input_list_body_graph_output_mismatch", "body", "next_sum"),
    ("cond_graph_output_shape_not_size_one", "cond", "more"),
):
    error_case_generator(rule)(_make_reshaper(body, name))

error_case_generator("cond_if_cond_not_matching_bool")(lambda case: case.change("condition", I8))
error_case_generator("cond_if_cond_shape_not_size_one")(lambda case: case.change("condition", shape=[2]))
error_case_generator("cond_graph_output_not_matching_bool")(
    lambda case: retype(case, "cond", "more", COUNTER)
)
error_case_generator("input_list_output_list_mismatch")(
    lambda case: case.change_output(shape=_append_axis(case.outputs[2]).shape, index=2)
)


@error_case_generator("nesting_too_deep", "COND_IF")
def violate_nesting_too_deep(case: SingleNodeGraph) -> None:
    """Wraps the `then` branch in COND_IFs until it is nested one level too deep."""
    data, condition = case.bodies["then"].tensors, Tensor(TensorType(BOOL, ()), lambda: np.array(True))
    for depth in range(get_level_limits("8K", case.version).max_nesting):
        nodes = (Node("CONST", (), ("if",), {}), Node("COND_IF", ("if", "a", "b"), ("c",), dict(case.attrs)))
        name = case.attrs["then_graph"] = f"wrapper{depth}"
        case.bodies[name] = Block(name, nodes, {**data, "if": condition}, ("a", "b"), ("c",))
