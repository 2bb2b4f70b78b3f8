"""The tensors and shapes that a block declares."""

from itertools import pairwise
from typing import Any

from workers.dtypes import BLOCK_SCALED, BLOCK_SIZE, DTYPES, F8UE8M0, F32, SHAPE, U8, U16, DType
from workers.errors import Malformed, Unsupported
from workers.formats.encoding import decode_payload, split_scaled_type
from workers.formats.lowering.entries import BlockEntry, TensorEntry
from workers.formats.schema import BLOCK_SHAPES, DTYPE
from workers.graph import UNRANKED, Tensor, TensorType, Version
from workers.graph.payload import Payload
from workers.values import Scaled

_TYPES: dict[str | int, DType] = {name: DTYPES[name] for name in DTYPE.values()}
_TYPES |= {"FLOAT": F32, "UINT8": U8, "UINT16": U16}


def parse_dtype(name: str | int, location: str) -> DType:
    if name not in _TYPES:
        raise Unsupported(f"{location}: unknown type {name}", rule="unknown_type")
    return _TYPES[name]


def lower_declarations(block: BlockEntry, version: Version, source: str) -> dict[str, Tensor]:
    tensors = {
        entry.name: _lower_tensor(entry, version, f'{source}: tensor "{entry.name}"')
        for entry in block.tensors
    }
    for shape in block.shapes:
        type, location = TensorType(SHAPE, (shape.rank,)), f'{source}: shape "{shape.name}"'
        data = shape.data if shape.rank else b""
        has_data = _has_data(shape.data) or not shape.rank
        tensors[shape.name] = Tensor(
            type, Payload(decode_payload, data, type, version, location) if has_data else None
        )
    if len(tensors) < len(block.tensors) + len(block.shapes):
        names = sorted([entry.name for entry in block.tensors] + [shape.name for shape in block.shapes])
        duplicate = next(name for name, next_name in pairwise(names) if name == next_name)
        raise Malformed(f'{source}: block "{block.name}" declares "{duplicate}" twice')
    return tensors


def _lower_tensor(entry: TensorEntry, version: Version, location: str) -> Tensor:
    dtype = parse_dtype(entry.type, location)
    if entry.offset > 1 or entry.scale_offset > 1:
        raise Malformed(f"{location}: it has external data (`offset`), which only a binary can hold")
    if entry.scale_type != "UNKNOWN" or entry.block_shape != "UNKNOWN":
        dtype = _get_block_scaled_dtype(dtype, entry, location)
    type = TensorType(dtype, UNRANKED if entry.is_unranked else entry.shape)
    payload: Payload | None = None
    if _has_data(entry.data):
        if dtype.element:
            payload = Payload(_decode_scaled, entry, type, version, location)
        else:
            payload = Payload(decode_payload, entry.data, type, version, location)
    return Tensor(type, payload, (entry.variable_name or entry.name) if entry.variable else None)


def _has_data(data: Any) -> bool:
    return data is not None and (not hasattr(data, "__len__") or len(data) > 0)


def _get_block_scaled_dtype(dtype: DType, entry: TensorEntry, location: str) -> DType:
    if dtype in BLOCK_SCALED and (entry.scale_type, entry.block_shape) == (
        F8UE8M0.name,
        BLOCK_SHAPES[BLOCK_SIZE],
    ):
        return BLOCK_SCALED[dtype]
    raise Unsupported(
        f"{location}: unknown type: {dtype.name} with scale type {entry.scale_type} "
        f"and block shape {entry.block_shape}",
        rule="unknown_type",
    )


def _decode_scaled(entry: TensorEntry, type: TensorType, version: Version, location: str) -> Scaled:
    values, scales = split_scaled_type(type, location)
    scale_data = b"" if entry.scale_data is None else entry.scale_data
    return Scaled(
        decode_payload(entry.data, values, version, location),
        decode_payload(scale_data, scales, version, f"{location}: scales"),
    )
