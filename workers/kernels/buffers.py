"""The scratch memory that a kernel reuses from tile to tile, and its size limits."""

import math
from collections.abc import Sequence

import numpy as np

# The target size of a tile, to stay in cache, and the limit of any buffer, whatever the shape.
TILE_BYTES = 1 << 20
BUFFER_ELEMENTS = 1 << 19
# A GEMM with fewer rows or columns spends a notable share of its time packing the other operand.
GEMM_SIDE = 512


class ScratchBuffers:
    """Named buffers. Allocating an array for each tile would cost a page fault every 4 kB."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def get_buffer(self, name: str, shape: Sequence[int], dtype: type) -> np.ndarray:
        size = math.prod(shape)
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size or buffer.dtype != dtype:
            buffer = self._buffers[name] = np.empty(size, dtype)
        return buffer[:size].reshape(shape)
