"""ADD, SUB, MUL, INTDIV, ABS and NEGATE."""

from math import inf

import numpy as np

from workers.dtypes import BF16, I8, I16, I32, SHAPE
from workers.error_bounds import Exact, Precision, SpecialValueTable, Ulp
from workers.errors import Unpredictable
from workers.ops.context import NodeContext
from workers.ops.pointwise import (
    EITHER_PROFILE,
    FLOATS,
    INT64,
    declare_binary,
    declare_scalar_parameter,
    declare_unary,
    make_uniform_signatures,
    replace_output_type,
)
from workers.ops.shared_rules import check_input_zero_point, check_output_zero_point
from workers.ops.table import error_if, require
from workers.values import view_bits, widen_value

# 0.80 computes with shapes through these operators; 1.1 has operators of its own for them.
WIDE_INTEGERS = [
    *make_uniform_signatures(I32, profiles=EITHER_PROFILE),
    *INT64,
    *make_uniform_signatures(SHAPE, profiles=EITHER_PROFILE, since=(0, 80), before=(1, 0)),
]


@error_if("shape_operand_not_scalar", since=(0, 80), before=(1, 0))
def check_shape_operand_is_scalar(context: NodeContext) -> str | None:
    if context.input.dtype is SHAPE and context.output.rank != 0:
        return f"output is {context.output}, but arithmetic on shapes needs rank 0"
    return None


def _get_rounding_precision(context: NodeContext, *_: np.ndarray) -> Precision:
    if not context.output.dtype.is_float:
        return Exact()
    ulp = 1.0 if context.output.dtype is BF16 and context.version >= (1, 1) else 0.5
    return Ulp(ulp, signed_flush=context.version >= (1, 0))


def _create_overflow_error(
    context: NodeContext, mask: np.ndarray, template: str, *operands: np.ndarray
) -> Unpredictable:
    """Quotes the operands at the first true element of `mask`."""
    first = np.argmax(mask)
    values = (np.broadcast_to(operand, mask.shape).flat[first] for operand in operands)
    return Unpredictable(
        "integer_overflow", f"{template.format(*values)} does not fit {context.output.dtype}"
    )


