"""The sums that FFT2D and RFFT2D define, and the same sums of absolute terms, in O(n log n).

Arrays are [N, H, W] in float64. For input position i and output position o, the spec's angle is
2 pi (iy oy / H + ix ox / W).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from workers.tiling import TILE_ELEMENTS

# The share of sum(|x|) below which a bound is finer than float64 arithmetic can resolve.
NOISE_FLOOR = 2.0**-30
# An FFT pays for each row and column, so images up to this size take one matrix product.
MAX_GEMM_IMAGE_SIZE = 64


class WaveSums(NamedTuple):
    """Of each input times the cosine, and times the sine, of its angle."""

    cos: np.ndarray
    sin: np.ndarray


def compute_wave_sums(x: np.ndarray, half: bool) -> WaveSums:
    """`half` is RFFT2D: W/2 + 1 columns, and no sine terms where both axes turn by a multiple of pi."""
    is_finite = np.isfinite(x)
    all_finite = is_finite.all()
    spectrum = _compute_spectrum(x if all_finite else np.where(is_finite, x, 0), half)
    result = WaveSums(spectrum.real, -spectrum.imag)
    if x[0].size > MAX_GEMM_IMAGE_SIZE:
        result.sin[_get_real_output_slices(x.shape)] = 0
    for n in () if all_finite else np.flatnonzero(~is_finite.all((1, 2))):
        _add_special_terms(result.cos[n], x[n], np.cos, skips_zeros=False)
        _add_special_terms(result.sin[n], x[n], np.sin, skips_zeros=half)
    return result


def _compute_spectrum(x: np.ndarray, half: bool) -> np.ndarray:
    batch, height, width = x.shape
    if height * width > MAX_GEMM_IMAGE_SIZE:
        return np.fft.rfft2(x) if half else np.fft.fft2(x)
    return np.asarray(
        (x.reshape(batch, -1) @ _get_impulse_spectra(height, width, half))
        .view(complex)
        .reshape(batch, height, -1)
    )


@cache
def _get_impulse_spectra(height: int, width: int, half: bool) -> np.ndarray:
    """A row of real and imaginary parts for each input position."""
    spectra = np.fft.fft2(np.eye(height * width).reshape(-1, height, width))
    return (
        np.ascontiguousarray(spectra[..., : width // 2 + 1 if half else width])
        .view(float)
        .reshape(len(spectra), -1)
    )


def _get_real_output_slices(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Where every angle is a multiple of pi."""
    return slice(None), *(slice(None, None, max(size // 2, 1)) for size in shape[1:])


def _add_special_terms(total: np.ndarray, image: np.ndarray, wave: np.ufunc, skips_zeros: bool) -> None:
    """One by one, as an FFT would mix infinities and NaNs into other outputs than the definition does."""
    height, width = image.shape
    positions = np.argwhere(~np.isfinite(image))
    pending = np.argwhere(np.ones(total.shape, bool))  # an output is final once it is NaN
    while len(pending) and len(positions):
        chunk, positions = np.split(positions, [max(TILE_ELEMENTS // len(pending), 1)])
        (iy, ix), (oy, ox) = chunk.T[..., None], pending.T
        ay, ax = iy * oy % height, ix * ox % width
        terms = image[iy, ix] * wave(2 * np.pi * (ay / height + ax / width))
        if skips_zeros:
            terms[(2 * ay % height == 0) & (2 * ax % width == 0)] = 0
        total[oy, ox] += terms.sum(0)
        pending = pending[~np.isnan(total[oy, ox])]


def compute_absolute_wave_sums(magnitudes: np.ndarray, half: bool, min_weight: float) -> WaveSums:
    """Sums of each magnitude times |cos| and |sin| of its angle. A zero weight counts as `min_weight`."""
    _, height, width = magnitudes.shape
    columns = width // 2 + 1 if half else width
    totals = magnitudes.sum((1, 2), keepdims=True)
    if (magnitudes == magnitudes[:, :1, :1]).all():
        result = _compute_mean_waves(height, width, columns)[:, None] * totals
    else:
        result = _compute_weighted_waves(magnitudes)[..., :columns]
    result = np.where(np.isfinite(totals), np.maximum(result, totals * NOISE_FLOOR), totals)
    if half:
        result[1][_get_real_output_slices(magnitudes.shape)] = totals * min_weight
    return WaveSums(*result)


def _compute_absolute_waves(steps: np.ndarray, order: int) -> np.ndarray:
    angles = 2 * np.pi / order * steps
    return np.asarray(np.abs([np.cos(angles), np.sin(angles)]))


def _compute_mean_waves(height: int, width: int, columns: int) -> np.ndarray:
    """An output's angles are the multiples of 2 pi / order, each equally often."""
    levels = range(max(height, width).bit_length())
    means = np.stack(
        [_compute_absolute_waves(np.arange(1 << level), 1 << level).mean(1) for level in levels], 1
    )
    row_levels, column_levels = (
        np.log2(size // np.gcd(np.arange(count), size)).astype(int)
        for size, count in ((height, height), (width, columns))
    )
    return np.asarray(means.take(np.maximum.outer(row_levels, column_levels), 1))


@cache
def _get_odd_steps(order: int) -> np.ndarray:
    """The powers of 5. With their negatives, they are all the odd numbers modulo a power of two."""
    return np.array([pow(5, exponent, order) for exponent in range(max(order // 4, 1))])


@cache
def _get_wave_spectra(order: int) -> np.ndarray:
    return np.asarray(
        np.fft.rfft(_compute_absolute_waves(_get_odd_steps(order), order))[:, None, None]
        * (2 if order > 2 else 1)
    )


def _compute_weighted_waves(magnitudes: np.ndarray) -> np.ndarray:
    """Takes the outputs by lines through the origin: the multiples u g of an output g of some order.

    The spectrum along a line transforms back into the mass of the inputs at each angle t of g, and output
    u g sums mass[t] * wave(u t). With u and the odd part of t as powers of 5, that is a cyclic correlation.
    """
    batch, height, width = magnitudes.shape
    spectrum = np.fft.fft2(magnitudes).real.reshape(batch, -1)
    result = np.empty((2, batch, height * width))
    for order in (1 << level for level in range(max(height, width).bit_length())):
        ys, xs = _get_line_generators(height, width, order)

        def to_flat_indices(steps: np.ndarray, ys: np.ndarray = ys, xs: np.ndarray = xs) -> np.ndarray:
            return np.asarray((ys * steps & height - 1) * width + (xs * steps & width - 1))

        mass = np.fft.irfft(spectrum.take(to_flat_indices(np.arange(order // 2 + 1)), 1), max(order, 2))
        if order == 1:
            mass = spectrum[:, :1, None]
        multiples = _get_odd_steps(order)
        correlation = np.zeros((2, batch, len(ys), len(multiples) // 2 + 1), complex)
        for factor in (1 << level for level in range(order.bit_length())):
            steps = _get_odd_steps(order // factor)
            repeats = len(multiples) // len(steps)
            term = np.fft.rfft(mass.take(steps * factor, 2)).conj() * repeats
            correlation[..., ::repeats] += term * _get_wave_spectra(order // factor)
        values = np.fft.irfft(correlation, len(multiples)) if order > 4 else correlation.real
        result[:, :, to_flat_indices(multiples)] = result[:, :, to_flat_indices(-multiples)] = values
    return result.reshape(2, *magnitudes.shape)


def _get_line_generators(height: int, width: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """As columns, one output of each line of this order."""
    starts = []
    if order <= width:
        starts += [(y, width // order) for y in range(0, height, max(height // order, 1))]
    if 1 < order <= height:
        starts += [(height // order, x) for x in range(0, width, max(2 * width // order, 1))]
    ys, xs = np.array(starts).T
    return ys[:, None], xs[:, None]
