"""ERROR_IF rules on the block-scaled operands of dot products."""

from collections.abc import Iterator

from workers.graph import TensorType
from workers.ops.block_casts import check_block_size_known
from workers.ops.context import NodeContext
from workers.ops.shared_rules import describe_partial_block, describe_scale_mismatch, get_first_message
from workers.ops.table import error_if


def _iter_data_and_scales(context: NodeContext) -> Iterator[tuple[str, TensorType, TensorType]]:
    for name in context.positions:
        if name.endswith("_data"):
            yield (
                name,
                context.get_operand_type(name),
                context.get_operand_type(name.replace("_data", "_scale")),
            )


@error_if("wrong_block_size_dimension", needs=[check_block_size_known])
def check_whole_blocks(context: NodeContext) -> str | None:
    return get_first_message(
        describe_partial_block(name, data) for name, data, _ in _iter_data_and_scales(context)
    )


@error_if("scale_shape_mismatch", needs=[check_whole_blocks])
def check_scale_shape(context: NodeContext) -> str | None:
    return get_first_message(describe_scale_mismatch(*operand) for operand in _iter_data_and_scales(context))


SEPARATE_SCALE_RULES = (check_block_size_known, check_whole_blocks, check_scale_shape)
