"""Reads a .tosa FlatBuffer into a document.

The flatbuffers runtime checks no bounds and costs a call for every field, so the buffer is walked here.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from workers.errors import Malformed, Unsupported
from workers.formats.files import Contents
from workers.formats.schema import (
    ENCODED_AS_IDENTITY,
    TABLES,
    Document,
    Enum,
    Field,
    Tables,
    get_attribute_table_name,
)
from workers.formats.schema_v0 import get_v0_tables

IDENTIFIER = b"TOSA"
PRERELEASE_BINARY = "prerelease_binary"

_PRERELEASE_ADVICE = "serialize the graph again with a released tosa-tools"
_UNPACK = {code: struct.Struct("<" + code).unpack_from for code in "?BHiIQf"}
_read_uint32, _read_int32, _read_uint16 = _UNPACK["I"], _UNPACK["i"], _UNPACK["H"]
# Tables may be shared, so a corrupt file could otherwise expand far beyond its size.
_MAX_EXPANSION = 32
_LAYOUT_CACHE_SIZE = 4096
_VERSION_TABLES = TABLES | {"graph": TABLES["graph"][:1]}
_EXTERNAL_DATA_FIELDS = (("data", "offset", "size"), ("scale_data", "scale_offset", "scale_size"))


type _ReadMethod = Callable[[_Reader, int, str], Any]
# The slot, name, unpack function, reader (None for a scalar), enum and table name (None for a union).
type _StoredField = tuple[int, str, Callable[..., Any], _ReadMethod | None, Enum | None, Any]

# By a vtable's slots and the identity of the schema's fields, which the entry keeps alive.
_layouts: dict[tuple[bytes, int], tuple[list[_StoredField], list[Field]]] = {}


class _CorruptData(Exception):
    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.json_path = ""


def parse_binary(contents: Contents, source: str) -> Document:
    """Payloads are views of `contents`. External data (`offset`, `size`) appears as `data` too."""
    if contents[4:8] != IDENTIFIER:
        raise Malformed(f'{source}: not a TOSA binary: bytes 4 to 7 are not "TOSA"')
    try:
        version = _read_document(contents, _VERSION_TABLES).get("version")
        if version is None:
            raise Malformed(f"{source}: the graph has no version")
        if version.get("_major", 0) == 0 and "_minor" not in version:
            return _read_unversioned_document(contents)
        document = _read_document(contents, select_tables(version, source))
    except _CorruptData as error:
        raise Malformed(f"{source}: ${error.json_path}: {error.cause}") from None
    _check_final_layout(document, source)
    return document


def select_tables(version: dict[str, Any], source: str) -> Tables:
    major, minor = version.get("_major", 0), version.get("_minor", 0)
    if major == 0 and minor > 80:
        raise Unsupported(
            f"{source}: the binary is of TOSA 0.{minor}, a pre-release of 1.0 whose layout changed while its "
            f"version stayed the same; {_PRERELEASE_ADVICE}",
            rule=PRERELEASE_BINARY,
        )
    return get_v0_tables(max(minor, 0)) if major == 0 else TABLES


def _read_document(contents: Contents, tables: Tables) -> Document:
    return _Reader(contents, tables).read_table(_read_uint32(contents)[0], "graph")


def _read_unversioned_document(contents: Contents) -> Document:
    """Up to 0.60 the version equals the schema's default, so it is not stored."""
    # A region of 0.60 has two fields, and a block of 0.40 or 0.50 has five.
    probe_tables = get_v0_tables(50) | {"block": [Field(str(slot), "B") for slot in range(5)]}
    if all(block.keys() <= {"0", "1"} for block in _read_document(contents, probe_tables).get("blocks", ())):
        minor = 60
    else:  # FLOAT of 0.40 has the number of FP32
        blocks = _read_document(contents, get_v0_tables(50))["blocks"]
        types = {tensor.get("type") for block in blocks for tensor in block.get("tensors", ())}
        fields = {
            key for block in blocks for op in block.get("operators", ()) for key in op.get("attribute", ())
        }
        minor = 50 if "accum_dtype" in fields or types & {"FP16", "BF16"} else 40
    version = {"_major": 0, "_minor": minor, "_patch": 0, "_draft": False}
    return _read_document(contents, get_v0_tables(minor)) | {"version": version}


def _check_final_layout(document: Document, source: str) -> None:
    """Pre-releases of 1.0 are stamped as drafts of 1.0 or 1.1, but number operators and types differently.

    Only the final layout gives every operator an attribute table with the operator's own number.
    """
    version = document["version"]
    if version.get("_major") != 1 or not version.get("_draft", True) or "software_version" in document:
        return
    for region in document.get("regions", ()):
        for block in region.get("blocks", ()):
            for operator in block.get("operators", ()):
                ops = (
                    ("IDENTITY", *ENCODED_AS_IDENTITY)
                    if operator.get("op") == "IDENTITY"
                    else (operator.get("op"),)
                )
                if operator.get("attribute_type") not in (get_attribute_table_name(str(op)) for op in ops):
                    raise Unsupported(
                        f"{source}: the binary is stamped TOSA 1.{version.get('_minor')} draft, but its "
                        f"operators have the layout of an unknown pre-release of 1.0; {_PRERELEASE_ADVICE}",
                        rule=PRERELEASE_BINARY,
                    )


