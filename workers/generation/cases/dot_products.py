"""Operands, zero points and scales for the cases of convolutions and matrix products."""

from collections.abc import Sequence

from workers.builder.single_node import Input, SingleNodeGraph, create_constant, create_input
from workers.dtypes import BLOCK_SIZE, I8, get_scale_shape
from workers.generation.registry import CaseRequest, InfeasibleCase, error_case_generator
from workers.ops import OPERATORS

SEPARATE_SCALES = ("CONV2D_BLOCK_SCALED", "MATMUL_T_BLOCK_SCALED")


def draw_input_shape(request: CaseRequest, min_rank: int, max_rank: int) -> tuple[int, ...]:
    shape = request.draw_shape(min_rank, max_rank)
    if not ("scale" in request.types or request.types["in"].element or request.types["weight"].element):
        return shape
    if request.shape is None:
        return (*shape[:-1], BLOCK_SIZE * request.random.draw_integer(1, 2))
    if shape[-1] % BLOCK_SIZE:
        raise InfeasibleCase(
            f"block-scaled operands need a last dimension that is a multiple of {BLOCK_SIZE}"
        )
    return shape


def create_factors(
    request: CaseRequest, shapes: Sequence[tuple[int, ...]], length: int, zero_points: Sequence[str]
) -> tuple[list[Input], list[Input]]:
    """The two operands, each followed by its scales if it has any, and their zero points."""
    operands: list[Input] = []
    zero_point_values = []
    for side, shape, name in zip(("in", "weight"), shapes, zero_points, strict=True):
        dtype = request.types[side]
        if "scale" in request.types:
            operands += (
                create_input(dtype, shape),
                create_input(request.types["scale"], get_scale_shape(shape)),
            )
            continue
        zero_point = request.get_attribute(name, request.random.draw_integer(-128, 127) if dtype is I8 else 0)
        if not (-128 <= zero_point <= 127 if dtype is I8 else zero_point == 0):
            raise InfeasibleCase(f"{dtype} takes no zero point of {zero_point}")
        operands.append(create_input(dtype, shape))
        zero_point_values.append(create_constant(request.types[f"{side}_zp"], [zero_point]))
        if side == "in" and not dtype.is_float:
            operands[0].value_range = _compute_safe_range(request, zero_point, length)
    return operands, zero_point_values


def _compute_safe_range(request: CaseRequest, zero_point: int, length: int) -> tuple[float, float]:
    """The input range in which no sum exceeds half the accumulator. The bias has the other half."""
    dtype, weight = request.types["in"], request.types["weight"]
    limit = request.types["out"].max // 2 // length // (weight.max - weight.min)
    return max(zero_point - limit, dtype.min), min(zero_point + limit, dtype.max)


def resize_operand(case: SingleNodeGraph, operand: str | int, axis: int, delta: int = 1) -> None:
    """Adds `delta` to one dimension of the operand and of its scales."""
    first = operand if isinstance(operand, int) else OPERATORS[case.op].positions[operand]
    has_scales = case.op in SEPARATE_SCALES and first in (0, 2)
    for index in range(first, first + 1 + has_scales):
        shape = list(case[index].type.shape)
        is_scales_last = index > first and axis == -1
        shape[axis] += delta // BLOCK_SIZE if is_scales_last else delta
        case.change(index, shape=shape)


def get_weight_index(case: SingleNodeGraph) -> int:
    return 2 if case.op in SEPARATE_SCALES else 1


def set_illegal_zero_point(case: SingleNodeGraph, operand: str) -> None:
    dtype = case[operand].type.dtype
    if dtype is I8:
        raise InfeasibleCase("i8 takes a zero point")
    case[operand] = create_constant(dtype, [1])


@error_case_generator("wrong_block_size_dimension", *SEPARATE_SCALES)
@error_case_generator(
    "wrong_scaled_block_shape_dimension", "CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "MATMUL_T"
)
def add_partial_block(case: SingleNodeGraph) -> None:
    if case.op not in SEPARATE_SCALES and not case[0].type.dtype.element:
        raise InfeasibleCase("the input is not block-scaled")
    resize_operand(case, 0, -1, delta=4)
    resize_operand(case, get_weight_index(case), -1, delta=4)


@error_case_generator("scale_shape_mismatch", *SEPARATE_SCALES)
def violate_scale_shape_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 1, -1)
