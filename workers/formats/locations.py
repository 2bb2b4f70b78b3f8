"""MLIR's strings and locations. A .tosa file stores each operator's location in the same syntax."""

import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"'

_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_ESCAPED_BYTE = re.compile(rb'[^ -~]|["\\]')
_NAME_OR_POSITION = re.compile(rf"({STRING})(?::(\d+))?")
_MAX_LOCATION_LENGTH = 300


def quote_string(text: str | bytes) -> str:
    raw = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return '"' + _ESCAPED_BYTE.sub(lambda match: b"\\%02X" % match[0][0], raw).decode() + '"'


def unquote_string(literal: str) -> str:
    return unquote_bytes(literal).decode(errors="replace")


def unquote_bytes(literal: str) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 16)]) if len(code) == 2 else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(unescape, literal[1:-1].encode(errors="surrogatepass"))


def format_location(location: str) -> str:
    return f"loc({quote_string(location)})"


def parse_location(text: str) -> str | None:
    """The layer names of `loc(...)`, or else its first file and line. Other text is returned as it is."""
    if text.startswith("loc("):
        parts = [(unquote_string(string), line) for string, line in _NAME_OR_POSITION.findall(text)]
        names = dict.fromkeys(string for string, line in parts if string and not line)
        text = ", ".join(names) or next((f"{file}:{line}" for file, line in parts if line), "")
    return text[:_MAX_LOCATION_LENGTH] or None
