"""MATMUL, MATMUL_T and MATMUL_T_BLOCK_SCALED."""

import itertools

import numpy as np

from workers.graph import TensorType
from workers.kernels.factor import Factor
from workers.kernels.matrix_product import MatrixProduct
from workers.ops import dot_product_types as types
from workers.ops.attributes import SCALE_BLOCK_SIZE
from workers.ops.block_rules import SEPARATE_SCALE_RULES
from workers.ops.context import NodeContext
from workers.ops.dot_products import DotProductOperands, create_factor, declare_dot_product
from workers.ops.shared_rules import check_block_scaled_dimensions, describe_illegal_zero_point
from workers.ops.table import Operand, Shape, error_if
from workers.values import Scaled, Value

BATCHED = (2, None)
INPUTS = (
    Operand("A", "in", BATCHED),
    Operand("B", "weight", BATCHED),
    Operand("A_zp", "in_zp", 1, shape=(1,), parameter=True),
    Operand("B_zp", "weight_zp", 1, shape=(1,), parameter=True),
)
OUTPUTS = (Operand("output", "out", BATCHED),)


def _get_matrix_types(context: NodeContext) -> tuple[TensorType, TensorType]:
    return context.input, context.get_operand_type("B" if context.has_operand("B") else "B_data")


def _get_columns_and_length(context: NodeContext) -> tuple[int, int]:
    *_, rows, columns = _get_matrix_types(context)[1].shape
    return (columns, rows) if context.op == "MATMUL" else (rows, columns)


def _pair_batch_dimensions(context: NodeContext) -> list[tuple[int, int]]:
    """Aligned at the last batch axis."""
    a, b = (type.shape[-3::-1] for type in _get_matrix_types(context))
    return list(itertools.zip_longest(a, b, fillvalue=1))[::-1]


@error_if("input_zero_point_not_zero")
def check_input_zero_point(context: NodeContext) -> str | None:
    return describe_illegal_zero_point(context, "A_zp", "A") or describe_illegal_zero_point(
        context, "B_zp", "B"
    )


@error_if("matmul_rank_not_three", any_rank=True, arm=["WrongRank"], before=(1, 1))
def check_rank_is_three(context: NodeContext) -> str | None:
    for name, type in zip(("A", "B", "output"), (*_get_matrix_types(context), context.output), strict=True):
        if type.rank != 3:
            return f"{name} is {type}, but must have rank 3 in TOSA {context.version}"
    return None


@error_if("matmul_input_shape_mismatch")
def check_inner_dimensions(context: NodeContext) -> str | None:
    a, b = _get_matrix_types(context)
    if a.shape[-1] != (length := _get_columns_and_length(context)[1]):
        return f"A is {a} and B is {b}, but the inner dimensions {a.shape[-1]} and {length} differ"
    return None


@error_if("matmul_batch_shape_mismatch", arm=["MatmulTBlockScaledBroadcastShapeMismatch"])
def check_batch_dimensions(context: NodeContext) -> str | None:
    """Broadcasting came with 1.1. In MATMUL_T_BLOCK_SCALED it is for B alone."""
    b_broadcasts = context.version >= (1, 1)
    a_broadcasts = b_broadcasts and context.op != "MATMUL_T_BLOCK_SCALED"
    for in_a, in_b in _pair_batch_dimensions(context):
        if not (in_a == in_b or (a_broadcasts and in_a == 1) or (b_broadcasts and in_b == 1)):
            a, b = _get_matrix_types(context)
            return f"A is {a} and B is {b}, but the batch dimensions {in_a} and {in_b} do not broadcast"
    return None


def infer_matmul_shape(context: NodeContext) -> list[Shape]:
    batch = (in_b if in_a == 1 else in_a for in_a, in_b in _pair_batch_dimensions(context))
    return [(*batch, context.input.shape[-2], _get_columns_and_length(context)[0])]


@error_if("matmul_output_shape_mismatch", needs=[check_batch_dimensions])
def check_output_shape(context: NodeContext) -> str | None:
    a, b = _get_matrix_types(context)
    if context.output.shape != (expected := infer_matmul_shape(context)[0]):
        return f"output is {context.output}, but {a} and {b} give {list(expected)}"
    return None


SHAPE_RULES = (check_inner_dimensions, check_batch_dimensions, check_output_shape)


def _arrange_product(context: NodeContext, a: Factor, b_transposed: Factor) -> DotProductOperands:
    def expand_rank(array: np.ndarray) -> np.ndarray:
        return array[(None,) * (context.output.rank - array.ndim)]

    contraction = MatrixProduct(context.output.shape, length=a.shape[-1])
    return DotProductOperands(contraction, a.apply_view(expand_rank), b_transposed.apply_view(expand_rank))


@declare_dot_product(
    "MATMUL",
    inputs=INPUTS,
    outputs=OUTPUTS,
    types=types.iter_matmul_signatures,
    infer_shapes=infer_matmul_shape,
    checks=(check_input_zero_point, check_rank_is_three, *SHAPE_RULES),
)
def arrange_matmul(
    context: NodeContext, a: np.ndarray, b: np.ndarray, a_zp: np.ndarray, b_zp: np.ndarray
) -> DotProductOperands:
    return _arrange_product(context, create_factor(a, a_zp), create_factor(b.swapaxes(-1, -2), b_zp))


@declare_dot_product(
    "MATMUL_T",
    inputs=INPUTS,
    outputs=OUTPUTS,
    types=types.iter_matmul_t_signatures,
    infer_shapes=infer_matmul_shape,
    checks=(check_input_zero_point, *SHAPE_RULES, check_block_scaled_dimensions),
    since=(1, 1),
)
def arrange_matmul_t(
    context: NodeContext, a: Value, b: Value, a_zp: np.ndarray, b_zp: np.ndarray
) -> DotProductOperands:
    return _arrange_product(context, create_factor(a, a_zp), create_factor(b, b_zp))


@declare_dot_product(
    "MATMUL_T_BLOCK_SCALED",
    factors=(0, 2),
    inputs=(
        Operand("A_data", "in", 3),
        Operand("A_scale", "scale", 3),
        Operand("B_data", "weight", 3),
        Operand("B_scale", "scale", 3),
    ),
    outputs=(Operand("output_data", "out", 3),),
    types=types.iter_block_scaled_matmul_signatures,
    attributes=(SCALE_BLOCK_SIZE,),
    infer_shapes=infer_matmul_shape,
    checks=(*SHAPE_RULES, *SEPARATE_SCALE_RULES),
    since=(1, 1),
)
def arrange_matmul_t_block_scaled(
    context: NodeContext, a: np.ndarray, a_scales: np.ndarray, b: np.ndarray, b_scales: np.ndarray
) -> DotProductOperands:
    return _arrange_product(context, Factor(Scaled(a, a_scales)), Factor(Scaled(b, b_scales)))
