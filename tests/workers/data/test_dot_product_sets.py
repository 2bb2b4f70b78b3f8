import numpy as np
import pytest

from tests.support import parse_type
from workers.data.dot_product_sets import (
    DOT_PRODUCT_OPERATORS,
    build_dot_product_graph,
    generate_dot_product_operands,
)
from workers.data.dot_product_values import TEST_SETS, compute_bound, generate_sequence
from workers.data.seeded import SeededRandom
from workers.dtypes import BY_SHORT_NAME
from workers.errors import Unsupported
from workers.formats.lazy import generate_lazy_input
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.values import widen_value


def test_sequence_follows_the_recurrence_of_the_spec():
    multiplier = (8 * 7 + 1) * 0x705A5E75 % 2**32
    state, expected = (multiplier + 1) % 2**32, []
    for _ in range(1000):
        expected.append((-1 if state >> 31 else 1) * np.float32(state & 0x7FFFFFFF) / np.float32(0x7FFFFFFF))
        state = (state * multiplier + 1) % 2**32
    assert generate_sequence(7, 1000).tolist() == expected


@pytest.mark.parametrize(
    ("factors", "output", "expected"),
    [
        ("f8e4m3", "f16", 240),
        ("f8e4m3", "f32", 448),
        ("f8e5m2", "f16", 224),
        ("f8e5m2", "f32", 57344),
        ("f8e4m3 f8e5m2", "f16", 224),
        ("f8e4m3 f8e5m2", "f32", 448),
        ("f8e4m3", "f8e4m3", 20),
        ("f8e5m2", "f8e5m2", 224),
        ("f16", "f16", 255.875),
        ("f16", "f32", 65504),
        ("bf16", "bf16", 2**64 - 2**56),
        ("bf16", "f32", 2**64 - 2**56),
        ("f32", "f32", 2**64 - 2**40),
    ],
)
def test_bound_equals_the_table_of_the_spec(factors, output, expected):
    assert compute_bound([BY_SHORT_NAME[name] for name in factors.split()], BY_SHORT_NAME[output]) == expected


@pytest.mark.parametrize(
    ("op", "shapes", "length", "info"),
    [
        ("CONV2D", ["2,7,5,3", "4,3,2,3", "4"], 18, {"kernel": [3, 2]}),
        ("CONV3D", ["2,4,7,5,3", "4,2,3,2,3", "4"], 36, {"kernel": [2, 3, 2]}),
        ("DEPTHWISE_CONV2D", ["2,7,5,3", "3,2,3,2", "6"], 6, {"kernel": [3, 2]}),
        ("TRANSPOSE_CONV2D", ["2,7,5,3", "4,3,2,3", "4"], 18, {"kernel": [3, 2]}),
        ("MATMUL", ["2,5,7", "2,7,3"], 7, {}),
        ("MATMUL_T", ["2,5,7", "2,3,7"], 7, {}),
        ("AVG_POOL2D", ["2,7,5,3"], 6, {"kernel": [3, 2]}),
        ("REDUCE_SUM", ["3,9,4"], 9, {"axis": 1}),
        ("FFT2D", ["3,4,8", "3,4,8"], 64, {}),
        ("RFFT2D", ["3,4,8"], 32, {}),
    ],
)
def test_operands_equal_those_of_arms_generator(op, shapes, length, info):
    pytest.importorskip("tosa_tools")
    signatures = [("f32", "f32")]
    signatures += [] if "FFT" in op else [("f16", "f16"), ("bf16", "bf16")]
    signatures += [("f8e4m3", "f16"), ("f8e5m2", "f16")] if "CONV" in op or "MATMUL" in op else []
    for factor, output in signatures:
        types = [parse_type(f"{output if i == 2 else factor}[{shape}]") for i, shape in enumerate(shapes)]
        output_dtype = BY_SHORT_NAME[output]
        for test_set in TEST_SETS:
            operands = generate_dot_product_operands(op, types, output_dtype, info, test_set)
            arm_length = length - (test_set == 5)  # its set 5 divides by sqrt(KS + 1), the spec's by sqrt(KS)
            for index, (type, actual) in enumerate(zip(types, operands, strict=True)):
                recipe = {
                    "generator": "DOT_PRODUCT",
                    "data_type": type.dtype.name,
                    "input_type": "VARIABLE",
                    "shape": list(type.shape),
                    "op": op,
                    "input_pos": index,
                    "dot_product_info": {
                        "s": test_set,
                        "ks": arm_length,
                        "out_type": output_dtype.name,
                        **info,
                    },
                }
                if (
                    index == 2 and factor != output
                ):  # Arm takes B from the type of the bias, the spec from the inputs
                    continue
                expected = generate_lazy_input("x", type, {"x": recipe})
                # The spec fixes neither the precision of exp and sqrt nor the order of the operations.
                tolerance = 2**-22 if type.dtype.short == "f32" else 0
                np.testing.assert_allclose(
                    widen_value(actual),
                    widen_value(expected),
                    tolerance,
                    err_msg=f"{type} {test_set} {index}",
                )


def generate_graph(op, types, version, **fixed):
    request = CaseRequest(op, types, SeededRandom(f"{op}{types}"), version, **fixed)
    return generate_valid_case(request, op).build_graph()


@pytest.mark.parametrize("op", sorted(DOT_PRODUCT_OPERATORS - {"FULLY_CONNECTED"}))
def test_graph_is_valid_and_has_enough_outputs(op):
    bindings = [
        types for types in get_type_bindings(op, Version(1, 1)) if any(t.is_float for t in types.values())
    ]
    for index, types in enumerate(bindings[:: max(len(bindings) // 8, 1)]):
        source = generate_graph(op, types, Version(1, 1))
        node = source.main.nodes[-1]
        graph, inputs = build_dot_product_graph(source, node, index % 6)
        outputs = execute_graph(graph, inputs)
        assert outputs["result-0"].size >= 1000
        assert graph.main.nodes[-1].inputs == node.inputs  # the names say which operands are constant
        assert [t.type.dtype for t in graph.main.tensors.values()] == [
            t.type.dtype for t in source.main.tensors.values()
        ]


def test_graph_that_would_be_too_large_is_refused():
    source = generate_graph("REDUCE_SUM", {"t": BY_SHORT_NAME["f32"]}, Version(1, 0), shape=(10**6,))
    with pytest.raises(Unsupported, match="1000 times its operand"):
        build_dot_product_graph(source, source.main.nodes[-1], 0)
