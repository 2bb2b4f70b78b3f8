"""Makes a node legal again after the shapes of its operands have changed.

An operator without an entry here can still be resized, along the axes that have equal sizes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workers.dtypes import BLOCK_SIZE, get_scale_shape
from workers.ops import OPERATORS
from workers.ops.table import Operand, Shape

type OperandAxis = tuple[int, int]  # the index of an operand, and one of its axes
type Parameters = dict[str, Any]  # attributes, and the values of constant shape operands


@dataclass
class NodeLayout:
    """`fit_node` changes `parameters`, and the `shapes` of the operands that are sources."""

    op: str
    operands: list[Operand]
    original_shapes: list[Shape]
    shapes: list[list[int]]
    is_source: list[bool]  # an input or a constant, which can take any shape
    parameters: Parameters

    def find_operand(self, *names: str) -> int | None:
        return next((index for index, operand in enumerate(self.operands) if operand.name in names), None)

    def set_size(self, index: int, axis: int, size: int) -> None:
        if self.is_source[index]:
            self.shapes[index][axis] = size


def fit_node(layout: NodeLayout) -> None:
    op, shapes, parameters = layout.op, layout.shapes, layout.parameters
    scale_indices = [
        index for index, operand in enumerate(layout.operands) if operand.name.endswith("_scale")
    ]
    for index in [0] if op == "CAST_TO_BLOCK_SCALED" else [index - 1 for index in scale_indices]:
        layout.set_size(index, -1, round_up_to_block(shapes[index][-1]))
    if op == "SCATTER":
        layout.set_size(1, 1, min(shapes[1][1], shapes[0][1]))
        layout.set_size(0, 1, max(shapes[1][1], shapes[0][1]))
    for group in _iter_equal_axes(layout):
        _equalize_axes(layout, group)
    for index in scale_indices:
        for axis, size in enumerate(get_scale_shape(tuple(shapes[index - 1]))):
            layout.set_size(index, axis, size)
    if op == "DEPTHWISE_CONV2D" and layout.original_shapes[2] != (1,):
        layout.set_size(2, 0, shapes[1][2] * shapes[1][3])
    if "shape" in parameters:
        parameters["shape"] = _distribute_size(math.prod(shapes[0]), parameters["shape"])
    elif op == "SLICE" and {"start", "size"} <= parameters.keys():
        _fit_slice(shapes[0], parameters)
    elif op == "RESIZE" and {"scale", "offset", "border"} <= parameters.keys():
        _fit_resize(shapes[0][1:3], parameters)
    elif {"pad", "stride"} <= parameters.keys():
        _fit_windows(layout)


def round_up_to_block(size: int) -> int:
    return size + -size % BLOCK_SIZE


def _iter_equal_axes(layout: NodeLayout) -> Iterator[list[OperandAxis]]:
    op, rank = layout.op, len(layout.shapes[0]) if layout.shapes else 0
    second = layout.find_operand("weight", "weight_data", "B", "B_data", "indices")
    if OPERATORS[op].elementwise or op in ("CONCAT", "FFT2D"):
        indices = [index for index, operand in enumerate(layout.operands) if not operand.parameter]
        for axis in set(range(rank)) - {layout.parameters.get("axis")}:
            yield [(index, axis) for index in indices]
    elif op == "RESCALE" and layout.parameters["per_channel"]:
        yield [(0, -1), (1, 0), (2, 0)]
    elif second is None:
        return
    elif op == "DEPTHWISE_CONV2D":
        yield [(0, 3), (second, 2)]
    elif (bias := layout.find_operand("bias")) is not None:
        yield from ([(0, -1), (second, -1)], [(second, 0), (bias, 0)])
    elif op.startswith("MATMUL"):
        yield [(0, -1), (second, -2 if op == "MATMUL" else -1)]
        yield from ([(0, axis), (second, axis)] for axis in range(-min(rank, len(layout.shapes[second])), -2))
    elif op == "SCATTER":
        yield from ([(0, 0), (1, 0), (2, 0)], [(1, 1), (2, 1)], [(0, 2), (2, 2)])
    else:
        yield [(0, 0), (second, 0)]


def _equalize_axes(layout: NodeLayout, group: list[OperandAxis]) -> None:
    """A computed operand dictates the size. Axes that were broadcast stay 1."""
    original_size = max(layout.original_shapes[index][axis] for index, axis in group)
    group = [(index, axis) for index, axis in group if layout.original_shapes[index][axis] == original_size]
    computed_sizes = [layout.shapes[index][axis] for index, axis in group if not layout.is_source[index]]
    size = max(computed_sizes, default=min(layout.shapes[index][axis] for index, axis in group))
    for index, axis in group:
        layout.set_size(index, axis, size)


def _distribute_size(size: int, original: Shape) -> Shape:
    """A shape of `size` elements with the rank of `original`, and about its proportions."""
    if size == math.prod(original) or not original:
        return original
    factors, divisor = [], 2
    while size > 1:
        if size % divisor:
            divisor = divisor + 1 if divisor * divisor < size else size
        else:
            factors.append(divisor)
            size //= divisor
    shape = [1] * len(original)
    for factor in reversed(factors):
        shape[max(range(len(shape)), key=lambda axis: original[axis] / shape[axis])] *= factor
    return tuple(shape)


def _fit_slice(shape: list[int], parameters: Parameters) -> None:
    starts = tuple(min(start, length - 1) for start, length in zip(parameters["start"], shape, strict=True))
    sizes = zip(parameters["size"], starts, shape, strict=True)
    parameters |= {"start": starts, "size": tuple(min(size, length - start) for size, start, length in sizes)}


def _fit_resize(sizes: list[int], parameters: Parameters) -> None:
    """Moves the border, so that the output size is a positive integer."""
    borders = []
    for axis, (size, offset) in enumerate(zip(sizes, parameters["offset"], strict=True)):
        numerator, denominator = parameters["scale"][2 * axis : 2 * axis + 2]
        extent = (size - 1) * numerator - offset + parameters["border"][axis]
        borders.append(parameters["border"][axis] - (extent % denominator if extent > 0 else extent))
    parameters["border"] = tuple(borders)


def _fit_windows(layout: NodeLayout) -> None:
    """The last window must end exactly at the end of the padded input."""
    parameters, sizes = layout.parameters, layout.shapes[0][1:-1]
    weight, first_axis = layout.find_operand("weight", "weight_data"), int(layout.op != "DEPTHWISE_CONV2D")
    kernel = list(parameters.get("kernel", ()) if weight is None else layout.shapes[weight][first_axis:])
    if not kernel:
        return
    pad, stride = list(parameters["pad"]), list(parameters["stride"])
    for axis, size in enumerate(sizes):
        before, after = pad[2 * axis : 2 * axis + 2]
        dilation = parameters["dilation"][axis] if "dilation" in parameters else 1
        if weight is None or layout.is_source[weight]:
            kernel[axis] = min(kernel[axis], (size + before + after - 1) // dilation + 1)
        if weight is None:  # pooling needs pads below the kernel size
            before, after = min(before, kernel[axis] - 1), min(after, kernel[axis] - 1)
        else:
            layout.set_size(weight, first_axis + axis, kernel[axis])
        offset = size + before + after - (kernel[axis] - 1) * dilation - 1
        excess = offset % stride[axis] if offset >= 0 else offset
        if excess <= after:
            after -= excess
        elif weight is not None or after + stride[axis] - excess < kernel[axis]:
            after += stride[axis] - excess
        else:
            stride[axis] = math.gcd(stride[axis], offset)
        pad[2 * axis : 2 * axis + 2] = before, after
    parameters |= {"pad": tuple(pad), "stride": tuple(stride)}
    if weight is None:
        parameters["kernel"] = tuple(kernel)
