"""Cases of the operators that rearrange a tensor.

Beside the attributes, a sweep can choose CONCAT's `count`, and the shape operands: `padding`, `new_shape`,
`start`, `size` and `multiples`.
"""

import math

from workers.builder.single_node import Input, SingleNodeGraph, create_input, create_shape_constant
from workers.dtypes import BLOCK_SIZE
from workers.generation.cases.common import (
    add_scale_operands,
    draw_axis,
    draw_input_shape,
    get_block_size,
    get_parameter,
    grow_input,
    grow_outputs,
    replace_item,
    require,
    require_unscaled,
    set_parameter,
    set_parameter_item,
)
from workers.generation.registry import CaseRequest, case_generator, error_case_generator
from workers.graph import TensorType

RESHAPES = ("RESHAPE", "RESHAPE_BLOCK_SCALED")
# Inputs from this size on are only made a little larger.
LARGE_INPUT_SIZE = 1 << 14


def _create_case(
    request: CaseRequest, shape: tuple[int, ...], *operands: Input, **attrs: object
) -> SingleNodeGraph:
    return request.create_case([create_input(request.types["t"], shape), *operands], **attrs)


def _get_axis_granularity(request: CaseRequest, shape: tuple[int, ...], axis: int) -> int:
    return get_block_size(request) if axis == len(shape) - 1 else 1


@case_generator("IDENTITY")
def generate_identity_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request, 0)
    return _create_case(request, shape)


@case_generator("REVERSE")
def generate_reverse_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request)
    return _create_case(request, shape, axis=draw_axis(request, shape))


@case_generator("CONCAT")
def generate_concat_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request)
    axis = draw_axis(request, shape)
    count = request.get_attribute("count", request.random.draw_integer(1, 4))
    require(count >= 1, "an input")
    sizes = [
        _get_axis_granularity(request, shape, axis) * request.random.draw_integer(1, 4)
        for _ in range(count - 1)
    ]
    others = (create_input(request.types["t"], replace_item(shape, axis, size)) for size in sizes)
    return _create_case(request, shape, *others, axis=axis)


