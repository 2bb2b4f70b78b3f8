"""Converts types, attributes and constants as MLIR prints them. The functions raise ValueError."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from workers.dtypes import BLOCK_SCALED, BOOL, DTYPES, F8UE8M0, I4, I8, I48, MXINT8, SHAPE, DType
from workers.formats.encoding import sign_extend_nibbles, split_scaled_type, unpack_values
from workers.formats.locations import STRING, unquote_bytes, unquote_string
from workers.formats.mlir.syntax import ELEMENT_TYPES, ENUM_RENAMES
from workers.graph import DYNAMIC, UNRANKED, TensorType
from workers.graph.limits import MAX_TENSOR_ELEMENTS
from workers.values import Scaled, Value, narrow_to_dtype, view_bits, widen_value

_DTYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()} | {"mxi8": MXINT8}
_SPEC_ENUM_NAMES = {mlir_name: name for name, mlir_name in ENUM_RENAMES.items()}
_TOKEN = re.compile(rf"{STRING}| -> | : | = |, | loc(?=\()|[<(\[{{]|[>)\]}}]")
_TENSOR_TYPE = re.compile(r"tensor<(\*x|(?:(?:\d+|\?)x)*+)(.+)>|!tosa\.shape<(\d+)>")
_INTEGER_TYPE = re.compile(
    r"(?:!quant\.uniform<(?P<quantized>[iu])|(?P<sign>[su]?)i)(?P<bits>\d+)(?:[<:].*)?"
)
_SCALED_TYPE = re.compile(r"!tosa\.block_scaled<BLOCK_SHAPE_32:f8E8M0FNU:([^,]+)(?:, \{(.*)\})?>")
_NUMBER = re.compile(r"(?<![\w.])(?:-?\d[\w.+-]*|true|false)")


class UnknownType(Exception):
    pass


class MlirType(NamedTuple):
    type: TensorType
    is_unsigned: bool = False


def split_top_level(text: str, separator: str) -> list[str]:
    """Splits at each `separator` outside brackets and strings. It is one of the separators of _TOKEN."""
    parts, start, depth = [], 0, 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == separator and depth == 0:
            parts.append(text[start : match.start()])
            start = match.end()
        elif len(token) == 1:
            depth += 1 if token in "<([{" else -1
    return [*parts, text[start:]] if text else []


def parse_dictionary(text: str) -> dict[str, str]:
    """`{a = 1, b}` without its braces. The values stay text."""
    entries = (entry.partition(" = ") for entry in split_top_level(text, ", "))
    return {key: value for key, _, value in entries}


@lru_cache(maxsize=1024)
def parse_type(text: str) -> MlirType:
    match = _TENSOR_TYPE.fullmatch(text)
    if match is None:
        raise UnknownType(text)
    if match[3]:
        return MlirType(TensorType(SHAPE, (int(match[3]),)))
    sizes = match[1].split("x")[:-1]
    shape = UNRANKED if sizes == ["*"] else tuple(DYNAMIC if size == "?" else int(size) for size in sizes)
    dtype, is_unsigned = parse_element_type(match[2])
    return MlirType(TensorType(dtype, shape), is_unsigned)


def parse_element_type(text: str) -> tuple[DType, bool]:
    """The type, and whether it is unsigned. A quantized type stands for its storage type."""
    if (match := _INTEGER_TYPE.fullmatch(text)) and (dtype := _DTYPES.get(f"i{match['bits']}")):
        return dtype, "u" in (match["quantized"], match["sign"])
    if (match := _SCALED_TYPE.fullmatch(text)) and _DTYPES.get(match[1]) in BLOCK_SCALED:
        return BLOCK_SCALED[_DTYPES[match[1]]], False
    if text not in _DTYPES:
        raise UnknownType(text)
    return _DTYPES[text], False


def parse_attribute(text: str, python_type: type) -> Any:
    """The value as a document holds it. `python_type` is that of the operator's `Attribute`."""
    if python_type is float:
        number, _, type_name = text.partition(" : ")
        dtype = _DTYPES.get(type_name, DTYPES["INT64"])
        return widen_value(_parse_numbers(number, dtype)).item() if dtype.is_float else int(number)
    if python_type is DType:
        return parse_element_type(text)[0].name
    if match := re.fullmatch(r"#tosa\.\w+<(\w+)>", text):
        return _SPEC_ENUM_NAMES.get(match[1], match[1])
    if re.fullmatch(STRING, text):
        return unquote_bytes(text) if python_type is bytes else unquote_string(text)
    if match := re.fullmatch(r"array<i\d+(?:: (.*))?>", text):
        return [int(item) for item in split_top_level(match[1] or "", ", ")]
    return text == "true" if text in ("true", "false") else int(text.partition(" : ")[0])


def parse_elements(text: str, blobs: Mapping[str, bytes]) -> Value:
    """A `dense<...>` or `dense_resource<...>`. `blobs` has the data of either by the text in its brackets."""
    literal, *type_texts = split_top_level(text, " : ")
    kind, _, body = literal.removesuffix(">").partition("<")
    if kind not in ("dense", "dense_resource"):
        raise ValueError(f"{kind:.40} is not a dense constant")
    if not type_texts:  # a block-scaled constant has its type, with the scales, in the brackets
        type_text, body = body.split(" : ", 1)
        value_type, scale_type = split_scaled_type(parse_type(type_text).type, "a constant")
        scales = _parse_numbers(type_text.partition("{")[2], F8UE8M0).reshape(scale_type.shape)
        values = _parse_numbers(body, I8 if value_type.dtype is MXINT8 else value_type.dtype)
        return Scaled(_broadcast_splat(values.view(value_type.dtype.storage), value_type), scales)
    type = parse_type(type_texts[0]).type
    if body in blobs:
        return _broadcast_splat(_decode_blob(np.frombuffer(blobs[body], np.uint8), type), type)
    if kind == "dense_resource":
        raise ValueError(f"the data of {literal} is not in the file")
    return _broadcast_splat(_parse_numbers(body, type.dtype), type)


def _broadcast_splat(values: np.ndarray, type: TensorType) -> np.ndarray:
    if type.size > MAX_TENSOR_ELEMENTS:
        raise ValueError(f"a constant of {type} is past the limit of {MAX_TENSOR_ELEMENTS:,} elements")
    return np.broadcast_to(values.reshape(()), type.shape) if values.size == 1 else values.reshape(type.shape)


def _decode_blob(raw: np.ndarray, type: TensorType) -> np.ndarray:
    """MLIR pads each element to whole bytes."""
    if type.dtype is I48:
        return unpack_values(raw, I48, raw.size // 6, 48)
    if type.dtype is BOOL:  # packed as bits before LLVM 23
        return (
            raw != 0 if raw.size == type.size else np.unpackbits(raw, count=type.size, bitorder="little") != 0
        )
    return sign_extend_nibbles(raw) if type.dtype is I4 else raw.view(type.dtype.storage)


def _parse_numbers(text: str, dtype: DType) -> np.ndarray:
    tokens = _NUMBER.findall(text)
    if not dtype.is_float:
        numbers = [
            int(token == "true") if token in ("true", "false") else int(token) % 2**64 for token in tokens
        ]
        values = np.array(numbers, np.uint64).astype(dtype.storage)
        return sign_extend_nibbles(values) if dtype is I4 else values
    # Infinities, NaN and MXINT8 are printed as bit patterns.
    values = narrow_to_dtype(np.array([0.0 if "x" in token else float(token) for token in tokens]), dtype)
    for index, token in enumerate(tokens):
        if "x" in token:
            view_bits(values)[index] = int(token, 16)
    return values
