"""CONCAT, PAD, REVERSE, SLICE, TILE, TRANSPOSE and IDENTITY."""

from dataclasses import replace
from functools import partial

import numpy as np

from workers import dtypes as t
from workers.kernels.copying import copy_into, make_contiguous, map_components
from workers.ops.attributes import AXIS, Attribute
from workers.ops.axis_rules import AXIS_RULES, check_axis_below_rank, check_axis_not_negative
from workers.ops.block_casts import get_layout_precision
from workers.ops.context import NodeContext
from workers.ops.shape_rules import (
    check_element_counts_match,
    check_output_shape,
    check_rank_at_most_four,
    check_ranks_match,
    describe_shape_mismatch,
    infer_same_shape,
)
from workers.ops.shared_rules import check_block_scaled_dimensions, describe_value_below
from workers.ops.table import Operand, Shape, TypeSignature, error_if, op
from workers.ops.type_signatures import (
    FLOATS,
    FP8,
    INTEGERS,
    SCALED,
    extend_to_float_profile,
    make_type_signature,
    make_type_signatures,
)
from workers.values import Value, narrow_to_dtype, view_bits

PLAIN = (t.BOOL, *INTEGERS, t.I64, *FLOATS, *FP8)
# 0.80 has shapes as tensors, which CONCAT and REVERSE accept.
SHAPE_TENSORS = TypeSignature({"t": t.SHAPE}, since=(0, 80), before=(1, 0))

PERMS = Attribute("perms", tuple[int, ...])
INPUT = Operand("input1", "t", (1, None))
declare_layout_op = partial(
    op,
    outputs=(Operand("output", "t", (1, None)),),
    types=make_type_signatures(*PLAIN, *SCALED),
    precision=get_layout_precision,
)


def _declare_shape_operand(name: str) -> Operand:
    return Operand(name, t.SHAPE, 1, parameter=True)


def _describe_wrong_length(context: NodeContext, name: str, per_axis: int = 1) -> str | None:
    length = (
        context.get_operand_type(name).size
        if context.has_operand(name)
        else len(context.get_attribute(PERMS))
    )
    if length != per_axis * context.input.rank:
        return f"{name} has {length} values, but input {context.input} needs {per_axis * context.input.rank}"
    return None


@error_if("concat_no_input_list", any_rank=True, arm=("WrongInputList",))
def check_concat_has_inputs(context: NodeContext) -> str | None:
    return None if context.inputs else "the input list is empty"


def _concatenates_scalars(context: NodeContext) -> bool:
    """Only 0.80 takes scalars, as vectors of one element."""
    return (0, 80) <= context.version < (1, 0) and all(type.rank == 0 for type in context.inputs)


def _get_concat_shapes(context: NodeContext) -> list[tuple[int, ...]]:
    return [(1,) if _concatenates_scalars(context) else type.shape for type in context.inputs]


@error_if("concat_rank_zero_input", any_rank=True, arm=("WrongRank",))
def check_concat_has_no_scalars(context: NodeContext) -> str | None:
    return f"TOSA {context.version} cannot concatenate scalars" if () in _get_concat_shapes(context) else None


check_concat_axis_below_rank = replace(
    check_axis_below_rank,
    check=lambda context: (
        None
        if _concatenates_scalars(context) and context.get_attribute(AXIS) == 0
        else check_axis_below_rank.check(context)
    ),
)


@error_if("concat_input_rank_mismatch", any_rank=True, needs=(check_concat_has_inputs,))
def check_concat_ranks(context: NodeContext) -> str | None:
    for type, shape in zip(context.inputs, _get_concat_shapes(context), strict=True):
        if len(shape) != context.output.rank:
            return f"input {type} and output {context.output} differ in rank"
    return None


CONCAT_PREREQUISITES = (check_axis_not_negative, check_concat_axis_below_rank, check_concat_ranks)


@error_if("concat_input_dim_mismatch", needs=CONCAT_PREREQUISITES)
def check_concat_other_axes(context: NodeContext) -> str | None:
    axis, output = context.get_attribute(AXIS), context.output.shape
    for type, shape in zip(context.inputs, _get_concat_shapes(context), strict=True):
        if (shape[:axis], shape[axis + 1 :]) != (output[:axis], output[axis + 1 :]):
            return f"input {type} and output {context.output} differ on another axis than {axis}"
    return None


def infer_concat_shape(context: NodeContext) -> list[Shape]:
    axis, shapes = context.get_attribute(AXIS), _get_concat_shapes(context)
    return [(*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])]


@error_if("concat_shape_sum_mismatch", needs=CONCAT_PREREQUISITES)
def check_concat_length(context: NodeContext) -> str | None:
    axis = context.get_attribute(AXIS)
    if (total := infer_concat_shape(context)[0][axis]) != context.output.shape[axis]:
        return f"output is {context.output}, but the inputs add up to {total} on axis {axis}"
    return None


