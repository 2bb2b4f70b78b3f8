"""CUSTOM, whose meaning the spec leaves to each implementation."""

from workers.errors import Unsupported
from workers.ops.attributes import Attribute
from workers.ops.context import NodeContext
from workers.ops.table import Operand, TypeSignature, op
from workers.values import Value

OPERATOR_NAME, DOMAIN_NAME = Attribute("operator_name", str, ""), Attribute("domain_name", str, "")


@op(
    "CUSTOM",
    inputs=(Operand("input_list", None, variadic=True),),
    outputs=(Operand("output_list", None, variadic=True),),
    types=(TypeSignature({}),),
    attributes=(OPERATOR_NAME, DOMAIN_NAME, Attribute("implementation_attrs", bytes, b"")),
    infer_shapes=None,
)
def reject_custom(context: NodeContext, *values: Value) -> Value:
    name, domain = context.get_attribute(OPERATOR_NAME), context.get_attribute(DOMAIN_NAME)
    raise Unsupported(
        f'CUSTOM operator "{name}" of domain "{domain}": the spec does not say what it computes'
    )
