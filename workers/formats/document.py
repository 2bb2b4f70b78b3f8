"""Converts a 1.x graph to a document: the inverse of lowering."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workers.dtypes import BF16, BLOCK_SIZE, F8UE8M0, F32, SHAPE, DType
from workers.errors import Unsupported
from workers.formats.encoding import pack_values
from workers.formats.locations import format_location
from workers.formats.lowering.attributes import get_clamp_dtype
from workers.formats.schema import (
    ATTRIBUTE_FIELDS,
    ATTRIBUTES,
    BLOCK_SHAPES,
    BLOCK_SIZES,
    ENCODED_AS_IDENTITY,
    FEATURE_BITS,
    READER_RELEASE,
    Document,
    get_attribute_table_name,
)
from workers.graph import UNRANKED, Block, Graph, Node, Tensor, Version
from workers.values import Scaled, narrow_to_dtype, widen_value


def build_document(graph: Graph) -> Document:
    if graph.version < (1, 0):
        raise Unsupported(f"a new or modified graph of TOSA {graph.version} cannot be written", "old_version")
    major, minor, patch = graph.version
    blocks = {"main": graph.main, **graph.bodies}
    year, month = READER_RELEASE
    release = {"_major": year, "_minor": month, "_micro": 0, "_modifier": ""}
    return {
        "version": {"_major": major, "_minor": minor, "_patch": patch, "_draft": graph.version >= (1, 1)},
        "regions": [
            {"name": name, "blocks": [_build_block(name, block, graph.version)]}
            for name, block in blocks.items()
        ],
        "software_version": release,
        "compatibility": {"min_reader_version": dict(release), "features": _compute_feature_bits(graph)},
    }


def _compute_feature_bits(graph: Graph) -> int:
    blocks = (graph.main, *graph.bodies.values())
    used = {
        "MXFP": any(tensor.type.dtype.element for block in blocks for tensor in block.tensors.values()),
        "CAST_INPUT_UNSIGNED": any(
            node.op == "CAST" and node.attrs.get("input_unsigned") for block in blocks for node in block.nodes
        ),
    }
    return sum(bit for feature, bit in FEATURE_BITS.items() if used[feature])


def _build_block(name: str, block: Block, version: Version) -> dict[str, Any]:
    return {
        "name": name,
        "operators": [_build_operator(node, block) for node in block.nodes],
        "inputs": list(block.inputs),
        "outputs": list(block.outputs),
        **build_declarations(block.tensors, version),
    }


def build_declarations(tensors: Mapping[str, Tensor], version: Version) -> dict[str, Any]:
    """The `tensors` and the `shapes` of a block."""
    shapes = {name: t for name, t in tensors.items() if t.type.dtype is SHAPE and t.type.rank == 1}
    return {
        "tensors": [
            _build_tensor(name, tensor, version) for name, tensor in tensors.items() if name not in shapes
        ],
        "shapes": [
            {"name": name, "rank": shape.type.size, **build_data_fields(shape, version)}
            for name, shape in shapes.items()
        ],
    }


def _build_tensor(name: str, tensor: Tensor, version: Version) -> dict[str, Any]:
    dtype = tensor.type.dtype
    entry: dict[str, Any] = {
        "name": name,
        "shape": list(map(int, tensor.type.shape)),
        "type": (dtype.element or dtype).name,
    }
    if tensor.type.shape == UNRANKED:
        entry |= {"shape": [], "is_unranked": True}
    if dtype.element:
        entry |= {"scale_type": F8UE8M0.name, "block_shape": BLOCK_SHAPES[BLOCK_SIZE]}
    variable = {} if tensor.variable is None else {"variable": True, "variable_name": tensor.variable}
    return {**entry, **variable, **build_data_fields(tensor, version)}


def build_data_fields(tensor: Tensor, version: Version) -> dict[str, memoryview]:
    if tensor.payload is None:
        return {}
    value, dtype = tensor.payload(), tensor.type.dtype
    if dtype is BF16 and version < (1, 0):
        return {"data": _encode_payload(widen_value(value, np.float32), F32)}
    if isinstance(value, Scaled):
        return {
            "data": _encode_payload(value.values, dtype.element or dtype),
            "scale_data": _encode_payload(value.scales, F8UE8M0),
        }
    return {"data": _encode_payload(value, dtype)}


def _encode_payload(value: Any, dtype: DType) -> memoryview:
    return pack_values(narrow_to_dtype(np.asarray(value), dtype), dtype).data.toreadonly()


def encode_clamp_bound(bound: float, dtype: DType) -> bytes:
    return bytes(_encode_payload(bound, dtype.element or dtype)).ljust(8, b"\0")


def _build_operator(node: Node, block: Block) -> dict[str, Any]:
    attribute = {}
    for name in ATTRIBUTES[node.op]:
        if name not in node.attrs:
            continue
        value, kind = node.attrs[name], ATTRIBUTE_FIELDS[name].kind
        if name in ("min_val", "max_val"):
            value = encode_clamp_bound(value, get_clamp_dtype(node.inputs, node.outputs, block.tensors))
        elif name == "block_size":
            value = BLOCK_SIZES.get(value, int(value))
        elif isinstance(value, DType):
            value = value.name
        elif kind == "ints":
            value = list(map(int, value))
        elif kind in ("i", "?"):
            value = int(value) if kind == "i" else bool(value)
        attribute[name] = value
    return {
        "op": "IDENTITY" if node.op in ENCODED_AS_IDENTITY else node.op,
        "attribute_type": get_attribute_table_name(node.op),
        "attribute": attribute,
        "inputs": list(node.inputs),
        "outputs": list(node.outputs),
        **({"location": {"text": format_location(node.location)}} if node.location else {}),
    }
