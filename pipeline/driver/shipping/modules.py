"""The user's own Python code that a `callable` or `sut_module` consists of."""

import ast
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

import xxhash

from pipeline.config import Config
from pipeline.driver.shipping.bundle import list_files
from pipeline.errors import UsageError

MAX_BYTES = 256 << 20
OWN_PACKAGES = {"pipeline", "workers"}


class UserModules(NamedTuple):
    top_level_name: str
    directory: str  # the entry of the driver's import path that holds it
    digests: dict[str, bytes]  # by path relative to `directory`

    def are_importable(self, module_directories: Sequence[str]) -> bool:
        """On a worker: whether its sandboxes would import the same code without a copy."""
        path = _find_module(self.top_level_name, [*sys.path, *module_directories])
        with suppress(OSError):
            return bool(
                path and all(_hash_file(path.parent / name) == self.digests[name] for name in self.digests)
            )
        return False

    def read_files(self) -> dict[str, bytes]:
        paths = {name: Path(self.directory, name) for name in self.digests}
        if (size := sum(path.stat().st_size for path in paths.values())) > MAX_BYTES:
            raise UsageError(
                f"{self.top_level_name} takes {size >> 20} MiB, and at most {MAX_BYTES >> 20} MiB are copied "
                "to workers; install it there"
            )
        return {name: path.read_bytes() for name, path in paths.items()}


def find_user_modules(config: Config) -> UserModules | None:
    """The implementation's module or whole package, and those beside it that it imports.

    None for an installed package, which workers must have too.
    """
    settings = config.implementation
    if not settings or settings.pickled_callable or not (name := settings.callable or settings.sut_module):
        return None
    top_level_name = name.partition(":")[0].partition(".")[0]
    path = _find_module(top_level_name, sys.path)
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    if not path or top_level_name in OWN_PACKAGES or any(map(path.is_relative_to, installed)):
        return None
    digests, visited, names = {}, set(OWN_PACKAGES), [top_level_name]
    while names:
        if (name := names.pop()) in visited:
            continue
        visited.add(name)
        if (module := _find_module(name, sys.path)) and module.parent == path.parent:
            for file in map(Path, list_files(module)) if module.is_dir() else [module]:
                relative = file.relative_to(path.parent)
                if file.is_file() and not any(
                    part.startswith((".", "__pycache__")) for part in relative.parts
                ):
                    digests[str(relative)] = _hash_file(file)
                    names += _iter_imported_names(file) if file.suffix == ".py" else ()
    return UserModules(top_level_name, str(path.parent), digests)


def _find_module(name: str, search_path: Sequence[str]) -> Path | None:
    """Its file, or its directory if it is a package. Nothing is imported."""
    spec = PathFinder.find_spec(name, list(search_path))
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(location).absolute() if location else None


def _iter_imported_names(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # the probe reports it
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name.partition(".")[0] for alias in aliases)
                case ast.ImportFrom(module=str(module), level=0):
                    yield module.partition(".")[0]


def _hash_file(path: Path) -> bytes:
    return xxhash.xxh3_64_digest(path.read_bytes())
