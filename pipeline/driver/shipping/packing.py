"""On the driver: gathers the files that a task's tests read."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pipeline.discovery import walk_tree
from pipeline.driver.shipping.bundle import Files, list_files
from pipeline.fingerprint import SuiteHasher
from workers.errors import Malformed
from workers.implementations.layout import BUILD_FILE, MANIFEST, read_manifest
from workers.job import Case, Job, TreeCase

MAX_BUNDLE_BYTES = 32 << 20  # a single test may exceed it

type TestFiles = tuple[Case, Sequence[str]]


def pack_tests(job: Job, tests: Sequence[TestFiles], control: TestFiles | None = None) -> tuple[Files, int]:
    """The bundle for the first tests, and how many it serves: at least one."""
    bundle: Files = {}
    sources: dict[str, str] = {}
    results = job.implementation.results if job.implementation else None
    kept = job.implementation.keep_outputs if job.implementation else None
    size = count = 0
    for case, paths in [*([control] if control else []), *tests]:
        paths = [*paths, *(list_files(f"{results}/{case.test_id}") if results else ())]
        # Behind links to directories, two tests' "../x" may be different files.
        new_sources = {os.path.normpath(path): os.path.realpath(path) for path in paths}
        is_conflict = any(sources.get(path, source) != source for path, source in new_sources.items())
        if count > bool(control) and (size > MAX_BUNDLE_BYTES or is_conflict):
            break
        files = dict(_read_files(item for item in new_sources.items() if item not in sources.items()))
        directories = [case.path] if isinstance(case, TreeCase) else []
        directories += [f"{results}/{case.test_id}"] if results else []
        bundle |= dict.fromkeys(filter(os.path.isdir, directories)) | files
        sources |= new_sources
        size, count = size + sum(map(len, files.values())), count + 1
    count -= bool(control)
    test_ids = {case.test_id for case, _ in tests[:count]}
    for root in filter(None, (results, kept)):
        bundle = _pack_root_files(root, test_ids) | bundle
    stored = import_module("workers.implementations.stored")  # loads every operator, unlike a local run
    if results and (example := stored.find_directory_with_outputs(Path(results))):  # it confirms rejections
        bundle |= _read_files((path, path) for path in list_files(example))
    for test_id in test_ids if kept else ():
        bundle = _pack_kept_outputs(f"{kept}/{test_id}") | bundle
    return bundle, count


def list_test_files(case: Case) -> list[str]:
    """For a test that did not come from discovery."""
    if not isinstance(case, TreeCase):
        return []
    paths = next((test.files for test in walk_tree(case.path)), ())
    return [file.path for file in SuiteHasher().add_test(case, paths).files.values()]


def _pack_root_files(root: str, test_ids: set[str]) -> Files:
    files: Files = {root: None}
    files |= _read_files([(f"{root}/{BUILD_FILE}", f"{root}/{BUILD_FILE}")])
    try:
        if manifest := read_manifest(Path(root)):
            listed = {
                test_id: test_hash
                for test_id, test_hash in manifest.tests.items()
                if test_id in test_ids or test_id.rpartition("/")[0] in test_ids  # a test derived from one
            }
            files[f"{root}/{MANIFEST}"] = msgspec.json.encode(replace(manifest, tests=listed))
    except Malformed:  # each test's row reports it
        files[f"{root}/{MANIFEST}"] = Path(root, MANIFEST).read_bytes()
    return files


def _pack_kept_outputs(directory: str) -> Files:
    """The worker checks what it would overwrite, for which it needs only the manifests' contents."""
    paths = list_files(directory)
    placeholders: Files = dict.fromkeys(paths, b"")
    return placeholders | dict(_read_files((path, path) for path in paths if Path(path).name == MANIFEST))


def _read_files(paths: Iterable[tuple[str, str]]) -> Iterator[tuple[str, bytes]]:
    """From (name, source) pairs. An unreadable file is left out, so its test reports it as missing."""
    for name, source in paths:
        with suppress(OSError):
            if Path(source).is_file():
                yield name, Path(source).read_bytes()
