"""Cases of the elementwise operators and activations."""

import math

import numpy as np

from workers.builder.single_node import Input, SingleNodeGraph, create_constant, create_input
from workers.dtypes import BOOL, I8, I16, I32, SHAPE, DType
from workers.generation.cases.common import draw_nan_mode
from workers.generation.cases.dot_products import set_illegal_zero_point
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator
from workers.graph import TensorType
from workers.values import narrow_to_dtype

# Each operator's inputs come from where its result is defined and, in FP16 too, finite.
FLOAT_RANGES = {
    "CEIL": (-100.0, 100.0),
    "COS": (-100.0, 100.0),
    "ERF": (-4.0, 4.0),
    "EXP": (-10.0, 10.0),
    "FLOOR": (-100.0, 100.0),
    "LOG": (0.001, 100.0),
    "RECIPROCAL": (-100.0, 100.0),
    "RSQRT": (0.001, 100.0),
    "SIGMOID": (-16.0, 16.0),
    "SIN": (-100.0, 100.0),
    "TANH": (-8.0, 8.0),
}
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL")
SHIFTS = ("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT", "ARITHMETIC_RIGHT_SHIFT")
BITWISE = ("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
BROADCASTING = (
    *COMPARISONS,
    *SHIFTS,
    *BITWISE,
    *("ADD", "SUB", "MUL", "INTDIV", "POW", "MAXIMUM", "MINIMUM", "SELECT"),
)
UNARY = (*FLOAT_RANGES, "ABS", "BITWISE_NOT", "CLAMP", "CLZ", "LOGICAL_NOT", "NEGATE", "TABLE")
SAME_SHAPE = (*UNARY, "CAST", "RESCALE", "CAST_FROM_BLOCK_SCALED", "CAST_TO_BLOCK_SCALED")

type ValueRange = tuple[float, float] | None


def get_full_range(dtype: DType) -> ValueRange:
    """For integers; floats keep their default."""
    return None if dtype.is_float else (dtype.min, dtype.max)


def _create_unary_case(
    request: CaseRequest, value_range: ValueRange, *parameters: Input, **attrs: object
) -> SingleNodeGraph:
    shape = request.draw_shape()
    operands = [create_input(request.types["in"], shape, value_range), *parameters]
    return request.create_case(operands, **attrs)


def _draw_broadcast_shapes(request: CaseRequest, count: int) -> list[tuple[int, ...]]:
    """The shape of each input. `broadcast` false gives them all one shape."""
    shape = () if request.types["in"] is SHAPE else request.draw_shape()
    shapes = [list(shape) for _ in range(count)]
    if request.get_attribute("broadcast", request.random.draw_boolean()):
        for axis in range(len(shape)):
            # The first input keeps a requested shape.
            full_size_index = 0 if request.shape is not None else request.random.draw_integer(0, count - 1)
            for index, dims in enumerate(shapes):
                if index != full_size_index and request.random.draw_boolean():
                    dims[axis] = 1
    return list(map(tuple, shapes))


def _create_binary_case(
    request: CaseRequest, range1: ValueRange, range2: ValueRange, *parameters: Input, **attrs: object
) -> SingleNodeGraph:
    shape1, shape2 = _draw_broadcast_shapes(request, 2)
    operands = [
        create_input(request.types["in"], shape1, range1),
        create_input(request.types["in"], shape2, range2),
        *parameters,
    ]
    return request.create_case(operands, **attrs)


case_generator(*FLOAT_RANGES)(lambda request: _create_unary_case(request, FLOAT_RANGES[request.op]))
case_generator("BITWISE_NOT", "LOGICAL_NOT")(
    lambda request: _create_unary_case(request, get_full_range(request.types["in"]))
)
case_generator("ABS")(lambda request: _create_unary_case(request, _get_negatable_range(request.types["in"])))
case_generator("ADD", "SUB")(lambda request: _create_binary_case(request, None, None))
case_generator("POW")(lambda request: _create_binary_case(request, (0.125, 8.0), (-4.0, 4.0)))
case_generator(*BITWISE)(
    lambda request: _create_binary_case(
        request, get_full_range(request.types["in"]), get_full_range(request.types["in"])
    )
)


def _get_negatable_range(dtype: DType) -> ValueRange:
    return (-dtype.max, dtype.max) if dtype.kind == "int" and dtype.bits >= 32 else None


@case_generator("CLZ")
def generate_count_leading_zeros_case(request: CaseRequest) -> SingleNodeGraph:
    case, dtype = _create_unary_case(request, None), request.types["in"]
    shape = case[0].type.shape
    # Uniform values would nearly all have few leading zeros.
    values = request.random.draw_integers(int(dtype.min), int(dtype.max), shape)
    case[0].value = np.asarray(
        values >> request.random.draw_integers(0, dtype.bits - 1, shape), dtype.storage
    )
    return case


@case_generator("NEGATE")
def generate_negate_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    zero_points = [
        create_constant(
            dtype, [request.get_attribute(name, request.random.draw_integer(-128, 127)) if dtype is I8 else 0]
        )
        for name in ("input1_zp", "output_zp")
    ]
    return _create_unary_case(request, _get_negatable_range(dtype), *zero_points)


@case_generator("CLAMP")
def generate_clamp_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    drawn = np.asarray(request.random.draw_tensor(TensorType(dtype, (2,))), float if dtype.is_float else int)
    low, high = (
        request.get_attribute("min_val", drawn.min().item()),
        request.get_attribute("max_val", drawn.max().item()),
    )
    if not dtype.min <= low <= high <= dtype.max:
        raise InfeasibleCase(f"{low}..{high} is not a range of {dtype}")
    low, high = narrow_to_dtype(np.array([low, high], drawn.dtype), dtype).astype(drawn.dtype).tolist()
    return _create_unary_case(request, None, min_val=low, max_val=high, nan_mode=draw_nan_mode(request))


@case_generator("TABLE")
def generate_table_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    if dtype is I8:
        entries = request.random.draw_integers(-128, 127, (256,))
    else:
        minimum = request.random.draw_integer(
            -32768, 0
        )  # within 2^15 of each other, so that every slope fits
        entries = request.random.draw_integers(minimum, minimum + 32767, (513,))
    return _create_unary_case(request, None, create_constant(dtype, entries))


@case_generator("MAXIMUM", "MINIMUM")
def generate_extreme_case(request: CaseRequest) -> SingleNodeGraph:
    value_range = get_full_range(request.types["in"])
    return _create_binary_case(request, value_range, value_range, nan_mode=draw_nan_mode(request))


@case_generator(*COMPARISONS)
def generate_comparison_case(request: CaseRequest) -> SingleNodeGraph:
    """Half the cases draw from a few neighbouring values, so that some pairs are equal."""
    dtype = request.types["in"]
    value_range = get_full_range(dtype)
    if request.random.draw_boolean():
        value_range = (
            (1.0, 1 + 3 * 2.0**-dtype.fraction_bits) if dtype.is_float else (dtype.max - 3, dtype.max)
        )
    return _create_binary_case(request, value_range, value_range)


@case_generator(*SHIFTS)
def generate_shift_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    attrs = (
        {"round": request.get_attribute("round", request.random.draw_boolean())}
        if request.op == "ARITHMETIC_RIGHT_SHIFT"
        else {}
    )
    return _create_binary_case(request, get_full_range(dtype), (0, dtype.bits - 1), **attrs)


@case_generator("MUL")
def generate_multiply_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    amount = (
        request.get_attribute("shift", request.random.draw_choice((0, request.random.draw_integer(1, 62))))
        if dtype is I32
        else 0
    )
    if not 0 <= amount <= 63:
        raise InfeasibleCase(f"MUL takes no shift of {amount}")
    value_range = None if dtype is SHAPE else get_full_range(dtype)
    if amount:
        max_value = min(math.isqrt(2 ** (30 + amount)), int(I32.max))
        value_range = (-max_value, max_value)
    return _create_binary_case(request, value_range, value_range, create_constant(I8, [amount]))


@case_generator("INTDIV")
def generate_divide_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    max_value = 2 ** request.random.draw_integer(1, dtype.bits - 1) - 1
    return _create_binary_case(
        request, _get_negatable_range(dtype), request.random.draw_choice(((1, max_value), (-max_value, -1)))
    )


@case_generator("SELECT")
def generate_select_case(request: CaseRequest) -> SingleNodeGraph:
    dtype = request.types["in"]
    condition, *choices = _draw_broadcast_shapes(request, 3)
    operands = [
        create_input(BOOL, condition),
        *(create_input(dtype, dims, get_full_range(dtype)) for dims in choices),
    ]
    return request.create_case(operands)


def _grow_first_axis(shape: tuple[int, ...], delta: int = 1) -> tuple[int, ...]:
    if not shape:
        raise InfeasibleCase("a scalar has no axis")
    return (shape[0] + delta, *shape[1:])


@error_case_generator("output_shape_mismatch", *SAME_SHAPE)
@error_case_generator("dimension_mismatch", *BROADCASTING)
def grow_output(case: SingleNodeGraph) -> None:
    shape = case.outputs[0].shape
    if len(shape) < 2 or shape[0] == 1:  # avoids the block axis, and an axis that 0.60 would broadcast
        raise InfeasibleCase("the first axis must be longer than 1 and not the last")
    case.change_output(shape=_grow_first_axis(shape))


@error_case_generator("rank_mismatch", *BROADCASTING, "CAST_FROM_BLOCK_SCALED")
def add_input_axis(case: SingleNodeGraph) -> None:
    case.change(1, shape=(1, *case[1].type.shape))


@error_case_generator("broadcast_shapes_mismatch", *BROADCASTING)
def make_inputs_incompatible(case: SingleNodeGraph) -> None:
    for index in (0, 1):
        case.change(index, shape=_grow_first_axis(case.outputs[0].shape, delta=1 + index))


@error_case_generator("shape_operand_not_scalar")
def set_shape_rank_to_one(case: SingleNodeGraph) -> None:
    if case[0].type.dtype is not SHAPE:
        raise InfeasibleCase("the operands are not shapes")
    for index in (0, 1):
        case.change(index, shape=(2,))
    case.change_output(shape=(2,))


@error_case_generator("shift_not_allowed", "MUL")
def set_shift_on_narrow_type(case: SingleNodeGraph) -> None:
    if case[0].type.dtype not in (I8, I16):
        raise InfeasibleCase("the type takes a shift, or is not an integer")
    case["shift"] = create_constant(I8, [1])


@error_case_generator("mul_shift_out_of_range", "MUL")
def set_shift_to_64(case: SingleNodeGraph) -> None:
    if case[0].type.dtype is not I32:
        raise InfeasibleCase("only i32 takes a shift")
    case["shift"] = create_constant(I8, [64])


@error_case_generator("input_zero_point_not_zero", "NEGATE")
def set_input_zero_point(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "input1_zp")


@error_case_generator("output_zero_point_not_zero", "NEGATE")
def set_output_zero_point(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "output_zp")


@error_case_generator("max_smaller_min", "CLAMP")
def reverse_bounds(case: SingleNodeGraph) -> None:
    case.attrs.update(min_val=1, max_val=0)


@error_case_generator("bound_is_nan", "CLAMP")
def set_nan_bound(case: SingleNodeGraph) -> None:
    if not case[0].type.dtype.is_float:
        raise InfeasibleCase("integers have no NaN")
    case.attrs["max_val"] = math.nan


@error_case_generator("wrong_table_size", "TABLE")
def shorten_table(case: SingleNodeGraph) -> None:
    case.change("table", shape=(case["table"].type.size - 1,))
