"""The name and the build of an implementation, as reports show them."""

import hashlib
import os
import shutil
from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import xxhash

from workers.implementations.layout import read_latest_build
from workers.implementations.template import expand_command
from workers.job import ImplementationSettings
from workers.redaction import is_secret_name, redact_text

MAX_SECRET_FILE_BYTES = 64


def get_implementation_name(settings: ImplementationSettings) -> str:
    """Never a full path or a secret, because reports go to customers."""
    if settings.name:
        return settings.name
    if settings.command:
        words = expand_command(settings.command, {})
        files = [word for word in words[1:] if os.path.isabs(word) and os.path.isfile(word)]  # noqa: PTH113, PTH117
        return redact_text(" ".join(Path(word).name for word in (*words[:1], *files[:1])))
    return settings.callable or settings.sut_module or f"results in {Path(str(settings.results)).name}"


def identify_build(settings: ImplementationSettings) -> str:
    """The stated build, with a hash of the program or module and of the files that a command names."""
    if settings.results:
        return settings.build or read_latest_build(Path(settings.results)) or ""
    hasher, files = xxhash.xxh3_64(), _list_build_files(settings)
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    hashed = f"files {hasher.hexdigest()}" if files else ""
    return f"{settings.build} ({hashed})" if settings.build and hashed else settings.build or hashed


def _list_build_files(settings: ImplementationSettings) -> list[Path]:
    names: list[str | None] = []
    if settings.command:
        words = expand_command(settings.command, {})
        paths = [path for option, path in pairwise(words) if _is_build_file(option, Path(path))]
        names = [*map(shutil.which, words[:1]), *paths]
    elif module := settings.callable or settings.sut_module:
        with suppress(Exception, SystemExit):  # the probe reports a parent package's import error
            spec = find_spec(module.partition(":")[0])
            names = [spec.origin if spec else None]
    return [Path(name) for name in names if name and os.path.isfile(name) and os.access(name, os.R_OK)]  # noqa: PTH113


def _is_build_file(option: str, path: Path) -> bool:
    """Excludes what may hold a secret, because a short one can be recovered from its hash."""
    names = (option.removesuffix("file").rstrip("-_") if option.startswith("-") else "", path.name, path.stem)
    if not path.is_absolute() or not os.path.isfile(path) or any(map(is_secret_name, names)):  # noqa: PTH113
        return False
    status = path.stat()
    return status.st_size > MAX_SECRET_FILE_BYTES or status.st_mode & 0o177 != 0
