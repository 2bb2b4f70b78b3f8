"""The ERROR_IF rules and LEVEL_CHECKs of the convolutions and FULLY_CONNECTED."""

from workers.ops.attributes import DILATION, OUT_PAD, PAD, STRIDE, Attribute
from workers.ops.context import NodeContext
from workers.ops.shared_rules import check_pad_not_negative, check_stride_positive, describe_value_below
from workers.ops.table import Shape, error_if, require

OUTPUT_SHAPE = Attribute("output_shape", tuple[int, ...], length=4)  # of TRANSPOSE_CONV2D before 1.0


def get_weight_shape(context: NodeContext) -> tuple[int, ...]:
    """In CONV2D's layout: output channels, kernel, input channels."""
    shape = context.get_operand_type("weight" if context.has_operand("weight") else "weight_data").shape
    return (shape[2] * shape[3], *shape[:3]) if context.op == "DEPTHWISE_CONV2D" else shape


def get_kernel_shape(context: NodeContext) -> tuple[int, ...]:
    return get_weight_shape(context)[1:-1]


def _compute_window_offsets(context: NodeContext) -> list[int]:
    """For each spatial axis, the offset of the last window in the padded input."""
    pad, dilation = context.get_list(PAD), context.get_list(DILATION)
    return [
        size - 1 + pad[2 * axis] + pad[2 * axis + 1] - (taps - 1) * dilation[axis]
        for axis, (size, taps) in enumerate(
            zip(context.input.shape[1:-1], get_kernel_shape(context), strict=True)
        )
    ]


def _compute_output_sizes(context: NodeContext) -> tuple[int, ...]:
    stride = context.get_list(STRIDE)
    if context.op != "TRANSPOSE_CONV2D":
        return tuple(
            offset // step + 1 for offset, step in zip(_compute_window_offsets(context), stride, strict=True)
        )
    pad = context.get_attribute(OUT_PAD)
    return tuple(
        (size - 1) * stride[axis] + pad[2 * axis] + pad[2 * axis + 1] + taps
        for axis, (size, taps) in enumerate(
            zip(context.input.shape[1:-1], get_kernel_shape(context), strict=True)
        )
    )


def infer_convolution_shape(context: NodeContext) -> list[Shape]:
    sizes = () if context.op == "FULLY_CONNECTED" else _compute_output_sizes(context)
    return [(context.input.shape[0], *sizes, get_weight_shape(context)[0])]


@error_if("dilation_smaller_one", any_rank=True)
def check_dilation_positive(context: NodeContext) -> str | None:
    return describe_value_below("dilation", context.get_list(DILATION), 1)


@error_if("pad_larger_equal_kernel")
def check_pad_below_kernel(context: NodeContext) -> str | None:
    pad, kernel = context.get_attribute(OUT_PAD), get_kernel_shape(context)
    if any(amount <= -kernel[position // 2] for position, amount in enumerate(pad)):
        return f"out_pad is {list(pad)}, but must crop less than the kernel, {list(kernel)}"
    return None


@error_if(
    "conv_output_shape_non_integer",
    needs=[check_pad_not_negative, check_stride_positive, check_dilation_positive],
)
def check_stride_divides_input(context: NodeContext) -> str | None:
    for axis, (offset, step) in enumerate(
        zip(_compute_window_offsets(context), context.get_list(STRIDE), strict=True), 1
    ):
        if offset % step:
            return f"stride {step} does not divide {offset}, the offset of the last window on axis {axis}"
    return None


@error_if("conv_output_shape_mismatch", needs=[check_stride_positive])
def check_output_sizes(context: NodeContext) -> str | None:
    if context.output.shape[1:-1] != (expected := _compute_output_sizes(context)):
        return f"output is {context.output}, but input {context.input} gives the sizes {list(expected)}"
    return None


@error_if("output_shape_attribute_mismatch", arm=["ConvOutputShapeMismatch"], before=(1, 0))
def check_output_shape_attribute(context: NodeContext) -> str | None:
    stated = context.get_attribute(OUTPUT_SHAPE, context.output.shape)
    if tuple(stated) != context.output.shape:
        return f"output is {context.output}, but output_shape is {list(stated)}"
    return None


@error_if("batch_mismatch")
def check_batches_match(context: NodeContext) -> str | None:
    if context.output.shape[0] != context.input.shape[0]:
        return (
            f"output is {context.output}, but input {context.input} has a batch of {context.input.shape[0]}"
        )
    return None


@error_if("channel_mismatch")
def check_channels_match(context: NodeContext) -> str | None:
    output_channels, *_, input_channels = get_weight_shape(context)
    if (context.input.shape[-1], context.output.shape[-1]) != (input_channels, output_channels):
        return (
            f"weight has {input_channels} input and {output_channels} output channels, "
            f"but input is {context.input} and output is {context.output}"
        )
    return None


@error_if("conv_bias_shape_mismatch")
def check_bias_shape(context: NodeContext) -> str | None:
    bias, channels = context.get_operand_type("bias"), get_weight_shape(context)[0]
    allowed = {channels, 1} if context.version >= (0, 80) else {channels}
    if bias.shape[0] not in allowed:
        return f"bias is {bias}, but must have {' or '.join(map(str, sorted(allowed)))} values"
    return None


@require("kernel_larger_than_level")
def check_kernel_within_level(context: NodeContext) -> str | None:
    kernel = get_kernel_shape(context)
    dilation = (1, 1) if context.op == "TRANSPOSE_CONV2D" else context.get_list(DILATION)
    spans = [taps * step for taps, step in zip(kernel, dilation, strict=True)]
    return describe_level_excess(context, "the dilated kernel", spans, context.level.max_kernel)


@require("pad_larger_than_level")
def check_pad_within_level(context: NodeContext) -> str | None:
    pad = OUT_PAD if context.op == "TRANSPOSE_CONV2D" else PAD
    return describe_level_excess(context, pad.name, list(context.get_list(pad)), context.level.max_kernel)


@require("stride_larger_than_level")
def check_stride_within_level(context: NodeContext) -> str | None:
    return describe_level_excess(context, "stride", list(context.get_list(STRIDE)), context.level.max_stride)


def describe_level_excess(
    context: NodeContext, description: str, values: list[int], maximum: int
) -> str | None:
    return (
        f"{description} is {values}, but level {context.level.name} allows {maximum}"
        if max(values) > maximum
        else None
    )


CHANNEL_RULES = (check_batches_match, check_channels_match, check_bias_shape)
WINDOW_RULES = (
    check_pad_not_negative,
    check_stride_positive,
    check_dilation_positive,
    check_stride_divides_input,
    check_output_sizes,
)
TRANSPOSED_WINDOW_RULES = (
    check_pad_below_kernel,
    check_stride_positive,
    check_output_sizes,
    check_output_shape_attribute,
)
LEVEL_CHECKS = (check_kernel_within_level, check_pad_within_level, check_stride_within_level)
