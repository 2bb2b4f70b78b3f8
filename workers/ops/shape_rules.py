"""ERROR_IF rules that relate the shapes of operators that move, reduce or resample a tensor."""

from workers.ops.context import NodeContext
from workers.ops.table import OPERATORS, Shape, error_if


def infer_same_shape(context: NodeContext) -> list[Shape]:
    return [context.input.shape]


def describe_shape_mismatch(context: NodeContext, cause: str) -> str | None:
    """Compares the declared output shapes with the inferred ones. `cause` describes the operands."""
    infer_shapes = OPERATORS[context.op].infer_shapes
    assert infer_shapes is not None
    for output, expected in zip(context.outputs, infer_shapes(context), strict=True):
        if output.shape != expected:
            return f"output is {output}, but {cause} gives {list(expected)}"
    return None


def _describe_axis_mismatch(context: NodeContext, axis: int, description: str) -> str | None:
    for output in context.outputs:
        if output.shape[axis] != context.input.shape[axis]:
            return f"input {context.input} and output {output} differ in {description}"
    return None


@error_if("rank_mismatch", any_rank=True)
def check_ranks_match(context: NodeContext) -> str | None:
    if context.inputs and context.input.rank != context.output.rank:
        return f"input {context.input} and output {context.output} differ in rank"
    return None


@error_if("batch_mismatch")
def check_batches_match(context: NodeContext) -> str | None:
    return _describe_axis_mismatch(context, 0, "batch size")


@error_if("channel_mismatch")
def check_channels_match(context: NodeContext) -> str | None:
    return _describe_axis_mismatch(context, -1, "channels")


@error_if("output_shape_mismatch")
def check_output_shape(context: NodeContext) -> str | None:
    return describe_shape_mismatch(context, f"input {context.input}")


@error_if("tensor_size_input_output_mismatch", any_rank=True)
def check_element_counts_match(context: NodeContext) -> str | None:
    if context.input.size != context.output.size:
        return f"input {context.input} and output {context.output} differ in their number of elements"
    return None


@error_if("rank_larger_four", any_rank=True, arm=("WrongRank",))
def check_rank_at_most_four(context: NodeContext) -> str | None:
    """Each operator gives this rule the version that lifted it."""
    if context.input.rank > 4:
        return f"input is {context.input}, but TOSA {context.version} allows rank 4 at most"
    return None
