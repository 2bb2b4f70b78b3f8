"""Error cases for the rules that every operator has: operand lists, types, ranks and level limits."""

from collections.abc import Iterator, Sequence

import numpy as np

from workers.builder.single_node import SingleNodeGraph, create_input
from workers.dtypes import BOOL, F16, F32, I4, I8, I16, I32, I48, SHAPE, DType
from workers.generation.registry import InfeasibleCase, error_case_generator, get_type_bindings
from workers.graph import TensorType
from workers.ops import OPERATORS
from workers.ops.context import get_level_limits
from workers.ops.signature import expand_operands
from workers.ops.table import Operand

# Plain types first, so that a case needs no extension by chance.
SUBSTITUTES = (I32, I8, I16, BOOL, F32, F16, I48, I4)


def get_input_declarations(case: SingleNodeGraph) -> Sequence[Operand]:
    operands = OPERATORS[case.op].inputs
    return expand_operands(operands, len(case.inputs)) if operands else []


def get_output_declarations(case: SingleNodeGraph) -> Sequence[Operand]:
    return expand_operands(OPERATORS[case.op].outputs, len(case.outputs))


def select_illegal_dtype(allowed: set[DType | None]) -> DType:
    others = [dtype for dtype in SUBSTITUTES if dtype not in allowed]
    if None in allowed or not others:
        raise InfeasibleCase("every type is allowed")
    return others[0]


@error_case_generator("wrong_input_list")
def violate_wrong_input_list(case: SingleNodeGraph) -> None:
    operands = OPERATORS[case.op].inputs
    if not any(operand.variadic for operand in operands):
        case.inputs += [create_input(I32, [1])] * max(len(operands) + 1 - len(case.inputs), 1)
    elif len(operands) > 1:
        case.inputs.clear()
    else:
        raise InfeasibleCase("any number of inputs is allowed")


@error_case_generator("wrong_output_list")
def violate_wrong_output_list(case: SingleNodeGraph) -> None:
    operands = OPERATORS[case.op].outputs
    if any(operand.variadic for operand in operands):
        raise InfeasibleCase("any number of outputs is allowed")
    case.outputs += (case.outputs[-1:] or [TensorType(I32, (1,))]) * (len(operands) + 1 - len(case.outputs))


@error_case_generator("wrong_input_type")
def violate_wrong_input_type(case: SingleNodeGraph) -> None:
    operands = get_input_declarations(case)
    if not operands:
        raise InfeasibleCase("there is no input")
    first = next((operand for operand in operands if isinstance(operand.type, str)), operands[0])
    dtype = select_illegal_dtype(
        {first.get_dtype(types) for types in get_type_bindings(case.op, case.version)}
    )
    for index, operand in enumerate(operands):
        if operand.type == first.type:
            case.change(index, dtype)
            case[index].value_range = (0, 0) if operand.parameter else None


@error_case_generator("wrong_output_type")
def violate_wrong_output_type(case: SingleNodeGraph) -> None:
    if not case.outputs:
        raise InfeasibleCase("there is no output")
    inputs = list(zip(get_input_declarations(case), case.inputs, strict=False))
    output, rows = get_output_declarations(case)[0], get_type_bindings(case.op, case.version)
    matching = [
        row for row in rows if all(o.get_dtype(row) in (input.type.dtype, None) for o, input in inputs)
    ]
    try:
        dtype = select_illegal_dtype({output.get_dtype(row) for row in rows})
    except InfeasibleCase:  # each type goes with some input
        dtype = select_illegal_dtype({output.get_dtype(row) for row in matching})
    case.change_output(dtype)
    if not inputs:  # a constant, whose value needs the same type
        case.change(0, dtype)


@error_case_generator("wrong_accumulator_type")
def violate_wrong_accumulator_type(case: SingleNodeGraph) -> None:
    if "acc_type" not in case.attrs:
        raise InfeasibleCase("there is no accumulator")
    case.attrs["acc_type"] = select_illegal_dtype(
        {types.get("acc") for types in get_type_bindings(case.op, case.version)}
    )


def iter_tensor_inputs(case: SingleNodeGraph) -> Iterator[tuple[int, Operand]]:
    """Files give a shape value a length and no rank, so it cannot have a wrong one."""
    for index, operand in enumerate(get_input_declarations(case)):
        if case[index].type.dtype is not SHAPE:
            yield index, operand


@error_case_generator("wrong_rank")
def violate_wrong_rank(case: SingleNodeGraph) -> None:
    """One axis too many, on all the inputs and outputs that are declared like the first."""
    first = next((operand for _, operand in iter_tensor_inputs(case)), None)
    if first is None:
        raise InfeasibleCase("there is no input tensor")
    highest = first.rank if isinstance(first.rank, int) else first.rank[1]
    rank = 1 + (get_level_limits("8K", case.version).max_rank if highest is None else highest)
    for index, operand in iter_tensor_inputs(case):
        if operand.rank == first.rank:
            shape = case[index].type.shape
            case.change(index, shape=(1,) * (rank - len(shape)) + shape)
    for index, operand in enumerate(get_output_declarations(case)):
        dtype, shape = case.outputs[index]
        if operand.rank == first.rank and dtype is not SHAPE:
            case.change_output(shape=(1,) * (rank - len(shape)) + shape, index=index)


@error_case_generator("wrong_operand_shape")
def violate_wrong_operand_shape(case: SingleNodeGraph) -> None:
    for index, operand in enumerate(get_input_declarations(case)):
        if operand.shape:
            value, shape = case.get_value(index), (operand.shape[0] + 1, *operand.shape[1:])
            case.change(index, shape=shape)
            if isinstance(value, np.ndarray):  # a zero point stays a legal one
                case[index].value = np.resize(value, shape)
            return
    raise InfeasibleCase("no operand has a fixed shape")


def resize_elementwise(case: SingleNodeGraph, shape: tuple[int, ...]) -> None:
    if not OPERATORS[case.op].elementwise:
        raise InfeasibleCase("the shapes depend on each other")
    for index, operand in iter_tensor_inputs(case):
        if not operand.parameter:
            case.change(index, shape=shape)
    case.change_output(shape=shape)


@error_case_generator("dimension_smaller_one")
def violate_dimension_smaller_one(case: SingleNodeGraph) -> None:
    resize_elementwise(case, (2, 0))


@error_case_generator("tensor_larger_than_level")
def violate_tensor_larger_than_level(case: SingleNodeGraph) -> None:
    resize_elementwise(case, (2**17, 2**16))


@error_case_generator("list_longer_than_level", "CONCAT", "CONCAT_SHAPE")
def violate_list_longer_than_level(case: SingleNodeGraph) -> None:
    count = get_level_limits("8K", case.version).max_tensor_list + 1
    first, axis = case.inputs[0], case.attrs.get("axis", 0)
    if count > 1024:
        raise InfeasibleCase("this version puts no limit on lists")
    case.inputs = [first] * count
    case.change_output(shape=[size * count if i == axis else size for i, size in enumerate(first.type.shape)])
