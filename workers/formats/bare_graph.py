"""Loads a graph that has no desc.json, with the arrays beside it or with seeded inputs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from workers.data.legal_inputs import make_seeded_input_reader
from workers.formats.array_files import find_bare_graph_data, match_input_files
from workers.formats.description import find_error_name
from workers.formats.files import PathGuard
from workers.formats.graph_file import parse_graph, read_graph_file
from workers.formats.loaded_test import (
    LoadedTest,
    describe_outcome,
    get_declared_type,
    make_input_reader,
    make_tensor_file_names,
)
from workers.formats.static_graph import InputSource, make_static_graph
from workers.formats.tensors import read_expected_result, read_tensor, read_tensor_type
from workers.graph import TensorType
from workers.result import Outcome
from workers.values import Value


def load_bare_graph(
    name: str, graph_path: Path, guard: PathGuard, input_paths: Sequence[Path] | None = None
) -> LoadedTest:
    """`input_paths` replace the arrays beside the graph."""
    file, error_name = read_graph_file(guard.check_path(graph_path)), find_error_name(name)
    parsed_graph = parse_graph(file)
    version = parsed_graph.version
    input_files, result_files = (
        find_bare_graph_data(guard, parsed_graph.main)
        if input_paths is None
        else (match_input_files(input_paths, parsed_graph.main), {})
    )
    expected = Outcome.ERROR if error_name else Outcome.VALID if result_files else None
    inputs = InputSource(
        lambda tensor, type: read_tensor_type(input_files[tensor], type, guard),
        lambda tensor, type: read_tensor(input_files[tensor], type, version, guard),
    )
    graph, graph_file, note = make_static_graph(parsed_graph, file, expected, inputs if input_files else None)
    generate_input = make_seeded_input_reader(graph, name, error_name)

    def read_or_generate(tensor: str, type: TensorType) -> Value:
        return inputs.read_value(tensor, type) if input_files else generate_input(tensor)

    result_readers = {
        tensor: partial(
            read_expected_result, path, get_declared_type(graph, tensor, file.name), version, guard
        )
        for tensor, path in result_files.items()
        if expected is Outcome.VALID
    }
    return LoadedTest(
        name,
        graph,
        describe_outcome(expected),
        *make_tensor_file_names(graph),
        read_input=make_input_reader(graph, file.name, read_or_generate),
        expected=expected,
        error_name=error_name,
        expected_results=result_readers,
        graph_file=graph_file,
        directory=str(guard.directory),
        note=note,
    )
