"""Parses a graph's text. Long payloads bypass the JSON5 parser, which needs 8 bytes of list for each byte."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import simdjson

from workers.errors import Malformed
from workers.formats.files import Contents
from workers.formats.schema import Document
from workers.formats.text import parse_text

_MIN_PAYLOAD_CHARACTERS = 2**12
_CHUNK_BYTES = 2**17
_LONG_PAYLOAD = re.compile(rb'data"?\s*+:\s*+\[([0-9, \t\r\n]{%d,}+)\]' % _MIN_PAYLOAD_CHARACTERS)


def parse_graph_text(contents: Contents, source: str) -> Document:
    # On any irregularity the whole text is parsed, which also gives an error its right line.
    with suppress(Malformed, ValueError):
        if document := _parse_around_payloads(contents, source):
            return document
    return parse_text(contents, source)


def _parse_around_payloads(contents: Contents, source: str) -> Document | None:
    """Each payload is replaced by the list [-1, its index] for the parser."""
    payloads: list[memoryview] = []
    parts, offset = [], 0
    for match in _LONG_PAYLOAD.finditer(contents):
        parts += [contents[offset : match.start(1)], b"-1, %d" % len(payloads)]
        payloads.append(_parse_byte_list(contents, *match.span(1)))
        offset = match.end(1)
    if not payloads:
        return None
    document = parse_text(b"".join([*parts, contents[offset:]]), source)
    restored_indices: list[int] = []
    pending: list[Any] = [document]
    while pending:
        container = pending.pop()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            match key, value:
                case "data" | "scale_data", [-1, int(index)] if 0 <= index < len(payloads):
                    container[key] = payloads[index]
                    restored_indices.append(index)
                case _, dict() | list():
                    pending.append(value)
    return document if sorted(restored_indices) == list(range(len(payloads))) else None


def _parse_byte_list(contents: Contents, start: int, stop: int) -> memoryview:
    parser, payload = simdjson.Parser(), bytearray()
    while start <= stop:
        end = comma if (comma := contents.find(b",", start + _CHUNK_BYTES, stop)) >= 0 else stop
        payload += _parse_chunk(parser, contents[start:end]).data
        start = end + 1
    return memoryview(payload).toreadonly()


def _parse_chunk(parser: simdjson.Parser, text: bytes) -> np.ndarray:
    try:
        items: Any = parser.parse(b"[%b]" % text)
        numbers = np.frombuffer(items.as_buffer(of_type="u"), np.uint64)
    except (RuntimeError, TypeError) as error:  # a number past 64 bits
        raise ValueError from error
    if not numbers.size or numbers.max() > 255:
        raise ValueError("not a list of bytes")
    return numbers.astype(np.uint8)
