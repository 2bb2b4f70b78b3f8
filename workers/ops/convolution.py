"""The convolutions, and FULLY_CONNECTED."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from workers.dtypes import SHAPE
from workers.kernels.axis import Axis
from workers.kernels.convolution import Convolution
from workers.kernels.factor import Factor
from workers.kernels.matrix_product import MatrixProduct
from workers.ops import convolution_rules as rules
from workers.ops import dot_product_types as types
from workers.ops.attributes import ACC_TYPE, DILATION, LOCAL_BOUND, OUT_PAD, PAD, SCALE_BLOCK_SIZE, STRIDE
from workers.ops.block_rules import SEPARATE_SCALE_RULES
from workers.ops.context import NodeContext
from workers.ops.dot_products import DotProductOperands, create_factor, declare_dot_product
from workers.ops.shared_rules import (
    check_block_scaled_dimensions,
    check_input_zero_point,
    check_weight_zero_point,
)
from workers.ops.table import Operand, Shape
from workers.values import Scaled, Value

ZERO_POINT_RULES = (check_input_zero_point, check_weight_zero_point)
SHARED_RULES = (*ZERO_POINT_RULES, *rules.CHANNEL_RULES)
WINDOW_2D = (PAD, STRIDE, DILATION)
WINDOW_3D = (
    replace(PAD, default=(0,) * 6, length=6),
    *(replace(attribute, default=(1, 1, 1), length=3) for attribute in (STRIDE, DILATION)),
)


def _declare_inputs(rank: int) -> tuple[Operand, ...]:
    return (
        Operand("input", "in", rank),
        Operand("weight", "weight", rank),
        Operand("bias", "out", 1),
        Operand("input_zp", "in_zp", 1, shape=(1,), parameter=True),
        Operand("weight_zp", "weight_zp", 1, shape=(1,), parameter=True),
    )


def _declare_outputs(rank: int) -> tuple[Operand, ...]:
    return (Operand("output", "out", rank),)


@lru_cache(maxsize=256)
def _create_convolution(
    op: str, input_shape: Shape, weight_shape: Shape, output_shape: Shape, *window: Shape
) -> Convolution:
    """`weight_shape` is in CONV2D's layout. `window` is the padding, the stride and any dilation."""
    create_axis: Callable[..., Axis] = Axis.from_transposed if op == "TRANSPOSE_CONV2D" else Axis.from_forward
    sizes = (input_shape[1:-1], output_shape[1:-1], weight_shape[1:-1])
    axes = tuple(map(create_axis, *sizes, window[0][::2], *window[1:], strict=True))
    groups = input_shape[-1] if op == "DEPTHWISE_CONV2D" else 1
    return Convolution(input_shape[0], axes, groups, input_shape[-1] // groups, weight_shape[0] // groups)


def _get_convolution(context: NodeContext) -> Convolution:
    attributes = (OUT_PAD, STRIDE) if context.op == "TRANSPOSE_CONV2D" else WINDOW_2D
    shapes = context.input.shape, rules.get_weight_shape(context), context.output.shape
    return _create_convolution(context.op, *shapes, *map(context.get_list, attributes))


def _arrange_single_group(context: NodeContext, x: Factor, w: Factor, bias: np.ndarray) -> DotProductOperands:
    return DotProductOperands(
        _get_convolution(context),
        x.apply_view(lambda array: array[..., None, :]),
        w.apply_view(lambda array: array[None]),
        Factor(bias),
    )


def arrange_convolution(
    context: NodeContext,
    x: Value,
    weight: Value,
    bias: np.ndarray,
    input_zp: np.ndarray,
    weight_zp: np.ndarray,
) -> DotProductOperands:
    return _arrange_single_group(context, create_factor(x, input_zp), create_factor(weight, weight_zp), bias)


for _name, _rank, _window, _window_rules in (
    ("CONV2D", 4, WINDOW_2D, rules.WINDOW_RULES),
    ("CONV3D", 5, WINDOW_3D, rules.WINDOW_RULES),
    ("TRANSPOSE_CONV2D", 4, (OUT_PAD, STRIDE), rules.TRANSPOSED_WINDOW_RULES),
):
    declare_dot_product(
        _name,
        inputs=_declare_inputs(_rank),
        outputs=_declare_outputs(_rank),
        types=types.iter_convolution_signatures,
        attributes=(*_window, LOCAL_BOUND, ACC_TYPE),
        infer_shapes=rules.infer_convolution_shape,
        checks=(*SHARED_RULES, *_window_rules, check_block_scaled_dimensions, *rules.LEVEL_CHECKS),
    )(arrange_convolution)


@declare_dot_product(
    "DEPTHWISE_CONV2D",
    inputs=_declare_inputs(4),
    outputs=_declare_outputs(4),
    types=types.iter_depthwise_signatures,
    attributes=(*WINDOW_2D, LOCAL_BOUND, ACC_TYPE),
    infer_shapes=rules.infer_convolution_shape,
    checks=(*SHARED_RULES, *rules.WINDOW_RULES, *rules.LEVEL_CHECKS),
)
def arrange_depthwise_conv2d(
    context: NodeContext,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    input_zp: np.ndarray,
    weight_zp: np.ndarray,
) -> DotProductOperands:
    by_group = weight.transpose(2, 3, 0, 1)[..., None]
    return DotProductOperands(
        _get_convolution(context),
        create_factor(x[..., None], input_zp),
        create_factor(by_group, weight_zp),
        Factor(bias),
    )


@declare_dot_product(
    "CONV2D_BLOCK_SCALED",
    factors=(0, 2),
    inputs=(
        Operand("input_data", "in", 4),
        Operand("input_scale", "scale", 4),
        Operand("weight_data", "weight", 4),
        Operand("weight_scale", "scale", 4),
        Operand("bias", "out", 1),
        Operand("pad", SHAPE, 1, shape=(4,), parameter=True),
        Operand("stride", SHAPE, 1, shape=(2,), parameter=True),
        Operand("dilation", SHAPE, 1, shape=(2,), parameter=True),
    ),
    outputs=_declare_outputs(4),
    types=types.iter_block_scaled_convolution_signatures,
    attributes=(SCALE_BLOCK_SIZE,),
    infer_shapes=rules.infer_convolution_shape,
    checks=(*rules.CHANNEL_RULES, *rules.WINDOW_RULES, *SEPARATE_SCALE_RULES, *rules.LEVEL_CHECKS),
    since=(1, 1),
)
def arrange_conv2d_block_scaled(context: NodeContext, *operands: np.ndarray) -> DotProductOperands:
    x, x_scales, weight, weight_scales, bias, *_ = operands
    return _arrange_single_group(
        context, Factor(Scaled(x, x_scales)), Factor(Scaled(weight, weight_scales)), bias
    )


@declare_dot_product(
    "FULLY_CONNECTED",
    inputs=_declare_inputs(2),
    outputs=_declare_outputs(2),
    types=types.iter_fully_connected_signatures,
    attributes=(ACC_TYPE,),
    infer_shapes=rules.infer_convolution_shape,
    checks=(*ZERO_POINT_RULES, *rules.CHANNEL_RULES),
    before=(1, 0),
)
def arrange_fully_connected(
    context: NodeContext,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    input_zp: np.ndarray,
    weight_zp: np.ndarray,
) -> DotProductOperands:
    contraction = MatrixProduct(context.output.shape, length=x.shape[-1])
    return DotProductOperands(
        contraction, create_factor(x, input_zp), create_factor(weight, weight_zp), Factor(bias)
    )
