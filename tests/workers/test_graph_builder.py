"""GraphBuilder, and the inference of output types behind it."""

import numpy as np
import pytest

from tests.support import parse_type
from workers.builder import GraphBuilder, InferenceError
from workers.data.seeded import SeededRandom
from workers.dtypes import F16, F32, I8, I32
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.ops import OPERATORS
from workers.ops.table import applies_to_version

INFERRED_OPERATORS = sorted(op for op, each in OPERATORS.items() if each.infer_shapes and op != "VARIABLE")


def evaluate_outputs(graph, **inputs):
    return [value.tolist() for value in execute_graph(graph, inputs).values()]


@pytest.mark.parametrize("op", INFERRED_OPERATORS)
def test_inferred_types_equal_those_of_generated_cases(op):
    """The case generator derives its shapes independently, and Arm's model accepts them."""
    version = Version(1, 1) if applies_to_version(OPERATORS[op], (1, 1)) else Version(0, 80, 1)
    random = SeededRandom(op)
    for _ in range(12):
        case = generate_valid_case(
            CaseRequest(op, random.draw_choice(get_type_bindings(op, version)), random, version), op
        )
        builder = GraphBuilder(version)
        for name, body in case.bodies.items():
            body_builder = builder.create_body(name)
            body_builder.tensors |= body.tensors
            body_builder.build_body(*body.outputs)
        inputs = [
            builder.add_constant(each.type.dtype, case.get_value(i)) for i, each in enumerate(case.inputs)
        ]
        output_dtype = case.outputs[0].dtype if case.outputs else None
        outputs = builder.add_multi_output_node(op, *inputs, output_dtype=output_dtype, **case.attrs)
        assert list(map(builder.get_type, outputs)) == case.outputs


def test_defaults_and_literal_operands_complete_a_convolution():
    builder = GraphBuilder()
    x, weight = builder.add_input(parse_type("f16[1,7,5,2]")), builder.add_input(parse_type("f16[4,3,3,2]"))
    output = builder.add_node("CONV2D", x, weight, [0], [0], [0], stride=[2, 1])
    assert builder.get_type(output) == parse_type("f16[1,3,3,4]")
    assert builder.build().main.nodes[-1].attrs == {
        "pad": (0, 0, 0, 0),
        "stride": (2, 1),
        "dilation": (1, 1),
        "local_bound": False,
        "acc_type": F32,
    }


def test_computed_shapes_determine_output_types():
    builder = GraphBuilder(Version(1, 1))
    x = builder.add_input(parse_type("i32[2,3]"), "x")
    size = builder.add_node("MUL_SHAPE", builder.add_node("DIM", x, axis=1), [2])
    graph = builder.build(builder.add_node("RESHAPE", x, size))
    assert evaluate_outputs(graph, x=np.arange(6, dtype=np.int32).reshape(2, 3)) == [[0, 1, 2, 3, 4, 5]]


def test_while_loop_runs_its_bodies():
    builder, type = GraphBuilder(), parse_type("i32[1]")
    condition, body = builder.create_body("condition"), builder.create_body("body")
    condition.add_node("GREATER", [10], condition.add_input(type))
    body.add_node("ADD", body.add_input(type), [4])
    x = builder.add_input(type, "x")
    builder.add_node("WHILE_LOOP", x, cond_graph=condition.build_body(), body_graph=body.build_body())
    assert evaluate_outputs(builder.build(), x=np.int32([1])) == [[13]]


@pytest.mark.parametrize(
    ("op", "types", "keywords", "expected_message"),
    [
        ("CAST", ["i8[2]"], {}, "needs an output_dtype, one of b, bf16"),
        ("CAST", ["i8[2]"], {"output_dtype": I8}, r"no CAST of i8\[2\] with output i8"),
        ("ADD", ["i8[2]", "i8[2]"], {}, "has no ADD of"),
        ("ADD", ["i32[2]"], {}, "takes input1, input2, but got 1"),
        ("ADD", ["i32[2]", "i32[2,2]"], {"output_dtype": I32}, "is illegal"),
        ("REVERSE", ["f16[2]"], {"output_dtype": F16}, "needs the attribute axis"),
        ("REVERSE", ["f16[2]"], {"axes": 0}, "has no attribute axes"),
        ("RESHAPE", ["f16[2]", "s[1]"], {}, "needs a constant operand"),
        ("FFT2D", ["f32[1,2,2]"] * 2, {}, "has 2 outputs, not 1"),
    ],
)
def test_error_names_the_cause_and_adds_no_node(op, types, keywords, expected_message):
    builder = GraphBuilder()
    inputs = [builder.add_input(parse_type(type)) for type in types]
    with pytest.raises(InferenceError, match=expected_message):
        builder.add_node(op, *inputs, **keywords)
    assert builder.nodes == []
