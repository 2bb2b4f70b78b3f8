"""JSON as flatc writes it and as users save it."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import pyjson5

from workers.errors import Malformed
from workers.formats.files import MAX_TEXT_BYTES, MAX_TEXT_NESTING, Contents, read_file

# Strings and comments are matched so that they are skipped, terminated or not.
_FLATC_FLOAT = r"""(?s)"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|//[^\n]*|/\*.*?(?:\*/|\Z)|\b(?:nan|inf)\b"""
_SYNTAX_ERRORS = (pyjson5.Json5Exception, ValueError, OverflowError)  # the last two from bad escapes
_AS_JSON5 = {"nan": "NaN", "inf": "Infinity"}


def read_text(path: Path) -> dict[str, Any]:
    return parse_text(read_file(path, MAX_TEXT_BYTES), path.name)


def decode_text(contents: Contents, source: str) -> str:
    try:
        return str(contents, json.detect_encoding(contents[:4]))
    except UnicodeDecodeError as error:
        raise Malformed(f"{source}: byte {error.start} is not {error.encoding} text") from None


def parse_text(contents: Contents, source: str) -> dict[str, Any]:
    text = decode_text(contents, source)
    try:
        parsed = pyjson5.decode(text, MAX_TEXT_NESTING)
    except _SYNTAX_ERRORS:
        text = re.sub(_FLATC_FLOAT, lambda match: _AS_JSON5.get(match[0], match[0]), text)
        try:
            parsed = pyjson5.decode(text, MAX_TEXT_NESTING)
        except _SYNTAX_ERRORS as error:
            raise Malformed(f"{source}: {_describe_syntax_error(error, text)}") from None
    if not isinstance(parsed, dict):
        raise Malformed(f"{source}: holds a {type(parsed).__name__}, not an object in braces")
    return parsed


def _describe_syntax_error(error: Exception, text: str) -> str:
    if isinstance(error, pyjson5.Json5NestingTooDeep):
        return f"brackets nest past the limit of {MAX_TEXT_NESTING} levels"
    if isinstance(error, pyjson5.Json5EOF):
        return f"{_format_position(text, len(text))}: the text ends early; is the file truncated?"
    message = re.sub(r"b'(.*?)'", r"\1", str(getattr(error, "message", error))).replace(
        "JSON5Value", "a value"
    )
    near = re.search(r" near (\d+)", message)
    if not near:
        return message
    cause = re.sub(r"U\+([0-9a-fA-F]{4,})", _quote_character, message)
    return f"{_format_position(text, max(int(near[1]) - 1, 0))}: {cause.replace(near[0], '')}"


def _quote_character(match: re.Match[str]) -> str:
    code_point = int(match[1], 16)
    return repr(chr(code_point)) if code_point <= sys.maxunicode else match[0]


def _format_position(text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}"
