"""RESHAPE and RESHAPE_BLOCK_SCALED."""

import numpy as np

from workers import dtypes as t
from workers.kernels.copying import map_components
from workers.ops.block_casts import get_layout_precision
from workers.ops.context import NodeContext
from workers.ops.layout import PLAIN
from workers.ops.shape_rules import (
    check_element_counts_match,
)
from workers.ops.shared_rules import check_block_scaled_dimensions
from workers.ops.table import Operand, Shape, error_if, op
from workers.ops.type_signatures import SCALED, make_type_signatures
from workers.values import Value


@error_if("reshape_output_size_multi_inference", any_rank=True, before=(1, 0))
def check_single_inferred_dimension(context: NodeContext) -> str | None:
    if (shape := context.read_numbers("shape")).count(-1) > 1:
        return f"the new shape is {list(shape)}, but only one dimension can be inferred"
    return None


@error_if(
    "reshape_output_size_non_integer", any_rank=True, before=(1, 0), arm=("TensorSizeInputOutputMismatch",)
)
def check_inferred_dimension_divides(context: NodeContext) -> str | None:
    """Lowering has resolved every single -1 that divides."""
    if (shape := context.read_numbers("shape")).count(-1) == 1:
        return f"the new shape is {list(shape)}, which does not divide input {context.input}"
    return None


def infer_reshaped_shape(context: NodeContext) -> list[Shape]:
    return [context.read_numbers("shape")]


@error_if("reshape_new_shape_output_mismatch", any_rank=True)
def check_reshaped_shape(context: NodeContext) -> str | None:
    if (shape := infer_reshaped_shape(context)[0]) != context.output.shape:
        return f"the new shape is {list(shape)}, but output is {context.output}"
    return None


INPUT, OUTPUT = Operand("input1", "t"), Operand("output", "t")
NEW_SHAPE = Operand("shape", t.SHAPE, 1, parameter=True)
RULES = (check_element_counts_match, check_reshaped_shape)


@op(
    "RESHAPE",
    inputs=(INPUT, NEW_SHAPE),
    outputs=(OUTPUT,),
    types=make_type_signatures(*PLAIN, *SCALED),
    precision=get_layout_precision,
    infer_shapes=infer_reshaped_shape,
    checks=(
        check_single_inferred_dimension,
        check_inferred_dimension_divides,
        *RULES,
        check_block_scaled_dimensions,
    ),
)
def compute_reshape(context: NodeContext, x: Value, _: np.ndarray) -> Value:
    shape = context.output.shape
    return map_components(lambda part: part.reshape((*shape[:-1], -1) if shape else ()), x)
