"""The variable operators. The interpreter keeps the state.

Files give these operators no name attribute: a variable is a tensor marked as one, and an operand.
"""

from workers.dtypes import F16, F32, I8
from workers.ops.context import NodeContext
from workers.ops.shape_rules import infer_same_shape
from workers.ops.table import PRO_FP, PRO_INT, Operand, TypeSignature, op, require
from workers.values import Value

EXTENSIONS = ("EXT-VARIABLE",)
TYPES = tuple(
    TypeSignature({"in_out": dtype}, (profile,), EXTENSIONS)
    for dtype, profile in ((I8, PRO_INT), (F16, PRO_FP), (F32, PRO_FP))
)


@op(
    "VARIABLE",
    inputs=(),
    outputs=(),
    types=(TypeSignature({}, extensions=EXTENSIONS),),
    infer_shapes=lambda context: [],
    since=(0, 80),
)
def declare_variable(context: NodeContext) -> tuple[Value, ...]:
    return ()


@require("variable_shape_mismatch")
def check_variable_shape(context: NodeContext) -> str | None:
    if [context.output.shape] != infer_same_shape(context):
        return f"input {context.input} and output {context.output} differ in shape"
    return None


def transfer_value(context: NodeContext, value: Value) -> Value:
    return value


for name, source, target in (("READ", "variable", "output1"), ("WRITE", "input1", "variable")):
    op(
        f"VARIABLE_{name}",
        inputs=(Operand(source, "in_out"),),
        outputs=(Operand(target, "in_out"),),
        types=TYPES,
        infer_shapes=infer_same_shape,
        checks=(check_variable_shape,),
        since=(0, 80),
    )(transfer_value)
