"""Cases of FFT2D and RFFT2D."""

from workers.builder.single_node import SingleNodeGraph, create_input
from workers.generation.cases.common import grow_input, replace_item
from workers.generation.registry import CaseRequest, case_generator, error_case_generator
from workers.ops.context import get_level_limits

FFTS = ("FFT2D", "RFFT2D")


@case_generator(*FFTS)
def generate_fft_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, (batch, height, width) = request.types["t"], request.draw_shape(3, 3, max_size=5)
    if request.shape is None:
        height, width = 1 << height - 1, 1 << width - 1
    attrs = {
        "local_bound": request.get_attribute(
            "local_bound", request.version >= (0, 80, 1) and request.random.draw_boolean()
        )
    }
    if request.op == "FFT2D":
        attrs["inverse"] = request.get_attribute("inverse", request.random.draw_boolean())
    inputs = [create_input(dtype, (batch, height, width)) for _ in range(2 if request.op == "FFT2D" else 1)]
    return request.create_case(inputs, **attrs)


def _set_height(case: SingleNodeGraph, height: int) -> None:
    for index, operand in enumerate(case.inputs):
        case.change(index, shape=replace_item(operand.type.shape, 1, height))
    case.infer_outputs()


@error_case_generator("kernel_not_power_of_two", *FFTS)
def violate_kernel_not_power_of_two(case: SingleNodeGraph) -> None:
    _set_height(case, 3 * case[0].type.shape[1])


@error_case_generator("kernel_larger_than_level", *FFTS)
def violate_kernel_larger_than_level(case: SingleNodeGraph) -> None:
    _set_height(case, 2 * get_level_limits("8K", case.version).max_kernel)


@error_case_generator("fft_input_shape_mismatch", "FFT2D")
def violate_fft_input_shape_mismatch(case: SingleNodeGraph) -> None:
    grow_input(case, 1, 1, case[1].type.shape[1])
