"""Cases of DIM and the operators on shape values."""

import math
from dataclasses import dataclass, replace

import numpy as np

from workers.builder.single_node import (
    Input,
    SingleNodeGraph,
    create_constant,
    create_input,
    create_shape_constant,
)
from workers.dtypes import BLOCK_SIZE, I32, SHAPE
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator
from workers.graph import Graph, Node, Tensor, TensorType

MAX_LENGTH = 3
MAX_VALUE = 9
# Ranges of the operands that keep every result within 0..LARGEST.
OPERAND_RANGES = {
    "ADD_SHAPE": ((3, 6), (-3, 3)),
    "SUB_SHAPE": ((3, 6), (-3, 3)),
    "MUL_SHAPE": ((0, 3), (0, 3)),
    "MAX_SHAPE": ((0, 9), (-9, 9)),
    "MIN_SHAPE": ((0, 9), (0, 20)),
    "MOD_SHAPE": ((0, 1000), (1, 10)),
    "DIV_CEIL_SHAPE": ((0, 27), (3, 9)),
    "DIV_FLOOR_SHAPE": ((0, 27), (3, 9)),
    "EXP2_SHAPE": ((0, 3),),
    "LOG2_CEIL_SHAPE": ((1, 70),),
    "LOG2_FLOOR_SHAPE": ((1, 70),),
}


@dataclass
class ShapeOperatorGraph(SingleNodeGraph):
    """A 1.x graph gives only tensors. So the shape is the start of a SLICE, out of a tensor of positions."""

    max_value: int = MAX_VALUE

    def build_graph(self) -> Graph:
        graph = super().build_graph()
        main = graph.main
        start = (main.outputs or main.nodes[-1].inputs)[0]
        length = main.tensors[start].type.size
        if self.version < (1, 0) or not 1 <= length <= MAX_LENGTH:
            return graph
        dims, ones = (self.max_value + 1,) * length, (1,) * length
        tensors = {
            "positions": Tensor(
                TensorType(I32, dims), lambda: np.arange(math.prod(dims), dtype=np.int32).reshape(dims)
            ),
            "size": Tensor(create_shape_type(length), lambda: np.array(ones, np.int64)),
            "position": Tensor(TensorType(I32, ones)),
        }
        nodes = (
            Node("CONST", (), ("positions",), {}),
            Node("CONST_SHAPE", (), ("size",), {}),
            Node("SLICE", ("positions", start, "size"), ("position",), {}),
        )
        main = replace(
            main, nodes=(*main.nodes, *nodes), tensors={**main.tensors, **tensors}, outputs=("position",)
        )
        return replace(graph, main=main)


def create_shape_type(length: int) -> TensorType:
    return TensorType(SHAPE, (length,))


def create_shape_input(length: int, value_range: tuple[int, int] = (0, MAX_VALUE)) -> Input:
    return Input(create_shape_type(length), value_range=value_range, constant=True)


def draw_length(request: CaseRequest, min_length: int = 1) -> int:
    if request.shape is None:
        return request.random.draw_integer(min_length, MAX_LENGTH)
    if len(request.shape) != 1 or not min_length <= request.shape[0] <= MAX_LENGTH:
        raise InfeasibleCase(
            f"{request.op} is swept on shape values of {min_length} to {MAX_LENGTH} elements"
        )
    return request.shape[0]


@case_generator("DIM")
def generate_dim_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, shape = request.types["in"], request.draw_shape(1)
    if request.shape is None and (dtype.element or dtype.bits < 8):
        shape = (*shape[:-1], BLOCK_SIZE)
    attrs = {"axis": request.get_attribute("axis", request.random.draw_integer(0, len(shape) - 1))}
    return ShapeOperatorGraph(request.op, [create_input(dtype, shape)], [], attrs, max_value=max(shape))


@case_generator(*OPERAND_RANGES)
def generate_arithmetic_case(request: CaseRequest) -> SingleNodeGraph:
    length = draw_length(request)
    return ShapeOperatorGraph(
        request.op,
        [create_shape_input(length, value_range) for value_range in OPERAND_RANGES[request.op]],
        [],
    )


