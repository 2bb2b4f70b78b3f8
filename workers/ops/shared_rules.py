"""ERROR_IF rules that several families of operators have in common."""

from collections.abc import Iterable, Sequence

from workers.dtypes import BLOCK_SIZE, I8, get_scale_shape
from workers.graph import TensorType
from workers.ops.attributes import PAD, STRIDE
from workers.ops.context import NodeContext
from workers.ops.table import error_if


def describe_illegal_zero_point(context: NodeContext, operand: str, tensor: str) -> str | None:
    """Only INT8 takes a zero point. `tensor` names the operand that it belongs to, or is "output"."""
    owner = context.output if tensor == "output" else context.get_operand_type(tensor)
    if owner.dtype is not I8 and (zero_point := context.read_number(operand)) != 0:
        return f"{operand} is {zero_point}, but {tensor} is {owner} and only i8 takes a zero point"
    return None


def describe_value_below(name: str, values: Sequence[int], minimum: int) -> str | None:
    if any(value < minimum for value in values):
        return f"{name} is {list(values)}, but each must be at least {minimum}"
    return None


@error_if("input_zero_point_not_zero")
def check_input_zero_point(context: NodeContext) -> str | None:
    """The zero point is named after the first operand: input_zp or input1_zp."""
    tensor = next(iter(context.positions))
    return describe_illegal_zero_point(context, f"{tensor}_zp", tensor)


@error_if("weight_zero_point_not_zero")
def check_weight_zero_point(context: NodeContext) -> str | None:
    return describe_illegal_zero_point(context, "weight_zp", "weight")


@error_if("output_zero_point_not_zero")
def check_output_zero_point(context: NodeContext) -> str | None:
    return describe_illegal_zero_point(context, "output_zp", "output")


@error_if("pad_smaller_zero", any_rank=True)
def check_pad_not_negative(context: NodeContext) -> str | None:
    return describe_value_below("pad", context.get_list(PAD), 0)


@error_if("stride_smaller_one", any_rank=True)
def check_stride_positive(context: NodeContext) -> str | None:
    return describe_value_below("stride", context.get_list(STRIDE), 1)


def describe_partial_block(name: str, type: TensorType) -> str | None:
    if type.rank == 0 or type.shape[-1] % BLOCK_SIZE:
        return f"{name} is {type}, but its last dimension must be a multiple of {BLOCK_SIZE}"
    return None


def describe_scale_mismatch(name: str, values: TensorType, scales: TensorType) -> str | None:
    if scales.shape != (expected := get_scale_shape(values.shape)):
        return f"{name} is {values}, so its scales must have shape {list(expected)}, but they are {scales}"
    return None


def get_first_message(messages: Iterable[str | None]) -> str | None:
    return next(filter(None, messages), None)


@error_if("wrong_scaled_block_shape_dimension", any_rank=True, since=(1, 1))
def check_block_scaled_dimensions(context: NodeContext) -> str | None:
    types = (type for type in (*context.inputs, *context.outputs) if type.dtype.element)
    return get_first_message(describe_partial_block("an operand", type) for type in types)
