"""A hash of output values, shapes and TOSA types that is the same on every machine and file format."""

from collections.abc import Mapping

import numpy as np
import xxhash

from workers.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, DType
from workers.graph import Graph
from workers.values import Scaled, Value, view_bits

# The largest bit pattern, without its sign, that is not a NaN.
MAX_NON_NAN_BITS = {F32: 0x7F800000, F16: 0x7C00, BF16: 0x7F80, F8E5M2: 0x7C, F8E4M3: 0x7E}


def compute_digest(graph: Graph, outputs: Mapping[str, Value]) -> str:
    hasher = xxhash.xxh3_64()
    for name in graph.main.outputs:
        type, value = graph.main.tensors[name].type, outputs[name]
        hasher.update(str(type).encode())
        hash_value(hasher, value, type.dtype)
    return hasher.hexdigest()


def hash_value(hasher: xxhash.xxh3_64, value: Value, dtype: DType) -> None:
    if isinstance(value, Scaled):
        hasher.update(_canonicalize_bits(value.values, dtype.element).data)
        hasher.update(_canonicalize_bits(value.scales, None).data)
    else:
        hasher.update(_canonicalize_bits(value, dtype).data)


def _canonicalize_bits(array: np.ndarray, dtype: DType | None) -> np.ndarray:
    """Contiguous bits, with one pattern for every NaN."""
    bits = view_bits(np.ascontiguousarray(array)).reshape(-1)
    if dtype in MAX_NON_NAN_BITS and bits.size:
        largest, sign = MAX_NON_NAN_BITS[dtype], 1 << (dtype.bits - 1)
        if bits.max() > sign + largest or bits.view(f"i{bits.itemsize}").max() > largest:
            bits = np.where(bits & (sign - 1) > largest, sign - 1, bits)
    return bits
