"""Cases of the convolutions and FULLY_CONNECTED.

Beside the attributes, a sweep can choose `kernel`, `filters` (for DEPTHWISE_CONV2D, a channel), `input_zp`,
`weight_zp` and `broadcast_bias`.
"""

import math
from collections.abc import Sequence
from typing import Any

from workers.builder.single_node import SingleNodeGraph, create_input, create_shape_constant
from workers.dtypes import BLOCK_SIZE
from workers.generation.cases.common import get_parameter, set_parameter_item
from workers.generation.cases.dot_products import (
    create_factors,
    draw_input_shape,
    get_weight_index,
    resize_operand,
    set_illegal_zero_point,
)
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator
from workers.ops.context import get_level_limits

WITH_ATTRIBUTES = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
SLIDING = (*WITH_ATTRIBUTES, "CONV2D_BLOCK_SCALED")
SPATIAL = (*SLIDING, "TRANSPOSE_CONV2D")
WITH_ZERO_POINTS = (*WITH_ATTRIBUTES, "TRANSPOSE_CONV2D", "FULLY_CONNECTED")
CONVOLUTIONS = (*SPATIAL, "FULLY_CONNECTED")


def _get_vector(
    request: CaseRequest, name: str, drawn: Sequence[int], minimum: int | None = 1
) -> tuple[int, ...]:
    values = request.get_attribute(name, tuple(drawn))
    if not isinstance(values, tuple) or len(values) != len(drawn):
        raise InfeasibleCase(f"{request.op} takes {len(drawn)} values for {name}")
    if minimum is not None and min(values) < minimum:
        raise InfeasibleCase(f"{name} must be at least {minimum}")
    return values


def _draw_vector(request: CaseRequest, count: int, choices: Sequence[int]) -> list[int]:
    return [request.random.draw_choice(choices) for _ in range(count)]


