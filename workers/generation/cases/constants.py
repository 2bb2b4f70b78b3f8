"""Cases of CONST and CONST_SHAPE."""

from workers.builder.single_node import SingleNodeGraph, create_input, create_shape_constant
from workers.dtypes import BLOCK_SIZE
from workers.generation.registry import CaseRequest, case_generator


@case_generator("CONST")
def generate_const_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, shape = request.types["out"], request.draw_shape()
    if (dtype.bits < 8 and dtype.is_float) or dtype.element:
        shape = (*shape, BLOCK_SIZE) if request.shape is None else shape
    value = create_input(dtype, shape)
    return SingleNodeGraph(request.op, [value], [value.type])


@case_generator("CONST_SHAPE")
def generate_const_shape_case(request: CaseRequest) -> SingleNodeGraph:
    value = create_shape_constant(request.draw_shape(1))
    return SingleNodeGraph(request.op, [value], [value.type])
