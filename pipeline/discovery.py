"""Finds the tests of a config's trees and sweeps, as a stream in a stable order."""

import os
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.config import Config, Tree, create_key_error, require_path, require_sources
from pipeline.errors import UsageError
from pipeline.storage.local_copies import get_origin
from workers import generation
from workers.data.digest_file import read_digests
from workers.errors import Malformed
from workers.generation.cache import ensure_tree
from workers.generation.settings import Sweep, SweepError
from workers.implementations.layout import CONTROL_DIRECTORY, DERIVED_DIRECTORY
from workers.job import GRAPH_SUFFIXES, SweepCase, TreeCase

MARKER_FILES = frozenset({"desc.json", "test.json", "test.tosa"})  # any of them makes a directory a test
MAX_SHARED_ARRAYS = 16


class DiscoveredTest(NamedTuple):
    case: TreeCase | SweepCase
    files: tuple[
        str, ...
    ] = ()  # paths in one directory: all of its files if it has desc.json, else the test's
    cost: float | None = None  # in elements, if it is known without reading the files


class _Directory(NamedTuple):
    path: str
    id_prefix: str  # the path relative to the tree, ending in "/"; empty for the tree itself
    root: str  # the tree, or the symlink that leads out of it
    is_behind_symlink: bool = False


def discover_tests(config: Config, has_time_budget: bool = False) -> Iterator[DiscoveredTest]:
    """Every test, regardless of the filters. Raises UsageError for a source that has none.

    With `has_time_budget`, the stream of random graphs may be infinite.
    """
    require_sources(config)
    for key, prefix, source in get_sources(config):
        digests = _load_digests(config, key, source)
        test_count = digest_count = 0
        try:
            for test in _iter_source_tests(config, source, has_time_budget):
                test_id = test.case.test_id
                test_count += 1
                digest_count += test_id in digests
                if prefix or digests:
                    case = replace(test.case, test_id=prefix + test_id, digest=digests.get(test_id))
                    test = test._replace(case=case)
                yield test
        except SweepError as error:
            raise create_key_error(config, key, str(error)) from None
        location = get_origin(source.path) if isinstance(source, Tree) else f"the sweep {source.name}"
        if not test_count:
            raise UsageError(
                f"no test found in {location}: a test is a directory with desc.json, test.json or "
                "test.tosa, or a .tosa, .mlir or .mlirbc file"
            )
        if source.digests and not digest_count:
            raise create_key_error(config, f"{key}.digests", f"{source.digests} lists no test of {location}")


def get_sources(config: Config) -> list[tuple[str, str, Tree | Sweep]]:
    """Each source with its key in the config and the prefix of its test ids."""
    sources: list[tuple[str, str, Tree | Sweep]] = []
    sources += [(f"trees[{index}]", tree.label, tree) for index, tree in enumerate(config.trees)]
    sources += [(f"sweeps[{index}]", sweep.name, sweep) for index, sweep in enumerate(config.sweeps)]
    return [(key, f"{name}/" if len(sources) > 1 else "", source) for key, name, source in sources]


def find_case(config: Config, test: str) -> TreeCase | SweepCase:
    """The case that a path or a test id names. A path outside the config's trees is a tree by itself."""
    path = Path(os.path.abspath(test))  # noqa: PTH100 (symlinks must not be resolved)
    if path.exists() and not any(path.is_relative_to(tree.path) for tree in config.trees):
        cases = [discovered.case for discovered in walk_tree(str(path))]
        if len(cases) == 1 or (cases and isinstance(cases[0], TreeCase) and cases[0].path == str(path)):
            return cases[0]
        raise UsageError(f"{test} is not one test: it holds {len(cases)}")
    if not config.trees and (random_case := generation.find_random_case(test)):
        return random_case
    for case, _, _ in discover_tests(config) if get_sources(config) else ():
        if case.test_id == test or getattr(case, "path", None) == str(path):
            return case
    raise UsageError(f"{test}: no such test")


