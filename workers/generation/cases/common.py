"""Helpers and error case generators that several operator families share."""

from collections.abc import Sequence

from workers.builder.single_node import SingleNodeGraph, create_input, create_shape_constant
from workers.dtypes import BLOCK_SIZE, get_scale_shape
from workers.generation.registry import CaseRequest, InfeasibleCase, error_case_generator

REDUCTIONS = tuple(f"REDUCE_{name}" for name in ("ALL", "ANY", "MAX", "MIN", "PRODUCT", "SUM"))
POOLS = ("AVG_POOL2D", "MAX_POOL2D", "AVG_POOL2D_ADAPTIVE", "MAX_POOL2D_ADAPTIVE")
SCALE_OPERAND = ("RESHAPE_BLOCK_SCALED", "ROW_GATHER_BLOCK_SCALED")


def get_block_size(request: CaseRequest) -> int:
    """The required divisor of the last dimension."""
    return BLOCK_SIZE if request.types["t"].element or "scale" in request.types else 1


def draw_input_shape(
    request: CaseRequest, min_rank: int = 1, max_rank: int = 4, max_size: int = 7
) -> tuple[int, ...]:
    if get_block_size(request) == 1:
        return request.draw_shape(min_rank, max_rank, max_size)
    shape = request.draw_shape(max(min_rank, 1), max_rank, max_size)
    return request.shape or (*shape[:-1], BLOCK_SIZE * request.random.draw_integer(1, 3))


def draw_axis(request: CaseRequest, shape: Sequence[int]) -> int:
    return request.get_attribute("axis", request.random.draw_integer(0, len(shape) - 1))


def draw_nan_mode(request: CaseRequest) -> str:
    may_ignore = (request.types.get("t") or request.types["in"]).is_float and request.version >= (1, 0)
    return request.get_attribute(
        "nan_mode", "IGNORE" if may_ignore and request.random.draw_boolean() else "PROPAGATE"
    )


def replace_item(numbers: Sequence[int], index: int, number: int) -> tuple[int, ...]:
    changed = list(numbers)
    changed[index] = number
    return tuple(changed)


def get_parameter(case: SingleNodeGraph, name: str) -> tuple[int, ...]:
    """A list attribute, or a shape operand."""
    return case.attrs[name] if name in case.attrs else tuple(map(int, case[name].value))  # type: ignore[arg-type]


def set_parameter(case: SingleNodeGraph, name: str, numbers: Sequence[int]) -> None:
    if name in case.attrs:
        case.attrs[name] = tuple(numbers)
    else:
        case[name] = create_shape_constant(numbers)


def set_parameter_item(case: SingleNodeGraph, name: str, index: int, number: int) -> None:
    set_parameter(case, name, replace_item(get_parameter(case, name), index, number))


def grow_input(case: SingleNodeGraph, operand: str | int, axis: int, delta: int = 1) -> None:
    shape = case[operand].type.shape
    case.change(operand, shape=replace_item(shape, axis, shape[axis] + delta))


def grow_outputs(case: SingleNodeGraph, axis: int, delta: int = 1) -> None:
    for index, (_, shape) in enumerate(case.outputs):
        case.change_output(shape=replace_item(shape, axis, shape[axis] + delta), index=index)


def require(condition: object, requirement: str) -> None:
    if not condition:
        raise InfeasibleCase(f"the case needs {requirement}")


def require_unscaled(case: SingleNodeGraph) -> None:
    """For changes that would also split a block."""
    require(not case[0].type.dtype.element and case.attrs.get("block_size", 1) == 1, "a type without blocks")


@error_case_generator("axis_smaller_zero")
def violate_axis_smaller_zero(case: SingleNodeGraph) -> None:
    case.attrs["axis"] -= case[0].type.rank


@error_case_generator("axis_larger_rank")
def violate_axis_larger_rank(case: SingleNodeGraph) -> None:
    case.attrs["axis"] = case[0].type.rank


@error_case_generator("rank_mismatch", *REDUCTIONS, "PAD", "SLICE", "TILE", "TRANSPOSE")
@error_case_generator("argmax_output_rank_mismatch", "ARGMAX")
@error_case_generator("argmin_output_rank_mismatch", "ARGMIN")
def add_output_axis(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    case.change_output(shape=(*case.outputs[0].shape, 1))


@error_case_generator("batch_mismatch", *POOLS, "RESIZE", "FFT2D", "RFFT2D")
@error_case_generator("output_shape_mismatch", "IDENTITY", "REVERSE", "SCATTER")
@error_case_generator("argmax_output_shape_mismatch", "ARGMAX")
@error_case_generator("argmin_output_shape_mismatch", "ARGMIN")
@error_case_generator("pad_output_shape_mismatch", "PAD")
@error_case_generator("size_output_shape_mismatch", "SLICE")
@error_case_generator("tile_multiples_output_shape_mismatch", "TILE")
@error_case_generator("tensor_size_input_output_mismatch", "TRANSPOSE")
def grow_first_output_axis(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    require(case.outputs[0].rank, "an output with an axis")
    grow_outputs(case, 0)


@error_case_generator("channel_mismatch", *POOLS, "RESIZE")
@error_case_generator("fft_output_shape_mismatch", "FFT2D", "RFFT2D")
def grow_last_output_axis(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    grow_outputs(case, -1)


@error_case_generator("pooling_output_shape_mismatch", *POOLS)
@error_case_generator("resize_output_shape_mismatch", "RESIZE")
@error_case_generator("indexed_rows_shape_mismatch", "GATHER", "ROW_GATHER", "ROW_GATHER_BLOCK_SCALED")
def grow_second_output_axis(case: SingleNodeGraph) -> None:
    grow_outputs(case, 1)


def add_scale_operands(request: CaseRequest, case: SingleNodeGraph) -> SingleNodeGraph:
    """Completes a case of an operator that can take the scales as an operand of their own."""
    if request.op in SCALE_OPERAND:
        case.attrs["block_size"] = get_block_size(request)
    if "scale" in request.types:
        input_scales = get_scale_shape(case[0].type.shape)
        case.inputs.insert(1, create_input(request.types["scale"], input_scales))
    return case


@error_case_generator("scale_lists_mismatch", *SCALE_OPERAND)
def violate_scale_lists_mismatch(case: SingleNodeGraph) -> None:
    require(len(case.outputs) == 2, "scales")
    case.outputs.pop()


@error_case_generator("unknown_block_size_enum")
def violate_unknown_block_size_enum(case: SingleNodeGraph) -> None:
    case.attrs["block_size"] = 0


@error_case_generator("block_size_mismatch", *SCALE_OPERAND)
def violate_block_size_mismatch(case: SingleNodeGraph) -> None:
    case.attrs["block_size"] = BLOCK_SIZE // case.attrs["block_size"]


@error_case_generator("wrong_block_size_dimension", *SCALE_OPERAND)
def violate_wrong_block_size_dimension(case: SingleNodeGraph) -> None:
    require(len(case.outputs) == 2 and case[0].type.shape[-1] == case.outputs[0].shape[-1], "scales")
    grow_input(case, 0, -1, 4)
    case.change_output(shape=(*case.outputs[0].shape[:-1], case[0].type.shape[-1]))
    if case.op == "RESHAPE_BLOCK_SCALED":
        set_parameter(case, "shape", case.outputs[0].shape)


@error_case_generator("scale_shape_mismatch", *SCALE_OPERAND)
def violate_scale_shape_mismatch(case: SingleNodeGraph) -> None:
    require(len(case.outputs) == 2, "scales")
    grow_input(case, 1, -1)
