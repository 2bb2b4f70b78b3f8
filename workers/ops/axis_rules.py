"""ERROR_IF rules on the `axis` attribute, which counts the axes of the first operand."""

from workers.ops.attributes import AXIS
from workers.ops.context import NodeContext
from workers.ops.table import error_if


@error_if("axis_smaller_zero", any_rank=True)
def check_axis_not_negative(context: NodeContext) -> str | None:
    if (axis := context.get_attribute(AXIS)) < 0:
        return f"axis is {axis}, but it must not be negative"
    return None


@error_if("axis_larger_rank", any_rank=True, arm=("AxisRankEqualsLength",))
def check_axis_below_rank(context: NodeContext) -> str | None:
    if context.inputs and (axis := context.get_attribute(AXIS)) >= context.input.rank:
        return f"axis is {axis}, but it must be below the rank of input {context.input}"
    return None


AXIS_RULES = (check_axis_not_negative, check_axis_below_rank)
