"""`--keep-outputs`: writes an implementation's results in the layout that `--results` reads."""

import os
from pathlib import Path

from workers.formats.description import DESCRIPTION, EXIT_CODES
from workers.formats.graph_file import GRAPH_FILE_NAMES
from workers.formats.tensors import get_scale_path, write_tensor
from workers.implementations.execution import ExecutionRequest, ExecutionResult, create_launch_failure
from workers.implementations.input_hash import hash_test
from workers.implementations.layout import (
    BUILD_FILE,
    DERIVED_DIRECTORY,
    MANIFEST,
    RETURN_CODE_FILE,
    STDERR_FILE,
    read_latest_build,
    read_manifest,
    write_manifest,
)
from workers.result import Outcome

TEST_MARKERS = (DESCRIPTION, *GRAPH_FILE_NAMES.values())


def discard_kept_outputs(request: ExecutionRequest) -> None:
    """Call it before the implementation runs, so that an earlier result does not survive a crash."""
    root = Path(str(request.settings.keep_outputs))
    directory = root / request.test_id
    outputs = [directory / file for file in request.test.output_files.values()]
    paths = [directory / RETURN_CODE_FILE, directory / STDERR_FILE, *outputs, *map(get_scale_path, outputs)]
    if cause := _find_conflict(request, root, paths):
        raise create_launch_failure(request, f"cannot keep outputs in {directory}: {cause}")
    for path in paths:
        path.unlink(missing_ok=True)


def keep_outputs(request: ExecutionRequest, result: ExecutionResult) -> None:
    test, root = request.test, Path(str(request.settings.keep_outputs))
    directory, build = root / request.test_id, (request.settings.build or "").strip() or None
    directory.mkdir(parents=True, exist_ok=True)
    if read_latest_build(root) != build:
        (root / BUILD_FILE).write_text(f"{build or ''}\n", "utf-8")
    write_manifest(directory, {request.test_id: hash_test(test)}, build)
    for name, value in (result.outputs or {}).items():
        path = directory / test.output_files[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensor(path, value, test.graph.main.tensors[name].type, test.graph.version)
    if result.diagnostics and result.outcome is not Outcome.VALID:
        (directory / STDERR_FILE).write_text(f"{result.diagnostics.strip()}\n", "utf-8", "replace")
    (directory / RETURN_CODE_FILE).write_text(f"{EXIT_CODES[result.outcome]}\n")


def _find_conflict(request: ExecutionRequest, root: Path, paths: list[Path]) -> str | None:
    """Only a directory that `export` or `keep_outputs` wrote may have files replaced."""
    directory, source = root / request.test_id, request.test.directory
    if source and directory.resolve() == Path(source).resolve():
        return "it is the test's own directory, which is read-only"
    if (export := read_manifest(root)) and request.test_id.partition(f"/{DERIVED_DIRECTORY}/")[
        0
    ] in export.tests:
        return None
    for parent in {path.parent for path in paths}:
        if any((parent / marker).exists() for marker in TEST_MARKERS):
            return f"{parent} is a test directory, which is read-only"
    if not read_manifest(directory) and (existing := next(filter(os.path.lexists, paths), None)):
        return f"it would overwrite {existing}, which no {MANIFEST} marks as a kept output"
    return None
