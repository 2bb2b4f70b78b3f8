"""Loads a test from its directory. Tensors are read only on demand."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from workers.errors import Malformed
from workers.formats.array_files import select_npz_member
from workers.formats.bare_graph import load_bare_graph
from workers.formats.description import DESCRIPTION, Description, find_error_name, parse_description
from workers.formats.files import PathGuard, is_present
from workers.formats.graph_file import GraphFile, parse_graph, read_graph_file
from workers.formats.lazy import generate_lazy_input
from workers.formats.loaded_test import (
    LoadedTest,
    get_declared_type,
    make_input_reader,
    make_unique_file_names,
)
from workers.formats.npz import NpzMember, list_npz_members
from workers.formats.recipes import get_recipe_type
from workers.formats.static_graph import InputSource, make_static_graph
from workers.formats.tensors import (
    TensorFile,
    find_tensor_file,
    list_tensor_file_names,
    read_expected_result,
    read_tensor,
    read_tensor_type,
)
from workers.formats.text import read_text
from workers.graph import Block, Graph, TensorType, Version
from workers.result import Outcome
from workers.values import Value

# Text comes first: a binary beside it may be a stale by-product of Arm's runner.
_BARE_GRAPH_NAMES = ("test.json", "test.tosa")


def load_test(path: Path, root: Path) -> LoadedTest:
    """`path` is a directory with desc.json, a directory with only a graph, or a graph file."""
    if is_present(f"{path}/{DESCRIPTION}"):
        return _load_described_test(PathGuard(path, root))
    if os.path.lexists(path) and not os.path.isdir(path):  # noqa: PTH112
        return load_bare_graph(path.stem, path, PathGuard(path.parent, root))
    for name in _BARE_GRAPH_NAMES:
        if is_present(path / name):
            return load_bare_graph(_get_test_name(path), path / name, PathGuard(path, root))
    raise Malformed(f"{path.name}: no {DESCRIPTION}, test.json or test.tosa can be read there")


def _load_described_test(guard: PathGuard) -> LoadedTest:
    raw_description = read_text(guard.get_path(DESCRIPTION))
    description = parse_description(raw_description)
    name, expected = _get_test_name(guard.directory), description.expected
    file, graph = _read_named_graph(guard.get_path(description.tosa_file), guard)
    if expected is not Outcome.ERROR:
        _check_names("ifm_name", description.ifm_name, "inputs", graph.main.inputs)
        _check_names("ofm_name", description.ofm_name, "outputs", graph.main.outputs)
    input_files, output_files = _localize_files(description, guard)
    data = _DescribedData(description, graph.version, guard, cache(list_npz_members))
    inputs = InputSource(data.read_input_type, data.read_input)
    graph, graph_file, _ = make_static_graph(graph, file, expected, inputs)
    if initialized := data.initialize_variables(graph):
        graph, graph_file = initialized, None
    error_name = description.test_details.error_name or find_error_name(name)
    return LoadedTest(
        name,
        graph,
        raw_description,
        input_files,
        output_files,
        read_input=make_input_reader(graph, file.name, data.read_input),
        expected=expected,
        error_name=error_name if expected is Outcome.ERROR else None,
        expected_results=data.make_result_readers(graph) if expected is Outcome.VALID else {},
        compliance=description.meta.compliance.tensors,
        profiles=description.profiles,
        extensions=description.extensions,
        graph_file=graph_file,
        directory=str(guard.directory),
    )


def _get_test_name(directory: Path) -> str:
    return directory.name if directory.name not in ("", "..") else directory.resolve().name


def _read_named_graph(path: Path, guard: PathGuard) -> tuple[GraphFile, Graph]:
    """A binary up to 0.60 does not state its version, so the text beside it is preferred."""
    graph = parse_graph(file := read_graph_file(path))
    if graph.version < (0, 70) and file.format == "binary" and is_present(path := path.with_suffix(".json")):
        graph = parse_graph(file := read_graph_file(guard.check_path(path)))
    return file, graph


@dataclass(frozen=True)
class _DescribedData:
    """The tensors that desc.json names."""

    description: Description
    version: Version
    guard: PathGuard
    list_members: Callable[[Path], list[NpzMember]]

    def read_input(self, name: str, type: TensorType) -> Value:
        if file := self._find_input_file(name):
            return read_tensor(file, type, self.version, self.guard)
        return generate_lazy_input(name, type, self.description.meta.data_gen.tensors)

    def read_input_type(self, name: str, type: TensorType) -> TensorType:
        if file := self._find_input_file(name):
            return read_tensor_type(file, type, self.guard)
        return get_recipe_type(self.description.meta.data_gen.tensors[name], type, name)

    def make_result_readers(self, graph: Graph) -> dict[str, Callable[[], Value]]:
        readers: dict[str, Callable[[], Value]] = {}
        names_and_files = zip(self.description.ofm_name, self.description.expected_result_file, strict=False)
        for index, (name, file_name) in enumerate(names_and_files):
            if not find_tensor_file(path := self.guard.get_path(file_name)):
                raise Malformed(
                    f"{file_name}: the file is missing, but {DESCRIPTION} names it as an expected result"
                )
            file, type = self._select_file(path, name, index), get_declared_type(graph, name, DESCRIPTION)
            readers[name] = partial(read_expected_result, file, type, self.version, self.guard)
        return readers

    def initialize_variables(self, graph: Graph) -> Graph | None:
        """The graph with each existing `variable_file` as an initial value. None if there is no such file."""
        files = {}
        names_and_files = zip(self.description.variable_name, self.description.variable_file, strict=True)
        for index, (name, file_name) in enumerate(names_and_files):
            variable = _find_variable(graph, name)
            if find_tensor_file(path := self.guard.get_path(file_name)):  # else it is only an output of a run
                files[variable] = self._select_file(path, name, index)
        if not files:
            return None

        def initialize_block(block: Block) -> Block:
            initialized = {
                name: replace(
                    tensor, payload=partial(read_tensor, file, tensor.type, self.version, self.guard)
                )
                for name, tensor in block.tensors.items()
                if tensor.variable is not None and (file := files.get(tensor.variable))
            }
            return replace(block, tensors={**block.tensors, **initialized})

        bodies = {name: initialize_block(body) for name, body in graph.bodies.items()}
        return Graph(graph.version, initialize_block(graph.main), bodies)

    def _find_input_file(self, name: str) -> TensorFile | None:
        """None if the input is to be generated."""
        description = self.description
        if name not in description.ifm_name:
            raise Malformed(f'{DESCRIPTION}: ifm_name lacks the graph\'s input "{name}"')
        index = description.ifm_name.index(name)
        file_name = description.ifm_file[index]
        if name in description.meta.data_gen.tensors:
            path = os.path.join(self.guard.directory, file_name)  # noqa: PTH118 (a tenth of the time)
            # A file under an output's name may have been written by an implementation.
            candidates = list_tensor_file_names(path)[file_name in description.ofm_file :]
            if not any(map(is_present, candidates)):
                return None
        return self._select_file(self.guard.directory / file_name, name, index)

    def _select_file(self, path: Path, name: str, index: int) -> TensorFile:
        if path.suffix.lower() != ".npz":
            return path
        return select_npz_member(self.list_members(self.guard.check_path(path)), path, name, index)


def _find_variable(graph: Graph, name: str) -> str:
    """`name` is that of a variable, or of a tensor that accesses one."""
    for block in (graph.main, *graph.bodies.values()):
        for tensor_name, tensor in block.tensors.items():
            if tensor.variable is not None and name in (tensor_name, tensor.variable):
                return tensor.variable
    raise Malformed(f'{DESCRIPTION}: variable_name has "{name}", which is not a variable of the graph')


def _check_names(key: str, listed: tuple[str, ...], role: str, in_graph: tuple[str, ...]) -> None:
    if set(listed) != set(in_graph):
        raise Malformed(
            f"{DESCRIPTION}: {key} is {list(listed)}, but the graph's {role} are {list(in_graph)}"
        )


def _localize_files(description: Description, guard: PathGuard) -> tuple[dict[str, str], dict[str, str]]:
    """The names of the input and the output files in a copy of the test, which is one directory."""
    inputs = dict(zip(description.ifm_name, description.ifm_file, strict=True))
    outputs = dict(zip(description.ofm_name, description.ofm_file, strict=True))
    for file in (*inputs.values(), *outputs.values()):
        if not _is_inside_directory(file):
            guard.get_path(file)
    if len(set(outputs.values())) < len(outputs):
        raise Malformed(f"{DESCRIPTION}: ofm_file gives one file to two outputs")
    for name, file in outputs.items():
        outputs[name] = file if _is_inside_directory(file) else file.rpartition("/")[2]
    for name, file in inputs.items():
        base_name = file.rpartition("/")[2]
        inputs[name] = (
            base_name if file.endswith(".npy") else re.sub(r"\.(json|npz)$", "", base_name) + ".npy"
        )
    used_names: set[str] = set()
    output_files = make_unique_file_names(outputs, used_names)
    return make_unique_file_names(inputs, used_names), output_files


def _is_inside_directory(file: str) -> bool:
    return not file.startswith("/") and ".." not in file.split("/")
