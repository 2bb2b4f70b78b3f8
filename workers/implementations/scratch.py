"""The scratch directory of one call. With `keep_failures`, it is removed only if its test does not fail."""

import itertools
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from workers.formats.graph_file import GraphFormat
from workers.formats.writer import write_test
from workers.implementations.execution import ExecutionRequest
from workers.job import ImplementationSettings
from workers.redaction import redact_arguments, redact_text


@contextmanager
def write_scratch_copy(request: ExecutionRequest, graph_format: GraphFormat | None) -> Iterator[Path]:
    """Yields the graph file. Its directory has the test's name and files, inside the call's own directory."""
    test = request.test
    if request.settings.keep_failures:
        parent = _get_failure_directory(request.owner_id or request.test_id, request.settings)
        call_directories = (parent / f"call-{number}" for number in itertools.count(1))
        call_directory = next(directory for directory in call_directories if not directory.exists())
        yield write_test(test, call_directory / test.name, graph_format)[0]
        return
    with tempfile.TemporaryDirectory(prefix="tosa-sweep-", ignore_cleanup_errors=True) as scratch:
        yield write_test(test, Path(scratch, test.name), graph_format)[0]


def remove_scratch_directories(test_id: str, settings: ImplementationSettings | None) -> None:
    if settings and settings.keep_failures:
        shutil.rmtree(_get_failure_directory(test_id, settings), ignore_errors=True)


def save_command(directory: Path, arguments: list[str], settings: ImplementationSettings) -> None:
    """Writes a script that repeats the call. A redacted variable is taken from the caller's environment."""
    lines = ["#!/bin/sh", f"cd {shlex.quote(str(directory))} || exit"]
    for name, value in settings.environment.items():
        if redact_text(value, settings) == value:
            lines.append(shlex.join(["export", f"{name}={value}"]))
        else:
            lines.append(f"# {name!r} is redacted: export it before running this script")
    script = directory.parent / "command.sh"
    text = "\n".join([*lines, f"exec {shlex.join(redact_arguments(arguments))}", ""])
    script.write_text(text, "utf-8", "surrogateescape")
    script.chmod(0o755)


def save_streams(directory: Path, stderr: str, stdout: str, settings: ImplementationSettings) -> None:
    for name, text in (("stderr.txt", stderr), ("stdout.txt", stdout)):
        (directory.parent / name).write_text(redact_text(text, settings), "utf-8")


def _get_failure_directory(test_id: str, settings: ImplementationSettings) -> Path:
    """The hash separates tests of one name, and ensures that no directory of the user's is removed."""
    name = test_id.rpartition("/")[2].encode()[:200].decode(errors="ignore")
    return Path(str(settings.keep_failures), f"{name}-{xxhash.xxh3_64_hexdigest(test_id.encode())}")
