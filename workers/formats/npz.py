"""Reads the arrays of an .npz archive, each on demand."""

import io
import zipfile
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np

from workers.errors import Malformed
from workers.formats.files import read_file
from workers.formats.npy import MAX_HEADER_BYTES, parse_npy
from workers.graph.limits import MAX_TENSOR_ELEMENTS

_MAX_MEMBER_BYTES = 8 * MAX_TENSOR_ELEMENTS + MAX_HEADER_BYTES


class NpzMember(NamedTuple):
    archive: zipfile.ZipFile
    file_name: str
    key: str

    @property
    def name(self) -> str:
        return f"{self.file_name}[{self.key}]"

    def read_array(self) -> np.ndarray:
        try:
            info = self.archive.getinfo(f"{self.key}.npy")
        except KeyError:
            raise Malformed(f"{self.name}: the array is missing") from None
        if info.file_size > _MAX_MEMBER_BYTES:
            raise Malformed(
                f"{self.name}: {info.file_size:,} bytes is past the limit of {_MAX_MEMBER_BYTES:,}"
            )
        try:
            contents = self.archive.read(info)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has exceptions of its own
            raise Malformed(f"{self.name}: the archive is corrupt: {error!r}") from None
        return parse_npy(contents, self.name)


def list_npz_members(path: Path) -> list[NpzMember]:
    contents = read_file(path)
    try:
        archive = zipfile.ZipFile(
            io.BytesIO(contents) if isinstance(contents, bytes) else cast(IO[bytes], contents)
        )
    except (zipfile.BadZipFile, NotImplementedError, OverflowError, ValueError) as error:
        raise Malformed(f"{path.name}: not an .npz archive, or truncated: {error}") from None
    if others := [name for name in archive.namelist() if not name.endswith(".npy")]:
        raise Malformed(f"{path.name}: holds {others[0]!r}, which is not a .npy array")
    return [NpzMember(archive, path.name, name.removesuffix(".npy")) for name in archive.namelist()]
