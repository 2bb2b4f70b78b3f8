"""Adapter for outputs that were computed elsewhere and stored in DIR/<test_id>/."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from workers.errors import Malformed
from workers.formats.description import DESCRIPTION, RETURN_CODES, parse_description
from workers.formats.files import read_file
from workers.formats.tensors import find_tensor_file
from workers.formats.text import parse_text
from workers.implementations.control import create_unconfirmed_failure
from workers.implementations.execution import (
    IMPLEMENTATION_CRASHED,
    SIGNAL_EXIT_CODES,
    ExecutionFailure,
    ExecutionRequest,
    ExecutionResult,
    create_result,
    quote_streams,
    read_outputs,
)
from workers.implementations.input_hash import make_derived_id, matches_test_hash
from workers.implementations.layout import (
    CONTROL_DIRECTORY,
    DERIVED_DIRECTORY,
    MANIFEST,
    RETURN_CODE_FILE,
    STDERR_FILE,
    Manifest,
    read_latest_build,
    read_manifest,
    read_optional_text,
)
from workers.result import Outcome, Status

SIGNAL_CODE_TEXTS = frozenset(map(str, SIGNAL_EXIT_CODES))


def execute_request(request: ExecutionRequest) -> ExecutionResult:
    return _read_directory(request, Path(str(request.settings.results)), is_listed=True)


def read_derived_result(request: ExecutionRequest) -> ExecutionResult | None:
    """None if the derived graph was not run. Its directory's name is its hash, so it needs no manifest."""
    root = Path(str(request.settings.results))
    if not (root / request.test_id / DERIVED_DIRECTORY).is_dir():
        return None
    request = replace(request, test_id=make_derived_id(request.test_id, request.test))
    files = (RETURN_CODE_FILE, *request.test.output_files.values())
    was_run = any(find_tensor_file(root / request.test_id / file) for file in files)
    return _read_directory(request, root, is_listed=False) if was_run else None


def _read_directory(request: ExecutionRequest, root: Path, *, is_listed: bool) -> ExecutionResult:
    directory = root / request.test_id
    try:
        names = os.listdir(directory)  # noqa: PTH208 (one call, in place of a failing one for each file)
    except FileNotFoundError, NotADirectoryError:
        message = f"the results have no directory {request.test_id}"
        raise ExecutionFailure(Status.FAIL, "no_results", message) from None
    # Only a run that keeps outputs writes a manifest here. It has mapped the code and run the control.
    kept = read_manifest(directory) if MANIFEST in names else None
    manifest = kept or (read_manifest(root) if is_listed else None)
    if manifest and (cause := _find_staleness(request, manifest, bool(kept))):
        message = f"the results are refused: their {MANIFEST} {cause}"
        raise ExecutionFailure(Status.FAIL, "stale_results", message)
    code, stderr = (
        read_optional_text(directory / name) if name in names else None
        for name in (RETURN_CODE_FILE, STDERR_FILE)
    )
    result = _interpret_return_code(request, code, stderr or "", is_kept=bool(kept))
    if result.outcome is Outcome.ERROR and request.test.expected is Outcome.ERROR and not kept:
        _confirm_rejection(result, root, directory)
    return read_outputs(result, directory, request.test)


def _find_staleness(request: ExecutionRequest, manifest: Manifest, is_kept: bool) -> str | None:
    if request.test_id not in manifest.tests:
        return "does not list this test"
    if not matches_test_hash(request.test, manifest.tests[request.test_id]):
        return "is for another graph or other inputs"
    latest_build = read_latest_build(Path(str(request.settings.results))) if is_kept else None
    expected_build = request.settings.build or latest_build
    if (manifest.build or latest_build) and expected_build not in (None, manifest.build):
        actual = f'build "{manifest.build}"' if manifest.build else "an unstated build"
        return f'is for {actual}, not build "{expected_build}"'
    return None


def _interpret_return_code(
    request: ExecutionRequest, code: str | None, stderr: str, *, is_kept: bool
) -> ExecutionResult:
    outcomes = RETURN_CODES | ({} if is_kept else request.settings.exit_codes)
    outcome = (
        Outcome.VALID if code is None else {str(key): value for key, value in outcomes.items()}.get(code)
    )
    is_signal = code in SIGNAL_CODE_TEXTS
    if outcome:
        return create_result(request, outcome, stderr, allows_crash=is_kept or is_signal)
    quoted = quote_streams(request, stderr)
    if is_signal:
        message = f"{RETURN_CODE_FILE} holds {code}: the implementation was killed by a signal{quoted}"
        raise ExecutionFailure(Status.CRASHED, IMPLEMENTATION_CRASHED, message)
    message = f"{RETURN_CODE_FILE} holds {quote_streams(request, code or '').strip()[:40]!r}, not 0, 1 or 2"
    raise ExecutionFailure(Status.FAIL, "unknown_return_code", message + quoted)


def _confirm_rejection(rejection: ExecutionResult, root: Path, directory: Path) -> None:
    """By the test's exported control graph if that was run, and otherwise by any legal graph in `root`."""
    control = directory / CONTROL_DIRECTORY
    if _has_outputs(control):
        return
    if (control / RETURN_CODE_FILE).exists():
        raise create_unconfirmed_failure(rejection, f"the legal graph in {CONTROL_DIRECTORY} gave no outputs")
    if not find_directory_with_outputs(root):
        raise create_unconfirmed_failure(rejection, "the results hold no outputs of any legal graph")


def find_directory_with_outputs(root: Path) -> Path | None:
    return _search_for_outputs(root, root.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _search_for_outputs(root: Path, _modified: int) -> Path | None:
    # `walk` lists a link to a directory among the files, and does not follow it into a loop.
    paths = (parent / name for parent, directories, files in root.walk() for name in (*directories, *files))
    return next(filter(_has_outputs, filter(Path.is_dir, paths)), None)


def _has_outputs(directory: Path) -> bool:
    if read_optional_text(directory / RETURN_CODE_FILE) not in (None, "0"):
        return False
    if not (directory / DESCRIPTION).exists():
        return any(directory.glob("*.npy"))
    try:
        description = parse_description(parse_text(read_file(directory / DESCRIPTION), DESCRIPTION))
    except Malformed:
        return False
    is_legal = description.expected is Outcome.VALID
    return is_legal and any((directory / file).exists() for file in description.ofm_file)
