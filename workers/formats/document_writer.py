"""Writes a document as text or as a .tosa FlatBuffer."""

import struct
from collections.abc import Callable
from typing import Any

import flatbuffers
import json5

from workers.errors import Malformed, Unsupported
from workers.formats.binary import IDENTIFIER, select_tables
from workers.formats.encoding import view_payload_bytes
from workers.formats.schema import TABLES, Tables, get_attribute_table_name

_SCALARS = {
    "?": flatbuffers.Builder.PrependBoolSlot,
    "B": flatbuffers.Builder.PrependUint8Slot,
    "i": flatbuffers.Builder.PrependInt32Slot,
    "I": flatbuffers.Builder.PrependUint32Slot,
    "f": flatbuffers.Builder.PrependFloat32Slot,
    "Q": flatbuffers.Builder.PrependUint64Slot,
}


class _FlatcEncoder(json5.JSON5Encoder):
    """Keeps lists of numbers on one line, and spells nan and inf as flatc does."""

    def encode(self, obj: Any, seen: set[Any], level: int, *, as_key: bool) -> str:
        if isinstance(obj, bytes | bytearray | memoryview):
            return repr(list(obj))
        if isinstance(obj, list | tuple) and all(type(item) is int for item in obj):
            return repr(list(obj))
        if isinstance(obj, float):
            return repr(obj)
        return super().encode(obj, seen, level, as_key=as_key)


def serialize_text(document: dict[str, Any]) -> str:
    text = json5.dumps(document, cls=_FlatcEncoder, indent=2, quote_keys=True, trailing_commas=False)
    return f"{text}\n"


def serialize_binary(document: dict[str, Any]) -> bytes:
    version = document["version"]
    if (version.get("_major"), version.get("_minor")) == (0, 100):  # its text names what 1.0 renumbered
        version = {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}
    tables = select_tables(version, "the graph")
    builder = flatbuffers.Builder(4096)
    try:
        builder.Finish(_build_table(builder, tables, document | {"version": version}, "graph"), IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError:
        raise Unsupported("a graph of more than 2 GiB cannot be written as a binary") from None
    return bytes(builder.Output())


def _build_table(builder: flatbuffers.Builder, tables: Tables, table: dict[str, Any], name: str) -> int:
    fields = tables[name]
    if tables is TABLES and name == "operator" and table.get("attribute_type", "NONE") == "NONE":
        # Without its attribute table, an operator cannot be told from one of a pre-release.
        tag = get_attribute_table_name(str(table.get("op")))
        table = table | (
            {"attribute_type": tag, "attribute": table.get("attribute", {})} if tag in tables else {}
        )
    slots: list[tuple[Callable[..., None], int, int]] = []
    for slot, field in enumerate(fields):
        value = table.get(field.name)
        if value is None:
            continue
        try:
            if field.kind in _SCALARS:
                if field.enum and isinstance(value, str):
                    value = {name: number for number, name in field.enum.items()}[value]
                struct.pack(field.kind, value)  # raises if out of range
                slots.append((_SCALARS[field.kind], slot, value))
            else:
                table_name = table["attribute_type"] if field.kind == "union" else field.table
                offset = _build_child(builder, tables, value, field.kind, table_name)
                slots.append((flatbuffers.Builder.PrependUOffsetTRelativeSlot, slot, offset))
        except (AttributeError, KeyError, TypeError, ValueError, struct.error) as error:
            raise Malformed(f"the graph's `{field.name}` does not fit the binary format: {error}") from None
    builder.StartObject(len(fields))
    for prepend, slot, value in slots:
        prepend(builder, slot, value, None)  # no default, so the value is always written
    return int(builder.EndObject())


def _build_child(builder: flatbuffers.Builder, tables: Tables, value: Any, kind: str, table_name: str) -> int:
    if kind == "string":
        return int(builder.CreateString(value))
    if kind in ("table", "union"):
        return _build_table(builder, tables, value, table_name)
    if kind == "bytes":
        payload = view_payload_bytes(value, "a payload of the graph").tobytes()
        builder.Prep(8, len(payload))
        return int(builder.CreateByteVector(payload))
    size = 2 if kind == "shorts" else 4
    if kind in ("ints", "shorts"):
        items, prepend = value, builder.PrependInt32 if kind == "ints" else builder.PrependInt16
    else:
        items = [_build_child(builder, tables, item, kind.removesuffix("s"), table_name) for item in value]
        prepend = builder.PrependUOffsetTRelative
    builder.StartVector(size, len(items), size)
    for item in reversed(items):
        prepend(item)
    return int(builder.EndVector())
