"""Cases of RESIZE. A sweep can choose `mode`, `scale`, `offset` and `border`."""

from workers.builder.single_node import SingleNodeGraph, create_input, create_shape_constant
from workers.generation.cases.common import (
    draw_input_shape,
    get_parameter,
    replace_item,
    require,
    set_parameter,
    set_parameter_item,
)
from workers.generation.registry import CaseRequest, case_generator, error_case_generator
from workers.ops.context import get_level_limits
from workers.ops.resize import MAX_NUMERATOR, MAX_RATIO, MAX_SIDE


def _draw_scale(request: CaseRequest, size: int) -> tuple[int, int]:
    """Mostly simple ratios. A large input stays about its size."""
    numerator = request.random.draw_choice((1, 2, 3, 4, 8, request.random.draw_integer(1, 256)))
    maximum = 4 if size < 32 else 2 if size < MAX_SIDE // 4 else 1
    return numerator, request.random.draw_integer(-(-numerator // maximum), 3 * numerator)


def _draw_border(request: CaseRequest, size: int, numerator: int, denominator: int, offset: int) -> int:
    """A border that makes the output size an integer."""
    extent = (size - 1) * numerator - offset
    highest = numerator - 1 - (extent + numerator - 1) % denominator
    return highest - denominator * (extent + highest >= denominator and request.random.draw_boolean(0.25))


@case_generator("RESIZE")
def generate_resize_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, out = request.types["t"], request.types["out"]
    _, *sizes, _ = shape = draw_input_shape(request, 4, 4)
    scale = request.get_attribute("scale", (*_draw_scale(request, sizes[0]), *_draw_scale(request, sizes[1])))
    axes = list(zip(sizes, scale[::2], scale[1::2], strict=True))
    offset = request.get_attribute(
        "offset", tuple(request.random.draw_integer(-n, min(size, 2) * n - 1) for size, n, _ in axes)
    )
    border = request.get_attribute(
        "border", tuple(_draw_border(request, *axis, index) for axis, index in zip(axes, offset, strict=True))
    )
    is_bilinear = request.random.draw_boolean() if dtype.kind == "float" else out is not dtype
    inputs = [create_input(dtype, shape), *map(create_shape_constant, (scale, offset, border))]
    return request.create_case(
        inputs, mode=request.get_attribute("mode", "BILINEAR" if is_bilinear else "NEAREST")
    )


def _set_height(
    case: SingleNodeGraph,
    size: int = 1,
    numerator: int = 1,
    denominator: int = 1,
    offset: int = 0,
    border: int = 0,
) -> None:
    set_parameter(case, "scale", (numerator, denominator, *get_parameter(case, "scale")[2:]))
    set_parameter_item(case, "offset", 0, offset)
    set_parameter_item(case, "border", 0, border)
    case.change(0, shape=replace_item(case[0].type.shape, 1, size))
    if denominator:
        case.infer_outputs(case.outputs[0].dtype)
    else:
        case.change_output(shape=replace_item(case.outputs[0].shape, 1, 1))


def _register_height_violation(rule: str, **height: int) -> None:
    error_case_generator(rule, "RESIZE")(lambda case: _set_height(case, **height))


_register_height_violation("max_dim_exceeded", size=MAX_SIDE + 1, denominator=3)
_register_height_violation("scale_smaller_equal_zero", denominator=0)
_register_height_violation("scale_n_larger_max", numerator=MAX_NUMERATOR + 1, denominator=MAX_NUMERATOR)
_register_height_violation("scale_d_larger_max", denominator=MAX_RATIO)
_register_height_violation("offset_smaller_min", offset=-2)
_register_height_violation("offset_larger_equal_max", size=MAX_RATIO + 1, offset=MAX_RATIO)
_register_height_violation("border_smaller_min", size=MAX_RATIO + 2, border=-MAX_RATIO - 1)
_register_height_violation("border_larger_equal_max", border=1)
_register_height_violation("resize_output_shape_non_integer", size=2, denominator=2)


@error_case_generator("scale_larger_than_level", "RESIZE")
def violate_scale_larger_than_level(case: SingleNodeGraph) -> None:
    _set_height(case, numerator=get_level_limits("8K", case.version).max_scale + 1)


@error_case_generator("wrong_resize_mode", "RESIZE")
def violate_wrong_resize_mode(case: SingleNodeGraph) -> None:
    require(case[0].type.dtype.kind != "float", "types that have one mode")
    case.attrs["mode"] = "NEAREST" if case.attrs["mode"] == "BILINEAR" else "BILINEAR"
