"""Infers a node's output types from its operands and attributes."""

from workers.dtypes import DType
from workers.graph import TensorType
from workers.ops.attributes import ACC_TYPE
from workers.ops.context import NodeContext, OperandNotComputed
from workers.ops.signature import expand_operands, find_signatures
from workers.ops.table import OPERATORS, Shape


class InferenceError(ValueError):
    """The operands and attributes of a node do not determine its output types."""


class UnknownShapeError(InferenceError):
    """The node may be legal, but its output shapes depend on values that are not known."""


def infer_output_types(context: NodeContext, output_dtype: DType | None = None) -> tuple[TensorType, ...]:
    """`context.outputs` is not read. `output_dtype` selects among several legal types of the first output.

    A result does not imply that the node is legal: `validate_graph` decides that.
    """
    shapes = infer_output_shapes(context)
    return tuple(
        map(TensorType, _infer_output_dtypes(context, len(shapes), output_dtype), shapes, strict=True)
    )


def infer_output_shapes(context: NodeContext) -> list[Shape]:
    if (infer_shapes := OPERATORS[context.op].infer_shapes) is None:
        raise UnknownShapeError(f"the output shapes of {context.op} do not follow from its operands")
    try:
        return infer_shapes(context)
    except OperandNotComputed:
        raise UnknownShapeError(f"{_describe_node(context)} needs a constant operand for its shape") from None
    except (IndexError, ValueError, ZeroDivisionError) as error:
        # Shape functions assume that the ERROR_IF rules on ranks, axes and strides hold.
        raise InferenceError(f"{_describe_node(context)} with {dict(context.attrs)} is illegal") from error


def _infer_output_dtypes(context: NodeContext, count: int, output_dtype: DType | None) -> list[DType]:
    operator = OPERATORS[context.op]
    if operator.infer_dtypes:
        return operator.infer_dtypes(context)
    accumulator, outputs = context.attrs.get(ACC_TYPE.name), expand_operands(operator.outputs, count)
    candidates = {
        tuple(filter(None, (output.get_dtype(signature.types) for output in outputs)))
        for signature in find_signatures(operator, context.version, tuple(t.dtype for t in context.inputs))
        if signature.types.get("acc", accumulator) is accumulator
    }
    matches = [dtypes for dtypes in candidates if output_dtype is None or dtypes[:1] == (output_dtype,)]
    if not matches:
        result = f" with output {output_dtype}" if output_dtype else ""
        result += f" with acc_type {accumulator}" if accumulator else ""
        raise InferenceError(f"TOSA {context.version} has no {_describe_node(context)}{result}")
    if len(matches) > 1:
        choices = ", ".join(sorted(dtypes[0].short for dtypes in matches))
        raise InferenceError(f"{_describe_node(context)} needs an output_dtype, one of {choices}")
    return list(matches[0])


def _describe_node(context: NodeContext) -> str:
    return f"{context.op} of {', '.join(map(str, context.inputs))}"
