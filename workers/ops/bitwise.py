"""Logical and bitwise operators, shifts, and CLZ."""

import numpy as np

from workers.dtypes import I8, I16, I32
from workers.errors import Unpredictable
from workers.ops.attributes import Attribute
from workers.ops.context import NodeContext
from workers.ops.pointwise import (
    BOOLEAN,
    EITHER_PROFILE,
    INT64,
    declare_binary,
    declare_unary,
    make_uniform_signatures,
)
from workers.values import view_bits

ROUND = Attribute("round", bool, False)
INTEGERS = [*make_uniform_signatures(I8, I16, I32), *INT64]
LOGICAL_SHIFT_TYPES = [*make_uniform_signatures(I8, I16, I32, profiles=EITHER_PROFILE), *INT64]

declare_binary("LOGICAL_AND", BOOLEAN)(lambda context, a, b: a & b)
declare_binary("LOGICAL_OR", BOOLEAN)(lambda context, a, b: a | b)
declare_binary("LOGICAL_XOR", BOOLEAN)(lambda context, a, b: a ^ b)
declare_unary("LOGICAL_NOT", BOOLEAN)(lambda context, x: ~x)
declare_binary("BITWISE_AND", INTEGERS)(lambda context, a, b: a & b)
declare_binary("BITWISE_OR", INTEGERS)(lambda context, a, b: a | b)
declare_binary("BITWISE_XOR", INTEGERS)(lambda context, a, b: a ^ b)
declare_unary("BITWISE_NOT", INTEGERS)(lambda context, x: ~x)


def _require_amounts_below(limit: int, amounts: np.ndarray) -> None:
    if view_bits(amounts).max() >= limit:  # as unsigned, negative amounts are the largest
        worst = amounts.flat[view_bits(amounts).argmax()]
        raise Unpredictable("shift_amount_out_of_range", f"a shift by {worst} is outside 0..{limit - 1}")


def _compute_logical_shift(
    context: NodeContext, shift: np.ufunc, x: np.ndarray, amounts: np.ndarray
) -> np.ndarray:
    # 0.x allows 31 at every width. numpy gives 0 for an unsigned shift by the width or more.
    _require_amounts_below(context.input.dtype.bits if context.version >= (1, 0) else 32, amounts)
    return np.asarray(shift(view_bits(x), view_bits(amounts)).view(x.dtype))


declare_binary("LOGICAL_LEFT_SHIFT", LOGICAL_SHIFT_TYPES)(
    lambda context, x, by: _compute_logical_shift(context, np.left_shift, x, by)
)
declare_binary("LOGICAL_RIGHT_SHIFT", LOGICAL_SHIFT_TYPES)(
    lambda context, x, by: _compute_logical_shift(context, np.right_shift, x, by)
)


@declare_binary("ARITHMETIC_RIGHT_SHIFT", INTEGERS, attributes=[ROUND])
def compute_arithmetic_right_shift(context: NodeContext, x: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    _require_amounts_below(context.input.dtype.bits, amounts)
    result = x >> amounts
    if context.get_attribute(ROUND):
        result += ((x + x) >> amounts) & 1  # the last bit shifted out, or 0 if there is none
    return result


@declare_unary("CLZ", [*make_uniform_signatures(I32), *INT64])
def count_leading_zeros(context: NodeContext, x: np.ndarray) -> np.ndarray:
    bits = view_bits(x)
    # With the bit below the leading one cleared, conversion cannot round up to the next power of two.
    _, length = np.frexp((bits & ~(bits >> 1)).astype(np.float64))
    return context.input.dtype.bits - length
