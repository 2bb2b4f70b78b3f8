"""Checks a node's attributes, fills in their defaults and gives them the types of `Node.attrs`."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal

import msgspec

from workers.dtypes import I64, DType
from workers.errors import Malformed
from workers.formats.encoding import decode_payload, view_payload_bytes
from workers.formats.lowering.declarations import parse_dtype
from workers.formats.lowering.entries import Int32, OperatorEntry
from workers.formats.schema import ATTRIBUTE_FIELDS, ATTRIBUTES, BLOCK_SIZES
from workers.graph import NO_ATTRIBUTES, Tensor, TensorType, Version
from workers.ops import OPERATORS
from workers.ops.attributes import NAN_MODE
from workers.values import widen_value

type FieldSpec = tuple[Any, Any]  # a field's type and default

_BY_KIND: dict[str, FieldSpec] = {
    "i": (Int32, 0),
    "?": (bool, False),
    "I": (str | int, "UNKNOWN"),
    "ints": (tuple[Int32, ...], ()),
    "bytes": (Any, b""),
    "string": (str, ""),
}
FIELDS: dict[str, FieldSpec] = {name: _BY_KIND[field.kind] for name, field in ATTRIBUTE_FIELDS.items()}
FIELDS |= {
    attribute.name: (Literal[*attribute.choices], msgspec.NODEFAULT)
    for operator in OPERATORS.values()
    for attribute in operator.attributes
    if attribute.choices
}
FIELDS |= {
    "nan_mode": (Literal["UNKNOWN", *NAN_MODE.choices], "UNKNOWN"),
    "block_size": (Literal[*BLOCK_SIZES.values()] | Annotated[int, msgspec.Meta(ge=0, lt=2**32)], "UNKNOWN"),
}
_BLOCK_SIZES = {name: size for size, name in BLOCK_SIZES.items()}


def define_table_type(op: str, fields: Mapping[str, FieldSpec]) -> type[msgspec.Struct]:
    lengths = {"output_shape": 4} | {each.name: each.length for each in OPERATORS[op].attributes}
    struct_fields = []
    for name, (type, default) in fields.items():
        if length := lengths.get(name):
            type, default = (
                Annotated[type, msgspec.Meta(min_length=length, max_length=length)],
                msgspec.NODEFAULT,
            )
        struct_fields.append((name, type, default))
    return msgspec.defstruct(op, struct_fields, kw_only=True, forbid_unknown_fields=True)


def validate_attributes(
    attribute: dict[str, Any], table: type[msgspec.Struct], location: str
) -> dict[str, Any]:
    try:
        return msgspec.structs.asdict(msgspec.convert(attribute, table))
    except msgspec.ValidationError as error:
        raise Malformed(f"{location}: attribute: {error}") from None


@cache
def _get_table_type(op: str) -> type[msgspec.Struct]:
    return define_table_type(op, {name: FIELDS[name] for name in ATTRIBUTES[op]})


def lower_attributes(
    op: str, entry: OperatorEntry, tensors: Mapping[str, Tensor], version: Version, location: str
) -> Mapping[str, Any]:
    """The attributes of a 1.x node."""
    if not ATTRIBUTES[op] and not entry.attribute:
        return NO_ATTRIBUTES
    attrs = validate_attributes(entry.attribute, _get_table_type(op), location)
    if attrs.get("nan_mode") == "UNKNOWN":
        attrs["nan_mode"] = NAN_MODE.default
    if "acc_type" in attrs:
        attrs["acc_type"] = parse_dtype(attrs["acc_type"], f"{location}: acc_type")
    if "block_size" in attrs:
        attrs["block_size"] = _BLOCK_SIZES.get(attrs["block_size"], attrs["block_size"])
    if op == "CUSTOM":
        attrs["implementation_attrs"] = view_payload_bytes(attrs["implementation_attrs"], location).tobytes()
    if op == "CLAMP":
        type = TensorType(get_clamp_dtype(entry.inputs, entry.outputs, tensors), ())
        for name in ("min_val", "max_val"):
            bound = decode_payload(attrs[name], type, version, f"{location}: {name}")
            attrs[name] = float(widen_value(bound)) if type.dtype.is_float else int(bound)
    return attrs


def get_clamp_dtype(inputs: Sequence[str], outputs: Sequence[str], tensors: Mapping[str, Tensor]) -> DType:
    """The type of CLAMP's bounds: that of its input, which a negative test may have dropped."""
    dtype = next((tensors[name].type.dtype for name in (*inputs, *outputs) if name in tensors), I64)
    return dtype.element or dtype
