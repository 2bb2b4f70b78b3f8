"""Float dot products in float64, and the spec's error bounds beside them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from workers.error_bounds import Tile
from workers.kernels.bias import Bias
from workers.kernels.contraction import Accumulation, Contraction, TileSums
from workers.kernels.convolution import Convolution
from workers.kernels.factor import Factor
from workers.kernels.global_bound import GlobalBound
from workers.kernels.matrix_product import MatrixProduct
from workers.tiling import Index

FLOAT64 = Accumulation()
FLOAT32 = Accumulation(np.float32)
MIN_FLOAT32_FACTOR = 2.0**-60  # smaller ones give subnormal products, which some CPUs compute very slowly


def compute_float_result(contraction: Contraction, x: Factor, w: Factor, bias: Factor | None) -> np.ndarray:
    result = np.empty(contraction.shape)
    biases = None if bias is None or bias.is_zero else Bias(bias)
    for slices, sums in contraction.iter_sums(x, w, FLOAT64, result):
        if biases is None:
            result[slices] = sums
        else:
            np.add(sums, biases.broadcast_to_tile(slices, sums.shape), out=result[slices])
    return result


def iter_float_tiles(
    contraction: Contraction,
    x: Factor,
    w: Factor,
    bias: Factor | None,
    min_magnitudes: Sequence[float],
    local_bound: bool,
) -> Iterator[Tile]:
    """The bound raises the magnitudes of the input, the weights and the bias to `min_magnitudes`."""
    bias_magnitudes = None if bias is None else bias.to_magnitudes(min_magnitudes[2])
    get_bound = _make_bound_reader(contraction, x, w, bias_magnitudes, min_magnitudes, local_bound)
    for slices, reference in _add_bias(
        contraction.iter_sums(x, w, FLOAT64), None if bias is None or bias.is_zero else bias
    ):
        yield Tile(0, slices, reference, get_bound(slices))


def iter_tiles_with_float32_bound(
    product: MatrixProduct, x: Factor, w: Factor, min_magnitudes: Sequence[float]
) -> Iterator[Tile]:
    """A bound is infinite or NaN, or exceeds the spec's by at most 2^-24 times the terms of a GEMM, 1/32."""
    inputs, weights = (
        factor.to_magnitudes(minimum if minimum > MIN_FLOAT32_FACTOR else 0.0)
        for factor, minimum in zip((x, w), min_magnitudes, strict=False)
    )
    tiles = product.iter_sums(x, w, FLOAT64), product.iter_sums(inputs, weights, FLOAT32)
    for (slices, reference), (_, bound) in zip(*tiles, strict=True):
        yield Tile(0, slices, reference, bound.astype(np.float64, copy=False))


def _make_bound_reader(
    contraction: Contraction,
    x: Factor,
    w: Factor,
    bias: Factor | None,
    min_magnitudes: Sequence[float],
    local_bound: bool,
) -> Callable[[Index], np.ndarray]:
    """The function must be called for each tile in turn."""
    inputs, weights = x.to_magnitudes(min_magnitudes[0]), w.to_magnitudes(min_magnitudes[1])
    if not local_bound:
        assert isinstance(contraction, Convolution) and bias is not None
        max_input = float(np.maximum(x.max_magnitude, min_magnitudes[0]))
        if np.isfinite(max_input) and w.is_finite and GlobalBound.is_applicable(contraction):
            return GlobalBound(contraction, max_input, weights, bias).get_tile_bound
        inputs = _fill_factor(x, max_input)
    sums = contraction.iter_sums(inputs, weights, FLOAT64)
    if isinstance(contraction, Convolution) and not w.is_finite:
        sums = _mark_padding_products(sums, contraction, x, w)
    bounds = _add_bias(sums, bias)
    return lambda _: next(bounds)[1]


def _fill_factor(factor: Factor, fill_value: float) -> Factor:
    return replace(factor, transform=lambda widened: widened.fill(fill_value))


def _mark_padding_products(sums: TileSums, contraction: Convolution, x: Factor, w: Factor) -> TileSums:
    """The bound counts `tosa_extra_multiplies`: it is NaN where a non-finite weight multiplies padding."""
    special = replace(w, transform=lambda widened: np.copyto(widened, ~np.isfinite(widened)))
    counts = np.zeros((contraction.groups, contraction.filters))
    for index, widened in special.iter_chunks():
        counts[index[:2]] += widened.sum(axis=tuple(range(2, widened.ndim)))
    for (slices, tile), (_, used_counts) in zip(
        sums, contraction.iter_sums(_fill_factor(x, 1.0), special, FLOAT64), strict=True
    ):
        tile[used_counts < counts.ravel()[slices[-1]]] = np.nan
        yield slices, tile


def _add_bias(sums: TileSums, bias: Factor | None) -> TileSums:
    biases = None if bias is None else Bias(bias)
    for slices, tile in sums:
        if biases is not None:
            tile += biases.broadcast_to_tile(slices, tile.shape)
        yield slices, tile
