"""Integer dot products, bit for bit, through float GEMM, with the spec's REQUIRE on every addition."""

import math

import numpy as np

from workers.dtypes import DType
from workers.errors import Unpredictable
from workers.kernels.bias import Bias
from workers.kernels.contraction import Accumulation, Contraction
from workers.kernels.factor import Factor
from workers.tiling import Index

ACCUMULATOR_OVERFLOW = "accumulator_overflow"

# Below these, adding up the chunks costs more than float32 saves.
MIN_CHUNK_DEPTH = 128
MIN_CHUNK_PRODUCTS = 1 << 21


def select_exact_accumulation(max_product: int, length: int, outputs: int) -> Accumulation:
    """A GEMM is exact, in any order of addition, while the magnitudes of its products sum to 2^24 or 2^53."""
    depth = 2**24 // max(max_product, 1)
    if depth >= min(length, max(MIN_CHUNK_DEPTH, MIN_CHUNK_PRODUCTS // outputs)):
        return Accumulation(np.float32, depth, np.int32 if max_product * length < 2**31 else np.float64)
    return Accumulation(np.float64, 2**52 // max_product)


def _bound_products(contraction: Contraction, x: Factor, w: Factor, acc: DType) -> int:
    """The operands are searched only if that may allow a longer float32 sum, or rule out an overflow."""
    max_product = x.max_possible_magnitude * w.max_possible_magnitude
    is_float32_unlikely = max_product > 2**24 // MIN_CHUNK_DEPTH
    if max_product * contraction.length <= (acc.max // 2 if is_float32_unlikely else 2**24):
        return max_product
    return int(x.max_magnitude * w.max_magnitude)


def compute_sums_and_bias(
    contraction: Contraction, x: Factor, w: Factor, bias: Factor | None, acc: DType
) -> tuple[np.ndarray, np.ndarray | None]:
    """For a consumer that adds the bias itself. The sums are exact, and in float32 if that holds them.

    The bias is None if it was added already, to check for an overflow.
    """
    max_product = _bound_products(contraction, x, w, acc)
    max_sum = max_product * contraction.length
    if max_sum + (0 if bias is None else bias.max_magnitude) > acc.max:
        return compute_integer_result(contraction, x, w, bias, acc), None
    accumulation = select_exact_accumulation(max_product, contraction.length, math.prod(contraction.shape))
    sums = np.empty(contraction.shape, np.float32 if max_sum <= 2**24 else acc.storage)
    for slices, tile in contraction.iter_sums(x, w, accumulation, sums):
        sums[slices] = tile
    return sums, None if bias is None else np.asarray(bias.value)


def compute_integer_result(
    contraction: Contraction, x: Factor, w: Factor, bias: Factor | None, acc: DType
) -> np.ndarray:
    max_product = _bound_products(contraction, x, w, acc)
    accumulation = select_exact_accumulation(max_product, contraction.length, math.prod(contraction.shape))
    max_sum = max_product * contraction.length
    sums = contraction.iter_sums(x, w, accumulation)
    magnitudes = (
        contraction.iter_sums(x.to_magnitudes(), w.to_magnitudes(), accumulation)
        if max_sum > acc.max
        else None
    )
    biases = None if bias is None else Bias(bias, acc.storage)
    bias_may_overflow = bias is not None and max_sum + bias.max_magnitude > acc.max

    result = np.empty(contraction.shape, acc.storage)
    for slices, tile in sums:
        if magnitudes is not None:
            # The positive products alone, and the negative ones, bound every partial sum.
            for candidate in np.argwhere(next(magnitudes)[1] + np.abs(tile, dtype=float) > 2 * acc.max):
                _require_partial_sums_fit(contraction, x, w, _to_output_index(slices, candidate), acc)
        if biases is None:
            result[slices] = tile
            continue
        addend = biases.broadcast_to_tile(slices, tile.shape)
        if bias_may_overflow:
            _require_bias_fits(tile, addend, slices, acc)
        np.add(tile, addend, out=result[slices], dtype=acc.storage, casting="unsafe")
    return result


def _require_partial_sums_fit(
    contraction: Contraction, x: Factor, w: Factor, output: tuple[int, ...], acc: DType
) -> None:
    total = 0.0
    for products in contraction.iter_products(x, w, output):
        running = products.ravel().cumsum() + total
        if running.max() > acc.max or running.min() < acc.min:
            first = running[(running > acc.max) | (running < acc.min)][0]
            message = f"the sum for output {list(output)} reaches {int(first)}, which does not fit {acc}"
            raise Unpredictable(ACCUMULATOR_OVERFLOW, message)
        total = running[-1]


def _require_bias_fits(sums: np.ndarray, bias: np.ndarray, slices: Index, acc: DType) -> None:
    if acc.min <= int(sums.min()) + int(bias.min()) and int(sums.max()) + int(bias.max()) <= acc.max:
        return
    totals = np.add(sums, bias, dtype=np.int64, casting="unsafe")
    if totals.max() > acc.max or totals.min() < acc.min:
        first = np.argwhere((totals > acc.max) | (totals < acc.min))[0]
        output, total = list(_to_output_index(slices, first)), totals[tuple(first)]
        raise Unpredictable(
            ACCUMULATOR_OVERFLOW, f"with its bias, output {output} is {total}, which does not fit {acc}"
        )


def _to_output_index(slices: Index, in_tile: np.ndarray) -> tuple[int, ...]:
    return tuple(span.start + int(offset) * span.step for span, offset in zip(slices, in_tile, strict=True))
