"""Writes a 1.x graph as MLIR text in the generic form, which stays the same across LLVM versions."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from workers.dtypes import BLOCK_SIZE, BOOL, F8UE8M0, MXINT8, SHAPE, DType
from workers.errors import Malformed, Unsupported
from workers.formats.files import MAX_TEXT_BYTES
from workers.formats.locations import format_location, quote_string
from workers.formats.lowering.attributes import get_clamp_dtype
from workers.formats.mlir.syntax import ELEMENT_TYPES, ENUM_ATTRIBUTES, ENUM_RENAMES, get_optional_attributes
from workers.formats.schema import BLOCK_SHAPES, BLOCK_SIZES, ENCODED_AS_IDENTITY
from workers.graph import BODY_ATTRIBUTES, UNRANKED, Block, Graph, Node, Tensor, TensorType
from workers.graph.ordering import compute_execution_order
from workers.values import Scaled, Value, narrow_to_dtype, view_bits, widen_value

NOT_EXPRESSIBLE = "not_expressible_in_mlir"

_UNDECLARED_TYPE = "tensor<*xf32>"


def serialize_mlir(graph: Graph) -> bytes:
    """A negative test keeps its defect. Raises Unsupported if MLIR has no syntax for the graph."""
    if graph.version < (1, 0):
        raise Unsupported(f"a graph of TOSA {graph.version} cannot be written as MLIR", NOT_EXPRESSIBLE)
    text = bytearray()
    for line in _ModuleWriter(graph).iter_lines():
        text += f"{line}\n".encode()
        if len(text) > MAX_TEXT_BYTES:
            raise Unsupported(f"the MLIR text is past the limit of {MAX_TEXT_BYTES:,} bytes", NOT_EXPRESSIBLE)
    return bytes(text)


class _ModuleWriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.value_names = (f"%{index}" for index in itertools.count())

    def iter_lines(self) -> Iterator[str]:
        graph, main = self.graph, self.graph.main
        version = f"{graph.version}{'d' if graph.version >= (1, 1) else ''}"
        yield f'module attributes {{tosa.fbs_version = "{version}"}} {{'
        variables = {
            tensor.variable: tensor
            for block in (*graph.bodies.values(), main)
            for tensor in block.tensors.values()
            if tensor.variable is not None
        }
        for name, tensor in variables.items():
            yield f'  "tosa.variable"() <{{{_format_variable(name, tensor)}}}> : () -> ()'

        def annotate(name: str) -> str:
            return f"{_format_tensor_type(main, name)} {{tosa.tensor_name = {quote_string(name)}}}"

        arguments = [f"%arg{index}" for index in range(len(main.inputs))]
        signature = ", ".join(
            f"{a}: {annotate(name)}" for a, name in zip(arguments, main.inputs, strict=True)
        )
        yield f"  func.func @main({signature}) -> ({', '.join(map(annotate, main.outputs))}) {{"
        yield from self._iter_block(main, arguments, "func.return", "    ")
        yield "  }\n}"

    def _iter_block(self, block: Block, arguments: list[str], terminator: str, indent: str) -> Iterator[str]:
        values = dict(zip(block.inputs, arguments, strict=True))
        yield from self._iter_variable_writes(block, block.inputs, values, indent)
        for node in _order_nodes(block):
            if node.op == "VARIABLE":  # declared in the module
                continue
            if node.is_constant and any(name in values for name in node.outputs):  # it is an argument
                continue
            yield from self._iter_variable_reads(block, node.inputs, values, indent)
            operands = _format_operands(node.inputs, values)
            values |= {name: next(self.value_names) for name in node.outputs}
            results = f"{_format_operands(node.outputs, values)} = " if node.outputs else ""
            op = "identity" if node.op in ENCODED_AS_IDENTITY else node.op.lower()
            attributes = ", ".join(_iter_attributes(node, block))
            line = f'{indent}{results}"tosa.{op}"({operands})' + (
                f" <{{{attributes}}}>" if attributes else ""
            )
            for index, body in enumerate(self.graph.bodies[name] for name in node.bodies):
                yield f"{line}{', {' if index else ' ({'}"
                yield from self._iter_region(body, indent)
                line = f"{indent}}}"
            types = f"({_format_types(block, node.inputs)}) -> ({_format_types(block, node.outputs)})"
            location = format_location(node.location or next(iter(node.outputs), node.op))
            yield f"{line}{')' if node.bodies else ''} : {types} {location}"
            yield from self._iter_variable_writes(block, node.outputs, values, indent)
        yield from self._iter_variable_reads(block, block.outputs, values, indent)
        operands = _format_operands(block.outputs, values)
        yield f'{indent}"{terminator}"({operands}) : ({_format_types(block, block.outputs)}) -> ()'

    def _iter_region(self, body: Block, indent: str) -> Iterator[str]:
        arguments = [next(self.value_names) for _ in body.inputs]
        types = (_format_tensor_type(body, name) for name in body.inputs)
        yield f"{indent}^bb0({', '.join(f'{a}: {type}' for a, type in zip(arguments, types, strict=True))}):"
        yield from self._iter_block(body, arguments, "tosa.yield", f"{indent}  ")

    def _iter_variable_reads(
        self, block: Block, names: Sequence[str], values: dict[str, str], indent: str
    ) -> Iterator[str]:
        for name, attribute, type in _find_variables(block, names):
            values[name] = next(self.value_names)
            yield f'{indent}{values[name]} = "tosa.variable_read"() {attribute} : () -> {type}'

    def _iter_variable_writes(
        self, block: Block, names: Sequence[str], values: dict[str, str], indent: str
    ) -> Iterator[str]:
        for name, attribute, type in _find_variables(block, names):
            yield f'{indent}"tosa.variable_write"({values[name]}) {attribute} : ({type}) -> ()'


def _order_nodes(block: Block) -> list[Node]:
    try:
        return [block.nodes[index] for index in compute_execution_order(block)]
    except Malformed, KeyError:  # a negative test may use undeclared tensors
        return sorted(block.nodes, key=lambda node: not node.is_constant)


def _find_variables(block: Block, names: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    for name in names:
        if name in block.tensors and (variable := block.tensors[name].variable) is not None:
            yield name, f"<{{name = {quote_string(variable)}}}>", _format_tensor_type(block, name)


def _format_operands(names: Iterable[str], values: dict[str, str]) -> str:
    return ", ".join(values.get(name, "%undefined") for name in names)


def _format_types(block: Block, names: Iterable[str]) -> str:
    return ", ".join(_format_tensor_type(block, name) for name in names)


def _format_tensor_type(block: Block, name: str) -> str:
    if name not in block.tensors:
        return _UNDECLARED_TYPE
    type = block.tensors[name].type
    return f"!tosa.shape<{type.size}>" if type.dtype is SHAPE and type.rank == 1 else _format_type(type)


def _format_type(type: TensorType, scales: str = "") -> str:
    if type.shape != UNRANKED and min(type.shape, default=0) < -1:
        raise Unsupported(f"MLIR has no type for {type}", NOT_EXPRESSIBLE)
    dimensions = ["*"] if type.shape == UNRANKED else [str(size).replace("-1", "?") for size in type.shape]
    return f"tensor<{'x'.join([*dimensions, _format_dtype(type.dtype, scales)])}>"


def _format_dtype(dtype: DType, scales: str = "") -> str:
    if dtype.element:
        element = "mxi8" if dtype.element is MXINT8 else ELEMENT_TYPES[dtype.element]
        parts = BLOCK_SHAPES[BLOCK_SIZE], ELEMENT_TYPES[F8UE8M0], element
        return f"!tosa.block_scaled<{':'.join(parts)}{scales}>"
    if dtype not in ELEMENT_TYPES:
        raise Unsupported(f"MLIR has no element type for {dtype.name}", NOT_EXPRESSIBLE)
    return ELEMENT_TYPES[dtype]


def _format_variable(name: str, tensor: Tensor) -> str:
    shape = _format_elements(np.array(tensor.type.shape, np.int64), TensorType(SHAPE, (tensor.type.rank,)))
    initial_value = f", initial_value = {_format_payload(tensor)}" if tensor.payload else ""
    dtype = _format_dtype(tensor.type.dtype)
    return f"sym_name = {quote_string(name)}, var_shape = {shape}, type = {dtype}{initial_value}"


def _iter_attributes(node: Node, block: Block) -> Iterator[str]:
    if node.is_constant and node.outputs and node.outputs[0] in block.tensors:
        yield f"values = {_format_payload(block.tensors[node.outputs[0]])}"
    optional = get_optional_attributes(node.op)  # omitted, as earlier LLVM versions lack some
    for name, value in node.attrs.items():
        if name in ("min_val", "max_val"):
            dtype = get_clamp_dtype(node.inputs, node.outputs, block.tensors)
            yield f"{name} = {_format_scalar(value, dtype)}"
        elif name not in BODY_ATTRIBUTES and (name, value) not in optional.items():
            yield f"{name} = {_format_attribute(name, value)}"


def _format_attribute(name: str, value: Any) -> str:
    if name in ENUM_ATTRIBUTES:
        return f"#tosa.{ENUM_ATTRIBUTES[name]}<{BLOCK_SIZES.get(value) or ENUM_RENAMES.get(value, value)}>"
    match value:
        case bool() | np.bool_():
            return str(value).lower()
        case DType():
            return _format_dtype(value)
        case str() | bytes():
            return quote_string(value)
        case tuple() | list():
            items = f": {', '.join(map(str, value))}" if value else ""
            return f"array<{'i32' if name == 'perms' else 'i64'}{items}>"
    return f"{value} : i32"


def _format_scalar(number: float, dtype: DType) -> str:
    """Floats are written as bit patterns, which is exact and covers infinities and NaN."""
    value = narrow_to_dtype(np.array([number]), dtype)
    return f"{hex(view_bits(value)[0]) if dtype.is_float else int(value[0])} : {_format_dtype(dtype)}"


def _format_payload(tensor: Tensor) -> str:
    if tensor.type.size == 0:
        return f"dense<> : {_format_type(tensor.type)}"
    try:
        if tensor.payload is None:
            raise Malformed("it has no data")
        return _format_elements(tensor.payload(), tensor.type)
    except Malformed as error:
        raise Unsupported(f"MLIR cannot hold a constant of {tensor.type}: {error}", NOT_EXPRESSIBLE) from None


def _format_elements(value: Value, type: TensorType) -> str:
    dtype = type.dtype
    if isinstance(value, Scaled):
        assert dtype.element
        if np.isnan(scale_values := widen_value(value.scales)).any():
            raise Unsupported("MLIR has no syntax for a block scale that is NaN", NOT_EXPRESSIBLE)
        scales = f", {{{', '.join(f'{scale:e}' for scale in scale_values.ravel().tolist())}}}"
        element_type = "i8" if dtype.element is MXINT8 else _format_dtype(dtype.element)
        numbers = value.values.view(np.int8) if dtype.element is MXINT8 else view_bits(value.values)
        format_number = str if dtype.element is MXINT8 else hex
        items = [f"{format_number(number)} : {element_type}" for number in numbers.ravel().tolist()]
        return f"dense<{_format_type(type, scales)} : {_nest_items(items, type.shape)}>"
    array = np.ascontiguousarray(narrow_to_dtype(np.asarray(value), dtype))
    if dtype is MXINT8:
        items = [f'"0x{byte:02X}"' for byte in view_bits(array).ravel().tolist()]
    elif dtype is BOOL:  # its hexadecimal layout differs between LLVM versions
        items = [str(flag).lower() for flag in array.ravel().tolist()]
    elif dtype.bits == 8 * array.itemsize and (dtype.is_float or array.size > 16):
        return f'dense<"0x{array.tobytes().hex()}"> : {_format_type(type)}'
    else:
        items = list(map(repr, (widen_value(array) if dtype.is_float else array).ravel().tolist()))
    return f"dense<{_nest_items(items, type.shape) if items else ''}> : {_format_type(type)}"


def _nest_items(items: list[str], shape: tuple[int, ...]) -> str:
    assert len(items) == math.prod(shape)
    for size in reversed(shape):
        items = [f"[{', '.join(row)}]" for row in itertools.batched(items, size, strict=True)]
    return items[0]
