"""`np.matmul`, arranged for the fast paths of BLAS."""

import os

import numpy as np

# Up to this many products, OpenBLAS's AVX-512 kernels work without packing the operands first.
UNPACKED_PRODUCTS = 10**6 if os.environ.get("OPENBLAS_CORETYPE") == "SkylakeX" else 0
ROWS_IN_REGISTERS = 16


def prefers_row_major(depth: int, columns: int) -> bool:
    """Whether the right operand is small enough for the unpacked kernels, which need it row-major."""
    return depth * columns * ROWS_IN_REGISTERS <= UNPACKED_PRODUCTS


def gemm(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    rows, (depth, columns) = left.shape[-2], right.shape[-2:]
    if depth == 1:
        # numpy does not call BLAS for outer products. One more term, 0 x 0, makes it five times faster.
        left, right, depth = _pad_with_zeros(left, -1), _pad_with_zeros(right, -2), 2
    step = UNPACKED_PRODUCTS // (depth * columns * ROWS_IN_REGISTERS) * ROWS_IN_REGISTERS
    if 0 < step < rows and right.strides[-1] == right.itemsize:
        stacked_rows = rows - rows % step
        np.matmul(
            _stack_row_blocks(left, stacked_rows, step),
            right[..., None, :, :],
            out=_stack_row_blocks(out, stacked_rows, step),
        )
        left, out = left[..., stacked_rows:, :], out[..., stacked_rows:, :]
    np.matmul(left, right, out=out)


def _pad_with_zeros(matrices: np.ndarray, axis: int) -> np.ndarray:
    shape = list(matrices.shape)
    shape[axis] = 2
    padded = np.zeros(shape, matrices.dtype)
    padded.swapaxes(axis, -1)[..., :1] = matrices.swapaxes(axis, -1)
    return padded


def _stack_row_blocks(matrices: np.ndarray, rows: int, step: int) -> np.ndarray:
    return matrices[..., :rows, :].reshape(*matrices.shape[:-2], -1, step, matrices.shape[-1])
