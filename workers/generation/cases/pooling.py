"""Cases of the pooling operators. A sweep can also choose `input_zp` and `output_zp`."""

import itertools

from workers.builder.single_node import SingleNodeGraph, create_constant, create_input, create_shape_constant
from workers.dtypes import I8, I32
from workers.generation.cases.common import (
    POOLS,
    draw_nan_mode,
    get_parameter,
    grow_input,
    replace_item,
    require,
    set_parameter,
    set_parameter_item,
)
from workers.generation.cases.convolution import compute_extents
from workers.generation.cases.dot_products import set_illegal_zero_point
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator
from workers.ops.context import get_level_limits

AVERAGES = ("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE")


def _draw_padding(request: CaseRequest, size: int, kernel: int, stride: int) -> tuple[int, int] | None:
    maximum = min(kernel - 1, size + stride)
    start = request.random.draw_integer(0, maximum)
    for before in itertools.chain(range(start, kernel), range(start)):
        after = max(kernel - size - before, (kernel - size - before) % stride)
        if after < kernel:
            return before, after + stride * request.random.draw_integer(
                0, min((kernel - 1 - after) // stride, maximum)
            )
    return None


def _draw_window(request: CaseRequest, sizes: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """Draws the parameters that the request leaves open until the window fits."""
    for _ in range(32):
        kernel = request.get_attribute(
            "kernel", tuple(request.random.draw_choice((1, 2, 2, 3, 3, 4, 5, 9)) for _ in sizes)
        )
        stride = request.get_attribute(
            "stride", tuple(request.random.draw_choice((1, 1, 2, 2, 3, 7)) for _ in sizes)
        )
        pairs = [_draw_padding(request, *axis) or () for axis in zip(sizes, kernel, stride, strict=True)]
        window = {
            "kernel": kernel,
            "stride": stride,
            "pad": request.get_attribute("pad", (*pairs[0], *pairs[1])),
        }
        if len(window["pad"]) == 4 and all(
            extent >= 0 and extent % step == 0 and max(window["pad"][2 * axis : 2 * axis + 2]) < kernel[axis]
            for axis, (extent, step) in enumerate(
                zip(compute_extents(sizes, kernel, window["pad"], (1, 1)), stride, strict=True)
            )
        ):
            return window
    raise InfeasibleCase(f"no such windows fit a height and width of {list(sizes)}")


@case_generator(*POOLS)
def generate_pool_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, (batch, height, width, channels) = request.types["t"], request.draw_shape(4, 4, max_size=9)
    window = _draw_window(request, (height, width))
    case = request.create_case([create_input(dtype, (batch, height, width, channels))])
    if request.op in AVERAGES:
        case.attrs["acc_type"] = request.types["acc"]
        zero_point_values = [
            request.get_attribute(name, request.random.draw_integer(-128, 127) if dtype is I8 else 0)
            for name in ("input_zp", "output_zp")
        ]
        require(
            all(dtype.min <= zero_point <= dtype.max for zero_point in zero_point_values),
            f"zero points that fit {dtype}",
        )
        case.inputs += [create_constant(dtype, [zero_point]) for zero_point in zero_point_values]
        if not dtype.is_float:
            limit = I32.max // (min(window["kernel"][0], height) * min(window["kernel"][1], width))
            case[0].value_range = (
                max(zero_point_values[0] - limit, dtype.min),
                min(zero_point_values[0] + limit, dtype.max),
            )
    else:
        case.attrs["nan_mode"] = draw_nan_mode(request)
    if request.op.endswith("ADAPTIVE"):
        case.inputs += map(create_shape_constant, window.values())
    else:
        case.attrs |= window
    return case


def _set_horizontal_window(
    case: SingleNodeGraph, kernel: int = 1, stride: int = 1, pad: int = 0, extra_width: int = 0
) -> None:
    """Sets the width's parameters, and matching input and output widths."""
    set_parameter_item(case, "kernel", 1, kernel)
    set_parameter_item(case, "stride", 1, stride)
    set_parameter(case, "pad", (*get_parameter(case, "pad")[:2], pad, 0))
    grow_input(case, 0, 2, max(kernel - pad, 1) + extra_width - case[0].type.shape[2])
    case.change_output(shape=replace_item(case.outputs[0].shape, 2, max(pad + 2 - kernel, 1)))


@error_case_generator("kernel_smaller_one", *POOLS)
def violate_kernel_smaller_one(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, kernel=0)


@error_case_generator("stride_smaller_one", *POOLS)
def violate_stride_smaller_one(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, stride=0)


@error_case_generator("pad_smaller_zero", *POOLS)
def violate_pad_smaller_zero(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, pad=-1)


@error_case_generator("pad_larger_equal_kernel", *POOLS)
def violate_pad_larger_equal_kernel(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, kernel=2, pad=2)


@error_case_generator("pooling_output_shape_non_integer", *POOLS)
def violate_pooling_output_shape_non_integer(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, stride=2, extra_width=1)


@error_case_generator("kernel_larger_than_level", *POOLS)
def violate_kernel_larger_than_level(case: SingleNodeGraph) -> None:
    limit = get_level_limits("8K", case.version).max_kernel
    _set_horizontal_window(case, kernel=limit + 1, pad=limit)


@error_case_generator("stride_larger_than_level", *POOLS)
def violate_stride_larger_than_level(case: SingleNodeGraph) -> None:
    _set_horizontal_window(case, stride=get_level_limits("8K", case.version).max_stride + 1)


@error_case_generator("input_zero_point_not_zero", *AVERAGES)
def violate_input_zero_point_not_zero(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "input_zp")


@error_case_generator("output_zero_point_not_zero", *AVERAGES)
def violate_output_zero_point_not_zero(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "output_zp")