def compute_extents(
    sizes: Sequence[int], kernel: Sequence[int], pad: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    """The distance from the first kernel position to the last, along each axis."""
    return [
        size - 1 + pad[2 * axis] + pad[2 * axis + 1] - (kernel[axis] - 1) * dilation[axis]
        for axis, size in enumerate(sizes)
    ]


def _create_case(
    request: CaseRequest, shape: tuple[int, ...], kernel: Sequence[int], attrs: dict[str, Any]
) -> SingleNodeGraph:
    channels = filters = request.get_attribute("filters", request.random.draw_integer(1, 6))
    weight_shape, length = (filters, *kernel, shape[-1]), math.prod(kernel) * shape[-1]
    if request.op == "DEPTHWISE_CONV2D":
        weight_shape, length, channels = (*kernel, shape[-1], filters), math.prod(kernel), shape[-1] * filters
    if min(filters, *shape) < 1:
        raise InfeasibleCase("the output would be empty")
    operands, zero_points = create_factors(request, (shape, weight_shape), length, ("input_zp", "weight_zp"))
    broadcasts = request.get_attribute(
        "broadcast_bias", request.random.draw_boolean(0.2)
    ) and request.version >= (0, 80)
    inputs = [*operands, create_input(request.types["out"], [1 if broadcasts else channels]), *zero_points]
    if request.op == "CONV2D_BLOCK_SCALED":
        inputs += map(create_shape_constant, attrs.values())
        attrs = {"block_size": BLOCK_SIZE}
    else:
        attrs["acc_type"] = request.types["acc"]
        if kernel:
            attrs["local_bound"] = request.get_attribute(
                "local_bound", request.random.draw_boolean() and request.version >= (0, 80, 1)
            )
    return request.create_case(inputs, **attrs)


@case_generator(*SLIDING)
def generate_convolution_case(request: CaseRequest) -> SingleNodeGraph:
    axes = 3 if request.op == "CONV3D" else 2
    shape = draw_input_shape(request, axes + 2, axes + 2)
    sizes = shape[1:-1]
    pad = list(_get_vector(request, "pad", _draw_vector(request, 2 * axes, (0, 0, 1, 2)), minimum=0))
    dilation = _get_vector(request, "dilation", _draw_vector(request, axes, (1, 1, 2, 3)))
    max_kernel = [
        extent // step + 1
        for extent, step in zip(compute_extents(sizes, [1] * axes, pad, dilation), dilation, strict=True)
    ]
    kernel = _get_vector(
        request, "kernel", [request.random.draw_integer(1, min(taps, 3)) for taps in max_kernel]
    )
    extents = compute_extents(sizes, kernel, pad, dilation)
    strides = _draw_vector(request, axes, (1, 1, 2, 3))
    if "pad" in request.attrs:
        strides = [math.gcd(step, extent) for step, extent in zip(strides, extents, strict=True)]
    stride = _get_vector(request, "stride", strides)
    for axis, step in enumerate(stride):
        extra_padding = -extents[axis] if extents[axis] < 0 else -extents[axis] % step
        if extra_padding and "pad" in request.attrs:
            raise InfeasibleCase(f"kernel, pad and stride give no whole output size along axis {axis + 1}")
        pad[2 * axis + 1] += extra_padding
    return _create_case(request, shape, kernel, {"pad": tuple(pad), "stride": stride, "dilation": dilation})


@case_generator("TRANSPOSE_CONV2D")
def generate_transpose_conv2d_case(request: CaseRequest) -> SingleNodeGraph:
    shape = draw_input_shape(request, 4, 4)
    kernel = _get_vector(request, "kernel", _draw_vector(request, 2, (1, 2, 3, 4)))
    stride = _get_vector(request, "stride", _draw_vector(request, 2, (1, 1, 2, 3)))
    drawn = [request.random.draw_integer(-((kernel[index // 2] - 1) // 2), 2) for index in range(4)]
    pad = _get_vector(request, "out_pad", drawn, minimum=None)
    if any(amount <= -kernel[index // 2] for index, amount in enumerate(pad)):
        raise InfeasibleCase("out_pad must crop less than the kernel")
    case = _create_case(request, shape, kernel, {"out_pad": pad, "stride": stride})
    if request.version < (1, 0):
        case.infer_outputs(request.get_output_dtype())
        case.attrs["output_shape"] = case.outputs[0].shape
    return case


@case_generator("FULLY_CONNECTED")
def generate_fully_connected_case(request: CaseRequest) -> SingleNodeGraph:
    return _create_case(request, draw_input_shape(request, 2, 2), (), {})


def _get_padding_name(case: SingleNodeGraph) -> str:
    return "out_pad" if case.op == "TRANSPOSE_CONV2D" else "pad"


def _get_kernel(case: SingleNodeGraph) -> tuple[int, ...]:
    shape = case[get_weight_index(case)].type.shape
    return shape[:2] if case.op == "DEPTHWISE_CONV2D" else shape[1:-1]


def _get_extents(case: SingleNodeGraph) -> list[int]:
    return compute_extents(
        case[0].type.shape[1:-1],
        _get_kernel(case),
        get_parameter(case, "pad"),
        get_parameter(case, "dilation"),
    )


def _refit_shapes(case: SingleNodeGraph) -> None:
    """Adjusts input and output along the first spatial axis, so that no other rule is violated."""
    if case.op != "TRANSPOSE_CONV2D":
        extent, stride = _get_extents(case)[0], get_parameter(case, "stride")[0]
        resize_operand(case, 0, 1, delta=-extent if extent < 0 else -extent % stride)
    case.infer_outputs(case.outputs[0].dtype)
    if case.outputs[0].shape[1] < 1:
        raise InfeasibleCase("the output would be empty")
    if "output_shape" in case.attrs:
        case.attrs["output_shape"] = case.outputs[0].shape


def _get_level_limit(case: SingleNodeGraph) -> int:
    level = get_level_limits("8K", case.version)
    if level.name == "none":
        raise InfeasibleCase("this version has no levels")
    return max(level.max_kernel, level.max_stride)


@error_case_generator("input_zero_point_not_zero", *WITH_ZERO_POINTS)
def violate_input_zero_point_not_zero(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "input_zp")


@error_case_generator("weight_zero_point_not_zero", *WITH_ZERO_POINTS)
def violate_weight_zero_point_not_zero(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "weight_zp")


@error_case_generator("pad_smaller_zero", *SLIDING)
def violate_pad_smaller_zero(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "pad", 0, -1)
    _refit_shapes(case)


@error_case_generator("pad_larger_equal_kernel", "TRANSPOSE_CONV2D")
def violate_pad_larger_equal_kernel(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "out_pad", 0, -_get_kernel(case)[0])
    _refit_shapes(case)


@error_case_generator("stride_smaller_one", *SPATIAL)
def violate_stride_smaller_one(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "stride", 0, 0)


@error_case_generator("dilation_smaller_one", *SLIDING)
def violate_dilation_smaller_one(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "dilation", 0, 0)
    _refit_shapes(case)


@error_case_generator("conv_output_shape_non_integer", *SLIDING)
def violate_conv_output_shape_non_integer(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "stride", 0, 2)
    _refit_shapes(case)
    resize_operand(case, 0, 1)


@error_case_generator("conv_output_shape_mismatch", *SPATIAL)
def violate_conv_output_shape_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 0, 1, delta=get_parameter(case, "stride")[0])


@error_case_generator("output_shape_attribute_mismatch", "TRANSPOSE_CONV2D")
def violate_output_shape_attribute_mismatch(case: SingleNodeGraph) -> None:
    batch, height, *others = case.outputs[0].shape
    case.attrs["output_shape"] = (batch, height + 1, *others)


@error_case_generator("batch_mismatch", *CONVOLUTIONS)
def violate_batch_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 0, 0)


@error_case_generator("channel_mismatch", *CONVOLUTIONS)
def violate_channel_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 0, -1, delta=BLOCK_SIZE)


@error_case_generator("conv_bias_shape_mismatch", *CONVOLUTIONS)
def violate_conv_bias_shape_mismatch(case: SingleNodeGraph) -> None:
    case.change("bias", shape=[case.outputs[0].shape[-1] + 1])


@error_case_generator("kernel_larger_than_level", *SPATIAL)
def violate_kernel_larger_than_level(case: SingleNodeGraph) -> None:
    if case.op == "TRANSPOSE_CONV2D":
        resize_operand(case, "weight", 1, delta=_get_level_limit(case) + 1 - _get_kernel(case)[0])
    else:
        set_parameter_item(case, "dilation", 0, _get_level_limit(case) // _get_kernel(case)[0] + 1)
    _refit_shapes(case)


@error_case_generator("pad_larger_than_level", *SPATIAL)
def violate_pad_larger_than_level(case: SingleNodeGraph) -> None:
    set_parameter_item(case, _get_padding_name(case), 0, _get_level_limit(case) + 1)
    _refit_shapes(case)


@error_case_generator("stride_larger_than_level", *SPATIAL)
def violate_stride_larger_than_level(case: SingleNodeGraph) -> None:
    set_parameter_item(case, "stride", 0, _get_level_limit(case) + 1)
    _refit_shapes(case)
