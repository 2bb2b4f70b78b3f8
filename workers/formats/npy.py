"""Reads .npy files without a copy, and never a pickle."""

import io
import math
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workers.dtypes import F8E5M2
from workers.errors import Malformed
from workers.formats.files import Contents, read_file

# Format 3.0 differs from 2.0 only in allowing UTF-8, which no tensor's header needs.
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,
}
MAX_HEADER_BYTES = 4096
# numpy saves these dtypes of ml_dtypes, but cannot load `f1`, and drops the byte order of `>V2`.
_SPECIAL_DTYPE = re.compile(rb"""(['"]descr['"]\s*:\s*['"])([<>|=]f1|>V2)(?=['"])""")
_USUAL_HEADER = re.compile(
    rb"(?s)\x93NUMPY\x01\x00(?P<length>..)\{'descr': '(?P<dtype>[<|](?:[iu][1248]|f[248]|b1|V[12]))', "
    rb"'fortran_order': False, 'shape': \((?P<shape>|[1-9]\d*,|[1-9]\d*(?:, ?[1-9]\d*)+,?)\)(?:, )?\} *\n"
)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    data_offset: int
    special_dtype: np.dtype | None = None  # which `dtype` stands in for


def read_npy(path: Path) -> np.ndarray:
    return parse_npy(read_file(path), path.name)


def parse_npy(contents: Contents, source: str) -> np.ndarray:
    """In native byte order. Bytes after the array are ignored, as numpy and Arm's tools do."""
    prefix = contents[:MAX_HEADER_BYTES]
    shape, fortran_order, dtype, offset, special_dtype = _parse_usual_header(prefix) or _parse_header(
        prefix, source
    )
    if dtype.hasobject:
        raise Malformed(f"{source}: holds pickled objects, which are never loaded")
    if dtype.kind not in "biufV" or dtype.names is not None or dtype.shape or not dtype.itemsize:
        raise Malformed(f"{source}: holds {dtype}, which is not a tensor type")
    data_size, element_count = len(contents) - offset, math.prod(shape)
    if data_size < element_count * dtype.itemsize:
        raise Malformed(
            f"{source}: truncated: it has {data_size:,} bytes of data, "
            f"but {dtype} of shape {list(shape)} requires {element_count * dtype.itemsize:,}"
        )
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a dimension is negative")
        array = np.frombuffer(contents, dtype, element_count, offset)
        array = array.reshape(shape, order="F" if fortran_order else "C")
    except (TypeError, ValueError) as error:
        raise Malformed(f"{source}: no array can have the shape {list(shape)}: {error}") from None
    if not (dtype.isnative and array.flags.c_contiguous and array.flags.aligned):
        array = array.astype(dtype.newbyteorder("="), order="C")
    return array.view(special_dtype) if special_dtype is not None else array


def _parse_usual_header(prefix: bytes) -> _Header | None:
    """As `np.save` writes it. numpy compiles a header as Python, which is a tenth of a small test's time."""
    match = _USUAL_HEADER.match(prefix)
    if not match or match.end() != match.end("length") + int.from_bytes(match["length"], "little"):
        return None
    shape = tuple(map(int, match["shape"].replace(b",", b" ").split()))
    return _Header(shape, False, np.dtype(match["dtype"].decode()), match.end())


def _parse_header(prefix: bytes, source: str) -> _Header:
    header, special_dtype = io.BytesIO(prefix), None
    if match := _SPECIAL_DTYPE.search(prefix.partition(b"}")[0]):
        unsigned, special_dtype = (b">u2", np.dtype("V2")) if match[2] == b">V2" else (b"|u1", F8E5M2.storage)
        header.getbuffer()[match.start(2) : match.end(2)] = unsigned
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = _HEADER_READERS[np.lib.format.read_magic(header)](header)
    except Exception as error:  # the header is Python source, and numpy propagates any error of its parser
        raise Malformed(f"{source}: not a .npy file, or its header is corrupt: {error}") from None
    return _Header(shape, fortran_order, dtype, header.tell(), special_dtype)
