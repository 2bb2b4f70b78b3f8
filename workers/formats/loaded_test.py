"""A test in memory, whether it was read from a directory or generated."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from workers.errors import Malformed
from workers.formats.description import EXIT_CODES
from workers.formats.document import build_document
from workers.formats.encoding import check_dimensions
from workers.formats.graph_file import GraphFile
from workers.formats.lowering import lower_document
from workers.graph import Graph, TensorType
from workers.graph.limits import check_tensor_sizes
from workers.result import Outcome
from workers.values import Value

_MAX_FILE_NAME_LENGTH = 200


@dataclass(frozen=True)
class LoadedTest:
    """Only the graph and the description have been read; tensors are read on demand."""

    name: str
    graph: Graph
    description: Mapping[str, Any]  # desc.json; the writer sets the keys that name tensors and files
    input_files: Mapping[str, str]  # tensor name -> file name
    output_files: Mapping[str, str]  # tensor name -> the file that an implementation writes
    read_input: Callable[[str], Value]  # by tensor name, in its storage type and declared shape; cached
    expected: Outcome | None = None  # None: the test states no outcome
    error_name: str | None = None  # the <Name> of ERRORIF_<Name>
    # Readers of expected results, in the declared shape. Integers are int64 and are not wrapped.
    expected_results: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    compliance: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # meta.compliance.tensors
    profiles: tuple[str, ...] | None = None  # as the description states them, in the spec's spelling
    extensions: tuple[str, ...] | None = None
    graph_file: GraphFile | None = None  # what `graph` was parsed from; implementations receive it unrepaired
    directory: str | None = None  # where the test was read from
    note: str | None = None  # an assumption of the reader, for the result row


def create_test(
    name: str,
    graph: Graph,
    inputs: Mapping[str, Value],
    expected: Outcome | None = Outcome.VALID,
    error_name: str | None = None,
    *,
    compliance: Mapping[str, dict[str, Any]] | None = None,
    profiles: tuple[str, ...] | None = None,
    extensions: tuple[str, ...] | None = None,
) -> LoadedTest:
    """A 1.x graph is normalized to what a reader returns for its file, so that both verify alike."""

    def get_input(tensor_name: str, _: TensorType) -> Value:
        if tensor_name not in inputs:
            raise Malformed(f'{name}: input "{tensor_name}" has no value')
        return inputs[tensor_name]

    if graph.version >= (1, 0):
        graph = lower_document(build_document(graph), name)
    description = describe_outcome(expected)
    if compliance:
        description["meta"] = {"compliance": {"version": "1.2", "tensors": dict(compliance)}}
    if profiles:
        names = {"profiles_supported": profiles, "extensions_required": extensions}
        spelled = {key: [f"tosa-{item.lower()}" for item in items] for key, items in names.items() if items}
        needs_bounds = any(entry["mode"] == "DOT_PRODUCT" for entry in (compliance or {}).values())
        description |= {
            "version": "1.2",
            "test_requirements": spelled | {"bounds_file_required": needs_bounds},
        }
    return LoadedTest(
        name,
        graph,
        description,
        *make_tensor_file_names(graph),
        read_input=make_input_reader(graph, name, get_input),
        expected=expected,
        error_name=error_name,
        compliance=compliance or {},
        profiles=profiles,
        extensions=extensions,
    )


def replace_graph(test: LoadedTest, graph: Graph) -> LoadedTest:
    """The test with another graph on the same inputs, or on some of them.

    A graph before 1.0 can be written afterwards only if it differs in `main.outputs` alone.
    """
    outputs = graph.main.outputs
    needs_file = graph.version < (1, 0) and graph == _replace_outputs(test.graph, outputs)
    input_files = {name: file for name, file in test.input_files.items() if name in graph.main.inputs}
    new_outputs = [name for name in outputs if name not in test.output_files]
    used_names = {*input_files.values(), *test.output_files.values()}
    output_files = {**test.output_files, **make_unique_file_names(_name_files(new_outputs), used_names)}
    output_files = {name: output_files[name] for name in outputs}
    return replace(
        test,
        graph=graph,
        graph_file=test.graph_file if needs_file else None,
        input_files=input_files,
        output_files=output_files,
        expected_results={name: read for name, read in test.expected_results.items() if name in output_files},
        compliance={name: entry for name, entry in test.compliance.items() if name in output_files},
    )


def _replace_outputs(graph: Graph, outputs: tuple[str, ...]) -> Graph:
    return replace(graph, main=replace(graph.main, outputs=outputs))


def make_input_reader(
    graph: Graph, source: str, read: Callable[[str, TensorType], Value]
) -> Callable[[str], Value]:
    """Checks the size limit before the first `read`, and caches its results."""
    values: dict[str, Value] = {}

    def read_input(name: str) -> Value:
        if name not in values:
            if not values:
                check_tensor_sizes(graph, source)
            type = get_declared_type(graph, name, source)
            check_dimensions(type, f'{source}: input "{name}"')
            values[name] = read(name, type)
        return values[name]

    return read_input


def get_declared_type(graph: Graph, name: str, source: str) -> TensorType:
    if name not in graph.main.tensors:
        raise Malformed(f'{source}: the graph declares no tensor "{name}"')
    return graph.main.tensors[name].type


def describe_outcome(expected: Outcome | None) -> dict[str, Any]:
    """The keys of desc.json that state `expected`."""
    exit_code = {"expected_return_code": EXIT_CODES[expected]} if expected is Outcome.UNPREDICTABLE else {}
    return {"expected_failure": expected is Outcome.ERROR, **exit_code}


def make_tensor_file_names(graph: Graph) -> tuple[dict[str, str], dict[str, str]]:
    """The input files and the output files of a test that has no desc.json."""
    used_names: set[str] = set()
    output_files = make_unique_file_names(_name_files(graph.main.outputs), used_names)
    return make_unique_file_names(_name_files(graph.main.inputs), used_names), output_files


def _name_files(tensor_names: Iterable[str]) -> dict[str, str]:
    return {name: f"{get_file_stem(name)}.npy" for name in tensor_names}


def get_file_stem(tensor_name: str) -> str:
    return re.sub(r"[^\w-]", "_", tensor_name)[:100]


def make_unique_file_names(files: Mapping[str, str], used_names: set[str]) -> dict[str, str]:
    """Adds the names to `used_names`. An input under an output's name would let a no-op pass."""
    unique_files = {}
    for tensor_name, file in files.items():
        candidate = file
        while candidate in used_names:
            is_short = len(candidate) < _MAX_FILE_NAME_LENGTH or not candidate.startswith("_")
            candidate = f"_{candidate}" if is_short else f"{len(used_names)}-{file}"
        used_names.add(candidate)
        unique_files[tensor_name] = candidate
    return unique_files
