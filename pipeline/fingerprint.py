"""Hashes that tell whether two runs have the same code, the same tests and the same stored results."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from workers.errors import Malformed
from workers.formats.description import DESCRIPTION
from workers.formats.files import MAX_BINARY_BYTES, PathGuard
from workers.formats.text import parse_text
from workers.job import SweepCase, TreeCase
from workers.source_hash import hash_sources

CHUNK_BYTES = 1 << 20


def compute_code_fingerprint() -> str:
    return hash_sources("pipeline", "workers")


LOADED_CODE_FINGERPRINT = compute_code_fingerprint()  # the files may be replaced while a process runs


class HashedFile(NamedTuple):
    path: str
    size: int
    head: bytes  # the first CHUNK_BYTES
    digest: bytes


class HashedTest(NamedTuple):
    fingerprint: str
    files: dict[str, HashedFile]  # by name relative to the test's directory


class SuiteHasher:
    """Hashes every file that a test reads, whole. No hash depends on the machine or on a timestamp.

    `fingerprint` covers the suite. `stamp` also covers the selection and the selected tests' stored results.
    """

    def __init__(self, results_directory: str | None = None) -> None:
        self._results_directory = results_directory
        self._suite_hasher = xxhash.xxh3_128()
        self._selection_hasher = xxhash.xxh3_64()
        self._shared_digests: dict[tuple[int, int], bytes] = {}  # of large files, by device and inode
        self.test_count = 0
        if results_directory:
            self._add_result_file(f"{results_directory}/manifest.json")

    @property
    def fingerprint(self) -> str:
        return self._suite_hasher.hexdigest()

    @property
    def stamp(self) -> str:
        return self.fingerprint + self._selection_hasher.hexdigest()

    def add_test(
        self, case: TreeCase | SweepCase, files: Sequence[str], is_selected: bool = True
    ) -> HashedTest:
        """`files` are the paths that discovery found for the test."""
        hasher, hashed_files = xxhash.xxh3_64(f"{case.digest}\0".encode()), {}
        if isinstance(case, SweepCase):
            hasher.update(msgspec.msgpack.encode(case.recipe, enc_hook=str))
        else:
            hashed_files = dict(self._hash_test_files(case, files))
            for name, file in hashed_files.items():
                hasher.update(os.fsencode(name) + b"\0" + file.digest)
        self.test_count += 1
        self._suite_hasher.update(case.test_id.encode() + b"\0" + hasher.digest())
        self._selection_hasher.update(bytes([is_selected]))
        if self._results_directory and is_selected:
            walk = os.walk(f"{self._results_directory}/{case.test_id}")
            for path in sorted(f"{directory}/{name}" for directory, _, names in walk for name in names):
                self._add_result_file(path)
        return HashedTest(hasher.hexdigest(), hashed_files)

    def _add_result_file(self, path: str) -> None:
        if file := self._hash_file(path):
            name = path.removeprefix(str(self._results_directory))
            self._selection_hasher.update(os.fsencode(name) + b"\0" + file.digest)

    def _hash_test_files(self, case: TreeCase, files: Sequence[str]) -> Iterator[tuple[str, HashedFile]]:
        directory = files[0].rpartition("/")[0] if files else case.path
        listed_names = {path.rpartition("/")[2] for path in files}
        names = sorted(listed_names)
        if DESCRIPTION in listed_names:
            if not (description := self._hash_test_file(case, directory, DESCRIPTION)):
                return
            yield DESCRIPTION, description
            names = [
                name for name in _list_referenced_files(description) if "/" in name or name in listed_names
            ]
        for name in names:
            if file := self._hash_test_file(case, directory, name):
                yield name, file

    def _hash_test_file(self, case: TreeCase, directory: str, name: str) -> HashedFile | None:
        """None for a file that the reader would refuse, such as one outside the tree."""
        if "/" not in name and (file := self._hash_file(f"{directory}/{name}", os.O_NOFOLLOW)):
            return file
        with suppress(Malformed, ValueError):
            return self._hash_file(
                str(PathGuard(Path(directory), Path(case.root)).get_path(name)), is_shared=True
            )
        return None

    def _hash_file(self, path: str, flags: int = 0, is_shared: bool = False) -> HashedFile | None:
        """None if the file cannot be read. The test's row then reports the cause."""
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)  # a named pipe must not block
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BINARY_BYTES:
                    return None
                head = os.read(descriptor, min(status.st_size, CHUNK_BYTES))
                inode = status.st_dev, status.st_ino
                if not (digest := self._shared_digests.get(inode)):
                    hasher = xxhash.xxh3_64(head)
                    while len(head) < status.st_size and (chunk := os.read(descriptor, CHUNK_BYTES)):
                        hasher.update(chunk)
                    digest = hasher.digest()
                    if is_shared and status.st_size > CHUNK_BYTES:
                        self._shared_digests[inode] = digest
                return HashedFile(path, status.st_size, head, digest)
            finally:
                os.close(descriptor)
        except OSError:
            return None


def _list_referenced_files(description: HashedFile) -> list[str]:
    """The input files that desc.json names, and the alternatives that the reader tries for each."""
    try:
        contents = (
            description.head if description.size <= CHUNK_BYTES else Path(description.path).read_bytes()
        )
        fields = parse_text(contents, DESCRIPTION)
    except Malformed, OSError:
        return []
    names: set[str] = set()
    for key, value in fields.items():
        if key.endswith("_file") and key != "ofm_file":
            for name in value if isinstance(value, list) else [value]:
                stem, suffix = os.path.splitext(str(name))  # noqa: PTH122 (pathlib costs more than the hash)
                names.update(
                    f"{stem}{part}{ending}" for part in ("", "_scale") for ending in (suffix, ".json")
                )
    return sorted(names)