@declare_layout_op(
    "CONCAT",
    inputs=(Operand("input1", "t", variadic=True),),
    types=[
        *(
            make_type_signature(dtype, "EXT-INT16") if dtype is t.I16 else make_type_signature(dtype)
            for dtype in (*PLAIN, *SCALED)
        ),
        SHAPE_TENSORS,
    ],
    attributes=(AXIS,),
    infer_shapes=infer_concat_shape,
    checks=(
        check_concat_has_inputs,
        check_concat_has_no_scalars,
        *CONCAT_PREREQUISITES,
        check_concat_other_axes,
        check_concat_length,
        check_block_scaled_dimensions,
    ),
)
def compute_concat(context: NodeContext, *inputs: Value) -> Value:
    axis = context.get_attribute(AXIS)

    def concatenate_arrays(*originals: np.ndarray) -> np.ndarray:
        parts = [np.atleast_1d(part) for part in originals]
        ends, shape = np.cumsum([part.shape[axis] for part in parts]), parts[0].shape
        output = np.empty((*shape[:axis], ends[-1], *shape[axis + 1 :]), parts[0].dtype)
        for target, part in zip(np.split(output, ends[:-1], axis), parts, strict=True):
            copy_into(target, part)
        return output

    return map_components(concatenate_arrays, *inputs)


@error_if("padding_length_mismatch", any_rank=True)
def check_padding_length(context: NodeContext) -> str | None:
    return _describe_wrong_length(context, "padding", per_axis=2)


@error_if("pad_smaller_zero", any_rank=True)
def check_pad_not_negative(context: NodeContext) -> str | None:
    return describe_value_below("padding", context.read_numbers("padding"), 0)


def infer_padded_shape(context: NodeContext) -> list[Shape]:
    padding = context.read_numbers("padding")
    return [tuple(map(sum, zip(padding[::2], context.input.shape, padding[1::2], strict=True)))]


@error_if("pad_output_shape_mismatch", needs=(check_ranks_match, check_padding_length))
def check_padded_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(
        context, f"{context.input} with padding {list(context.read_numbers('padding'))}"
    )


@declare_layout_op(
    "PAD",
    inputs=(INPUT, _declare_shape_operand("padding"), Operand("pad_const", "t", 1, (1,), parameter=True)),
    types=make_type_signatures(*PLAIN),
    infer_shapes=infer_padded_shape,
    checks=(check_ranks_match, check_padding_length, check_pad_not_negative, check_padded_shape),
)
def compute_pad(
    context: NodeContext, x: np.ndarray, padding: np.ndarray, pad_const: np.ndarray
) -> np.ndarray:
    output = np.full(
        context.output.shape, view_bits(narrow_to_dtype(pad_const, context.output.dtype))[0]
    ).view(x.dtype)
    copy_into(output[tuple(map(slice, padding[::2], padding[::2] + x.shape, strict=False))], x)
    return output


@declare_layout_op(
    "REVERSE",
    inputs=(INPUT,),
    types=[*make_type_signatures(*PLAIN, *SCALED), SHAPE_TENSORS],
    attributes=(AXIS,),
    infer_shapes=infer_same_shape,
    checks=(*AXIS_RULES, check_output_shape, check_block_scaled_dimensions),
)
def compute_reverse(context: NodeContext, x: Value) -> Value:
    return map_components(lambda part: make_contiguous(np.flip(part, context.get_attribute(AXIS))), x)


@error_if("input_size_start_length_mismatch", any_rank=True)
def check_slice_operand_lengths(context: NodeContext) -> str | None:
    return _describe_wrong_length(context, "start") or _describe_wrong_length(context, "size")


@error_if("start_smaller_zero", any_rank=True)
def check_start_not_negative(context: NodeContext) -> str | None:
    return describe_value_below("start", context.read_numbers("start"), 0)


@error_if("size_smaller_equal_zero", any_rank=True)
def check_size_positive(context: NodeContext) -> str | None:
    return describe_value_below("size", context.read_numbers("size"), 1)


@error_if("start_size_outside_bounds", needs=(check_slice_operand_lengths,))
def check_slice_in_bounds(context: NodeContext) -> str | None:
    start, size = context.read_numbers("start"), context.read_numbers("size")
    if any(first + count > end for first, count, end in zip(start, size, context.input.shape, strict=True)):
        return f"start {list(start)} with size {list(size)} exceeds input {context.input}"
    return None


@error_if("size_output_shape_mismatch", any_rank=True)
def check_sliced_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(context, "size")


@error_if("start_inside_block", needs=(check_slice_operand_lengths,), since=(1, 1))
def check_start_is_block_aligned(context: NodeContext) -> str | None:
    if context.input.dtype.element and (start := context.read_numbers("start"))[-1] % t.BLOCK_SIZE:
        return (
            f"start is {list(start)}, but its last value must be a multiple of the block size {t.BLOCK_SIZE}"
        )
    return None


