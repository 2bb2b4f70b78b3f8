"""Opens the files of a test: only regular ones, within the limits and within the tree."""

import mmap
import os
import stat
from pathlib import Path
from typing import NamedTuple

from workers.errors import Malformed

Contents = bytes | mmap.mmap

MAX_TEXT_BYTES = 2**30
MAX_BINARY_BYTES = 2**36
MAX_TEXT_NESTING = 100
_MIN_MMAP_BYTES = 2**18
_LFS_POINTER = b"version https://git-lfs"


def read_file(path: Path, limit: int = MAX_BINARY_BYTES) -> Contents:
    """Large files are mapped, not copied."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Malformed(f"{path.name}: not a regular file")
        if status.st_size > limit:
            raise Malformed(f"{path.name}: {status.st_size:,} bytes is past the limit of {limit:,}")
        with path.open("rb", buffering=0) as file:
            if status.st_size >= _MIN_MMAP_BYTES:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            contents = file.readall()
    except FileNotFoundError:
        raise Malformed(f"{path.name}: the file is missing") from None
    except (OSError, ValueError) as error:
        raise Malformed(f"{path.name}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if not contents:
        raise Malformed(f"{path.name}: the file is empty")
    if contents.startswith(_LFS_POINTER):
        raise Malformed(f"{path.name}: the file is a Git LFS pointer; run `git lfs pull`")
    return contents


def is_present(path: Path | str) -> bool:
    """A broken link is present: reading it reports an error that skipping it would hide."""
    return os.path.lexists(path)


class PathGuard(NamedTuple):
    """Confines a test's files to its tree or, if it is linked into the tree, to its own directory."""

    directory: Path
    root: Path

    def get_path(self, name: str) -> Path:
        """The file that desc.json refers to as `name`."""
        return self.check_path(self.directory / name)

    def check_path(self, path: Path) -> Path:
        if path.parent == self.directory and path.name != ".." and not os.path.islink(path):  # noqa: PTH114
            return path
        real = Path(os.path.realpath(path))
        if not any(real.is_relative_to(os.path.realpath(base)) for base in (self.root, self.directory)):
            name = path.relative_to(self.directory) if path.is_relative_to(self.directory) else path
            raise Malformed(f"{name}: the path leads out of the tree")
        return path
