"""Resolves the paths in a config, in flags and in a command template."""

import os
import re
import shlex
from pathlib import Path

from pipeline.errors import UsageError

DEFAULT_PARENT = Path("reports")  # of an output directory that the user does not name
# pathlib collapses "s3://bucket" to "s3:/bucket".
URL_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)(?:::[\w+.-]+)*:/")
URL_KEYS = ("path", "results", "keep_outputs", "out", "baseline", "failed_in")
# In a command these name files in the scratch directory, even if the base directory has such a file.
SCRATCH_FILE = re.compile(r"desc\.json|test\.(json|tosa)|.*\.npy")


def is_url(location: str | Path) -> bool:
    return URL_SCHEME.match(str(location)) is not None


def normalize_location(location: str | Path) -> str:
    """Restores the slash that pathlib drops from a URL, and turns a file: URL into a path."""
    if not is_url(text := str(location)):
        return text
    return re.sub(r"(^|::)([\w+.-]+):/(?!/)", r"\1\2://", re.sub(r"^file:(//)?", "", text))


def require_local_path(name: str, path: str | Path) -> None:
    if match := URL_SCHEME.match(str(path)):
        raise UsageError(f"{name}: expected a local path, but got a URL ({match[1]}://...)")


def resolve_path(key: str, path: str, base_directory: Path) -> str:
    if not path:  # typically an unset shell variable, which must not mean the current directory
        raise UsageError(f"{key}: the path is empty")
    if is_url(path := normalize_location(path)):
        if key not in URL_KEYS:
            require_local_path(key, path)
        return path
    absolute = base_directory / os.path.expanduser(path)  # noqa: PTH111 (pathlib raises on an unknown user)
    return str(absolute.resolve() if ".." in absolute.parts else absolute)


def resolve_command_paths(command: str, base_directory: Path) -> str:
    """A command runs in a scratch directory, so arguments that name an existing file become absolute."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"implementation.command: {error}") from None
    resolved = []
    for index, argument in enumerate(arguments):
        path = base_directory / os.path.expanduser(argument)  # noqa: PTH111
        is_on_search_path = index == 0 and "/" not in argument
        is_file = not is_on_search_path and not SCRATCH_FILE.fullmatch(argument) and path.is_file()
        resolved.append(str(path) if is_file else argument)
    return command if resolved == arguments else shlex.join(resolved)


def require_empty_directory(key: str, path: str) -> Path:
    """A directory that does not exist yet is accepted, and not created."""
    directory = Path(path).expanduser()
    if not path or (directory.exists() and any(directory.iterdir())):
        raise UsageError(f'{key}: "{path}" is not a new or empty directory')
    return directory
