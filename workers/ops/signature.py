"""The rules that every operator has by its declaration: operand types, ranks and shapes, and level limits."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from workers.dtypes import SHAPE, DType
from workers.graph import Node, TensorType, Version
from workers.ops.attributes import ACC_TYPE
from workers.ops.context import NodeContext
from workers.ops.table import (
    OPERATORS,
    Operand,
    Operator,
    Rule,
    TypeSignature,
    applies_to_version,
    error_if,
    require,
)


def accepts_operand_count(operands: Sequence[Operand], count: int) -> bool:
    if operands and operands[-1].variadic:
        return count >= len(operands) - 1
    return count == len(operands) or (count == len(operands) - 1 and any(each.optional for each in operands))


def expand_operands(operands: Sequence[Operand], count: int) -> Sequence[Operand]:
    """The operand at each position, with a list repeated and an absent optional one omitted."""
    if count == len(operands):
        return operands
    if count < len(operands):
        operands = [operand for operand in operands if not operand.optional]
    return [operands[min(position, len(operands) - 1)] for position in range(count)]


def get_input_operands(node: Node) -> list[tuple[Operand, str]]:
    """Each input's name with its declaration. Empty for an unknown operator or a wrong number of inputs."""
    operator = OPERATORS.get(node.op)
    if operator is None or not accepts_operand_count(operator.inputs, len(node.inputs)):
        return []
    return list(zip(expand_operands(operator.inputs, len(node.inputs)), node.inputs, strict=True))


class TypeMatch(NamedTuple):
    """Inputs, outputs and accumulator filter the signatures in turn, which identifies the wrong one."""

    inputs_fit: bool
    outputs_fit: bool
    accumulator_fits: bool
    signatures: tuple[TypeSignature, ...]


def match_types(context: NodeContext) -> TypeMatch:
    inputs, outputs = tuple([t.dtype for t in context.inputs]), tuple([t.dtype for t in context.outputs])
    return _match_types(
        OPERATORS[context.op], context.version, inputs, outputs, context.attrs.get(ACC_TYPE.name)
    )


@lru_cache(maxsize=4096)
def _match_types(
    operator: Operator,
    version: Version,
    inputs: tuple[DType, ...],
    outputs: tuple[DType, ...],
    acc: DType | None,
) -> TypeMatch:
    signatures = _select_signatures(operator, version)
    by_inputs = _filter_signatures(signatures, operator.inputs, inputs)
    signatures = by_inputs or _filter_signatures(signatures, operator.inputs[:1], inputs[:1]) or signatures
    by_outputs = _filter_signatures(signatures, operator.outputs, outputs)
    by_accumulator = [
        signature for signature in by_outputs or signatures if signature.types.get("acc", acc) is acc
    ]
    return TypeMatch(bool(by_inputs), bool(by_outputs), bool(by_accumulator), tuple(by_accumulator))


@lru_cache(maxsize=4096)
def find_signatures(
    operator: Operator, version: Version, input_dtypes: tuple[DType | None, ...]
) -> tuple[TypeSignature, ...]:
    """The signatures that accept `input_dtypes`, in which None matches any type."""
    return tuple(_filter_signatures(_select_signatures(operator, version), operator.inputs, input_dtypes))


def _select_signatures(operator: Operator, version: Version) -> list[TypeSignature]:
    return [
        signature
        for signature in operator.signatures or [TypeSignature({})]
        if applies_to_version(signature, version)
    ]


def _filter_signatures(
    signatures: list[TypeSignature], operands: Sequence[Operand], dtypes: tuple[DType | None, ...]
) -> list[TypeSignature]:
    pairs = list(zip(expand_operands(operands, len(dtypes)), dtypes, strict=True))
    for operand in operands:
        if operand.optional:
            signatures = [
                signature
                for signature in signatures
                if (operand.type in signature.types) == (len(dtypes) == len(operands))
            ]
    return [
        signature
        for signature in signatures
        if all(operand.get_dtype(signature.types) in (dtype, None) for operand, dtype in pairs if dtype)
    ]


