"""Matches the arrays beside a bare graph, or in an .npz archive, to the graph's inputs and outputs."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from workers.errors import Malformed
from workers.formats.files import PathGuard, is_present
from workers.formats.loaded_test import get_file_stem
from workers.formats.npz import NpzMember, list_npz_members
from workers.formats.tensors import TensorFile
from workers.graph import Block
from workers.job import GRAPH_SUFFIXES

INPUTS_ARCHIVE, EXPECTED_ARCHIVE = "inputs.npz", "expected.npz"

# numpy's keys for unnamed arrays, MLIR's argument names, and those of Arm's serializer.
_POSITIONAL_KEY = re.compile(r"(?:arr_|%?arg|TosaInput_|TosaOutput_)([0-9]{1,9})")
_TFLITE_INPUT_KEY = re.compile(r"serving_default_(.+):0")
_MAX_NAMES_SHOWN = 8

type TensorFiles = dict[str, TensorFile]


def find_bare_graph_data(guard: PathGuard, main: Block) -> tuple[TensorFiles, TensorFiles]:
    """The input files and the expected results in a bare graph's directory, by tensor name."""
    stems = sorted({*map(get_file_stem, main.inputs), *(name for name in main.inputs if "/" not in name)})
    names, graphs = set(), set()
    with os.scandir(guard.directory) as entries:
        for name in (entry.name for entry in entries if not entry.name.startswith(".")):
            names.add(name)
            if name.endswith(GRAPH_SUFFIXES) or name == "test.json":
                graphs.add("test.tosa" if name == "test.json" else name)  # the two are one graph
            if len(graphs) > 1:  # the listing stops here, or n graphs would take n * n steps
                _check_no_data(guard.directory, stems, sorted(graphs))
                return {}, {}
    array_names = sorted(name for name in names if name.lower().endswith((".npy", ".npz")))
    # JSON has many other uses, and Arm's runner leaves a .npy beside each JSON tensor.
    json_names = (f"{stem}.json" for stem in stems if f"{stem}.npy" not in names and stem != "test")
    array_names += [name for name in json_names if name in names]
    return match_array_files([guard.get_path(name) for name in array_names], main)


def _check_no_data(directory: Path, input_stems: Sequence[str], graph_names: Sequence[str]) -> None:
    for name in (INPUTS_ARCHIVE, EXPECTED_ARCHIVE, "arr_0.npy", *(f"{stem}.npy" for stem in input_stems)):
        if is_present(directory / name):
            raise Malformed(
                f"{name}: it could belong to several graphs, such as {_format_names(graph_names)}; "
                "give each graph a directory of its own"
            )


def match_array_files(paths: Iterable[Path], main: Block) -> tuple[TensorFiles, TensorFiles]:
    """The input files and the expected results among `paths`, by tensor name."""
    input_arrays: list[tuple[str, TensorFile]] = []
    expected: TensorFiles = {}
    for path in paths:
        if path.name in (INPUTS_ARCHIVE, EXPECTED_ARCHIVE):
            members = [(member.key, member) for member in list_npz_members(path)]
            if not members:
                raise Malformed(f"{path.name}: the archive holds no array")
            if path.name == INPUTS_ARCHIVE:
                input_arrays += members
            else:
                expected = _match_arrays(members, main, main.outputs, "output")
        elif path.suffix.lower() == ".npz":
            raise Malformed(f"{path.name}: an archive must be named {INPUTS_ARCHIVE} or {EXPECTED_ARCHIVE}")
        else:
            input_arrays.append((path.stem, path))
    if not input_arrays and expected and main.inputs:
        raise Malformed(
            f"{EXPECTED_ARCHIVE}: the inputs that give these outputs are missing: add {INPUTS_ARCHIVE}"
        )
    return _match_arrays(input_arrays, main, main.inputs, "input") if input_arrays else {}, expected


def match_input_files(paths: Iterable[Path], main: Block) -> TensorFiles:
    """For files that the user names as inputs, so that an archive may have any name."""
    arrays: list[tuple[str, TensorFile]] = []
    for path in paths:
        is_archive = path.suffix.lower() == ".npz"
        arrays += (
            [(member.key, member) for member in list_npz_members(path)] if is_archive else [(path.stem, path)]
        )
    return _match_arrays(arrays, main, main.inputs, "input") if arrays else {}


def select_npz_member(members: Sequence[NpzMember], path: Path, tensor_name: str, index: int) -> NpzMember:
    """For an archive that desc.json gives as the file of the tensor at `index` of its list."""
    by_key: Mapping[str, NpzMember] = {member.key: member for member in members}
    member = by_key.get(tensor_name) or by_key.get(f"arr_{index}")
    if member is None:
        raise Malformed(f'{path.name}: has no array for "{tensor_name}", only {_format_names(list(by_key))}')
    return member


def _match_arrays(
    arrays: Sequence[tuple[str, TensorFile]], main: Block, tensor_names: Sequence[str], role: str
) -> TensorFiles:
    """Every array must match one tensor, and every tensor one array."""
    by_key = {get_file_stem(name): name for name in tensor_names} | {name: name for name in tensor_names}
    matched: TensorFiles = {}
    for key, file in arrays:
        name = _find_tensor(key, by_key, tensor_names)
        if name is None:
            scaled_name = _find_tensor(key.removesuffix("_scale"), by_key, tensor_names)
            if (tensor := main.tensors.get(scaled_name or "")) and tensor.type.dtype.element:
                continue  # it is read with its values
            raise Malformed(
                f"{file.name}: matches no {role} of the graph, which has {_format_names(tensor_names)}"
            )
        if name in matched and tensor_names.count(name) == 1:
            raise Malformed(f'{matched[name].name} and {file.name} both match {role} "{name}"')
        matched.setdefault(name, file)
    if missing := [name for name in tensor_names if name not in matched]:
        raise Malformed(f"{arrays[0][1].name} is given, but no array matches {role} {_format_names(missing)}")
    return matched


def _find_tensor(key: str, by_key: Mapping[str, str], tensor_names: Sequence[str]) -> str | None:
    if key in by_key:
        return by_key[key]
    if (match := _POSITIONAL_KEY.fullmatch(key)) and int(match[1]) < len(tensor_names):
        return tensor_names[int(match[1])]
    return by_key.get(match[1]) if (match := _TFLITE_INPUT_KEY.fullmatch(key)) else None


def _format_names(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in names[:_MAX_NAMES_SHOWN])
    return (
        shown + (f" and {len(names) - _MAX_NAMES_SHOWN} more" if names[_MAX_NAMES_SHOWN:] else "") or "none"
    )
