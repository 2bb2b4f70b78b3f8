"""Cases of the operators that take indices. A sweep can choose `rows` (W) and `row_count`."""

import numpy as np

from workers.builder.single_node import SingleNodeGraph, create_constant, create_input
from workers.dtypes import I32
from workers.generation.cases.common import add_scale_operands, draw_input_shape, grow_input, require
from workers.generation.registry import CaseRequest, case_generator, error_case_generator

ROW_GATHERS = ("ROW_GATHER", "ROW_GATHER_BLOCK_SCALED")


@case_generator("GATHER", *ROW_GATHERS)
def generate_gather_case(request: CaseRequest) -> SingleNodeGraph:
    batch, length, _ = shape = draw_input_shape(request, 3, 3)
    count = (
        request.get_attribute("row_count", request.random.draw_integer(1, min(length, 4)))
        if request.op in ROW_GATHERS
        else 1
    )
    require(1 <= count <= length, f"a row_count from 1 to {length}")
    rows = request.get_attribute(
        "rows", request.random.draw_integer(max(length // count // 2, 1), length // count + 2)
    )
    inputs = [
        create_input(request.types["t"], shape),
        create_input(request.types["index"], (batch, rows), (0, length - count)),
    ]
    if request.op in ROW_GATHERS:
        inputs.append(create_constant(I32, [count]))
    return add_scale_operands(request, request.create_case(inputs))


@case_generator("SCATTER")
def generate_scatter_case(request: CaseRequest) -> SingleNodeGraph:
    dtype, index = request.types["t"], request.types["index"]
    batch, length, channels = shape = draw_input_shape(request, 3, 3)
    rows = request.get_attribute("rows", request.random.draw_integer(max(length // 2, 1), length))
    require(1 <= rows <= length, f"from 1 to {length} rows")
    indices = create_input(index, (batch, rows))
    shuffled = np.argsort(request.random.draw_uniform(0, 1, (batch, length)), kind="stable")
    indices.value = shuffled[:, :rows].astype(index.storage)
    inputs = [create_input(dtype, shape), indices, create_input(dtype, (batch, rows, channels))]
    return request.create_case(inputs)


@error_case_generator("indices_batch_mismatch", "GATHER", "SCATTER", *ROW_GATHERS)
def violate_indices_batch_mismatch(case: SingleNodeGraph) -> None:
    grow_input(case, "indices", 0)


@error_case_generator("indexed_rows_shape_mismatch", "SCATTER")
def violate_indexed_rows_shape_mismatch(case: SingleNodeGraph) -> None:
    grow_input(case, "input", 1)


@error_case_generator("row_count_smaller_one", *ROW_GATHERS)
def violate_row_count_smaller_one(case: SingleNodeGraph) -> None:
    case["row_count"] = create_constant(I32, [0])