def _iter_operands(context: NodeContext) -> Iterator[tuple[Operand, TensorType]]:
    operands = _expand_all_operands(context.op, len(context.inputs), len(context.outputs))
    return zip(operands, context.inputs + context.outputs)  # noqa: B905 - a keyword doubles the cost


@lru_cache(maxsize=1024)
def _expand_all_operands(op: str, input_count: int, output_count: int) -> tuple[Operand, ...]:
    operator = OPERATORS[op]
    return (*expand_operands(operator.inputs, input_count), *expand_operands(operator.outputs, output_count))


def _format_dtypes(types: Sequence[TensorType]) -> str:
    return ", ".join(type.dtype.short for type in types) or "nothing"


@error_if("wrong_input_type", any_rank=True, arm=("WrongBiasType", "WrongInputShapeType"))
def check_input_types(context: NodeContext) -> str | None:
    if not match_types(context).inputs_fit:
        return f"TOSA {context.version} has no {context.op} of {_format_dtypes(context.inputs)}"
    return None


@error_if("wrong_output_type", any_rank=True, arm=("WrongOutputShapeType",))
def check_output_types(context: NodeContext) -> str | None:
    if not match_types(context).outputs_fit:
        inputs, outputs = _format_dtypes(context.inputs), _format_dtypes(context.outputs)
        return f"TOSA {context.version} has no {context.op} of {inputs} with output {outputs}"
    return None


@error_if("wrong_accumulator_type", any_rank=True)
def check_accumulator_type(context: NodeContext) -> str | None:
    if not match_types(context).accumulator_fits:
        accumulator = context.attrs.get(ACC_TYPE.name)
        return f"{context.op} of {_format_dtypes(context.inputs)} cannot accumulate in {accumulator}"
    return None


@error_if("wrong_rank", any_rank=True, arm=("InputRank1WrongRank",))
def check_ranks(context: NodeContext) -> str | None:
    for operand, type in _iter_operands(context):
        low, high = (operand.rank, operand.rank) if isinstance(operand.rank, int) else operand.rank
        high = context.level.max_rank if high is None else high
        if not low <= len(type.shape) <= high:
            return (
                f"{operand.name} is {type}, but must have rank {low if low == high else f'{low} to {high}'}"
            )
    return None


@error_if("wrong_operand_shape", any_rank=True)
def check_operand_shapes(context: NodeContext) -> str | None:
    for operand, type in _iter_operands(context):
        if operand.shape is not None and type.shape != operand.shape:
            return f"{operand.name} is {type}, but must have shape {list(operand.shape)}"
    return None


@require("dimension_smaller_one")
def check_dimensions_positive(context: NodeContext) -> str | None:
    for operand, type in _iter_operands(context):
        if type.shape and min(type.shape) < (0 if type.dtype is SHAPE else 1):
            return f"{operand.name} is {type}, but every dimension must be at least 1"
    return None


@require("tensor_larger_than_level")
def check_tensor_sizes_within_level(context: NodeContext) -> str | None:
    # The size type was unsigned, and so one bit wider, before 1.0.
    limit = 2 ** (context.level.max_log2_size + (context.version < (1, 0))) - 1
    for operand, type in _iter_operands(context):
        if type.size * max(type.dtype.bits // 8, 1) > limit:
            return f"{operand.name} is {type}, but level {context.level.name} allows {limit} bytes"
    return None


@require("list_longer_than_level")
def check_list_lengths_within_level(context: NodeContext) -> str | None:
    operator = OPERATORS[context.op]
    for operands, types in ((operator.inputs, context.inputs), (operator.outputs, context.outputs)):
        length = len(types) - len(operands) + 1
        if operands and operands[-1].variadic and length > (limit := context.level.max_tensor_list):
            return f"{operands[-1].name} has {length} tensors, but level {context.level.name} allows {limit}"
    return None


RANK_RULES: tuple[Rule, ...] = (check_ranks, check_operand_shapes)
ERROR_IF: tuple[Rule, ...] = (check_input_types, check_output_types, check_accumulator_type, *RANK_RULES)
REQUIRES: tuple[Rule, ...] = (
    check_dimensions_positive,
    check_tensor_sizes_within_level,
    check_list_lengths_within_level,
)
