"""The typed structure of a document, in every version. Payloads and attributes are checked later."""

from typing import Annotated, Any

import msgspec

from workers.graph.limits import MAX_RANK

Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelled key would otherwise read as a default."""


class TensorEntry(Entry, frozen=True):
    name: str
    shape: Annotated[tuple[Int32, ...], msgspec.Meta(max_length=MAX_RANK)] = ()
    type: str | int = "UNKNOWN"
    data: Any = None
    variable: bool = False
    is_unranked: bool = False
    variable_name: str = ""
    offset: int = 0
    size: int = 0
    scale_type: str | int = "UNKNOWN"
    scale_data: Any = None
    block_shape: str | int = "UNKNOWN"
    scale_offset: int = 0
    scale_size: int = 0


class ShapeEntry(Entry, frozen=True):
    name: str
    rank: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    data: Any = None


class LocationEntry(Entry, frozen=True):
    text: str = ""


class OperatorEntry(Entry, frozen=True):
    op: str | int
    attribute_type: str | int = "NONE"
    attribute: dict[str, Any] = {}
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    location: LocationEntry | None = None


class BlockEntry(Entry, frozen=True):
    name: str = ""
    operators: tuple[OperatorEntry, ...] = ()
    tensors: tuple[TensorEntry, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    shapes: tuple[ShapeEntry, ...] = ()


class RegionEntry(Entry, frozen=True):
    name: str = ""
    blocks: tuple[BlockEntry, ...] = ()


class DocumentEntry(Entry, frozen=True):
    version: Any
    blocks: tuple[BlockEntry, ...] = ()
    regions: tuple[RegionEntry, ...] = ()
    software_version: Any = None
    compatibility: Any = None
