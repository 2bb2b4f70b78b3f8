"""AVG_POOL2D, MAX_POOL2D and their ADAPTIVE forms, which take kernel, stride and pad as operands."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workers import dtypes as t
from workers.error_bounds import Precision, Tile
from workers.errors import Unpredictable
from workers.kernels.copying import make_contiguous
from workers.kernels.ordering import from_sort_keys, to_sort_keys
from workers.kernels.pooling import (
    Region,
    Windows,
    are_partial_sums_in_range,
    iter_regions,
    reduce_windows,
    use_small_ufunc_buffers,
)
from workers.ops.attributes import ACC_TYPE, KERNEL, NAN_MODE, PAD, STRIDE, Attribute
from workers.ops.context import NodeContext
from workers.ops.convolution_rules import check_stride_within_level, describe_level_excess
from workers.ops.dot_products import get_dot_product_precision
from workers.ops.magnitudes import stack_values_and_magnitudes
from workers.ops.shape_rules import check_batches_match, check_channels_match
from workers.ops.shared_rules import (
    check_input_zero_point,
    check_output_zero_point,
    check_pad_not_negative,
    check_stride_positive,
    describe_value_below,
)
from workers.ops.table import Kernel, Operand, Shape, TypeSignature, error_if, op, require
from workers.ops.tiles import assemble_tiles
from workers.ops.type_signatures import FLOATS, FP8, make_type_signature, make_type_signatures
from workers.tiling import TILE_ELEMENTS, Index
from workers.values import widen_value

WINDOW = (KERNEL, STRIDE, PAD)


def _iter_axes(context: NodeContext) -> Iterator[tuple[int, int, int, int, int]]:
    """For height, then width: kernel, stride, pad before, pad after and input size."""
    kernel, stride, pad = map(context.get_list, WINDOW)
    return zip(kernel, stride, pad[::2], pad[1::2], context.input.shape[1:3], strict=True)


def _describe_window(context: NodeContext) -> str:
    window = ", ".join(f"{attribute.name} {list(context.get_list(attribute))}" for attribute in WINDOW)
    return f"{context.input} with {window}"


def infer_pooled_shape(context: NodeContext) -> list[Shape]:
    sizes = (
        (size + before + after - kernel) // stride + 1
        for kernel, stride, before, after, size in _iter_axes(context)
    )
    return [(context.input.shape[0], *sizes, context.input.shape[3])]


@error_if("kernel_smaller_one", any_rank=True)
def check_kernel_positive(context: NodeContext) -> str | None:
    return describe_value_below("kernel", context.get_list(KERNEL), 1)


@error_if("pad_larger_equal_kernel")
def check_pad_below_kernel(context: NodeContext) -> str | None:
    if any(max(before, after) >= kernel for kernel, _, before, after, _ in _iter_axes(context)):
        return f"each pad must be less than the kernel, but it pools {_describe_window(context)}"
    return None


@error_if("pooling_output_shape_non_integer", needs=(check_stride_positive,))
def check_stride_divides_input(context: NodeContext) -> str | None:
    if any(
        (size + before + after - kernel) % stride
        for kernel, stride, before, after, size in _iter_axes(context)
    ):
        return f"the strides leave a remainder in {_describe_window(context)}"
    return None


@error_if("pooling_output_shape_mismatch", needs=(check_stride_divides_input,))
def check_output_sizes(context: NodeContext) -> str | None:
    sizes = list(infer_pooled_shape(context)[0][1:3])
    if sizes != list(context.output.shape[1:3]):
        return f"output is {context.output}, but {_describe_window(context)} gives height and width {sizes}"
    return None


@require("kernel_larger_than_level")
def check_kernel_within_level(context: NodeContext) -> str | None:
    """Pads are smaller than the kernel, so this is their limit too."""
    return describe_level_excess(context, "kernel", list(context.get_list(KERNEL)), context.level.max_kernel)


WINDOW_RULES = (
    check_kernel_positive,
    check_stride_positive,
    check_pad_not_negative,
    check_pad_below_kernel,
    check_batches_match,
    check_channels_match,
    check_stride_divides_input,
    check_output_sizes,
)


def declare_pooling(
    name: str,
    inputs: tuple[Operand, ...],
    types: list[TypeSignature],
    attribute: Attribute[Any],
    **declaration: Any,
) -> Callable[[Kernel], Kernel]:
    """Registers both forms of the operator."""
    declaration["outputs"] = (Operand("output", "t", 4),)
    declaration["checks"] = (*declaration["checks"], check_kernel_within_level, check_stride_within_level)
    declaration["infer_shapes"] = infer_pooled_shape
    window = [Operand(each.name, t.SHAPE, 1, (each.length or 0,), parameter=True) for each in WINDOW]
    adaptive_signatures = [replace(each, since=(1, 1)) for each in types]

    def register(kernel: Kernel) -> Kernel:
        op(name, inputs=inputs, types=types, attributes=(*WINDOW, attribute), **declaration)(kernel)
        return op(
            f"{name}_ADAPTIVE",
            inputs=(*inputs, *window),
            types=adaptive_signatures,
            attributes=(attribute,),
            since=(1, 1),
            **declaration,
        )(kernel)

    return register


def _iter_regions(context: NodeContext, x: np.ndarray, itemsize: int) -> Iterator[Region]:
    """Regions exceed the cache size, because each costs dozens of numpy calls."""
    windows = (
        Windows(kernel, stride, before, size, count)
        for (kernel, stride, before, _, size), count in zip(
            _iter_axes(context), context.output.shape[1:3], strict=True
        )
    )
    return iter_regions(x, next(windows), next(windows), TILE_ELEMENTS * 64 // itemsize)


INPUT = Operand("input", "t", 4)


@declare_pooling(
    "MAX_POOL2D",
    (INPUT,),
    [*make_type_signatures(t.I8, *FLOATS, *FP8), make_type_signature(t.I16, "EXT-INT16")],
    NAN_MODE,
    checks=WINDOW_RULES,
)
def compute_max_pool(context: NodeContext, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    dtype, nan_is_high = context.input.dtype, context.get_attribute(NAN_MODE) != "IGNORE"

    def compute_maxima(region: Region) -> np.ndarray:
        keys = reduce_windows(region, np.maximum, lambda values: to_sort_keys(values, dtype, nan_is_high))
        return from_sort_keys(keys, dtype, nan_is_high)

    return assemble_tiles(
        context.output.shape,
        ((region.slices, compute_maxima(region)) for region in _iter_regions(context, x, 2 * x.itemsize)),
        x.dtype,
    )


@use_small_ufunc_buffers()
def _divide_by_count(
    region: Region, sums: np.ndarray, divide: Callable[[np.ndarray, Any], object]
) -> np.ndarray:
    """`divide` divides sums in place by the number of inputs in each window."""
    for (ys, heights), (xs, widths) in itertools.product(
        region.rows.iter_input_counts(), region.columns.iter_input_counts()
    ):
        counts = np.multiply.outer(heights, widths)
        divide(sums[..., ys, xs, :], counts.reshape(np.size(heights), -1, 1) if counts.ndim else counts)
    return sums


def _compute_float_means(region: Region, load: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return _divide_by_count(region, reduce_windows(region, np.add, load), operator.itruediv)


def _iter_integer_means(
    context: NodeContext, regions: Iterator[Region]
) -> Iterator[tuple[Index, np.ndarray]]:
    dtype, input_zp, output_zp = (
        context.input.dtype,
        context.read_number("input_zp"),
        context.read_number("output_zp"),
    )

    def divide(sums: np.ndarray, counts: Any) -> None:
        """`reciprocal_scale`, then `apply_scale_32`, with input_zp folded into the rounding term."""
        bits = np.frexp(counts - 1)[1].astype(np.int64)
        multiplier = ((2**30 + 1) << bits) // counts
        scaled = sums.astype(np.int64)
        scaled *= multiplier
        scaled += (1 << (29 + bits)) - input_zp * counts * multiplier
        scaled >>= 30 + bits
        sums[...] = scaled

    for region in regions:
        count = region.rows.count_inputs(1) * region.columns.count_inputs(1)
        peak = count * (abs(input_zp) - dtype.min)
        if peak > t.I32.max and not are_partial_sums_in_range(region, input_zp, -(2**31), 2**31 - 1):
            raise Unpredictable("sum_overflow", f"a running sum of {context.op} does not fit int32")
        wide = np.promote_types(np.min_scalar_type(int(count * dtype.min)), f"i{2 * dtype.storage.itemsize}")
        means = _divide_by_count(
            region, reduce_windows(region, np.add, operator.methodcaller("astype", wide)), divide
        )
        means += output_zp
        means.clip(wide.type(dtype.min), wide.type(dtype.max), out=means)
        yield region.slices, means.astype(dtype.storage)


def iter_average_tiles(context: NodeContext, x: np.ndarray, *_: np.ndarray) -> Iterator[Tile]:
    for region in _iter_regions(context, x, 16):
        reference, bound = _compute_float_means(region, partial(stack_values_and_magnitudes, context))
        yield Tile(0, region.slices, make_contiguous(reference), make_contiguous(bound))


def get_average_precision(context: NodeContext, *_: np.ndarray) -> Precision:
    return get_dot_product_precision(context, math.prod(context.get_list(KERNEL)))


@declare_pooling(
    "AVG_POOL2D",
    (INPUT, *(Operand(name, "t", 1, (1,), parameter=True) for name in ("input_zp", "output_zp"))),
    [
        make_type_signature(t.I8, acc=t.I32),
        make_type_signature(t.I16, "EXT-INT16", acc=t.I32),
        *make_type_signatures(*FLOATS, acc=t.F32),
        *make_type_signatures(t.F16, *FP8, acc=t.F16),
    ],
    ACC_TYPE,
    checks=(*WINDOW_RULES, check_input_zero_point, check_output_zero_point),
    precision=get_average_precision,
    tiles=iter_average_tiles,
)
def compute_avg_pool(context: NodeContext, x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    if context.input.dtype.is_float:
        return assemble_tiles(
            context.output.shape,
            (
                (region.slices, _compute_float_means(region, widen_value))
                for region in _iter_regions(context, x, 8)
            ),
            float,
        )
    return assemble_tiles(
        context.output.shape, _iter_integer_means(context, _iter_regions(context, x, 4 * x.itemsize)), x.dtype
    )
