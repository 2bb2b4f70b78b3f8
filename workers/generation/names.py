"""How grids and test ids spell operators, types, shapes and attributes."""

import math
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

import xxhash

from workers.dtypes import DType
from workers.generation.settings import SweepError
from workers.graph.limits import MAX_TENSOR_ELEMENTS
from workers.ops import OPERATORS
from workers.ops.table import get_short_type_names

type TypeBinding = Mapping[str, DType]

MAX_LABEL_LENGTH = 24


def format_unknown(word: str, kind: str, known: Iterable[str]) -> str:
    known = sorted(known)
    if matches := get_close_matches(word, known, n=1):
        return f'"{word}" is no {kind}; did you mean "{matches[0]}"?'
    return f'"{word}" is no {kind}' + (f"; there are {', '.join(known)}" if 0 < len(known) <= 40 else "")


def format_signature(op: str, types: TypeBinding) -> tuple[list[str], list[str]]:
    """The short type names of the inputs, parameters aside, and of the outputs."""
    outputs = get_short_type_names(OPERATORS[op].outputs, types)
    return get_short_type_names(OPERATORS[op].inputs, types) or outputs, outputs


def match_types(pattern: str, op: str, types: TypeBinding) -> bool:
    """In a pattern such as i16xi8->i48, each side may stop early, and each name may be a glob."""
    inputs, _, outputs = pattern.lower().replace(" ", "").partition("->")
    for side_pattern, type_names in zip((inputs, outputs), format_signature(op, types), strict=True):
        globs = (
            re.split(r"(?<!m)x", side_pattern) if side_pattern else []
        )  # the x of mxint8 separates nothing
        if len(globs) > len(type_names) or not all(map(fnmatchcase, type_names, globs, strict=False)):
            return False
    return True


def format_types(op: str, types: TypeBinding) -> str:
    """Such as i8xi4xi32-i32_acci32, and shorter where all are the same."""
    inputs, outputs = format_signature(op, types)
    label = "x".join(inputs[:1] if len(set(inputs)) == 1 else inputs)
    label += f"-{'x'.join(outputs)}" if outputs and {*inputs, *outputs} != {label} else ""
    return f"{label}_acc{types['acc'].short}" if "acc" in types else label


def parse_shape(text: str) -> tuple[int, ...]:
    if text == "scalar":
        return ()
    if not re.fullmatch(r"[1-9]\d{0,9}(x[1-9]\d{0,9})*", text):
        raise SweepError(f'shapes: "{text}" is not a shape; write one such as 1x8x8x3, or scalar')
    shape = tuple(map(int, text.split("x")))
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise SweepError(f"shapes: {text} is past the limit of {MAX_TENSOR_ELEMENTS:,} elements")
    return shape


def format_attribute(name: str, value: Any) -> str:
    """A value that would make a poor file name is given by its hash."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not re.fullmatch(rf"[\w,.+-]{{0,{MAX_LABEL_LENGTH}}}", text, re.ASCII):
        text = xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))
    return f"{name}={text.lower()}"
