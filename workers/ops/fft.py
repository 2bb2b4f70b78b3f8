"""FFT2D and RFFT2D."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from workers.dtypes import F32
from workers.error_bounds import Precision, Tile
from workers.kernels.fourier import compute_absolute_wave_sums, compute_wave_sums
from workers.ops.attributes import LOCAL_BOUND, Attribute
from workers.ops.context import NodeContext
from workers.ops.dot_products import get_dot_product_precision
from workers.ops.magnitudes import compute_magnitudes, get_min_magnitude
from workers.ops.shape_rules import check_batches_match, describe_shape_mismatch
from workers.ops.table import Operand, Shape, error_if, op, require
from workers.ops.type_signatures import make_type_signature
from workers.tiling import TILE_ELEMENTS, Index, iter_tile_indices
from workers.values import widen_value

INVERSE = Attribute("inverse", bool, False)


def _is_real(context: NodeContext) -> bool:
    return context.op == "RFFT2D"


@error_if("kernel_not_power_of_two")
def check_sides_are_powers_of_two(context: NodeContext) -> str | None:
    if any(size < 1 or size.bit_count() != 1 for size in context.input.shape[1:]):
        return f"input is {context.input}, but height and width must be powers of two"
    return None


@error_if("fft_input_shape_mismatch", any_rank=True)
def check_input_shapes_match(context: NodeContext) -> str | None:
    real, imaginary = context.inputs
    if real.shape != imaginary.shape:
        return f"input_real is {real}, but input_imag is {imaginary}"
    return None


def infer_fft_shapes(context: NodeContext) -> list[Shape]:
    batch, height, width = context.input.shape
    shape = (batch, height, width // 2 + 1 if _is_real(context) else width)
    return [shape, shape]


@error_if("fft_output_shape_mismatch")
def check_output_shapes(context: NodeContext) -> str | None:
    return describe_shape_mismatch(context, f"input {context.input}")


@require("kernel_larger_than_level")
def check_kernel_within_level(context: NodeContext) -> str | None:
    if max(context.input.shape[1:]) > (limit := context.level.max_kernel):
        return f"input is {context.input}, but level {context.level.name} allows sides of {limit}"
    return None


def _iter_batches(context: NodeContext) -> Iterator[Index]:
    batch, height, width = context.input.shape
    return iter_tile_indices((batch,), max(TILE_ELEMENTS // 2 // (height * width), 1))


def _transform_images(context: NodeContext, *parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Transforms the real and imaginary inputs separately, so that a NaN affects only the sums with it."""
    real = compute_wave_sums(widen_value(parts[0]), half=_is_real(context))
    if _is_real(context):
        return real.cos, 0 - real.sin
    imaginary = compute_wave_sums(widen_value(parts[1]), half=False)
    if context.get_attribute(INVERSE):
        return real.cos - imaginary.sin, imaginary.cos + real.sin
    return real.cos + imaginary.sin, imaginary.cos - real.sin


def _compute_bounds(context: NodeContext, magnitudes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    real = compute_absolute_wave_sums(magnitudes[0], _is_real(context), get_min_magnitude(context))
    if _is_real(context):
        return real
    imaginary = compute_absolute_wave_sums(magnitudes[1], False, get_min_magnitude(context))
    return real.cos + imaginary.sin, imaginary.cos + real.sin


def iter_fft_tiles(context: NodeContext, *parts: np.ndarray) -> Iterator[Tile]:
    is_local = context.get_attribute(LOCAL_BOUND)
    if not is_local:
        extremes = np.array([(part.min(), part.max()) for part in parts], np.float64)
        magnitudes = np.full((1, *context.input.shape[1:]), compute_magnitudes(context, extremes).max())
        bounds = _compute_bounds(context, [magnitudes] * len(parts))
    for batch in _iter_batches(context):
        images = [widen_value(part[batch]) for part in parts]
        if is_local:
            bounds = _compute_bounds(context, [compute_magnitudes(context, image) for image in images])
        for output, reference in enumerate(_transform_images(context, *images)):
            yield Tile(output, batch, reference, bounds[output])


def get_fft_precision(context: NodeContext, *parts: np.ndarray) -> Precision:
    _, height, width = context.input.shape
    return get_dot_product_precision(context, len(parts) * height * width)


declare_transform = partial(
    op,
    outputs=(Operand("output_real", "t", 3), Operand("output_imag", "t", 3)),
    types=[make_type_signature(F32, "EXT-FFT")],
    infer_shapes=infer_fft_shapes,
    precision=get_fft_precision,
    tiles=iter_fft_tiles,
    since=(0, 60),
)
REAL = Operand("input_real", "t", 3)
RULES = (check_sides_are_powers_of_two, check_batches_match, check_output_shapes, check_kernel_within_level)


@declare_transform(
    "FFT2D",
    inputs=(REAL, Operand("input_imag", "t", 3)),
    attributes=(INVERSE, LOCAL_BOUND),
    checks=(check_input_shapes_match, *RULES),
)
@declare_transform("RFFT2D", inputs=(REAL,), attributes=(LOCAL_BOUND,), checks=RULES)
def compute_fft(context: NodeContext, *parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    real, imaginary = np.empty((2, *context.output.shape))
    for batch in _iter_batches(context):
        real[batch], imaginary[batch] = _transform_images(context, *(part[batch] for part in parts))
    return real, imaginary