def _get_stored_fields(slots: bytes, fields: list[Field]) -> list[_StoredField]:
    """All files of one writer repeat a few vtables."""
    if cached := _layouts.get((slots, id(fields))):
        return cached[0]
    stored = []
    for (slot,), (name, kind, table, enum) in zip(struct.iter_unpack("<H", slots), fields, strict=False):
        if slot:
            unpack, table_name = _UNPACK.get(kind, _read_uint32), None if kind == "union" else table
            stored.append((slot, name, unpack, _READERS.get(kind), enum, table_name))
    if len(_layouts) >= _LAYOUT_CACHE_SIZE:
        _layouts.clear()
    _layouts[slots, id(fields)] = stored, fields
    return stored


@lru_cache(maxsize=256)
def _get_vector_unpacker(count: int, code: str) -> Callable[..., tuple[int, ...]]:
    return struct.Struct(f"<{count}{code}").unpack_from


class _Reader:
    def __init__(self, contents: Contents, tables: Tables) -> None:
        self.tables = tables
        self.contents = contents
        self.view = memoryview(contents)
        self.size = len(contents)
        self.remaining_bytes = _MAX_EXPANSION * self.size
        self.vtables: dict[tuple[int, str], list[_StoredField]] = {}  # by address and table name

    def read_table(self, position: int, table_name: str) -> dict[str, Any]:
        contents = self.contents
        table: dict[str, Any] = {}
        name = ""
        try:
            vtable = position - _read_int32(contents, position)[0], table_name
            if (stored := self.vtables.get(vtable)) is None:
                stored = self.vtables[vtable] = self.read_vtable(*vtable)
            for slot, name, unpack, read, enum, subtable_name in stored:
                (number,) = unpack(contents, position + slot)
                if read is None:
                    table[name] = enum.get(number, number) if enum else number
                elif (
                    subtable_name is not None or (subtable_name := table.get("attribute_type")) in self.tables
                ):
                    table[name] = read(self, position + slot + number, subtable_name)
        except struct.error:
            error = _CorruptData(f"points past the end of the file's {self.size:,} bytes; is it truncated?")
            error.json_path = f".{name}" if name else ""
            raise error from None
        except _CorruptData as error:
            error.json_path = (f".{name}" if name else "") + error.json_path
            raise
        if table_name == "tensor" and ("offset" in table or "scale_offset" in table):
            self.resolve_external_data(table)
        return table

    def read_vtable(self, vtable: int, table_name: str) -> list[_StoredField]:
        length = _read_uint16(self.contents, vtable)[0] if vtable >= 0 else 0
        if length < 4 or length % 2:
            raise _CorruptData("the vtable is corrupt")
        if vtable + length > self.size:
            raise struct.error
        fields = self.tables[table_name]
        return _get_stored_fields(
            self.contents[vtable + 4 : vtable + min(length, 4 + 2 * len(fields))], fields
        )

    def read_string(self, address: int, _: str) -> str:
        (length,) = _read_uint32(self.contents, address)
        self.remaining_bytes -= length
        if (end := address + 4 + length) > self.size or self.remaining_bytes < 0:
            raise self.create_size_error(end)
        try:
            return self.contents[address + 4 : end].decode()
        except UnicodeDecodeError:
            raise _CorruptData("the string is not UTF-8") from None

    def read_bytes(self, address: int, _: str) -> memoryview:
        end = address + 4 + _read_uint32(self.contents, address)[0]
        if end > self.size:
            raise struct.error
        return self.view[address + 4 : end]

    def read_shorts(self, address: int, _: str) -> list[int]:
        return self.read_numbers(address, "", "h", 2)

    def read_numbers(self, address: int, _: str, code: str = "i", itemsize: int = 4) -> list[int]:
        (count,) = _read_uint32(self.contents, address)
        if not count:
            return []
        self.remaining_bytes -= itemsize * count
        if (end := address + 4 + itemsize * count) > self.size or self.remaining_bytes < 0:
            raise self.create_size_error(end)
        return [*_get_vector_unpacker(count, code)(self.contents, address + 4)]

    def read_items(self, address: int, table_name: str) -> list[Any]:
        """A vector of tables, or of strings if `table_name` is empty."""
        items: list[Any] = []
        offsets = self.read_numbers(address, "", "I")
        try:
            for offset in offsets:
                address += 4
                items.append(
                    self.read_table(address + offset, table_name)
                    if table_name
                    else self.read_string(address + offset, "")
                )
        except _CorruptData as error:
            error.json_path = f"[{len(items)}]{error.json_path}"
            raise
        return items

    def create_size_error(self, end: int) -> Exception:
        if end > self.size:
            return struct.error()
        return _CorruptData(f"shared tables expand to more than {_MAX_EXPANSION} times the file's size")

    def resolve_external_data(self, tensor: dict[str, Any]) -> None:
        for data, offset, size in _EXTERNAL_DATA_FIELDS:
            start, length = tensor.pop(offset, 0), tensor.pop(size, 0)
            if start > 1:
                if start + length > self.size:
                    raise _CorruptData(
                        f"{data} is at bytes {start:,} to {start + length:,} of only {self.size:,}"
                    )
                tensor[data] = self.view[start : start + length]


_READERS: dict[str, _ReadMethod] = {
    "table": _Reader.read_table,
    "union": _Reader.read_table,
    "string": _Reader.read_string,
    "bytes": _Reader.read_bytes,
    "ints": _Reader.read_numbers,
    "shorts": _Reader.read_shorts,
    "strings": _Reader.read_items,
    "tables": _Reader.read_items,
}
