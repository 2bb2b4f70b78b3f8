"""Converts a module's entry function to a document, which is then lowered like that of any other format."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from workers.dtypes import SHAPE
from workers.errors import Malformed, Unsupported
from workers.formats.document import build_declarations, encode_clamp_bound
from workers.formats.locations import STRING, format_location, unquote_string
from workers.formats.mlir.generic_form import GenericModule, Operation, Region
from workers.formats.mlir.literals import (
    MlirType,
    UnknownType,
    parse_attribute,
    parse_dictionary,
    parse_element_type,
    parse_elements,
    parse_type,
    split_top_level,
)
from workers.formats.mlir.syntax import get_optional_attributes
from workers.formats.schema import ATTRIBUTES, Document, get_attribute_table_name
from workers.graph import BODY_ATTRIBUTES, Tensor, TensorType, Version
from workers.graph.limits import MAX_GRAPH_NESTING
from workers.graph.payload import Payload
from workers.ops import OPERATORS
from workers.values import Scaled

_OPS = {f"tosa.{op.lower()}": op for op in ATTRIBUTES}
_TERMINATORS = ("func.return", "tosa.yield")
# Their results do not depend on whether an integer is signed.
_SIGNLESS_OPS = re.compile(
    r"BITWISE_.*|VARIABLE_.*|CONCAT|COND_IF|CONST|EQUAL|GATHER|IDENTITY|PAD|RESHAPE|REVERSE|SCATTER|SELECT|SLICE|"
    r"TILE|TRANSPOSE|WHILE_LOOP"
)
# Attributes that became operands, or were renamed, when the dialect moved to TOSA 1.0 in LLVM 21.
_V0_ATTRIBUTES = {
    "value",
    "quantization_info",
    "shift",
    "new_shape",
    "multiples",
    "start",
    "scale",
    "min_int",
}
_VERSION = re.compile(r'(?:^|specification_version = )"(1)\.(\d)(?:\.(\d+))?')
_TENSOR_NAME_KEYS = ("tosa.tensor_name", "tf_saved_model.index_path")


class OperationError(Exception):
    """`error` has the type and the rule to report. The reader adds the file and the location."""

    def __init__(self, operation: Operation, error: Malformed | Unsupported) -> None:
        self.operation, self.error = operation, error


def convert_module(module: GenericModule) -> Document:
    version, functions, variables = Version(1, 1), {}, {}
    pending = list(module.root.operations)
    while pending:
        operation = pending.pop()
        symbol = unquote_string(operation.attributes.get("sym_name", ""))
        if operation.name == "builtin.module":
            pending += [each for region in operation.regions for each in region.operations]
            for key in ("tosa.target_env", "tosa.fbs_version"):
                if match := _VERSION.search(operation.attributes.get(key, "")):
                    version = Version(*(int(part or 0) for part in match.groups()))
        elif operation.name == "tosa.variable":
            with _report_errors(operation):
                variables[symbol] = _convert_variable(symbol, operation, module)
        elif operation.name != "func.func":
            raise make_foreign_error(operation)
        elif any(region.operations for region in operation.regions):
            functions[symbol] = operation
    if not functions:
        raise ValueError("the module defines no func.func")
    if len(functions) > 1 and "main" not in functions:
        raise ValueError(f"none of the functions {', '.join(sorted(functions))} is named main")
    function = functions.get("main") or next(iter(functions.values()))
    converter = _FunctionConverter(module, version, variables, _name_signature(function))
    with _report_errors(function):
        converter.convert_region("main", function.regions[0], depth=0)
    major, minor, patch = version
    return {
        "version": {"_major": major, "_minor": minor, "_patch": patch, "_draft": version >= (1, 1)},
        "regions": [{"name": block["name"], "blocks": [block]} for block in converter.blocks],
    }


class _FunctionConverter:
    def __init__(
        self, module: GenericModule, version: Version, variables: dict[str, Tensor], names: dict[str, str]
    ) -> None:
        self.module, self.version, self.variables = module, version, variables
        self.names = names  # value -> tensor name, where they differ
        self.types: dict[str, MlirType] = {}  # by value
        self.blocks: list[dict[str, Any]] = []

    def convert_region(self, name: str, region: Region, depth: int) -> None:
        """A body may use values of the enclosing regions; lowering turns those into operands."""
        if depth > MAX_GRAPH_NESTING:
            raise ValueError(f"control flow nests past the limit of {MAX_GRAPH_NESTING} levels")
        block: dict[str, Any] = {"name": name, "inputs": self._get_names(list(region.arguments))}
        self.blocks.append(block)
        tensors = self._declare_values(list(region.arguments), list(region.arguments.values()))
        operators = []
        for operation in region.operations:
            with _report_errors(operation):
                if operation.name in _TERMINATORS:
                    block["outputs"] = self._get_names(operation.operands)
                else:
                    operators.append(self._convert_operation(operation, tensors, depth))
        if "outputs" not in block:
            raise ValueError("a region has no func.return or tosa.yield")
        block["operators"] = operators
        block |= build_declarations(tensors, self.version)

    def _convert_operation(
        self, operation: Operation, tensors: dict[str, Tensor], depth: int
    ) -> dict[str, Any]:
        if (op := _OPS.get(operation.name)) is None or op == "VARIABLE":
            raise make_foreign_error(operation)
        if legacy := _V0_ATTRIBUTES.intersection(operation.attributes):
            cause = f"its attribute `{min(legacy)}` is of the dialect before TOSA 1.0; use LLVM 21 or later"
            raise OperationError(operation, Unsupported(f"{operation.name}: {cause}", "unknown_version"))
        tensors |= self._declare_values(operation.results, operation.result_types)
        inputs, outputs = self._get_names(operation.operands), self._get_names(operation.results)
        if op in ("CONST", "CONST_SHAPE") and outputs:
            tensors[outputs[0]] = self._convert_constant(operation, tensors[outputs[0]].type)
        elif op in ("VARIABLE_READ", "VARIABLE_WRITE"):
            name = unquote_string(_get_attribute(operation, "name"))
            if name not in self.variables:
                raise ValueError(f"no tosa.variable declares @{name}")
            tensors[f"@{name}"] = self.variables[name]
            (inputs if op == "VARIABLE_READ" else outputs).append(f"@{name}")
        attributes = self._convert_attributes(op, operation, depth)
        self._check_signedness(op, operation, attributes)
        location = self.module.resolve_location(operation)
        return {
            "op": op,
            "attribute_type": get_attribute_table_name(op),
            "attribute": attributes,
            "inputs": inputs,
            "outputs": outputs,
            "location": {"text": format_location(location or "")},
        }

    def _convert_attributes(self, op: str, operation: Operation, depth: int) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        regions = list(operation.regions)
        for attribute in OPERATORS[op].attributes:
            name = attribute.name
            if name in BODY_ATTRIBUTES:
                if not regions:
                    raise ValueError(f"the region of {name} is missing")
                attributes[name] = f"{name}_{len(self.blocks)}"
                self.convert_region(attributes[name], regions.pop(0), depth + 1)
            elif name in operation.attributes or name not in get_optional_attributes(op):
                attributes[name] = parse_attribute(_get_attribute(operation, name), attribute.type)
            if attribute.type is float:
                types = [
                    self.types[value]
                    for value in (*operation.operands, *operation.results)
                    if value in self.types
                ]
                if not types:
                    raise ValueError("it has no operand and no result")
                attributes[name] = encode_clamp_bound(attributes[name], types[0].type.dtype)
        return attributes

    def _convert_constant(self, operation: Operation, type: TensorType) -> Tensor:
        value = parse_elements(_get_attribute(operation, "values"), self.module.blobs)
        array = value.values if isinstance(value, Scaled) else value
        if not type.is_static:
            type = type._replace(shape=array.shape)
        is_same_size = array.size == type.size if type.dtype is SHAPE else array.shape == type.shape
        if (
            not is_same_size
            or array.dtype != type.dtype.storage
            or isinstance(value, Scaled) != bool(type.dtype.element)
        ):
            raise ValueError(
                f"its values are {array.dtype} of shape {list(array.shape)}, but its result is {type}"
            )
        return Tensor(type, Payload.from_value(value))

    def _check_signedness(self, op: str, operation: Operation, attributes: dict[str, Any]) -> None:
        """TOSA's integers are signless, so `ui8` is right only where a flag says the same."""
        operands = (
            operation.operands[:1] if op == "RESCALE" else operation.operands
        )  # zero points follow the flags
        for values, flag in ((operands, "input_unsigned"), (operation.results, "output_unsigned")):
            is_unsigned = any(self.types[value].is_unsigned for value in values if value in self.types)
            if is_unsigned and not attributes.get(flag) and not _SIGNLESS_OPS.fullmatch(op):
                message = (
                    f"{operation.name} uses an unsigned type, but TOSA computes it as signed without `{flag}`"
                )
                raise OperationError(operation, Unsupported(message, "unknown_type"))

    def _declare_values(self, values: Sequence[str], type_texts: Sequence[str]) -> dict[str, Tensor]:
        self.types.update(zip(values, map(parse_type, type_texts), strict=True))
        return {self.names.get(value, value): Tensor(self.types[value].type) for value in values}

    def _get_names(self, values: Sequence[str]) -> list[str]:
        return [self.names.get(value, value) for value in values]


