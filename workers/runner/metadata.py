"""The columns that describe a test's graph: operator, types, shapes, attributes, profiles and extensions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workers.dtypes import SHAPE
from workers.errors import Malformed, Unsupported
from workers.formats.loaded_test import LoadedTest
from workers.graph import BODY_ATTRIBUTES, Block, Graph, TensorType
from workers.interpreter.validation import GraphValidator
from workers.ops import OPERATORS
from workers.ops.context import NodeContext, OperandNotComputed
from workers.ops.signature import expand_operands, get_input_operands, match_types
from workers.ops.table import PRO_FP
from workers.result import MULTIPLE_OPERATORS

MAX_PARAMETER_LENGTH = 12


@dataclass(frozen=True)
class TestMetadata:
    op: str | None = None
    tosa_version: str | None = None
    types: str | None = None
    shapes: str | None = None
    attributes: str | None = None
    profiles: list[str] | None = None  # any one of them suffices
    extensions: list[str] | None = None
    triples: list[str] | None = None
    additional_profiles: Sequence[str] = ()  # needed as well, by a graph that mixes profiles


def describe_test(test: LoadedTest, validator: GraphValidator) -> TestMetadata:
    """Call it after `validator.create_plan`, whatever that raised."""
    graph, op, attributes = test.graph, get_main_operator(test.graph), None
    contexts = validator.get_contexts(include_bodies=False)
    if context := next((context for context in reversed(contexts) if context.op == op), None):
        operands = expand_operands(OPERATORS[context.op].inputs, len(context.inputs))
        inputs = [
            type for operand, type in zip(operands, context.inputs, strict=True) if not operand.parameter
        ]
        outputs, attributes = list(context.outputs), _format_attributes(context)
    else:
        tensors = graph.main.tensors
        inputs = [tensors[name].type for name in graph.main.inputs if name in tensors]
        outputs = [tensors[name].type for name in graph.main.outputs if name in tensors]
    is_declared = test.profiles and (test.extensions is not None or graph.version < (1, 0))
    profiles, additional_profiles, extensions = (
        ([], [], []) if is_declared else _derive_requirements(validator)
    )
    return TestMetadata(
        op=op,
        tosa_version=str(graph.version),
        types="->".join("x".join(type.dtype.short for type in side) for side in (inputs, outputs) if side),
        shapes="->".join(",".join(map(_format_shape, side)) for side in (inputs, outputs) if side),
        attributes=attributes,
        profiles=list(test.profiles or profiles),
        extensions=list(test.extensions or extensions),
        triples=list_triples(graph) if op == MULTIPLE_OPERATORS else None,
        additional_profiles=() if test.profiles else additional_profiles,
    )


def list_triples(graph: Graph) -> list[str]:
    """Each distinct edge as "PRODUCER>CONSUMER:type", without constant parameters and variables."""
    triples = set()
    for block in (graph.main, *graph.bodies.values()):
        producers = {name: node for node in block.nodes for name in node.outputs if name in block.tensors}
        for node in block.nodes:
            for operand, name in get_input_operands(node):
                producer = producers.get(name)
                if (
                    not producer
                    or block.tensors[name].variable
                    or (operand.parameter and producer.is_constant)
                ):
                    continue
                triples.add(f"{producer.op}>{node.op}:{block.tensors[name].type.dtype.short}")
    return sorted(triples)


def get_main_operator(graph: Graph) -> str | None:
    """Constants and shape arithmetic count only where there is nothing else."""
    main = graph.main
    computing_nodes = [node for node in main.nodes if not node.is_constant]
    shape_nodes = [node for node in computing_nodes if node.op == "DIM" or node.op.endswith("_SHAPE")]
    if (
        shape_nodes and len(computing_nodes) <= len(shape_nodes) + 1
    ):  # a shape shows only through the node that uses it
        return shape_nodes[-1].op
    names = [node.op for node in computing_nodes or main.nodes]
    return MULTIPLE_OPERATORS if len(computing_nodes) > 1 else next(reversed(names), None)


def _format_shape(type: TensorType) -> str:
    return "x".join(map(str, type.shape)) or "scalar"


def _format_attributes(context: NodeContext) -> str | None:
    """Small parameters, such as zero points, are listed too: failures are clustered by all of these."""
    parameters = {name: value for name, value in context.attrs.items() if name not in BODY_ATTRIBUTES}
    for operand in OPERATORS[context.op].inputs:
        if operand.parameter and not (operand.variadic or operand.optional):
            type = context.get_operand_type(operand.name)
            if (
                0 < type.size <= (MAX_PARAMETER_LENGTH if type.dtype is SHAPE else 1)
                and not type.dtype.element
            ):
                with suppress(OperandNotComputed, Malformed, Unsupported):
                    parameters[operand.name] = context.read_numbers(operand.name)
    return " ".join(f"{name}={_format_value(value)}" for name, value in sorted(parameters.items())) or None


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)[:40]


def _derive_requirements(validator: GraphValidator) -> tuple[list[str], list[str], list[str]]:
    """From the type signatures in use: alternative profiles, additional profiles, and extensions."""
    blocks = (validator.graph.main, *validator.graph.bodies.values())
    output_types = {b.tensors[name].type for b in blocks for name in b.outputs if name in b.tensors}
    # A constant that an operator reads is covered by that operator's row.
    contexts = [
        context
        for context in validator.get_contexts(include_bodies=True)
        if context.op != "CONST" or context.output in output_types
    ]
    choices: list[set[str]] = []
    extensions: set[str] = set()
    for context in contexts:
        if rows := match_types(context).signatures:
            row = min(rows, key=lambda row: len(row.extensions))
            choices.append(set(row.profiles))
            extensions.update(row.extensions)
        if by_attributes := OPERATORS[context.op].extensions:
            extensions.update(by_attributes(context))
    if validator.graph.main.has_variables:
        extensions.add("EXT-VARIABLE")
    if any(map(_has_dynamic_parameter, blocks)):
        extensions.add("EXT-DYNAMIC")
    profiles = set.intersection(*choices) if choices else set()
    additional_profiles = set()
    if choices and not profiles:  # a mixed graph counts as a float one, as in Arm's suite
        profiles, additional_profiles = {PRO_FP}, set.union(*choices) - {PRO_FP}
    return (
        sorted(profiles),
        sorted(additional_profiles),
        sorted(extensions) if validator.graph.version >= (1, 0) else [],
    )


def _has_dynamic_parameter(block: Block) -> bool:
    """Whether a zero point, table or the like is no compile-time constant."""
    constants = {name for node in block.nodes if node.is_constant for name in node.outputs}
    return any(
        operand.parameter and operand.type is not SHAPE and name not in constants
        for node in block.nodes
        if not node.bodies and all(name in block.tensors for name in node.inputs)
        for operand, name in get_input_operands(node)
    )
