"""Type signatures, shape rules and declaration helpers of the elementwise operators."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.dtypes import BF16, BOOL, F16, F32, I64, DType
from workers.graph import TensorType
from workers.kernels.copying import SHORT_RUN, make_contiguous
from workers.ops.context import NodeContext
from workers.ops.shape_rules import infer_same_shape
from workers.ops.table import (
    PRO_FP,
    PRO_INT,
    Kernel,
    Operand,
    Rule,
    Shape,
    TypeSignature,
    error_if,
    op,
)
from workers.ops.type_signatures import make_type_signature

EITHER_PROFILE = (PRO_INT, PRO_FP)


def make_uniform_signatures(*dtypes: DType, **changes: Any) -> list[TypeSignature]:
    """Signatures in which inputs and output have one type. `changes` sets fields of TypeSignature."""
    return [
        replace(make_type_signature(dtype), types={"in": dtype, "out": dtype}, **changes) for dtype in dtypes
    ]


def replace_output_type(output: DType, signatures: Iterable[TypeSignature]) -> list[TypeSignature]:
    return [replace(each, types={**each.types, "out": output}) for each in signatures]


BOOLEAN = make_uniform_signatures(BOOL)
INT64 = make_uniform_signatures(I64)
FLOATS = make_uniform_signatures(F16, BF16, F32)


def _get_broadcast_inputs(context: NodeContext) -> list[TensorType]:
    return [
        context.get_operand_type(name) for name in ("input1", "input2", "input3") if context.has_operand(name)
    ]


def _format_types(types: Iterable[TensorType]) -> str:
    return " and ".join(map(str, types))


def infer_broadcast_shape(context: NodeContext) -> list[Shape]:
    axes = zip(*(tensor.shape for tensor in _get_broadcast_inputs(context)), strict=True)
    return [tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)]


@error_if("output_shape_mismatch", any_rank=True)
def check_output_shape(context: NodeContext) -> str | None:
    if [context.output.shape] != infer_same_shape(context):
        return f"output is {context.output}, but must have the shape of input {context.input}"
    return None


@error_if("rank_mismatch", any_rank=True)
def check_ranks_match(context: NodeContext) -> str | None:
    inputs = _get_broadcast_inputs(context)
    if any(tensor.rank != context.output.rank for tensor in inputs):
        return f"inputs {_format_types(inputs)} must have the rank of output {context.output}"
    return None


@error_if("broadcast_shapes_mismatch", needs=[check_ranks_match], any_rank=True, since=(0, 80))
def check_inputs_broadcast(context: NodeContext) -> str | None:
    inputs = _get_broadcast_inputs(context)
    for axis, sizes in enumerate(zip(*(tensor.shape for tensor in inputs), strict=True)):
        if len({*sizes} - {1}) > 1:
            return (
                f"inputs {_format_types(inputs)} differ on axis {axis}, where only a size of 1 is broadcast"
            )
    return None


@error_if("dimension_mismatch", needs=[check_ranks_match, check_inputs_broadcast], any_rank=True)
def check_broadcast_shape(context: NodeContext) -> str | None:
    inputs, (expected,) = _get_broadcast_inputs(context), infer_broadcast_shape(context)
    for axis, size in enumerate(context.output.shape):
        sizes = {tensor.shape[axis] for tensor in inputs}
        # Up to 0.60 the output may be larger than every input.
        if sizes - {1, size} or (size != expected[axis] and context.version >= (0, 70)):
            return (
                f"inputs {_format_types(inputs)} do not broadcast to output {context.output} on axis {axis}"
            )
    return None


BROADCAST_RULES = (check_ranks_match, check_inputs_broadcast, check_broadcast_shape)
OUTPUT = (Operand("output", "out"),)


def declare_scalar_parameter(name: str, dtype: str | DType) -> Operand:
    return Operand(name, dtype, rank=1, shape=(1,), parameter=True)


def declare_unary(
    name: str,
    types: Iterable[TypeSignature] | Callable[[], Iterable[TypeSignature]],
    *,
    operand: str = "input1",
    parameters: Sequence[Operand] = (),
    checks: Sequence[Rule] = (),
    **declaration: Any,
) -> Callable[[Kernel], Kernel]:
    """Declares an operator whose output has its input's shape."""
    return op(
        name,
        inputs=(Operand(operand, "in"), *parameters),
        outputs=OUTPUT,
        types=types,
        infer_shapes=infer_same_shape,
        checks=(check_output_shape, *checks),
        **{"elementwise": True, **declaration},
    )


def broadcast_short_rows(*arrays: np.ndarray) -> Sequence[np.ndarray]:
    """Broadcasts once where the last axis is short. numpy has a per-row overhead in every pass."""
    if len({array.shape for array in arrays if array.size > 1}) < 2:
        return arrays
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if next(size for size in reversed(shape) if size > 1) > SHORT_RUN:
        return arrays
    return [make_contiguous(np.broadcast_to(array, shape)) for array in arrays]


def declare_binary(
    name: str,
    types: Iterable[TypeSignature],
    *,
    parameters: Sequence[Operand] = (),
    checks: Sequence[Rule] = (),
    **declaration: Any,
) -> Callable[[Kernel], Kernel]:
    """Declares an operator that broadcasts two inputs of one type."""

    def register(kernel: Kernel) -> Kernel:
        op(
            name,
            inputs=(Operand("input1", "in"), Operand("input2", "in"), *parameters),
            outputs=OUTPUT,
            types=types,
            infer_shapes=infer_broadcast_shape,
            checks=(*BROADCAST_RULES, *checks),
            elementwise=True,
            **declaration,
        )(lambda context, a, b, *others: kernel(context, *broadcast_short_rows(a, b), *others))
        return kernel

    return register
