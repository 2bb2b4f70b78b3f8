"""Reads a Graph from a file, and writes one to a file. The suffix of the file name selects the format."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Literal

from workers.formats import mlir
from workers.formats.binary import IDENTIFIER, parse_binary
from workers.formats.document import build_data_fields, build_document
from workers.formats.files import MAX_BINARY_BYTES, MAX_TEXT_BYTES, Contents, read_file
from workers.formats.graph_text import parse_graph_text
from workers.formats.lowering import find_main_block, lower_document
from workers.formats.schema import Document
from workers.graph import Graph
from workers.lazy_imports import import_lazily

if TYPE_CHECKING:
    from workers.formats import document_writer
else:
    document_writer = import_lazily("workers.formats.document_writer")

type GraphFormat = Literal["binary", "text", "mlir"]

GRAPH_FILE_NAMES: dict[GraphFormat, str] = {"binary": "test.tosa", "text": "test.json", "mlir": "test.mlir"}

_FORMATS_BY_SUFFIX: dict[str, GraphFormat] = {".json": "text", ".mlir": "mlir", ".mlirbc": "mlir"}


@dataclass(frozen=True)
class GraphFile:
    """The unparsed file. It keeps what a Graph cannot: the syntax of 0.x, and a negative test's defects."""

    name: str
    contents: Contents = field(repr=False)
    # The main block's inputs and outputs, once the file has been parsed.
    signature: dict[str, list[str]] = field(default_factory=dict, compare=False)

    @property
    def format(self) -> GraphFormat:
        """A magic number takes precedence over the suffix, as converters write any format to any name."""
        header = self.contents[:8]
        if header[:4] == mlir.BYTECODE_MAGIC:
            return "mlir"
        return "binary" if header[3:] == b"\0" + IDENTIFIER else get_graph_format(self.name)


@lru_cache(maxsize=64)
def get_graph_format(file_name: str) -> GraphFormat:
    return _FORMATS_BY_SUFFIX.get(PurePath(file_name).suffix.lower(), "binary")


def read_graph(path: Path) -> Graph:
    return parse_graph(read_graph_file(path))


def write_graph(graph: Graph, path: Path) -> None:
    path.write_bytes(serialize_graph(graph, get_graph_format(path.name)))


def read_graph_file(path: Path) -> GraphFile:
    limit = MAX_TEXT_BYTES if get_graph_format(path.name) == "text" else MAX_BINARY_BYTES
    return GraphFile(path.name, read_file(path, limit))


def parse_graph(file: GraphFile) -> Graph:
    if file.format == "mlir":
        return mlir.parse_mlir(file.contents, file.name)
    graph = lower_document(document := parse_document(file), file.name)
    block = find_main_block(document)
    file.signature.update(inputs=list(block.get("inputs", ())), outputs=list(block.get("outputs", ())))
    return graph


def parse_document(file: GraphFile) -> Document:
    return (parse_graph_text if file.format == "text" else parse_binary)(file.contents, file.name)


def serialize_graph(graph: Graph, graph_format: GraphFormat = "binary") -> bytes:
    if graph_format == "mlir":
        return mlir.serialize_mlir(graph)
    return _serialize_document(build_document(graph), graph_format)


def convert_graph_file(file: GraphFile, graph: Graph, graph_format: GraphFormat) -> Contents:
    """`file` with the outputs and the embedded constants of `graph`, which must otherwise be its graph.

    Nothing is lowered, so nothing is repaired. Text is always rewritten, as flatc reads no JSON5.
    """
    if "mlir" in (file.format, graph_format):
        return serialize_graph(graph, graph_format)
    main = graph.main
    signature = {"inputs": list(main.inputs), "outputs": list(main.outputs)}
    if file.format == graph_format == "binary" and file.signature == signature:
        return file.contents
    block = find_main_block(document := parse_document(file))
    embedded_names = set(block.get("inputs", ())) - set(main.inputs)
    for entry in (*block.get("tensors", ()), *block.get("shapes", ())):
        if entry["name"] in embedded_names:
            entry |= build_data_fields(main.tensors[entry["name"]], graph.version)
    block |= signature
    return _serialize_document(document, graph_format)


def _serialize_document(document: Document, graph_format: GraphFormat) -> bytes:
    if graph_format == "text":
        return document_writer.serialize_text(document).encode()
    return document_writer.serialize_binary(document)