@case_generator("PAD")
def generate_pad_case(request: CaseRequest) -> SingleNodeGraph:
    shape = request.draw_shape(1)
    maximum = [3 if math.prod(shape) < LARGE_INPUT_SIZE else min(size // 8, 3) for size in shape]
    padding = request.get_attribute(
        "padding", tuple(request.random.draw_integer(0, limit) for limit in maximum for _ in range(2))
    )
    pad_value = Input(TensorType(request.types["t"], (1,)), constant=True)
    return _create_case(request, shape, create_shape_constant(padding), pad_value)


def _draw_factorization(request: CaseRequest, size: int, rank: int) -> list[int]:
    dims = [1] * rank
    for prime in (2, 3, 5, 7):
        while size % prime == 0:
            dims[request.random.draw_integer(0, rank - 1)] *= prime
            size //= prime
    dims[request.random.draw_integer(0, rank - 1)] *= size
    return dims


@case_generator(*RESHAPES)
def generate_reshape_case(request: CaseRequest) -> SingleNodeGraph:
    shape, block = draw_input_shape(request, int(request.version < (1, 0))), get_block_size(request)
    *outer, last = _draw_factorization(
        request, max(math.prod(shape) // block, 1), request.random.draw_integer(1, 6)
    )
    is_scalar = math.prod(shape) == 1 and request.version >= (1, 0) and request.random.draw_boolean()
    output = request.get_attribute("new_shape", () if is_scalar else (*outer, last * block))
    return add_scale_operands(request, _create_case(request, shape, create_shape_constant(output)))


@case_generator("SLICE")
def generate_slice_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request)
    units = [_get_axis_granularity(request, shape, axis) for axis in range(len(shape))]

    def draw_margins(extents: list[int]) -> list[int]:
        """Multiples of the granularity that leave a non-empty slice, and most of a large input."""
        counts = [max(extent // unit, 1) for extent, unit in zip(extents, units, strict=True)]
        divisor = 1 if math.prod(shape) < LARGE_INPUT_SIZE else 8
        return [
            unit * request.random.draw_integer(0, (n - 1) // divisor)
            for n, unit in zip(counts, units, strict=True)
        ]

    start = request.get_attribute("start", tuple(draw_margins(list(shape))))
    extents = [dimension - offset for dimension, offset in zip(shape, start, strict=True)]
    size = request.get_attribute(
        "size", tuple(extent - margin for extent, margin in zip(extents, draw_margins(extents), strict=True))
    )
    return _create_case(request, shape, create_shape_constant(start), create_shape_constant(size))


@case_generator("TILE")
def generate_tile_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request, max_size=4)
    drawn = tuple(request.random.draw_integer(1, 3) for _ in shape)
    if math.prod(shape) >= LARGE_INPUT_SIZE:
        drawn = replace_item((1,) * len(shape), request.random.draw_integer(0, len(shape) - 1), 2)
    multiples = request.get_attribute("multiples", drawn)
    return _create_case(request, shape, create_shape_constant(multiples))


@case_generator("TRANSPOSE")
def generate_transpose_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request)
    movable = len(shape) - (get_block_size(request) > 1)
    perms = request.get_attribute(
        "perms", (*request.random.draw_permutation(movable).tolist(), *range(movable, len(shape)))
    )
    return _create_case(request, shape, perms=perms)


@error_case_generator(
    "wrong_scaled_block_shape_dimension",
    *("CONCAT", "IDENTITY", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE", "RESIZE"),
    *("GATHER", "ROW_GATHER", "SCATTER"),
)
def shrink_to_partial_blocks(case: SingleNodeGraph) -> None:
    """Every last dimension shrinks by a quarter, which keeps them consistent."""
    dtype, shape = case[0].type
    require(dtype.element and shape[-1] % (4 * BLOCK_SIZE), "a block-scaled input")
    for index, operand in enumerate(case.inputs):
        if operand.type.dtype is dtype:
            grow_input(case, index, -1, -operand.type.shape[-1] // 4)
    grow_outputs(case, -1, -case.outputs[0].shape[-1] // 4)
    for name in {"RESHAPE": ["shape"], "SLICE": ["size"]}.get(case.op, []):
        set_parameter(case, name, case.outputs[0].shape)
    if case.op == "SLICE":
        set_parameter_item(case, "start", -1, 0)


@error_case_generator("concat_no_input_list", "CONCAT")
def violate_concat_no_input_list(case: SingleNodeGraph) -> None:
    case.inputs.clear()


@error_case_generator("concat_rank_zero_input", "CONCAT")
def violate_concat_rank_zero_input(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    case.inputs.append(create_input(case[0].type.dtype, ()))


@error_case_generator("concat_input_rank_mismatch", "CONCAT")
def violate_concat_input_rank_mismatch(case: SingleNodeGraph) -> None:
    require(len(case.inputs) > 1, "two inputs")
    case.change(1, shape=(1, *case[1].type.shape))


@error_case_generator("concat_input_dim_mismatch", "CONCAT")
def violate_concat_input_dim_mismatch(case: SingleNodeGraph) -> None:
    require(len(case.inputs) > 1 and case.attrs["axis"] > 0, "two inputs and another axis")
    grow_input(case, 1, 0)


@error_case_generator("concat_shape_sum_mismatch", "CONCAT")
def violate_concat_shape_sum_mismatch(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    grow_outputs(case, case.attrs["axis"])


def _register_length_violation(rule: str, op: str, name: str) -> None:
    error_case_generator(rule, op)(lambda case: set_parameter(case, name, get_parameter(case, name)[:-1]))


_register_length_violation("padding_length_mismatch", "PAD", "padding")
_register_length_violation("input_size_start_length_mismatch", "SLICE", "start")
_register_length_violation("multiples_length_mismatch", "TILE", "multiples")
_register_length_violation("perms_length_mismatch", "TRANSPOSE", "perms")


@error_case_generator("pad_smaller_zero", "PAD")
def violate_pad_smaller_zero(case: SingleNodeGraph) -> None:
    before, after, *others = get_parameter(case, "padding")
    set_parameter(case, "padding", (-1, before + after + 1, *others))


@error_case_generator("tensor_size_input_output_mismatch", *RESHAPES)
def violate_reshape_size_mismatch(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    case.change(0, shape=(2, *case[0].type.shape))


@error_case_generator("reshape_new_shape_output_mismatch", *RESHAPES)
def violate_reshape_new_shape_output_mismatch(case: SingleNodeGraph) -> None:
    shape = case.outputs[0].shape
    require(shape != shape[::-1], "dimensions that differ")
    set_parameter(case, "shape", shape[::-1])


@error_case_generator("reshape_output_size_multi_inference", "RESHAPE")
def violate_reshape_output_size_multi_inference(case: SingleNodeGraph) -> None:
    set_parameter(case, "shape", (-1, -1))


@error_case_generator("reshape_output_size_non_integer", "RESHAPE")
def violate_reshape_output_size_non_integer(case: SingleNodeGraph) -> None:
    set_parameter(case, "shape", (-1, case[0].type.size + 1))


@error_case_generator("rank_larger_four", "SLICE")
def violate_rank_larger_four(case: SingleNodeGraph) -> None:
    ones = (1,) * (5 - case[0].type.rank)
    case.change(0, shape=case[0].type.shape + ones)
    case.change_output(shape=case.outputs[0].shape + ones)
    set_parameter(case, "start", get_parameter(case, "start") + (0,) * len(ones))
    set_parameter(case, "size", case.outputs[0].shape)


@error_case_generator("start_smaller_zero", "SLICE")
def violate_start_smaller_zero(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    set_parameter_item(case, "start", 0, -1)


@error_case_generator("size_smaller_equal_zero", "SLICE")
def violate_size_smaller_equal_zero(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "size", 0, 0)


@error_case_generator("start_size_outside_bounds", "SLICE")
def violate_start_size_outside_bounds(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    set_parameter_item(case, "start", 0, case[0].type.shape[0] - get_parameter(case, "size")[0] + 1)


@error_case_generator("start_inside_block", "SLICE")
def violate_start_inside_block(case: SingleNodeGraph) -> None:
    require(case[0].type.dtype.element, "a block-scaled input")
    grow_input(case, 0, -1, BLOCK_SIZE)
    set_parameter_item(case, "start", -1, get_parameter(case, "start")[-1] + BLOCK_SIZE // 2)


@error_case_generator("index_outside_bounds", "TRANSPOSE")
def violate_index_outside_bounds(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "perms", 0, case[0].type.rank)


@error_case_generator("index_used_twice", "TRANSPOSE")
def violate_index_used_twice(case: SingleNodeGraph) -> None:
    require(case[0].type.rank > 1, "two axes")
    set_parameter_item(case, "perms", 0, case.attrs["perms"][1])


@error_case_generator("transpose_perms_output_shape_mismatch", "TRANSPOSE")
def violate_transpose_perms_output_shape_mismatch(case: SingleNodeGraph) -> None:
    require_unscaled(case)
    shape = case.outputs[0].shape
    require(shape != shape[::-1], "dimensions that differ")
    case.change_output(shape=shape[::-1])


@error_case_generator("block_axis_moved", "TRANSPOSE")
def violate_block_axis_moved(case: SingleNodeGraph) -> None:
    require(case[0].type.dtype.element, "a block-scaled input")
    case.change(0, shape=(BLOCK_SIZE, 2 * BLOCK_SIZE))
    case.change_output(shape=(2 * BLOCK_SIZE, BLOCK_SIZE))
    case.attrs["perms"] = (1, 0)
