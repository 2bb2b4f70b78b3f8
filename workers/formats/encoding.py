"""Tensor values as the little-endian bytes of a constant's payload."""

from typing import Any

import numpy as np

from workers.dtypes import BF16, BLOCK_SIZE, BOOL, F8UE8M0, I4, SHAPE, DType, get_scale_shape
from workers.errors import Malformed
from workers.graph import TensorType, Version
from workers.values import view_bits


def check_dimensions(type: TensorType, location: str) -> None:
    if type.shape and (smallest := min(type.shape)) <= 0 and (smallest < 0 or max(type.shape) > 1):
        raise Malformed(f"{location}: no data can fill the declared {type}")


def split_scaled_type(type: TensorType, location: str) -> tuple[TensorType, TensorType]:
    """The types of a block-scaled tensor's values and of its scales."""
    assert type.dtype.element
    if not type.shape or type.shape[-1] % BLOCK_SIZE:
        raise Malformed(
            f"{location}: the last axis of {type} is not a whole number of blocks of {BLOCK_SIZE}"
        )
    blocks = get_scale_shape(type.shape)
    return TensorType(type.dtype.element, type.shape), TensorType(F8UE8M0, blocks)


def count_bytes(count: int, bits: int) -> int:
    return (count * bits + 7) // 8


def view_payload_bytes(payload: Any, location: str) -> np.ndarray:
    try:
        return np.frombuffer(bytes(payload) if isinstance(payload, (list, tuple)) else payload, np.uint8)
    except TypeError, ValueError:
        raise Malformed(f"{location}: the data is not a list of bytes, 0 to 255") from None


def decode_payload(payload: Any, type: TensorType, version: Version, location: str) -> np.ndarray:
    """A view of the payload wherever the encoding allows. Surplus bytes are padding."""
    check_dimensions(type, location)
    dtype = type.dtype
    bits = dtype.bits if version.major else {BF16: 32, SHAPE: 48}.get(dtype, dtype.bits)
    byte_count = count_bytes(size := type.size, bits)
    raw = payload if isinstance(payload, memoryview) else view_payload_bytes(payload, location).data
    if raw.nbytes < byte_count:
        raise Malformed(f"{location}: the data has {raw.nbytes:,} bytes, but {type} requires {byte_count:,}")
    if dtype is BOOL and (largest := np.frombuffer(raw, np.uint8, size).max(initial=0)) > 1:
        raise Malformed(f"{location}: a BOOL is stored as {largest}, not 0 or 1")
    if bits == 8 * dtype.storage.itemsize:
        return _view_aligned(raw, dtype, type.shape)
    return unpack_values(np.frombuffer(raw, np.uint8, byte_count), dtype, size, bits).reshape(type.shape)


def _view_aligned(raw: memoryview, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    values: np.ndarray = np.ndarray(shape, dtype.storage, raw)
    return values if values.flags.aligned else values.copy()


def unpack_values(raw: np.ndarray, dtype: DType, count: int, bits: int) -> np.ndarray:
    """`count` values of `bits` each, from exactly as many bytes as they take."""
    if bits == 4:
        pairs = raw.astype("<u2")
        nibbles = ((pairs | pairs << 4) & 0x0F0F).view(np.uint8)[:count]
        return sign_extend_nibbles(nibbles) if dtype is I4 else nibbles.view(dtype.storage)
    if bits == 6:
        triples = np.resize(raw, (-(-count // 4), 3)) if count % 4 else raw.reshape(-1, 3)
        low, middle, high = triples.T
        values = np.stack([low, low >> 6 | middle << 2, middle >> 4 | high << 4, high >> 2], axis=1)
        values &= 0x3F
        return values.ravel()[:count].view(dtype.storage)
    if bits == 48:
        words = np.zeros((count, 8), np.uint8)
        words[:, 2:] = raw.reshape(count, 6)
        return words.view("<i8").ravel() >> 16
    if bits > dtype.bits:  # BF16 as the high half of a float32
        return raw.view("<u2")[1::2].copy().view(dtype.storage)
    return _view_aligned(raw.data, dtype, (count,))


def sign_extend_nibbles(nibbles: np.ndarray) -> np.ndarray:
    return np.asarray((nibbles.view(np.int8) << 4) >> 4)


def pack_values(array: np.ndarray, dtype: DType) -> np.ndarray:
    """The bytes of an array in its storage type, in the encoding of 1.x."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if dtype.bits == 48:
        return flat.view(np.uint8).reshape(-1, 8)[:, :6].ravel()
    if dtype.bits >= 8:
        return flat.view(np.uint8)
    padded = np.zeros(flat.size + -flat.size % 4, np.uint8)
    padded[: flat.size] = view_bits(flat) & (2**dtype.bits - 1)
    if dtype.bits == 4:
        packed = padded[::2] | padded[1::2] << 4
    else:
        a, b, c, d = padded.reshape(-1, 4).T
        packed = np.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], axis=1).ravel()
    return packed[: count_bytes(flat.size, dtype.bits)]
