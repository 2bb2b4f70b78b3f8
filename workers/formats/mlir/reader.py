"""Reads MLIR text and bytecode."""

import codecs
import mmap
import re
import tempfile
from pathlib import Path

from workers.errors import Malformed, Unsupported
from workers.formats.files import Contents
from workers.formats.locations import quote_string
from workers.formats.lowering import lower_document
from workers.formats.mlir import BYTECODE_MAGIC
from workers.formats.mlir.conversion import OperationError, convert_module, make_foreign_error
from workers.formats.mlir.generic_form import GenericModule, Operation, read_generic_form
from workers.formats.mlir.syntax import iter_upgraded_text
from workers.formats.mlir.tool import print_generic_form
from workers.formats.text import decode_text
from workers.graph import Graph

_INPUT_NAME = "tosa-sweep-input.mlir"
# The parser cannot read the custom form of an operation that it lacks, so only its error names one.
_UNKNOWN_OPERATION = re.compile(r"not found for custom op '([^']+)'|custom op '(\w+\.[^']+)' is unknown")


def parse_mlir(contents: Contents, source: str) -> Graph:
    module = GenericModule()
    try:
        module = _read_module(contents, source)
        return lower_document(convert_module(module), source)
    except ValueError as error:
        raise Malformed(f"{source}: {error}") from None
    except OperationError as failure:
        cause, location = failure.error, module.resolve_location(failure.operation) or ""
        if location.startswith(f"{source}:"):
            location = location.replace(f"{source}:", "line ")
        elif isinstance(cause, Unsupported) and cause.rule == "unknown_operator":
            location = _find_line(contents, failure.operation.name) or location
        cause.args = (": ".join(filter(None, (source, location, str(cause)))),)
        raise cause from None


def _read_module(contents: Contents, source: str) -> GenericModule:
    is_bytecode = contents[:4] == BYTECODE_MAGIC
    with tempfile.TemporaryDirectory(prefix="tosa-sweep-") as directory:
        input_path, output_path = Path(directory, _INPUT_NAME), Path(directory, "generic.mlir")
        with input_path.open("wb") as file:
            file.writelines(
                [contents] if is_bytecode else iter_upgraded_text(_convert_to_utf8(contents, source))
            )
        if isinstance(contents, mmap.mmap):
            contents.madvise(mmap.MADV_DONTNEED)  # the constants are about to be held a second time
        if error := print_generic_form(input_path, output_path, is_bytecode):
            if match := _UNKNOWN_OPERATION.search(error.message):
                location = f"({quote_string(source)}:{error.line})"
                raise make_foreign_error(Operation(match[1] or match[2], [], [], location=location))
            message = error.message.replace(_INPUT_NAME, source)
            if is_bytecode:
                raise ValueError(
                    f"{message}; if the file is intact, its LLVM version differs: save it as text"
                )
            raise ValueError(f"line {error.line}: {message}" if error.line else message)
        with output_path.open("rb") as lines:
            module = read_generic_form(lines)
    quoted_source = quote_string(source)
    module.aliases = {
        name: text.replace(f'"{_INPUT_NAME}"', quoted_source) for name, text in module.aliases.items()
    }
    return module


def _convert_to_utf8(contents: Contents, source: str) -> Contents:
    has_mark = contents[:3].startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return decode_text(contents, source).encode() if has_mark else contents


def _find_line(contents: Contents, operation_name: str) -> str | None:
    """The first line of the text with that operation, which an explicit `loc` hides from the parser."""
    name = re.escape(operation_name.encode()).replace(b"func\\.", b"(?:func\\.)?")
    match = re.search(rb'(?m)^[ \t]*+(?:%%[^="\n]*+=[ \t]*+)?"?%b(?![\w.])' % name, contents)
    if match is None or contents[:4] == BYTECODE_MAGIC:
        return None
    return f"line {contents[: match.end()].count(b'\n') + 1}"
