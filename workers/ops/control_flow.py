"""COND_IF and WHILE_LOOP. The interpreter validates and executes their bodies."""

from collections.abc import Callable, Sequence

from workers.dtypes import BOOL
from workers.errors import Malformed
from workers.graph import TensorType
from workers.ops.attributes import Attribute
from workers.ops.context import NodeContext
from workers.ops.table import Operand, Rule, TypeSignature, error_if, register_operator

type Types = Sequence[TensorType | None]  # None stands for a name that is not declared

THEN_GRAPH, ELSE_GRAPH = Attribute("then_graph", str), Attribute("else_graph", str)
COND_GRAPH, BODY_GRAPH = Attribute("cond_graph", str), Attribute("body_graph", str)
ANY_TYPES = (TypeSignature({}, extensions=("EXT-CONTROLFLOW",)),)
INPUT_LIST = Operand("input_list", None, variadic=True)
OUTPUT_LIST = Operand("output_list", None, variadic=True)


def get_body_types(context: NodeContext, attribute: Attribute[str], side: str) -> Types:
    """The types of a body's "inputs" or "outputs"."""
    name = context.get_attribute(attribute)
    if name not in context.graph.bodies:
        raise Malformed(f'{context.op}: {attribute.name} is "{name}", but the graph has no such body')
    body = context.graph.bodies[name]
    # A body may return an outer tensor.
    tensors = (body.tensors.get(name) or context.graph.main.tensors.get(name) for name in getattr(body, side))
    return [tensor.type if tensor else None for tensor in tensors]


def format_types(types: Types) -> str:
    return f"({', '.join(str(each or 'undeclared') for each in types)})"


def make_body_rule(
    name: str, get_operator_types: Callable[[NodeContext], Types], attribute: Attribute[str], side: str
) -> Rule:
    def check(context: NodeContext) -> str | None:
        actual = get_body_types(context, attribute, side)
        if (expected := list(get_operator_types(context))) != actual:
            return f"{attribute.name} has {side} {format_types(actual)}, but needs {format_types(expected)}"
        return None

    return Rule(name, check, any_rank=True)


@error_if("cond_if_cond_not_matching_bool", any_rank=True)
def check_condition_is_boolean(context: NodeContext) -> str | None:
    return f"condition is {context.input}, not boolean" if context.input.dtype is not BOOL else None


@error_if("cond_if_cond_shape_not_size_one", any_rank=True)
def check_condition_has_one_element(context: NodeContext) -> str | None:
    return f"condition is {context.input}, not one element" if context.input.size != 1 else None


def get_branch_inputs(context: NodeContext) -> Types:
    return context.inputs[1:]


def get_branch_outputs(context: NodeContext) -> Types:
    return context.outputs


def _get_branch_output_types(context: NodeContext) -> list[TensorType]:
    return list(filter(None, get_body_types(context, THEN_GRAPH, "outputs")))


register_operator(
    "COND_IF",
    kernel=None,
    inputs=(Operand("condition", None, parameter=True), INPUT_LIST),
    outputs=(OUTPUT_LIST,),
    types=ANY_TYPES,
    attributes=(THEN_GRAPH, ELSE_GRAPH),
    infer_shapes=lambda context: [type.shape for type in _get_branch_output_types(context)],
    infer_dtypes=lambda context: [type.dtype for type in _get_branch_output_types(context)],
    precision=None,
    checks=(
        check_condition_is_boolean,
        check_condition_has_one_element,
        make_body_rule("cond_if_input_list_then_graph_mismatch", get_branch_inputs, THEN_GRAPH, "inputs"),
        make_body_rule("cond_if_input_list_else_graph_mismatch", get_branch_inputs, ELSE_GRAPH, "inputs"),
        make_body_rule("cond_if_output_list_then_graph_mismatch", get_branch_outputs, THEN_GRAPH, "outputs"),
        make_body_rule("cond_if_output_list_else_graph_mismatch", get_branch_outputs, ELSE_GRAPH, "outputs"),
    ),
)


def get_loop_types(context: NodeContext) -> Types:
    return context.inputs


@error_if("input_list_output_list_mismatch", any_rank=True)
def check_loop_outputs_match_inputs(context: NodeContext) -> str | None:
    if context.inputs != context.outputs:
        return f"inputs are {format_types(context.inputs)}, but outputs are {format_types(context.outputs)}"
    return None


@error_if("cond_graph_output_not_matching_bool", any_rank=True)
def check_loop_condition_is_boolean(context: NodeContext) -> str | None:
    outputs = get_body_types(context, COND_GRAPH, "outputs")
    if not all(output and output.dtype is BOOL for output in outputs):
        return f"cond_graph returns {format_types(outputs)}, not a boolean"
    return None


@error_if("cond_graph_output_shape_not_size_one", any_rank=True)
def check_loop_condition_has_one_element(context: NodeContext) -> str | None:
    outputs = get_body_types(context, COND_GRAPH, "outputs")
    if [output and output.size for output in outputs] != [1]:
        return f"cond_graph returns {format_types(outputs)}, not one element"
    return None


register_operator(
    "WHILE_LOOP",
    kernel=None,
    inputs=(INPUT_LIST,),
    outputs=(OUTPUT_LIST,),
    types=ANY_TYPES,
    attributes=(COND_GRAPH, BODY_GRAPH),
    infer_shapes=lambda context: [type.shape for type in context.inputs],
    infer_dtypes=lambda context: [type.dtype for type in context.inputs],
    precision=None,
    checks=(
        check_loop_outputs_match_inputs,
        make_body_rule("input_list_cond_graph_mismatch", get_loop_types, COND_GRAPH, "inputs"),
        make_body_rule("input_list_body_graph_input_mismatch", get_loop_types, BODY_GRAPH, "inputs"),
        make_body_rule("input_list_body_graph_output_mismatch", get_loop_types, BODY_GRAPH, "outputs"),
        check_loop_condition_is_boolean,
        check_loop_condition_has_one_element,
    ),
)