def walk_tree(tree: str) -> Iterator[DiscoveredTest]:
    """The tests under a directory. Hidden names are skipped; symlinks are followed, but never in a cycle."""
    if (path := Path(tree)).is_file():
        if path.name in MARKER_FILES:
            yield from walk_tree(str(path.parent))
        elif path.name.endswith(GRAPH_SUFFIXES):
            companions = _list_companion_files(
                {file.name: str(file) for file in sorted(path.parent.glob("[!.]*"))}
            )
            case = TreeCase(_decode_file_name(path.name), tree, str(path.parent))
            yield DiscoveredTest(case, (tree, *companions))
        return
    real_tree = path.resolve()
    visited_targets: set[Path] = set()
    stack = [_Directory(tree, "", tree)]
    while stack:
        directory = stack.pop()
        case = TreeCase(
            _decode_file_name(directory.id_prefix[:-1] or real_tree.name), directory.path, directory.root
        )
        try:
            files, subdirectories = _list_directory(directory.path)
        except OSError:  # it may contain tests, so it gets a row that reports the error
            yield DiscoveredTest(case)
            continue
        yield from _iter_directory_tests(case, directory.id_prefix, files)
        for entry in reversed(subdirectories):
            child = directory._replace(path=entry.path, id_prefix=f"{directory.id_prefix}{entry.name}/")
            if entry.is_symlink():
                target = Path(entry.path).resolve()
                is_inside = target.is_relative_to(real_tree)
                is_ancestor = any(
                    each.is_relative_to(target) for each in (Path(directory.path).resolve(), real_tree)
                )
                if is_ancestor or (directory.is_behind_symlink and (is_inside or target in visited_targets)):
                    continue
                visited_targets.add(target)
                child = child._replace(root=tree if is_inside else entry.path, is_behind_symlink=True)
            stack.append(child)


def get_tree_directory(source: Tree | Sweep) -> str | None:
    """None for a sweep that workers generate in memory. A sweep with `as_tree` is written on first use."""
    if isinstance(source, Tree):
        return source.path
    return str(ensure_tree(source)) if source.as_tree else None


def _iter_source_tests(
    config: Config, source: Tree | Sweep, has_time_budget: bool
) -> Iterator[DiscoveredTest]:
    if isinstance(source, Sweep) and not source.as_tree:
        cases = generation.plan_sweep(source, config.target, has_time_budget)
        return (DiscoveredTest(case, (), cost) for case, cost in cases)
    return walk_tree(str(get_tree_directory(source)))


def _iter_directory_tests(case: TreeCase, id_prefix: str, files: dict[str, str]) -> Iterator[DiscoveredTest]:
    """`case` stands for the directory itself, and `files` maps its file names to their paths."""
    if "desc.json" in files:
        yield DiscoveredTest(case, tuple(files.values()))
        return
    companions = _list_companion_files(files)
    if graph_files := [path for name, path in files.items() if name in MARKER_FILES]:
        yield DiscoveredTest(case, (*graph_files, *companions))
    for name, path in files.items():
        if name.endswith(GRAPH_SUFFIXES) and name not in MARKER_FILES:
            test_id = _decode_file_name(id_prefix + name)
            yield DiscoveredTest(TreeCase(test_id, path, case.root), (path, *companions))


def _list_companion_files(files: dict[str, str]) -> list[str]:
    """The other files of a bare graph's directory on which its result may depend."""
    graphs = [path for name, path in files.items() if name.endswith(GRAPH_SUFFIXES) and name != "test.tosa"]
    arrays = [path for name, path in files.items() if name.lower().endswith((".npz", ".npy"))]
    if len(graphs) + bool(files.keys() & MARKER_FILES) <= 1:
        return arrays + [
            path for name, path in files.items() if name.endswith(".json") and name != "desc.json"
        ]
    # Beside several graphs, arrays are only checked for ambiguity. All of them would take quadratic time.
    arrays.sort(key=lambda path: not path.endswith(".npz"))
    return arrays[:MAX_SHARED_ARRAYS] + graphs[:MAX_SHARED_ARRAYS] if arrays else []


def _list_directory(path: str) -> tuple[dict[str, str], list[os.DirEntry[str]]]:
    """The paths of its files by name, and its subdirectories, both sorted."""
    files, subdirectories = {}, []
    with os.scandir(path) as entries:
        for entry in sorted(entries, key=attrgetter("name")):
            if entry.name.startswith(".") or entry.name in ("__MACOSX", CONTROL_DIRECTORY, DERIVED_DIRECTORY):
                continue
            if _is_directory(entry):
                subdirectories.append(entry)
            else:
                files[entry.name] = entry.path
    return files, subdirectories


def _load_digests(config: Config, key: str, source: Tree | Sweep) -> dict[str, str]:
    if source.digests is None:
        return {}
    require_path(config, f"{key}.digests", source.digests)
    try:
        return read_digests(Path(source.digests))
    except Malformed as error:
        raise create_key_error(config, f"{key}.digests", str(error)) from None


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symlink to itself
        return False


def _decode_file_name(name: str) -> str:
    """Bytes that are not UTF-8 become \\xNN, because a Parquet string must be valid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
