"""CAST."""

from collections.abc import Iterable, Iterator
from itertools import permutations, product

import numpy as np

from workers.dtypes import (
    BF16,
    BLOCK_SCALED,
    BOOL,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    DType,
)
from workers.error_bounds import Conversion, Exact, Precision, Ulp
from workers.errors import Unpredictable
from workers.ops.attributes import INPUT_UNSIGNED
from workers.ops.block_casts import get_block_cast_precision, split_into_blocks
from workers.ops.context import NodeContext
from workers.ops.pointwise import declare_unary
from workers.ops.shared_rules import check_block_scaled_dimensions
from workers.ops.table import FIRST, PRO_FP, PRO_INT, TypeSignature, VersionBound, error_if
from workers.ops.type_signatures import make_type_signature
from workers.values import Scaled, Value, view_bits, widen_value


def _pair_in_both_directions(some: Iterable[DType], others: Iterable[DType]) -> list[tuple[DType, ...]]:
    return [direction for pair in product(some, others) for direction in (pair, pair[::-1])]


def _iter_signatures() -> Iterator[TypeSignature]:
    integers, floats, bytes_ = (I8, I16, I32), (F16, BF16, F32), (F8E4M3, F8E5M2)
    added: dict[VersionBound, list[tuple[DType, ...]]] = {
        FIRST: [*permutations((BOOL, *integers), 2), *_pair_in_both_directions(integers, [F32])],
        (0, 50): _pair_in_both_directions(integers, (F16, BF16)),
        # The 0.50 spec has these too, but that version's tests expect WrongOutputType.
        (0, 60): _pair_in_both_directions((F16, BF16), [F32]),
        (1, 0): _pair_in_both_directions(floats, bytes_),
        (1, 1): [
            *_pair_in_both_directions((BOOL, I32), [I64]),
            *_pair_in_both_directions([BOOL], [F32]),
            *_pair_in_both_directions((*floats, *bytes_), BLOCK_SCALED.values()),
        ],
    }
    for since, pairs in added.items():
        for source, target in pairs:
            profile = PRO_FP if source.is_float or target.is_float else PRO_INT
            extensions = make_type_signature(source, out=target).extensions
            yield TypeSignature({"in": source, "out": target}, (profile,), extensions, since)


@error_if("cast_input_unsigned_invalid_type", any_rank=True, since=(1, 1))
def check_unsigned_input_is_integer(context: NodeContext) -> str | None:
    if context.get_attribute(INPUT_UNSIGNED) and context.input.dtype.kind != "int":
        return f"input_unsigned is set, but input {context.input} is not of an integer type"
    return None


def _get_precision(context: NodeContext, x: Value) -> Precision:
    source, target = context.input.dtype, context.output.dtype
    if source.element:
        return Ulp(0.5)
    if target.element:
        return get_block_cast_precision(target.element)
    if not target.is_float:
        return Exact()
    if context.version < (1, 0):
        return Ulp(0.5)
    if context.version < (1, 1):
        if source is I32 and target is BF16:  # Arm's model rounds to FP32 first
            return Ulp(0.5, declarable_lower=0.5 + 2.0 ** (BF16.fraction_bits - F32.fraction_bits - 1))
        return Conversion(0.5, lower=1.0) if source.is_float else Ulp(0.5)
    # A narrowing cast may round twice, through an intermediate type.
    ulp = (
        0.75 if (source.fraction_bits if source.is_float else source.bits - 1) > target.fraction_bits else 0.5
    )
    return Conversion(ulp, lower=1.0, may_overflow_early=True) if source.is_float else Ulp(ulp, lower=1.0)


def _cast_to_integer(x: np.ndarray, dtype: DType) -> np.ndarray:
    value = widen_value(x, np.float64 if dtype is I32 else np.float32)  # the type must hold dtype.max
    if np.isnan(value.min()):
        raise Unpredictable("nan_to_integer", f"input holds a NaN, which has no value in {dtype}")
    return np.asarray(np.rint(value).clip(float(dtype.min), float(dtype.max)).astype(dtype.storage))


@declare_unary(
    "CAST",
    _iter_signatures,
    operand="input",
    attributes=[INPUT_UNSIGNED],
    checks=[check_unsigned_input_is_integer, check_block_scaled_dimensions],
    precision=_get_precision,
)
def compute_cast(context: NodeContext, x: Value) -> Value:
    source, target = context.input.dtype, context.output.dtype
    if isinstance(x, Scaled):
        return widen_value(x)
    if target.element:
        return split_into_blocks(x, target.element)
    if target is BOOL:
        return x != 0
    if context.get_attribute(INPUT_UNSIGNED):
        x = view_bits(x)
    if target.is_float:
        return widen_value(
            x, np.float64 if source is I32 else np.float32
        )  # exact, and float32 narrows sooner
    return _cast_to_integer(x, target) if source.is_float else x.astype(target.storage)