@declare_layout_op(
    "SLICE",
    inputs=(INPUT, _declare_shape_operand("start"), _declare_shape_operand("size")),
    infer_shapes=lambda context: [context.read_numbers("size")],
    checks=(
        replace(check_rank_at_most_four, before=(0, 60)),
        check_ranks_match,
        check_slice_operand_lengths,
        check_start_not_negative,
        check_size_positive,
        check_slice_in_bounds,
        check_sliced_shape,
        check_block_scaled_dimensions,
        check_start_is_block_aligned,
    ),
)
def compute_slice(context: NodeContext, x: Value, start: np.ndarray, size: np.ndarray) -> Value:
    def slice_array(part: np.ndarray) -> np.ndarray:
        block = np.array(x.shape) // part.shape
        return make_contiguous(part[tuple(map(slice, start // block, (start + size) // block, strict=False))])

    return map_components(slice_array, x)


@error_if("multiples_length_mismatch", any_rank=True)
def check_multiples_length(context: NodeContext) -> str | None:
    return _describe_wrong_length(context, "multiples")


def infer_tiled_shape(context: NodeContext) -> list[Shape]:
    sizes = zip(context.input.shape, context.read_numbers("multiples"), strict=True)
    return [tuple(size * multiple for size, multiple in sizes)]


@error_if("tile_multiples_output_shape_mismatch", needs=(check_ranks_match, check_multiples_length))
def check_tiled_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(
        context, f"{context.input} with multiples {list(context.read_numbers('multiples'))}"
    )


@declare_layout_op(
    "TILE",
    inputs=(INPUT, _declare_shape_operand("multiples")),
    infer_shapes=infer_tiled_shape,
    checks=(
        check_ranks_match,
        check_multiples_length,
        check_tiled_shape,
        check_block_scaled_dimensions,
    ),
)
def compute_tile(context: NodeContext, x: Value, multiples: np.ndarray) -> Value:
    def tile_array(part: np.ndarray) -> np.ndarray:
        """Inner axes first, so that the short copies are made while the array is small."""
        for axis in np.flatnonzero(multiples != 1)[::-1]:
            outer, size, inner = part.shape[:axis], part.shape[axis], part.shape[axis + 1 :]
            copies = np.broadcast_to(np.expand_dims(part, axis), (*outer, multiples[axis], size, *inner))
            part = make_contiguous(copies).reshape(*outer, -1, *inner)
        return part

    return map_components(tile_array, x)


@error_if("perms_length_mismatch", any_rank=True)
def check_perms_length(context: NodeContext) -> str | None:
    return _describe_wrong_length(context, "perms")


@error_if("index_outside_bounds", any_rank=True)
def check_perms_in_range(context: NodeContext) -> str | None:
    perms = context.get_attribute(PERMS)
    if any(not 0 <= axis < context.input.rank for axis in perms):
        return f"perms is {list(perms)}, but input {context.input} has axes 0 to {context.input.rank - 1}"
    return None


@error_if("index_used_twice", any_rank=True)
def check_perms_unique(context: NodeContext) -> str | None:
    perms = context.get_attribute(PERMS)
    return f"perms is {list(perms)}, which repeats an axis" if len(set(perms)) < len(perms) else None


PERMS_RULES = (check_perms_length, check_perms_in_range, check_perms_unique)


def infer_transposed_shape(context: NodeContext) -> list[Shape]:
    return [tuple(context.input.shape[axis] for axis in context.get_attribute(PERMS))]


@error_if("transpose_perms_output_shape_mismatch", needs=(check_ranks_match, *PERMS_RULES))
def check_transposed_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(
        context, f"{context.input} with perms {list(context.get_attribute(PERMS))}"
    )


@error_if("block_axis_moved", needs=PERMS_RULES, since=(1, 1))
def check_block_axis_stays_last(context: NodeContext) -> str | None:
    perms = context.get_attribute(PERMS)
    if context.input.dtype.element and perms[-1] != len(perms) - 1:
        return f"perms is {list(perms)}, but the last axis of {context.input} must stay last"
    return None


@declare_layout_op(
    "TRANSPOSE",
    inputs=(INPUT,),
    attributes=(PERMS,),
    infer_shapes=infer_transposed_shape,
    checks=(
        check_ranks_match,
        check_element_counts_match,
        *PERMS_RULES,
        check_transposed_shape,
        check_block_scaled_dimensions,
        check_block_axis_stays_last,
    ),
)
def compute_transpose(context: NodeContext, x: Value) -> Value:
    return map_components(lambda part: make_contiguous(part.transpose(context.get_attribute(PERMS))), x)


@op(
    "IDENTITY",
    inputs=(Operand("input1", "t"),),
    outputs=(Operand("output", "t"),),
    types=[
        *extend_to_float_profile(make_type_signatures(*PLAIN, *SCALED), since=(1, 0)),
        *make_type_signatures(t.I4, t.I48, since=(0, 80, 1)),
    ],
    infer_shapes=infer_same_shape,
    checks=(check_output_shape, check_block_scaled_dimensions),
)
def compute_identity(context: NodeContext, x: Value) -> Value:
    return x