@case_generator("ASSERT_EQUAL_SHAPE")
def generate_assert_equal_shape_case(request: CaseRequest) -> SingleNodeGraph:
    broadcasts = request.get_attribute("allow_broadcast", request.random.draw_boolean())
    dims = [request.random.draw_integer(2, MAX_VALUE) for _ in range(draw_length(request))]
    inputs = [
        create_shape_constant([1 if broadcasts and request.random.draw_boolean(0.3) else n for n in dims])
        for _ in "ab"
    ]
    return ShapeOperatorGraph(request.op, inputs, [], {"allow_broadcast": broadcasts})


@case_generator("CONCAT_SHAPE")
def generate_concat_shape_case(request: CaseRequest) -> SingleNodeGraph:
    lengths = [draw_length(request)]
    while sum(lengths) < MAX_LENGTH and request.random.draw_boolean(0.8):
        lengths.append(request.random.draw_integer(1, MAX_LENGTH - sum(lengths)))
    return ShapeOperatorGraph(request.op, [create_shape_input(length) for length in lengths], [])


@case_generator("SLICE_SHAPE")
def generate_slice_shape_case(request: CaseRequest) -> SingleNodeGraph:
    size = draw_length(request)
    length = size if request.shape else size + request.random.draw_integer(0, 4)
    size = request.random.draw_integer(1, size)
    start = request.random.draw_integer(0, length - size)
    inputs = [create_shape_input(length), create_constant(I32, [start]), create_constant(I32, [size])]
    return ShapeOperatorGraph(request.op, inputs, [])


@error_case_generator("dim_output_not_one_value")
@error_case_generator("output_shape_rank_mismatch")
@error_case_generator("concat_shape_sum_mismatch", "CONCAT_SHAPE")
@error_case_generator("size_output_shape_mismatch", "SLICE_SHAPE")
def grow_output(case: SingleNodeGraph) -> None:
    if case.outputs[0].size == MAX_LENGTH:
        raise InfeasibleCase("the output is as long as it can be")
    case.change_output(shape=[case.outputs[0].size + 1])


@error_case_generator("input_shape_rank_mismatch")
def violate_input_shape_rank_mismatch(case: SingleNodeGraph) -> None:
    case["input2"] = create_shape_constant([1] * (case["input1"].type.size + 1))


@error_case_generator("assert_shapes_not_equal")
def violate_assert_shapes_not_equal(case: SingleNodeGraph) -> None:
    case.inputs = [create_shape_constant([4, 2]), create_shape_constant([4, 3])]


@error_case_generator("concat_no_input_list", "CONCAT_SHAPE")
def violate_concat_no_input_list(case: SingleNodeGraph) -> None:
    case.inputs.clear()


@error_case_generator("concat_shape_rank_zero_input")
def violate_concat_shape_rank_zero_input(case: SingleNodeGraph) -> None:
    case.inputs.append(create_shape_constant([]))


@error_case_generator("shape_longer_than_level")
def violate_shape_longer_than_level(case: SingleNodeGraph) -> None:
    if case.op == "SLICE_SHAPE":
        case["input"] = create_shape_constant([1] * 17)
        return
    case.inputs = [create_shape_constant([1] * 17) for _ in case.inputs]
    length = 17 * (len(case.inputs) if case.op == "CONCAT_SHAPE" else 1)
    case.outputs = [create_shape_type(length) for _ in case.outputs]


@error_case_generator("start_size_outside_bounds", "SLICE_SHAPE")
def violate_start_size_outside_bounds(case: SingleNodeGraph) -> None:
    case["start"] = create_constant(I32, [case["input"].type.size - case.outputs[0].size + 1])


def register_fill_violation(rule: str, operand: str, number: int, *ops: str) -> None:
    @error_case_generator(rule, *ops)
    def fill_operand(case: SingleNodeGraph) -> None:
        dtype, shape = case[operand].type
        case[operand] = create_constant(dtype, np.full(shape, number))


register_fill_violation("start_smaller_zero", "start", -1, "SLICE_SHAPE")
register_fill_violation("size_smaller_equal_zero", "size", 0, "SLICE_SHAPE")
register_fill_violation("shape_dividend_negative", "input1", -1)
register_fill_violation("shape_divisor_smaller_one", "input2", 0)
register_fill_violation("shape_division_undefined", "input2", 0)
register_fill_violation("shape_logarithm_of_zero_or_less", "input", 0)
register_fill_violation("shape_exponent_out_of_range", "input", 31)
error_case_generator("slice_of_empty_shape")(lambda case: case.change("input", shape=[0]))