@declare_binary(
    "ADD",
    [*WIDE_INTEGERS, *FLOATS],
    checks=[check_shape_operand_is_scalar],
    precision=_get_rounding_precision,
)
def compute_add(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if context.input.dtype.is_float:
        return np.asarray(widen_value(a) + widen_value(b))
    total = a + b
    wrapped = (a ^ total) & (b ^ total)  # negative where the sum has the sign of neither term
    if wrapped.min() < 0:
        raise _create_overflow_error(context, wrapped < 0, "{} + {}", a, b)
    return np.asarray(total)


@declare_binary(
    "SUB",
    [*WIDE_INTEGERS, *FLOATS],
    checks=[check_shape_operand_is_scalar],
    precision=_get_rounding_precision,
)
def compute_sub(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if context.input.dtype.is_float:
        return np.asarray(widen_value(a) - widen_value(b))
    difference = a - b
    wrapped = (a ^ b) & (a ^ difference)
    if wrapped.min() < 0:
        raise _create_overflow_error(context, wrapped < 0, "{} - {}", a, b)
    return np.asarray(difference)


def _describe_illegal_shift(context: NodeContext) -> str | None:
    if context.input.dtype is not I32 and (shift := context.read_number("shift")) != 0:
        return f"shift is {shift}, but input1 is {context.input} and only i32 takes a shift"
    return None


@error_if("shift_not_allowed", before=(0, 70))
def check_shift_allowed(context: NodeContext) -> str | None:
    """An ERROR_IF that 0.70 turned into the REQUIRE below."""
    return _describe_illegal_shift(context) if context.read_number("shift") > 0 else None


@require("mul_shift_out_of_range")
def check_mul_shift_in_range(context: NodeContext) -> str | None:
    if not 0 <= (shift := context.read_number("shift")) <= 63:
        return f"shift is {shift}, but must be in 0..63"
    return _describe_illegal_shift(context)


@declare_binary(
    "MUL",
    [*replace_output_type(I32, make_uniform_signatures(I8, I16)), *WIDE_INTEGERS, *FLOATS],
    parameters=[declare_scalar_parameter("shift", I8)],
    checks=(check_shape_operand_is_scalar, check_shift_allowed, check_mul_shift_in_range),
    precision=_get_rounding_precision,
)
def compute_mul(context: NodeContext, a: np.ndarray, b: np.ndarray, shift: np.ndarray) -> np.ndarray:
    if context.input.dtype.is_float:
        return np.asarray(widen_value(a) * widen_value(b))
    if (amount := shift.item()) == 0:
        return np.multiply(a, b, dtype=context.output.dtype.storage)  # keeps the low bits
    # Rounds in two steps, since adding 2^(shift - 1) first could overflow.
    product = np.multiply(a, b, dtype=np.int64)
    product >>= amount - 1
    product += 1
    product >>= 1
    result = product.astype(np.int32)
    if product.min() < I32.min or product.max() > I32.max:
        raise _create_overflow_error(context, product != result, f"({{}} * {{}}) >> {amount}", a, b)
    return result


@declare_binary("INTDIV", WIDE_INTEGERS, checks=[check_shape_operand_is_scalar])
def compute_intdiv(context: NodeContext, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    dtype = context.input.dtype
    if (b == 0).any():
        raise Unpredictable("division_by_zero", "input2 holds a zero")
    if a.min() == dtype.min and (too_large := (a == dtype.min) & (b == -1)).any():
        raise _create_overflow_error(context, too_large, "{} / {}", a, b)
    if dtype is I32:
        return np.asarray(
            (a / b).astype(np.int32)
        )  # exact: float64 keeps such a quotient off the next integer
    sign = (a ^ b) >> 63
    magnitude = view_bits(np.abs(a)) // view_bits(np.abs(b))
    return np.asarray((magnitude.view(np.int64) ^ sign) - sign)


def _require_negatable(context: NodeContext, x: np.ndarray) -> None:
    if x.min() == context.input.dtype.min:
        raise _create_overflow_error(context, x == context.input.dtype.min, "-({})", x)


def _get_sign_bit(x: np.ndarray) -> int:
    return 1 << (8 * x.itemsize - 1)


@declare_unary(
    "ABS",
    [*make_uniform_signatures(I32), *INT64, *FLOATS],
    special_values=SpecialValueTable(inf, inf, 0.0, 0.0),
)
def compute_abs(context: NodeContext, x: np.ndarray) -> np.ndarray:
    if context.input.dtype.is_float:
        return (view_bits(x) & (_get_sign_bit(x) - 1)).view(x.dtype)
    _require_negatable(context, x)
    return np.asarray(np.abs(x))


@declare_unary(
    "NEGATE",
    [*make_uniform_signatures(I8, I16, I32), *INT64, *FLOATS],
    parameters=[declare_scalar_parameter("input1_zp", "in"), declare_scalar_parameter("output_zp", "out")],
    checks=[check_input_zero_point, check_output_zero_point],
    special_values=SpecialValueTable(inf, -inf, 0.0, -0.0),
)
def compute_negate(
    context: NodeContext, x: np.ndarray, input_zp: np.ndarray, output_zp: np.ndarray
) -> np.ndarray:
    dtype = context.input.dtype
    if dtype.is_float:
        return (view_bits(x) ^ _get_sign_bit(x)).view(x.dtype)
    if dtype.bits >= 32:
        _require_negatable(context, x)
        return -x
    negated = np.subtract(input_zp.item() + output_zp.item(), x, dtype=np.int32)
    return np.asarray(negated.clip(np.int32(dtype.min), np.int32(dtype.max)).astype(x.dtype))
