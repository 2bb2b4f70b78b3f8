"""The type tables of the convolutions and matrix products."""

import itertools
from collections.abc import Iterable, Iterator

from workers.dtypes import (
    BF16,
    BLOCK_SCALED,
    F8UE8M0,
    F16,
    F32,
    I4,
    I8,
    I16,
    I32,
    I48,
    MXINT8,
    DType,
)
from workers.ops.table import FIRST, NEVER, PRO_FP, PRO_INT, TypeSignature, VersionBound
from workers.ops.type_signatures import EXTENSIONS, FP8, MX_COMMON, MX_EXTENSIONS

FLOAT_PAIRS = tuple(itertools.product((F32, F16, BF16, *FP8, *BLOCK_SCALED.values()), repeat=2))

INTEGER_CONVOLUTIONS = ((I8, I8, I32), (I8, I4, I32), (I16, I8, I48))
INTEGER_MATMULS = ((I8, I8, I32), (I16, I16, I48))
# Input, weight and output, where the output is the accumulator.
FLOATS_FROM_0_50 = ((F16, F16, F16), (F16, F16, F32), (BF16, BF16, F32))
# The same with the accumulator.
FLOAT_CONVOLUTIONS = (
    (F32, F32, F32, F32),
    (F16, F16, F16, F16),
    (F16, F16, F16, F32),
    (BF16, BF16, BF16, F32),
    *((fp8, fp8, F16, F16) for fp8 in FP8),
)


def _iter_signatures(
    table: Iterable[tuple[DType, ...]], since: VersionBound, before: VersionBound = NEVER
) -> Iterator[TypeSignature]:
    """Extensions follow from the types, and came with 1.0."""
    for x, w, out, *acc in table:
        types = {"in": x, "weight": w, "out": out} | ({"acc": acc[0]} if acc else {})
        types |= {"in_zp": F32 if x.element else x, "weight_zp": F32 if w.element else w}
        extensions = {name for dtype in (x, w, out) for name in EXTENSIONS.get(dtype, ()) if since >= (1, 0)}
        yield TypeSignature(
            types, (PRO_FP if out.is_float else PRO_INT,), tuple(sorted(extensions)), since, before
        )


def _use_output_as_accumulator(table: Iterable[tuple[DType, DType, DType]]) -> list[tuple[DType, ...]]:
    return [(x, w, out, out) for x, w, out in table]


def iter_fully_connected_signatures() -> Iterator[TypeSignature]:
    """These also apply to every convolution before 1.0."""
    yield from _iter_signatures(
        _use_output_as_accumulator((*INTEGER_CONVOLUTIONS, (F32, F32, F32))), FIRST, (1, 0)
    )
    yield from _iter_signatures(_use_output_as_accumulator(FLOATS_FROM_0_50), (0, 50), (1, 0))


def _iter_signatures_up_to_1_0() -> Iterator[TypeSignature]:
    yield from iter_fully_connected_signatures()
    yield from _iter_signatures(
        (*_use_output_as_accumulator(INTEGER_CONVOLUTIONS), *FLOAT_CONVOLUTIONS), (1, 0)
    )


def iter_depthwise_signatures() -> Iterator[TypeSignature]:
    yield from _iter_signatures_up_to_1_0()
    yield from _iter_signatures(((fp8, fp8, F32, F32) for fp8 in FP8), (1, 1))


def iter_convolution_signatures() -> Iterator[TypeSignature]:
    """In 1.1 any two float types mix, into an output that is as wide in range and precision as both."""
    yield from _iter_signatures_up_to_1_0()
    mixed = (
        (x, w, out, acc)
        for x, w in FLOAT_PAIRS
        for out, acc in ((F32, F32), (F16, F16), (F16, F32), (BF16, BF16), (BF16, F32))
        if out is F32 or all(dtype is out or dtype.bits <= 8 for dtype in (x, w))
    )
    yield from _iter_signatures((dtypes for dtypes in mixed if dtypes not in FLOAT_CONVOLUTIONS), (1, 1))


def iter_matmul_signatures() -> Iterator[TypeSignature]:
    original = (*INTEGER_MATMULS, (F32, F32, F32))
    narrow_floats = [(fp8, fp8, F16) for fp8 in FP8]
    yield from _iter_signatures(original, FIRST, (1, 0))
    yield from _iter_signatures(FLOATS_FROM_0_50, (0, 50), (1, 0))
    yield from _iter_signatures((*original, *FLOATS_FROM_0_50, *narrow_floats), (1, 0))
    yield from _iter_signatures(
        (dtypes for dtypes in itertools.product(FP8, FP8, (F16, F32)) if dtypes not in narrow_floats), (1, 1)
    )


def iter_matmul_t_signatures() -> Iterator[TypeSignature]:
    yield from _iter_signatures(INTEGER_MATMULS, (1, 1))
    yield from _iter_signatures(((a, b, F32) for a, b in FLOAT_PAIRS), (1, 1))
    halves = ((a, b, F16 if a is b is F16 else BF16) for a, b in FLOAT_PAIRS if F32 not in (a, b))
    yield from _iter_signatures(halves, (1, 1))


def _iter_block_scaled_signatures(elements: Iterable[DType], *extensions: str) -> Iterator[TypeSignature]:
    for element in elements:
        types = {"in": element, "weight": element, "scale": F8UE8M0, "out": F32}
        yield TypeSignature(types, (PRO_FP,), (MX_COMMON, MX_EXTENSIONS[element], *extensions), since=(1, 1))


def iter_block_scaled_convolution_signatures() -> Iterator[TypeSignature]:
    return _iter_block_scaled_signatures(
        (element for element in BLOCK_SCALED if element is not MXINT8), "EXT-MXFP-CONV"
    )


def iter_block_scaled_matmul_signatures() -> Iterator[TypeSignature]:
    return _iter_block_scaled_signatures(BLOCK_SCALED)