def _name_signature(function: Operation) -> dict[str, str]:
    """The tensor names of the function's arguments and results, by value."""
    region = function.regions[0]
    names: dict[str, str] = {}
    for key, values in (("arg_attrs", list(region.arguments)), ("res_attrs", region.operations[-1].operands)):
        dictionaries = split_top_level(function.attributes.get(key, "[]")[1:-1], ", ")
        for index, value in enumerate(values):
            attributes = parse_dictionary(dictionaries[index][1:-1]) if index < len(dictionaries) else {}
            match = re.search(STRING, "".join(attributes.get(key, "") for key in _TENSOR_NAME_KEYS))
            name = unquote_string(match[0]) if match else f"arg{index}" if key == "arg_attrs" else ""
            if name and value not in names:
                names[value] = name
    # A name that is repeated, or that a value or a variable could have, would join two tensors.
    values_by_name = {
        name: value for value, name in reversed(names.items()) if not name.startswith(("%", "@"))
    }
    return {value: name for name, value in values_by_name.items()}


def _convert_variable(name: str, operation: Operation, module: GenericModule) -> Tensor:
    shape = parse_elements(_get_attribute(operation, "var_shape"), module.blobs)
    if isinstance(shape, Scaled) or shape.ndim != 1:
        raise ValueError("var_shape is not a list")
    type = TensorType(
        parse_element_type(_get_attribute(operation, "type"))[0], tuple(map(int, shape.tolist()))
    )
    if "initial_value" not in operation.attributes:
        return Tensor(type, variable=name)
    value = parse_elements(operation.attributes["initial_value"], module.blobs)
    if value.shape != type.shape:
        raise ValueError(f"initial_value has the shape {list(value.shape)}, but the variable is {type}")
    return Tensor(type, Payload.from_value(value), name)


def _get_attribute(operation: Operation, name: str) -> str:
    if name not in operation.attributes:
        raise ValueError(f"the attribute `{name}` is missing")
    return operation.attributes[name]


def make_foreign_error(operation: Operation) -> OperationError:
    return OperationError(
        operation, Unsupported(f"{operation.name} is not an operator of TOSA 1.x", "unknown_operator")
    )


@contextmanager
def _report_errors(operation: Operation) -> Iterator[None]:
    try:
        yield
    except UnknownType as error:
        message = f"{operation.name}: {error!s:.100} is not a type of TOSA"
        raise OperationError(operation, Unsupported(message, "unknown_type")) from None
    except (Malformed, OverflowError, ValueError) as error:
        raise OperationError(operation, Malformed(f"{operation.name}: {error!s:.300}")) from None
