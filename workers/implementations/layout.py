"""The files of a results directory: what `export` and `--keep-outputs` write, and `--results` reads."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import msgspec

from workers.errors import Malformed

MANIFEST = "manifest.json"  # in the root of an export, and in each test's directory of kept outputs
BUILD_FILE = "latest_build.txt"  # in the root of kept outputs
RETURN_CODE_FILE = "return_code"
STDERR_FILE = "stderr"
CONTROL_DIRECTORY = "tosa-sweep-control"  # in the directory of an exported negative test
DERIVED_DIRECTORY = "tosa-sweep-derived"  # in a test's directory: one subdirectory per `hash_test`


class Manifest(msgspec.Struct, omit_defaults=True):
    tests: dict[str, str]  # test id -> `hash_test`
    build: str | None = None  # the stated build of the implementation whose outputs were kept


def write_manifest(directory: Path, hashes: Mapping[str, str], build: str | None = None) -> None:
    encoded = msgspec.json.encode(Manifest(dict(hashes), build))
    (directory / MANIFEST).write_bytes(msgspec.json.format(encoded) + b"\n")


def read_manifest(directory: Path) -> Manifest | None:
    try:
        status = (directory / MANIFEST).stat()
    except FileNotFoundError, NotADirectoryError:
        return None
    return _parse_manifest(directory / MANIFEST, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=2)
def _parse_manifest(path: Path, _modified: int, _size: int) -> Manifest:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Malformed(f"{path}: not a manifest that `export` wrote: {error}") from None


def read_latest_build(root: Path) -> str | None:
    """The stated build of the last run that kept outputs in `root`."""
    return read_optional_text(root / BUILD_FILE) or None


def read_optional_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode("utf-8-sig", "replace").strip()
    except FileNotFoundError, NotADirectoryError:
        return None
