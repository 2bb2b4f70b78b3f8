"""Uploads what a command writes to a staging directory, for `--keep-outputs` and `--out` URLs."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pipeline.errors import UsageError
from pipeline.storage.local_copies import create_staging_directory
from pipeline.storage.remote import RemoteLocation
from workers.implementations.layout import BUILD_FILE, MANIFEST


@contextmanager
def stage_output_directory(url: str) -> Iterator[Path]:
    """A local directory that is uploaded to `url`, which must be empty, unless an exception occurs."""
    remote = RemoteLocation(url)
    if remote.list_files():
        raise UsageError(f"--out: {remote.redacted_url} is not empty")
    directory = create_staging_directory(remote)
    try:
        yield directory
        remote.upload_files(directory, names := _list_files(directory, directory))
        print(f"uploaded {len(names):,} files to {remote.redacted_url}")
    finally:
        shutil.rmtree(directory, ignore_errors=True)


class KeptOutputsUploader:
    """Replaces the kept outputs of each finished test at `url` with those in `directory`."""

    def __init__(self, url: str, directory: Path) -> None:
        self._remote, self._directory = RemoteLocation(url), directory
        self._previous_files: defaultdict[str, set[str]] = defaultdict(set)  # by test id
        names = self._remote.list_files().keys()
        for name in names - {BUILD_FILE}:
            parents = map(str, PurePosixPath(name).parents)
            test_id = next((parent for parent in parents if f"{parent}/{MANIFEST}" in names), None)
            if test_id:
                self._previous_files[test_id].add(name)
            elif name.endswith((".json", ".npy", ".npz")):
                raise UsageError(
                    f"keep_outputs: {self._remote.redacted_url} holds {name}, which is not a kept output; "
                    "give an empty location"
                )

    def upload_outputs(self, test_ids: Iterable[str]) -> None:
        """Call it before the tests' rows are saved, so that `--resume` repeats an interrupted upload."""
        names: set[str] = set()
        stale_names: set[str] = set()
        for test_id in test_ids:
            names.update(_list_files(self._directory / test_id, self._directory))
            stale_names.update(self._previous_files.pop(test_id, ()))
        manifests = {name for name in names if name.endswith(MANIFEST)}
        if names and (self._directory / BUILD_FILE).exists():
            manifests.add(BUILD_FILE)
        # In this order, an interruption leaves no old outputs under a new manifest, and none without one.
        self._remote.remove_files(name for name in stale_names if not name.endswith(MANIFEST))
        self._remote.upload_files(self._directory, manifests)
        self._remote.upload_files(self._directory, names - manifests)


def _list_files(directory: Path, root: Path) -> list[str]:
    return [
        (parent / name).relative_to(root).as_posix()
        for parent, _, names in directory.walk()
        for name in names
    ]
