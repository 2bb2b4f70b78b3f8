"""Writes a test as Arm's model expects to find it."""

import json
from pathlib import Path
from typing import Any

from workers.errors import Malformed
from workers.formats.description import DESCRIPTION
from workers.formats.embedding import embed_constants, read_input_or_zeros
from workers.formats.graph_file import GRAPH_FILE_NAMES, GraphFormat, convert_graph_file, serialize_graph
from workers.formats.loaded_test import LoadedTest
from workers.formats.tensors import write_tensor


def write_test(test: LoadedTest, directory: Path, graph_format: GraphFormat | None = None) -> list[Path]:
    """Writes the graph, desc.json and every input as .npy, but no expected result. Returns the files.

    The graph is self-contained. By default text stays text, and any other graph is a binary. The text of
    a graph before 1.0 is never converted to a binary.
    """
    test = embed_constants(test)
    directory.mkdir(parents=True, exist_ok=True)
    written = [_write_graph(test, directory, graph_format)]
    tensors = test.graph.main.tensors
    for name, file in test.input_files.items():
        if name in tensors:
            written += write_tensor(
                directory / file, read_input_or_zeros(test, name), tensors[name].type, test.graph.version
            )
    description_path = directory / DESCRIPTION
    description_path.write_text(json.dumps(_build_description(test, written[0].name), indent=2) + "\n")
    for file in test.output_files.values():
        if directory / file in (*written, description_path):
            raise Malformed(f"{DESCRIPTION}: ofm_file names {file}, which is one of the test's own files")
        if "/" in file:
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
    return [*written, description_path]


def _write_graph(test: LoadedTest, directory: Path, graph_format: GraphFormat | None) -> Path:
    file, graph = test.graph_file, test.graph
    if file and file.format == "text" and graph.version < (1, 0) and graph_format != "mlir":
        graph_format = "text"
    graph_format = graph_format or ("text" if file and file.format == "text" else "binary")
    path = directory / GRAPH_FILE_NAMES[graph_format]
    path.write_bytes(
        convert_graph_file(file, graph, graph_format) if file else serialize_graph(graph, graph_format)
    )
    return path


def _build_description(test: LoadedTest, graph_file: str) -> dict[str, Any]:
    outputs, declared = list(test.output_files), test.graph.main.outputs
    if len(declared) > len(outputs) and set(declared) == set(outputs):
        outputs = list(declared)  # Arm's model requires an entry for each time that a tensor is returned
    description: dict[str, Any] = {
        **test.description,
        "tosa_file": graph_file,
        "ifm_name": list(test.input_files),
        "ifm_file": list(test.input_files.values()),
        "ofm_name": outputs,
        "ofm_file": [test.output_files[name] for name in outputs],
    }
    for key in ("expected_result_file", "variable_name", "variable_file"):  # the graph holds the variables
        description.pop(key, None)
    if recipes := description.get("meta", {}).get("data_gen"):
        tensors = {
            name: each for name, each in recipes.get("tensors", {}).items() if name in test.input_files
        }
        description["meta"] = {key: value for key, value in description["meta"].items() if key != "data_gen"}
        description["meta"] |= {"data_gen": recipes | {"tensors": tensors}} if tensors else {}
    return description
