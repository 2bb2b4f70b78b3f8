"""Which version a document has, and whether we can read it."""

import math
from typing import Any

import msgspec

from workers.errors import Unsupported
from workers.formats.encoding import view_payload_bytes
from workers.formats.lowering.entries import DocumentEntry, Int32
from workers.formats.schema import FEATURE_BITS, READER_RELEASE
from workers.graph import Version

_SUPPORTED_VERSIONS = "versions 0.40 to 0.80, 1.0 and the 1.1 draft are read"
_KNOWN_BITS = sum(FEATURE_BITS.values()) | 1  # bit 0 means nothing


class _VersionTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename=lambda name: f"_{name}"):
    major: Int32 = -1
    minor: Int32 = -1
    patch: Int32 = -1
    draft: bool = True
    micro: Int32 = -1
    modifier: str = ""


class _Compatibility(msgspec.Struct, frozen=True):
    min_reader_version: _VersionTable = _VersionTable()
    features: int = 0


class _Header(msgspec.Struct, frozen=True):
    version: _VersionTable
    software_version: _VersionTable = _VersionTable()
    compatibility: _Compatibility = _Compatibility()


def parse_version(document: dict[str, Any], source: str) -> Version | None:
    """None if the version table is empty, as it is in 0.40 to 0.60 without their defaults."""
    header = msgspec.convert(document, _Header)
    table = header.version
    if (table.major, table.minor) == (-1, -1):
        return None
    version = Version(max(table.major, 0), table.minor, max(table.patch, 0))
    if version[:2] == (0, 100):  # the release candidates of 1.0
        _check_bfloat16_width(document, source)
        version = Version(1, 0)
    if not ((0, 40) <= version < (0, 81) or version[:2] == (1, 0) or (version == (1, 1, 0) and table.draft)):
        name = f"{version}{' draft' if table.draft else ''}"
        raise Unsupported(
            f"{source}: the graph is of TOSA {name}; {_SUPPORTED_VERSIONS}", rule="unknown_version"
        )
    _check_compatibility(header, source)
    return version


def infer_version(root: DocumentEntry) -> Version:
    if root.regions:
        return Version(0, 60)
    is_later = any(
        any(tensor.type in ("FP32", "FP16", "BF16") for tensor in block.tensors)
        or any("accum_dtype" in operator.attribute for operator in block.operators)
        for block in root.blocks
    )
    return Version(0, 50 if is_later else 40)


def _check_bfloat16_width(document: dict[str, Any], source: str) -> None:
    """Early release candidates stored a BF16 as a float32, which would read as a zero and a value."""
    root = msgspec.convert(document, DocumentEntry)
    for block in (*root.blocks, *(block for region in root.regions for block in region.blocks)):
        for tensor in block.tensors:
            if tensor.type != "BF16" or tensor.data is None:
                continue
            raw, byte_count = view_payload_bytes(tensor.data, source), 4 * math.prod(tensor.shape)
            if 0 < byte_count <= raw.size and raw.any() and not raw[:byte_count].reshape(-1, 4)[:, :2].any():
                raise Unsupported(
                    f'{source}: tensor "{tensor.name}" has 4 bytes for each BF16 value, as only a '
                    "pre-release of 1.0 (0.100) wrote; convert the model again with a released tool",
                    rule="unknown_version",
                )


def _check_compatibility(header: _Header, source: str) -> None:
    if unknown := header.compatibility.features & ~_KNOWN_BITS:
        bits = ", ".join(str(bit) for bit in range(64) if unknown >> bit & 1)
        raise Unsupported(f"{source}: the graph needs unknown feature bit {bits}", rule="unknown_feature")
    writer, min_reader = header.software_version, header.compatibility.min_reader_version
    if (writer.major, writer.minor) > READER_RELEASE and not (
        min(min_reader.major, min_reader.minor) >= 0
        and (min_reader.major, min_reader.minor) <= READER_RELEASE
    ):
        raise Unsupported(
            f"{source}: the graph was written by tosa-tools {writer.major}.{writer.minor} in a form that "
            f"needs a reader later than {'.'.join(map(str, READER_RELEASE))}",
            rule="unknown_version",
        )
