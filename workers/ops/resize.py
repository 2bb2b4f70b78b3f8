"""RESIZE."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workers import dtypes as t
from workers.error_bounds import MaxRelative, Precision, Tile
from workers.kernels.copying import map_components
from workers.kernels.factor import Factor
from workers.kernels.ordering import get_max_finite_magnitude
from workers.kernels.resize import Samples, compute_samples, iter_bilinear_tiles, resize_nearest
from workers.ops.attributes import Attribute
from workers.ops.block_casts import get_layout_precision
from workers.ops.context import NodeContext
from workers.ops.shape_rules import check_batches_match, check_channels_match
from workers.ops.shared_rules import check_block_scaled_dimensions
from workers.ops.table import Operand, Shape, error_if, op, require
from workers.ops.tiles import assemble_tiles, iter_result_tiles
from workers.ops.type_signatures import FLOATS, FP8, SCALED, make_type_signature
from workers.values import Scaled, Value

MODE = Attribute("mode", str, choices=("NEAREST", "BILINEAR"))
MAX_SIDE = 16383
MAX_NUMERATOR = 1 << 11
MAX_RATIO = 16


class Axis(NamedTuple):
    name: str
    numerator: int
    denominator: int
    offset: int
    border: int
    input_size: int

    @property
    def extent(self) -> int:
        """From the first sample to the last, in units of 1 / numerator."""
        return (self.input_size - 1) * self.numerator - self.offset + self.border

    @property
    def output_size(self) -> int:
        return self.extent // self.denominator + 1

    def __str__(self) -> str:
        scale = f"{self.numerator}/{self.denominator}"
        return f"{self.name} has scale {scale}, offset {self.offset} and border {self.border}"


def _get_axes(context: NodeContext) -> list[Axis]:
    scale, offset, border = (context.read_numbers(name) for name in ("scale", "offset", "border"))
    sizes = context.input.shape[1:3]
    return list(map(Axis, ("height", "width"), scale[::2], scale[1::2], offset, border, sizes, strict=False))


def infer_resized_shape(context: NodeContext) -> list[Shape]:
    return [
        (context.input.shape[0], *(axis.output_size for axis in _get_axes(context)), context.input.shape[3])
    ]


def _describe_first_axis(violating: Iterator[Axis], expected: str) -> str | None:
    return next((f"{axis}, but {expected}" for axis in violating), None)


@error_if("wrong_resize_mode", any_rank=True, arm=("WrongInputType", "WrongOutputType"))
def check_mode(context: NodeContext) -> str | None:
    source, target, mode = context.input.dtype, context.output.dtype, context.get_attribute(MODE)
    modes = ["NEAREST", "BILINEAR"]
    if source.kind != "float":
        modes = ["NEAREST" if source is target else "BILINEAR"]
    if mode not in modes:
        return f"mode is {mode}, but {source} to {target} takes {' or '.join(modes)}"
    return None


@error_if("max_dim_exceeded")
def check_side_lengths(context: NodeContext) -> str | None:
    if max(*context.input.shape[1:3], *context.output.shape[1:3]) > MAX_SIDE:
        return (
            f"{context.input} is resized to {context.output}, but height and width must not exceed {MAX_SIDE}"
        )
    return None


@error_if("scale_smaller_equal_zero")
def check_scale_positive(context: NodeContext) -> str | None:
    return _describe_first_axis(
        (a for a in _get_axes(context) if min(a.numerator, a.denominator) <= 0), "its terms must be positive"
    )


@error_if("scale_n_larger_max")
def check_max_numerator(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if a.numerator > MAX_NUMERATOR)
    return _describe_first_axis(violating, f"the numerator may not exceed {MAX_NUMERATOR}")


@error_if("scale_d_larger_max")
def check_max_denominator(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if 0 < MAX_RATIO * a.numerator <= a.denominator)
    return _describe_first_axis(violating, f"the denominator must be below {MAX_RATIO} times the numerator")


@error_if("offset_smaller_min", needs=(check_scale_positive,))
def check_min_offset(context: NodeContext) -> str | None:
    return _describe_first_axis(
        (a for a in _get_axes(context) if a.offset < -a.numerator), "the offset must be at least -numerator"
    )


@error_if("offset_larger_equal_max", needs=(check_scale_positive,))
def check_max_offset(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if a.offset >= MAX_RATIO * a.numerator)
    return _describe_first_axis(violating, f"the offset must be below {MAX_RATIO} times the numerator")


@error_if("border_smaller_min", needs=(check_scale_positive,))
def check_min_border(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if a.border < -MAX_RATIO * a.numerator)
    return _describe_first_axis(violating, f"the border must be at least -{MAX_RATIO} times the numerator")


@error_if("border_larger_equal_max", needs=(check_scale_positive,))
def check_max_border(context: NodeContext) -> str | None:
    return _describe_first_axis(
        (a for a in _get_axes(context) if a.border >= a.numerator), "the border must be below the numerator"
    )


@error_if("resize_output_shape_non_integer", needs=(check_scale_positive,))
def check_denominator_divides_extent(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if a.extent % a.denominator)
    return _describe_first_axis(violating, f"that gives no integer output size for input {context.input}")


@error_if("resize_output_shape_mismatch", needs=(check_scale_positive,))
def check_output_sizes(context: NodeContext) -> str | None:
    for axis, size in zip(_get_axes(context), context.output.shape[1:3], strict=True):
        if axis.extent % axis.denominator == 0 and size != axis.output_size:
            return (
                f"output is {context.output}, but {axis}, which gives {axis.output_size} for {context.input}"
            )
    return None


@require("scale_larger_than_level", since=(0, 50))
def check_scale_within_level(context: NodeContext) -> str | None:
    violating = (a for a in _get_axes(context) if a.numerator // a.denominator > context.level.max_scale)
    return _describe_first_axis(
        violating, f"level {context.level.name} allows a scale of {context.level.max_scale}"
    )


def _compute_axis_samples(context: NodeContext) -> list[Samples]:
    return [
        compute_samples(a.input_size, a.output_size, a.numerator, a.denominator, a.offset)
        for a in _get_axes(context)
    ]


def get_resize_precision(context: NodeContext, x: Value, *_: np.ndarray) -> Precision:
    dtype = context.output.dtype
    if (
        isinstance(x, Scaled)
        or not dtype.is_float
        or (context.version >= (1, 1) and context.get_attribute(MODE) == "NEAREST")
    ):
        return get_layout_precision(context)
    if context.version < (1, 0):
        return MaxRelative(get_max_finite_magnitude(x, dtype), 0.006)
    magnitude = Factor(x).max_magnitude
    return MaxRelative(magnitude if math.isfinite(magnitude) else math.inf, 0.006, 20.0)


def iter_resize_tiles(context: NodeContext, x: Value, *parameters: np.ndarray) -> Iterator[Tile]:
    if context.get_attribute(MODE) == "BILINEAR" and not isinstance(x, Scaled):
        rows, columns = _compute_axis_samples(context)
        yield from (Tile(0, *tile) for tile in iter_bilinear_tiles(x, rows, columns, np.float64))
    else:
        yield from iter_result_tiles(0, compute_resize(context, x, *parameters))


@op(
    "RESIZE",
    inputs=(
        Operand("input", "t", 4),
        Operand("scale", t.SHAPE, 1, (4,), parameter=True),
        Operand("offset", t.SHAPE, 1, (2,), parameter=True),
        Operand("border", t.SHAPE, 1, (2,), parameter=True),
    ),
    outputs=(Operand("output", "out", 4),),
    types=[
        *(make_type_signature(t.I8, out=out) for out in (t.I8, t.I32)),
        *(make_type_signature(t.I16, "EXT-INT16", out=out) for out in (t.I16, t.I48)),
        *(make_type_signature(dtype, out=dtype) for dtype in FLOATS),
        *(make_type_signature(dtype, since=(1, 1), out=dtype) for dtype in (*FP8, *SCALED)),
    ],
    attributes=(MODE,),
    infer_shapes=infer_resized_shape,
    checks=(
        check_mode,
        check_side_lengths,
        check_scale_positive,
        check_max_numerator,
        check_max_denominator,
        check_min_offset,
        check_max_offset,
        check_min_border,
        check_max_border,
        check_batches_match,
        check_channels_match,
        check_denominator_divides_extent,
        check_output_sizes,
        check_block_scaled_dimensions,
        check_scale_within_level,
    ),
    precision=get_resize_precision,
    tiles=iter_resize_tiles,
)
def compute_resize(context: NodeContext, x: Value, *_: np.ndarray) -> Value:
    rows, columns = _compute_axis_samples(context)
    if context.get_attribute(MODE) == "NEAREST" or isinstance(x, Scaled):
        return map_components(lambda part: resize_nearest(part, rows, columns), x)
    dtype = context.output.dtype
    wide = np.float64 if dtype.is_float else dtype.storage.type
    return assemble_tiles(context.output.shape, iter_bilinear_tiles(x, rows, columns, wide), wide)
