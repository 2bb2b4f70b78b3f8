"""Computes a DOT_PRODUCT recipe in numpy. Arm's library gives the same bits, but is several times slower."""

import math
from functools import lru_cache

import numpy as np

from workers.data.dot_product_sets import MATMULS, POOLS, SEPARATE_SCALES
from workers.data.dot_product_values import TEST_SETS, OperandData, compute_bound, generate_operand
from workers.dtypes import BF16, BLOCK_SCALED, BLOCK_SIZE, DTYPES, F8E4M3, F8E5M2, F8UE8M0, F16, F32, DType
from workers.formats.recipes import Recipe
from workers.graph import TensorType
from workers.values import Scaled, Value

PLAIN_DTYPES = (F32, F16, BF16, F8E4M3, F8E5M2)
KERNEL_RANKS = {"CONV2D": 2, "TRANSPOSE_CONV2D": 2, "CONV2D_BLOCK_SCALED": 2, "CONV3D": 3}


def compute_dot_product_array(recipe: Recipe) -> np.ndarray | None:
    """None for a recipe that is left to the library: a bias, an FFT's operand, or one that is irregular."""
    info, dtype, shape = recipe.dot_product_info, DTYPES[recipe.data_type], recipe.shape
    has_separate_scales = recipe.op in SEPARATE_SCALES
    parameter = recipe.input_pos // 2 if has_separate_scales else recipe.input_pos
    other_dtype = DTYPES.get(info.other_data_type)
    if dtype is F8UE8M0:
        shape = (*shape[:-1], shape[-1] * BLOCK_SIZE)
    operand_dtype: DType | None = DTYPES.get(recipe.block_scaled_type, dtype)
    if has_separate_scales:
        operand_dtype = BLOCK_SCALED.get(other_dtype if other_dtype and dtype is F8UE8M0 else dtype)
    if not (operand_dtype and info.s in TEST_SETS and parameter < 2):
        return None
    is_scaled = dtype in (operand_dtype.element, F8UE8M0) and shape[-1] % BLOCK_SIZE == 0
    if not (is_scaled if operand_dtype.element else operand_dtype is dtype and dtype in PLAIN_DTYPES):
        return None
    first_axis, window = _get_window(recipe, parameter, shape)
    if not (window and 0 < info.ks <= math.prod(window) and first_axis + len(window) <= len(shape)):
        return None
    if (bound := _compute_library_bound(recipe, operand_dtype)) is None:
        return None
    data = OperandData(info.s, info.ks, bound, parameter, first_axis, window, emulates_arm=True)
    generate = _generate_scaled_operand if operand_dtype.element else generate_operand
    value = generate(data, TensorType(operand_dtype, shape))
    if isinstance(value, Scaled):
        return (value.scales if dtype is F8UE8M0 else value.values).copy()
    return value


@lru_cache(maxsize=2)
def _generate_scaled_operand(data: OperandData, type: TensorType) -> Value:
    """Its values and its scales have a recipe each."""
    return generate_operand(data, type)


def _compute_library_bound(recipe: Recipe, dtype: DType) -> float | None:
    """The library's B, or None for types for which it follows no general rule."""
    info = recipe.dot_product_info
    output, other = DTYPES.get(info.out_type), DTYPES.get(info.other_data_type)
    if output is None or output not in PLAIN_DTYPES or (output.bits == 8 and (output is not dtype or other)):
        return None
    if recipe.op in SEPARATE_SCALES:
        return compute_bound([F32], F32) if output is F32 else None
    if other and (other not in PLAIN_DTYPES or recipe.op not in MATMULS):
        return None
    factors = {output if dtype.element else dtype, *([other] if other else [])}
    if factors == {F16, BF16} or (dtype is F32 and output is not F32):
        return None
    return min(compute_bound([factor], output) for factor in factors)


def _get_window(recipe: Recipe, parameter: int, shape: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    """The `first_axis` and `window` of OperandData. The window is empty if it is unknown."""
    op, kernel, axis = recipe.op, recipe.dot_product_info.kernel, recipe.dot_product_info.axis
    if op in KERNEL_RANKS and len(shape) == KERNEL_RANKS[op] + 2 == len(kernel) + 2:
        return 1, shape[1:] if parameter else (*kernel, shape[-1])
    if op == "DEPTHWISE_CONV2D" and len(shape) == len(kernel) + 2 == 4:
        return (0, shape[:2]) if parameter else (1, kernel)
    if op in POOLS and len(shape) == len(kernel) + 2 == 4 and not parameter:
        return 1, (*kernel, shape[-1])
    if op in MATMULS and len(shape) >= 2:
        axis = len(shape) - (2 if op == "MATMUL" and parameter else 1)
    elif op != "REDUCE_SUM" or parameter:
        return 0, ()
    return axis, shape[axis : axis + 1]
