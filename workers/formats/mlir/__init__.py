"""TOSA in MLIR. For reading, an `opt` tool parses the file and prints it in the generic form.

Call the entry points as attributes (`mlir.parse_mlir(...)`) to import them on first use, which takes 25 ms.
"""

from typing import TYPE_CHECKING

from workers.lazy_imports import make_attribute_importer

if TYPE_CHECKING:
    from workers.formats.mlir.reader import parse_mlir
    from workers.formats.mlir.writer import serialize_mlir

__all__ = ["BYTECODE_MAGIC", "parse_mlir", "serialize_mlir"]

BYTECODE_MAGIC = b"ML\xefR"

__getattr__ = make_attribute_importer(__name__, {"parse_mlir": "reader", "serialize_mlir": "writer"})
