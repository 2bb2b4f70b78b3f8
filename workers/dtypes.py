"""TOSA's element types, and the numpy types that hold them in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import ml_dtypes
import numpy as np

BLOCK_SIZE = 32

# Every type by its name in descriptors.
DTYPES: dict[str, DType] = {}


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    name: str
    short: str  # as in test names
    kind: Literal["bool", "int", "float", "shape", "scaled", "unknown"]
    bits: int
    storage: np.dtype  # one value per element, never packed
    min: float = 0  # an int for integer types; for floats the finite range
    max: float = 0
    fraction_bits: int = 0
    normal_min: float = 0.0
    element: DType | None = None  # of a block-scaled type, whose scales are FP8UE8M0

    def __post_init__(self) -> None:
        DTYPES[self.name] = self

    def __repr__(self) -> str:
        return self.short

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        """Types compare by identity, so a copy must be the same object."""
        return get_dtype, (self.name,)

    @cached_property
    def is_float(self) -> bool:
        return self.kind in ("float", "scaled")


def get_dtype(name: str) -> DType:
    return DTYPES[name]


def get_scale_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a block-scaled tensor's scales: one for every BLOCK_SIZE values along the last axis."""
    return (*shape[:-1], shape[-1] // BLOCK_SIZE)


def _define_integer(name: str, short: str, bits: int, storage: type, low: int | None = None) -> DType:
    high = 2**bits - 1 if low == 0 else 2 ** (bits - 1) - 1
    return DType(name, short, "int", bits, np.dtype(storage), -high - 1 if low is None else low, high)


def _define_float(name: str, short: str, storage: type) -> DType:
    info = ml_dtypes.finfo(storage)
    low, high, normal_min = float(info.min), float(info.max), float(info.smallest_normal)
    return DType(name, short, "float", info.bits, np.dtype(storage), low, high, info.nmant, normal_min)


def _define_block_scaled(element: DType) -> DType:
    name, short = f"BS32_FP8UE8M0_{element.name}", f"bs32-f8ue8m0-{element.short}"
    return DType(name, short, "scaled", element.bits, element.storage, element=element)


UNKNOWN = DType("UNKNOWN", "unknown", "unknown", 8, np.dtype(np.uint8))
BOOL = DType("BOOL", "b", "bool", 8, np.dtype(np.bool_), 0, 1)
I4 = _define_integer("INT4", "i4", 4, np.int8, low=-7)
I8 = _define_integer("INT8", "i8", 8, np.int8)
I16 = _define_integer("INT16", "i16", 16, np.int16)
I32 = _define_integer("INT32", "i32", 32, np.int32)
I48 = _define_integer("INT48", "i48", 48, np.int64)
I64 = _define_integer("INT64", "i64", 64, np.int64)
U8 = _define_integer("UINT8", "u8", 8, np.uint8, low=0)
U16 = _define_integer("UINT16", "u16", 16, np.uint16, low=0)
SHAPE = DType("SHAPE", "s", "shape", 64, np.dtype(np.int64), -(2**63), 2**63 - 1)
F32 = _define_float("FP32", "f32", np.float32)
F16 = _define_float("FP16", "f16", np.float16)
BF16 = _define_float("BF16", "bf16", ml_dtypes.bfloat16)
F8E4M3 = _define_float("FP8E4M3", "f8e4m3", ml_dtypes.float8_e4m3fn)
F8E5M2 = _define_float("FP8E5M2", "f8e5m2", ml_dtypes.float8_e5m2)
F6E2M3 = _define_float("FP6E2M3", "f6e2m3", ml_dtypes.float6_e2m3fn)
F6E3M2 = _define_float("FP6E3M2", "f6e3m2", ml_dtypes.float6_e3m2fn)
F4E2M1 = _define_float("FP4E2M1", "f4e2m1", ml_dtypes.float4_e2m1fn)
F8UE8M0 = _define_float("FP8UE8M0", "f8ue8m0", ml_dtypes.float8_e8m0fnu)
# An int8 in units of 2^-6. It is stored as an opaque byte so that it cannot be mistaken for INT8.
MXINT8 = DType("MXINT8", "mxint8", "float", 8, np.dtype("V1"), -2.0, 127 / 64, 6, 1.0)

BLOCK_SCALED = {
    element: _define_block_scaled(element) for element in (F8E4M3, F8E5M2, F6E2M3, F6E3M2, F4E2M1, MXINT8)
}
BY_SHORT_NAME = {dtype.short: dtype for dtype in DTYPES.values()}
