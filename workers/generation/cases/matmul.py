"""Cases of the matrix products. A sweep can choose `columns`, `A_zp`, `B_zp` and B's `batch` axes."""

from workers.builder.single_node import SingleNodeGraph
from workers.dtypes import BLOCK_SIZE
from workers.generation.cases.dot_products import (
    create_factors,
    draw_input_shape,
    get_weight_index,
    resize_operand,
    set_illegal_zero_point,
)
from workers.generation.registry import CaseRequest, InfeasibleCase, case_generator, error_case_generator

MATMULS = ("MATMUL", "MATMUL_T", "MATMUL_T_BLOCK_SCALED")


@case_generator(*MATMULS)
def generate_matmul_case(request: CaseRequest) -> SingleNodeGraph:
    broadcasts, has_scales = request.version >= (1, 1), "scale" in request.types
    any_rank = broadcasts and not has_scales
    *batch, rows, length = draw_input_shape(request, *((2, 4) if any_rank else (3, 3)))
    columns = request.get_attribute("columns", request.random.draw_integer(1, 7))
    drawn = [1 if broadcasts and request.random.draw_boolean(0.3) else size for size in batch]
    if any_rank and request.shape is None:
        drawn = [
            request.random.draw_integer(1, 3) if size == 1 else other
            for size, other in zip(batch, drawn, strict=True)
        ]
        drawn = drawn[request.random.draw_choice((0, 0, 1)) :]
    b_batch = request.get_attribute("batch", tuple(drawn))

    rank = max(len(batch), len(b_batch))
    pairs = list(zip([1] * (rank - len(batch)) + batch, (1,) * (rank - len(b_batch)) + b_batch, strict=True))
    is_compatible = all(a == b or (broadcasts and b == 1) or (any_rank and a == 1) for a, b in pairs)
    if not is_compatible or not (any_rank or len(b_batch) == 1) or min((columns, *b_batch)) < 1:
        raise InfeasibleCase(f"a batch of {batch} does not go with {list(b_batch)} and {columns} columns")

    b_shape = (*b_batch, length, columns) if request.op == "MATMUL" else (*b_batch, columns, length)
    operands, zero_points = create_factors(
        request, ((*batch, rows, length), b_shape), length, ("A_zp", "B_zp")
    )
    return request.create_case(operands + zero_points, **({"block_size": BLOCK_SIZE} if has_scales else {}))


@error_case_generator("input_zero_point_not_zero", "MATMUL", "MATMUL_T")
def violate_input_zero_point_not_zero(case: SingleNodeGraph) -> None:
    set_illegal_zero_point(case, "A_zp")


@error_case_generator("matmul_rank_not_three", "MATMUL")
def violate_matmul_rank_not_three(case: SingleNodeGraph) -> None:
    for operand in "AB":
        case.change(operand, shape=(1, *case[operand].type.shape))
    case.change_output(shape=(1, *case.outputs[0].shape))


@error_case_generator("matmul_input_shape_mismatch", *MATMULS)
def violate_matmul_input_shape_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 0, -1, delta=BLOCK_SIZE)


@error_case_generator("matmul_batch_shape_mismatch", *MATMULS)
def violate_matmul_batch_shape_mismatch(case: SingleNodeGraph) -> None:
    a, b = case[0].type, case[get_weight_index(case)].type
    if min(a.rank, b.rank) < 3 or a.shape[-3] == 1:
        raise InfeasibleCase("the batch would broadcast")
    resize_operand(case, get_weight_index(case), -3, delta=a.shape[-3])


@error_case_generator("matmul_output_shape_mismatch", *MATMULS)
def violate_matmul_output_shape_mismatch(case: SingleNodeGraph) -> None:
    resize_operand(case, 0, -2)
