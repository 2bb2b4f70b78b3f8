"""The precision rule of dot products, and the declaration that connects an operator to their kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.dtypes import F32, DType
from workers.error_bounds import DotProduct, Exact, Precision, Tile
from workers.kernels.contraction import Contraction
from workers.kernels.factor import Factor
from workers.kernels.floats import compute_float_result, iter_float_tiles, iter_tiles_with_float32_bound
from workers.kernels.integers import compute_integer_result
from workers.kernels.matrix_product import MatrixProduct
from workers.ops.attributes import ACC_TYPE, FLOAT32_BOUND, LOCAL_BOUND
from workers.ops.context import NodeContext
from workers.ops.table import op
from workers.values import Value


def get_dot_product_precision(
    context: NodeContext, length: int, factors: Sequence[DType] = (), has_bias: bool = False
) -> Precision:
    """For sums of `length` products, KS in the spec. `factors` default to the first input's type."""
    out, factors = context.output.dtype, factors or [context.input.dtype]
    if not out.is_float:
        return Exact()
    acc = context.get_attribute(ACC_TYPE, fallback=out)
    if context.version < (1, 0):
        ksb = length + has_bias
        return DotProduct(ksb, ksb, 0.4 * ksb)
    ksb = math.ceil(length / 2 ** ((acc.fraction_bits - out.fraction_bits) / 2))
    if context.version < (1, 1):  # 1.0 raises the bias to the smallest normal number, so it always counts
        return DotProduct(ksb + 1, 2 * (ksb + 1), 4 * 0.4 * (ksb + 1))
    ksb += has_bias
    if acc is F32 and all(dtype.bits <= 8 for dtype in factors):
        return DotProduct(ksb, 2 * max(ksb, min(ksb, 64) << 10), 4 * 0.4 * max(ksb, min(ksb, 64) << 20))
    return DotProduct(ksb, (6 if all(dtype is F32 for dtype in factors) else 2) * ksb, 4 * 0.4 * ksb)


class DotProductOperands(NamedTuple):
    """An operator's operands, in the layout of the dot-product kernels."""

    contraction: Contraction
    x: Factor
    w: Factor
    bias: Factor | None = None


ARRANGE_FUNCTIONS: dict[str, Callable[..., DotProductOperands]] = {}  # by operator


def create_factor(value: Value, zero_point: np.ndarray) -> Factor:
    return Factor(value, int(zero_point.item()) if zero_point.dtype.kind == "i" else 0)


def declare_dot_product(
    name: str, factors: tuple[int, int] = (0, 1), **declaration: Any
) -> Callable[[Callable[..., DotProductOperands]], Callable[..., DotProductOperands]]:
    """Registers an operator by the function that arranges its operands. `factors` are operand positions."""

    def register(arrange: Callable[..., DotProductOperands]) -> Callable[..., DotProductOperands]:
        def kernel(context: NodeContext, *operands: Value) -> np.ndarray:
            contraction, x, w, bias = arrange(context, *operands)
            if context.output.dtype.is_float:
                return compute_float_result(contraction, x, w, bias)
            return compute_integer_result(contraction, x, w, bias, context.output.dtype)

        def iter_tiles(context: NodeContext, *operands: Value) -> Iterator[Tile]:
            contraction, x, w, bias = arrange(context, *operands)
            # Block-scaled numbers count as FP32.
            dtypes = [
                F32 if f.block_size > 1 else context.inputs[position].dtype
                for f, position in zip((x, w), factors, strict=True)
            ]
            dtypes.append(context.output.dtype)
            minimum = [dtype.normal_min if context.version >= (1, 0) else 0.0 for dtype in dtypes]
            if context.get_attribute(FLOAT32_BOUND):
                assert isinstance(contraction, MatrixProduct) and bias is None
                return iter_tiles_with_float32_bound(contraction, x, w, minimum)
            local_bound = context.get_attribute(LOCAL_BOUND, fallback=True)
            return iter_float_tiles(contraction, x, w, bias, minimum, local_bound)

        def get_precision(context: NodeContext, *operands: Value) -> Precision:
            if not context.output.dtype.is_float:
                return Exact()
            contraction, _, _, bias = arrange(context, *operands)
            has_bias = bias is not None and not bias.is_zero
            return get_dot_product_precision(
                context,
                contraction.length,
                [context.inputs[position].dtype for position in factors],
                has_bias,
            )

        op(name, precision=get_precision, tiles=iter_tiles, **declaration)(kernel)
        ARRANGE_FUNCTIONS[name] = arrange
        return arrange

    return register
