"""Cases of REDUCE_*, ARGMAX and ARGMIN."""

import math

from workers.builder.single_node import SingleNodeGraph, create_input
from workers.generation.cases.common import (
    REDUCTIONS,
    draw_axis,
    draw_nan_mode,
    grow_outputs,
    require,
)
from workers.generation.registry import CaseRequest, case_generator, error_case_generator


def _draw_value_range(request: CaseRequest, length: int) -> tuple[float, float] | None:
    dtype = request.types["t"]
    if request.op == "REDUCE_SUM" and not dtype.is_float:
        return -(dtype.max // length), dtype.max // length
    if request.op == "REDUCE_PRODUCT":  # no partial product overflows or underflows, in any order
        limit = min(2 ** (10 / length), 2)
        return (1 / limit, limit) if request.random.draw_boolean() else (-limit, -1 / limit)
    return None


@case_generator(*REDUCTIONS, "ARGMAX", "ARGMIN")
def generate_reduction_case(request: CaseRequest) -> SingleNodeGraph:
    shape = request.draw_shape(1)
    axis = draw_axis(request, shape)
    operand, attrs = (
        create_input(request.types["t"], shape, _draw_value_range(request, shape[axis])),
        {"axis": axis},
    )
    if request.op in ("REDUCE_ALL", "REDUCE_ANY"):  # about half of the lines are true
        is_identity = request.random.draw_uniform(0, 1, shape) < math.pow(0.5, 1 / shape[axis])
        operand.value = is_identity if request.op == "REDUCE_ALL" else ~is_identity
    modes = {"nan_mode": draw_nan_mode(request)} if request.op.endswith(("MAX", "MIN")) else {}
    return request.create_case([operand], **attrs, **modes)


@error_case_generator("shape_of_axis_not_one", *REDUCTIONS)
def violate_shape_of_axis_not_one(case: SingleNodeGraph) -> None:
    grow_outputs(case, case.attrs["axis"])


@error_case_generator("reduced_shape_mismatch", *REDUCTIONS)
def violate_reduced_shape_mismatch(case: SingleNodeGraph) -> None:
    require(case[0].type.rank > 1, "another axis")
    grow_outputs(case, case.attrs["axis"] - 1)


@error_case_generator("rank_larger_four", *REDUCTIONS, "ARGMAX")
def violate_rank_larger_four(case: SingleNodeGraph) -> None:
    ones = (1,) * (5 - case[0].type.rank)
    case.change(0, shape=case[0].type.shape + ones)
    case.change_output(shape=case.outputs[0].shape + ones)
