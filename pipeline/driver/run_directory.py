"""The directory of a run in progress: its lock, its parts, and their merge into one file."""

import fcntl
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from pipeline.errors import UsageError
from pipeline.paths import DEFAULT_PARENT
from pipeline.reports.baseline import Baseline, record_baseline
from pipeline.storage.uploads import KeptOutputsUploader
from pipeline.store import PARTS, RESULTS, RunInfo, build_table, list_run_files, read_rows, write_rows
from workers.result import Result, Status

PAGE = "report.html"
LOCK = ".lock"
SETTINGS_DIGEST = f"{PARTS}/.settings"
UNEXECUTED = (Status.NOT_RUN, Status.OUT_OF_SCOPE)
MERGE_GROUP_ROWS = 20_000  # the merge sorts, and holds in memory, about this many rows at a time
MERGE_GROUP_PARTS = 2000


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)  # for messages
        self.info = RunInfo()  # the metadata to start from, set by `open_run`
        self.kept_outputs_uploader: KeptOutputsUploader | None = None
        self.baseline: Baseline | None = None  # `merge` records it in the rows
        self.previous_files = list_run_files(path)  # of the run that is resumed
        self.has_rows = bool(self.previous_files)
        self._parts = [file for file in self.previous_files if file.name != RESULTS]
        self._next_index = int(self._parts[-1].stem) + 1 if self._parts else 0

    def add_part(self, info: RunInfo, rows: Sequence[Result]) -> None:
        if self.kept_outputs_uploader:
            self.kept_outputs_uploader.upload_outputs(
                row.test_id for row in rows if row.status not in UNEXECUTED
            )
        part = self.path / PARTS / f"{self._next_index:08d}.parquet"
        part.parent.mkdir(exist_ok=True)
        write_rows(part, info, [build_table(rows)])
        self.publish_file(part)
        self._parts.append(part)
        self._next_index += 1
        self.has_rows |= bool(rows)

    def write_settings_digest(self, digest: bytes) -> None:
        """Readable by the owner alone, and removed with the parts."""
        (self.path / PARTS).mkdir(exist_ok=True)
        (self.path / SETTINGS_DIGEST).touch(0o600)
        (self.path / SETTINGS_DIGEST).write_bytes(digest)
        self.publish_file(self.path / SETTINGS_DIGEST)

    def publish_file(self, file: Path) -> None:
        """Makes a file under `path` visible at `location`. Locally, the two are the same."""

    def merge(self, info: RunInfo) -> None:
        info = replace(info, baseline=self.baseline.name if self.baseline else None)
        groups = (record_baseline(rows, self.baseline) for rows in self._iter_sorted_groups())
        write_rows(self.path / RESULTS, info, groups)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            with suppress(OSError):  # not every file system can sync a directory
                os.fsync(descriptor)  # the rename must be durable before the parts are removed
        finally:
            os.close(descriptor)
        self.publish_file(self.path / RESULTS)
        self.remove_parts()
        pa.default_memory_pool().release_unused()

    def remove_parts(self) -> None:
        for file in [*(self.path / PARTS).glob("*.parquet"), *(self.path / PARTS).glob(".*.partial")]:
            file.unlink()
        (self.path / SETTINGS_DIGEST).unlink(missing_ok=True)
        with suppress(OSError):
            (self.path / PARTS).rmdir()

    def _iter_sorted_groups(self) -> Iterator[pa.Table]:
        tables, row_count = [], 0
        for part in self._parts:
            tables.append(read_rows(part))
            row_count += tables[-1].num_rows
            if row_count >= MERGE_GROUP_ROWS or len(tables) >= MERGE_GROUP_PARTS or part == self._parts[-1]:
                yield pa.concat_tables(tables).sort_by("test_id")
                tables, row_count = [], 0


@contextmanager
def open_run_directory(out: str | None, resume: bool) -> Iterator[RunDirectory]:
    """Locks the directory for this process. A run that ends without any row leaves no files."""
    path = Path(out) if out else _find_newest_incomplete_run() if resume else _create_default_directory()
    is_new = not out or not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    with (path / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the kernel releases it when the process dies
        except BlockingIOError:
            raise UsageError(f"{path}: another run is writing to this directory") from None
        directory = RunDirectory(path)
        try:
            require_writable(directory, resume)
            yield directory
        finally:
            with suppress(OSError):
                if not directory.has_rows:
                    directory.remove_parts()
                if not (path / PARTS).exists():
                    (path / LOCK).unlink()
                if is_new and not directory.has_rows:
                    path.rmdir()


def require_writable(directory: RunDirectory, resume: bool) -> None:
    path, location = directory.path, directory.location
    if (path / RESULTS).exists():
        # Replaying its rows would report passes without checking the implementation as it is now.
        hint = "there is nothing to resume, so " * resume
        raise UsageError(
            f"{location} holds a finished run, which is never overwritten; {hint}give another --out, "
            "or view it with the report command"
        )
    if directory.previous_files and not resume:
        raise UsageError(
            f"{location} holds an incomplete run, which is never overwritten; give another --out, "
            "or --resume to finish it"
        )
    if (path / PAGE).exists() and not directory.previous_files:
        raise UsageError(f"{location} holds a {PAGE}, which is never overwritten; give another --out")


def _create_default_directory() -> Path:
    name = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for number in itertools.count(1):
        path = DEFAULT_PARENT.absolute() / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            return path
        if not DEFAULT_PARENT.is_dir():
            break
    raise UsageError(f"{DEFAULT_PARENT} is not a directory; give --out DIR")


def _find_newest_incomplete_run() -> Path:
    candidates = [
        parts.parent
        for parts in DEFAULT_PARENT.absolute().glob(f"*/{PARTS}")
        if list_run_files(parts.parent) and not (parts.parent / RESULTS).exists()
    ]
    if not candidates:
        raise UsageError(
            f"--resume: no incomplete run under {DEFAULT_PARENT}/; give its directory as --out DIR"
        )
    return max(candidates, key=lambda path: (path / PARTS).stat().st_mtime)
