"""Reads tensors saved as {"type": <numpy's name>, "data": <nested lists>}."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import simdjson

from workers.dtypes import DTYPES, MXINT8
from workers.errors import Malformed
from workers.formats.files import MAX_TEXT_BYTES, Contents, read_file
from workers.formats.text import parse_text
from workers.graph.limits import MAX_RANK

_TYPES = {dtype.storage.name: dtype.storage for dtype in DTYPES.values() if dtype.storage != MXINT8.storage}
_TYPES |= {name: np.dtype(name) for name in ("uint32", "uint64", "float64")}
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_CHUNK_BYTES = 2**17


def read_json_tensor(path: Path) -> tuple[np.ndarray, np.dtype]:
    """The numbers as written, in bool, int64 or float64, and the type that the file states."""
    contents = read_file(path, MAX_TEXT_BYTES)
    if parsed := _read_strict_json(contents):
        return parsed
    tensor = parse_text(contents, path.name)
    for key in ("type", "data"):
        if key not in tensor:
            raise Malformed(f'{path.name}: a JSON tensor needs the key "{key}"')
    if not isinstance(tensor["type"], str) or tensor["type"] not in _TYPES:
        raise Malformed(f'{path.name}: "type" is {tensor["type"]!r:.40}, not a type such as int8 or float32')
    file_dtype = _TYPES[tensor["type"]]
    return _convert_lists(tensor["data"], file_dtype, path.name), file_dtype


def _read_strict_json(contents: Contents) -> tuple[np.ndarray, np.dtype] | None:
    """Strict JSON with finite numbers, read without an object for each. None for anything else.

    The lists are split at commas into cache-sized chunks, and brackets are added to make each valid JSON.
    """
    start, stop = contents.find(b"["), contents.rfind(b"]") + 1
    parser = simdjson.Parser()
    chunks, structure, depth = [], [], 0
    try:
        envelope = json.loads(contents[: max(start, 0)] + b"[]" + contents[stop:])
        file_dtype = _TYPES[envelope.pop("type")]
        if envelope != {"data": []}:
            return None
        code, wide_dtype = ("i", np.int64) if file_dtype.kind in "biu" else ("d", np.float64)
        while 0 < start < stop:
            split_offset = contents.find(b",", start + _CHUNK_BYTES, stop)
            text = contents[start : stop if split_offset < 0 else split_offset]
            structure.append(text.translate(None, _NOT_STRUCTURE))
            opening = b"[" * depth
            depth += structure[-1].count(b"[") - structure[-1].count(b"]")
            chunks.append(np.frombuffer(_parse_flat(parser, opening + text + b"]" * depth, code), wide_dtype))
            start += len(text) + 1
        shape = _infer_shape(b",".join(structure))
        return (np.concatenate(chunks).reshape(shape), file_dtype) if shape else None
    except AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError:
        return None


def _parse_flat(parser: simdjson.Parser, text: bytes, code: Any) -> Any:
    lists: Any = parser.parse(text)
    return lists.as_buffer(of_type=code)


def _infer_shape(structure: bytes) -> list[int] | None:
    """The shape of the brackets and commas. None if they are ragged, which simdjson does not detect."""
    rank = len(structure) - len(structure.lstrip(b"["))
    if rank > MAX_RANK:
        return None
    shape: list[int] = []
    expected = b""
    for level in range(1, rank + 1):
        first_list_length = structure.index(b"]" * level) + level - (rank - level)
        shape.insert(0, (first_list_length - 1) // (len(expected) + 1))
        expected = b"".join([b"[", (expected + b",") * (shape[0] - 1), expected, b"]"])
    return shape if structure == expected and min(shape, default=0) > 0 else None


def _convert_lists(data: Any, file_dtype: np.dtype, source: str) -> np.ndarray:
    shape: list[int] = []
    items = [data]
    while (kinds := set(map(type, items))) == {list} and len(shape) < MAX_RANK:
        lengths = set(map(len, items))
        if len(lengths) > 1:
            ragged_index = next(
                flat_index for flat_index, item in enumerate(items) if len(item) != len(items[0])
            )
            raise Malformed(
                f"{source}: the lists are ragged: {_format_index(ragged_index, shape)} "
                f"has {len(items[ragged_index])} elements, but {_format_index(0, shape)} has {len(items[0])}"
            )
        shape.append(lengths.pop())
        items = list(chain.from_iterable(items))
    is_integer = file_dtype.kind in "biu"
    allowed = {bool, int} if file_dtype.kind == "b" else {int} if is_integer else {int, float}
    if not kinds <= allowed:
        for flat_index, item in enumerate(items):
            is_whole = type(item) is float and item.is_integer() and abs(item) < 2**53
            if type(item) not in allowed and not is_whole:
                raise Malformed(
                    f"{source}: {_format_index(flat_index, shape)} is {item!r:.40}, not a {file_dtype} value"
                )
    try:
        wide_dtype = np.bool_ if kinds == {bool} else np.int64 if is_integer else np.float64
        return np.array(items, wide_dtype).reshape(shape)
    except OverflowError:
        raise Malformed(f"{source}: a number is too large for {file_dtype}") from None


def _format_index(flat_index: int, shape: list[int]) -> str:
    return "data" + "".join(f"[{index}]" for index in np.unravel_index(flat_index, shape))
