"""RESHAPE_BLOCK_SCALED and ROW_GATHER_BLOCK_SCALED, which take values and, optionally, their scales."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workers import dtypes as t
from workers.dtypes import BLOCK_SIZE, DType, get_scale_shape
from workers.ops import gather, reshape
from workers.ops.attributes import SCALE_BLOCK_SIZE
from workers.ops.context import NodeContext
from workers.ops.layout import PLAIN
from workers.ops.shared_rules import describe_partial_block, describe_scale_mismatch, get_first_message
from workers.ops.table import Operand, Shape, TypeSignature, error_if, op
from workers.ops.type_signatures import make_type_signature, make_type_signatures


def has_scales(context: NodeContext) -> bool:
    return len(context.inputs) == len(context.positions)


@error_if("scale_lists_mismatch", any_rank=True, arm=("WrongInputList", "WrongOutputList"))
def check_scale_operand_count(context: NodeContext) -> str | None:
    if len(context.outputs) != 1 + has_scales(context):
        return f"it takes {1 + has_scales(context)} data tensors, but gives {len(context.outputs)}"
    return None


@error_if("unknown_block_size_enum", any_rank=True)
def check_block_size_known(context: NodeContext) -> str | None:
    if (size := context.get_attribute(SCALE_BLOCK_SIZE)) not in (1, BLOCK_SIZE):
        return f"block_size is {size}, but must be 1 or {BLOCK_SIZE}"
    return None


@error_if("block_size_mismatch", any_rank=True, needs=(check_block_size_known,), arm=("WrongInputList",))
def check_block_size_matches_operands(context: NodeContext) -> str | None:
    if (size := context.get_attribute(SCALE_BLOCK_SIZE)) != (BLOCK_SIZE if has_scales(context) else 1):
        return (
            f"block_size is {size}, but the input comes {'with' if has_scales(context) else 'without'} scales"
        )
    return None


@error_if("wrong_block_size_dimension", any_rank=True)
def check_whole_blocks(context: NodeContext) -> str | None:
    types = (context.input, context.output) if has_scales(context) else ()
    return get_first_message(describe_partial_block("an operand", type) for type in types)


@error_if("scale_shape_mismatch", needs=(check_scale_operand_count, check_whole_blocks))
def check_scale_shape(context: NodeContext) -> str | None:
    pairs = (context.inputs[:2], context.outputs) if has_scales(context) else ()
    return get_first_message(describe_scale_mismatch("an operand", *pair) for pair in pairs)


SCALE_OPERAND_RULES = (
    check_scale_operand_count,
    check_block_size_known,
    check_block_size_matches_operands,
    check_whole_blocks,
    check_scale_shape,
)


def _append_scale_shape(context: NodeContext, shapes: list[Shape]) -> list[Shape]:
    return [*shapes, get_scale_shape(shapes[0])] if has_scales(context) else shapes


def make_scale_operand_signatures(**others: DType) -> list[TypeSignature]:
    scaled = [
        (element, make_type_signature(dtype, since=(1, 1), **others))
        for element, dtype in t.BLOCK_SCALED.items()
    ]
    return [replace(each, types={**each.types, "t": element, "scale": t.F8UE8M0}) for element, each in scaled]


@op(
    "RESHAPE_BLOCK_SCALED",
    inputs=(reshape.INPUT, Operand("input_scale", "scale", optional=True), reshape.NEW_SHAPE),
    outputs=(reshape.OUTPUT, Operand("output_scale", "scale", optional=True)),
    types=[*make_type_signatures(*PLAIN, since=(1, 1)), *make_scale_operand_signatures()],
    attributes=(SCALE_BLOCK_SIZE,),
    infer_shapes=lambda context: _append_scale_shape(context, reshape.infer_reshaped_shape(context)),
    checks=(*reshape.RULES, *SCALE_OPERAND_RULES),
    since=(1, 1),
)
def reshape_block_scaled(context: NodeContext, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(
        part.reshape(output.shape) for part, output in zip(operands[:-1], context.outputs, strict=True)
    )


def _iter_row_gather_signatures() -> Iterator[TypeSignature]:
    yield from gather.iter_indexed_signatures(since=(1, 1))
    for index in gather.INDEX_TYPES:
        yield from make_scale_operand_signatures(index=index)


@op(
    "ROW_GATHER_BLOCK_SCALED",
    inputs=(
        gather.VALUES,
        Operand("values_scale", "scale", 3, optional=True),
        gather.INDICES,
        gather.ROW_COUNT,
    ),
    outputs=(gather.OUTPUT, Operand("output_scale", "scale", 3, optional=True)),
    types=_iter_row_gather_signatures,
    attributes=(SCALE_BLOCK_SIZE,),
    infer_shapes=lambda context: _append_scale_shape(context, gather.infer_gathered_shape(context)),
    checks=(gather.check_row_count_positive, *gather.RULES, *SCALE_OPERAND_RULES),
    since=(1, 1),
)
def gather_block_scaled_rows(context: NodeContext, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
    *parts, indices, _ = operands
    return tuple(map(gather.make_gather_function(context, indices), parts))
