"""The files of one task, and the temporary copy in which a worker runs it."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pipeline.driver.executors.runtime import TaskContext
from workers.implementations.layout import BUILD_FILE
from workers.job import Case, Job, TreeCase
from workers.result import Result

# By absolute path on the driver. None is a directory in a bundle, and a deleted file in changes.
type Files = dict[str, bytes | None]


class FilesNeededError(Exception):
    """The task came without a bundle, but its worker does not see the driver's files."""


@dataclass(frozen=True)
class Mirror:
    """Maps the driver's paths to this worker's. Without a `prefix`, they are the same."""

    prefix: str
    bundle: Files

    def map_case(self, case: Case) -> Case:
        if not (self.prefix and isinstance(case, TreeCase)):
            return case
        return replace(case, path=self.prefix + case.path, root=self.prefix + case.root)

    def map_job(self, job: Job) -> Job:
        if not (settings := job.implementation):
            return job
        results, kept = (path and self.prefix + path for path in (settings.results, settings.keep_outputs))
        return replace(job, implementation=replace(settings, results=results, keep_outputs=kept))

    def restore_paths(self, rows: list[Result]) -> list[Result]:
        if not self.prefix:
            return rows
        return [replace(row, message=row.message and row.message.replace(self.prefix, "")) for row in rows]

    def collect_kept_outputs(self, job: Job, rows: Iterable[Result]) -> Files:
        """What those tests have changed under `keep_outputs`."""
        if not (self.prefix and job.implementation and (root := job.implementation.keep_outputs)):
            return {}
        directories = {Path(root, row.test_id) for row in rows}
        paths = {f"{root}/{BUILD_FILE}"}
        paths.update(path for path in self.bundle if not directories.isdisjoint(Path(path).parents))
        for directory in directories:
            paths.update(path.removeprefix(self.prefix) for path in list_files(f"{self.prefix}{directory}"))
        changes: Files = {}
        for path in paths:
            if not (copy := Path(self.prefix + path)).exists():
                changes |= {path: None} if path in self.bundle else {}
            elif copy.is_file() and copy.stat().st_mtime:
                changes[path] = copy.read_bytes()
        return changes


@contextmanager
def open_mirror(context: TaskContext, bundle: Files | None) -> Iterator[Mirror]:
    if bundle is None:
        if not context.runtime.sees_driver_files:
            raise FilesNeededError
        yield Mirror("", {})
        return
    with tempfile.TemporaryDirectory(prefix="tosa-sweep-files-") as prefix:
        write_bundle(bundle, prefix)
        yield Mirror(prefix, bundle)


def write_bundle(bundle: Mapping[str, bytes | None], directory: str) -> None:
    for path, contents in bundle.items():
        copy = Path(f"{directory}/{path}")
        (copy if contents is None else copy.parent).mkdir(parents=True, exist_ok=True)
        if contents is not None:
            copy.write_bytes(contents)
            os.utime(copy, (0, 0))  # any other time marks a file that a test has written


def apply_changes(changes: Files) -> None:
    """On the driver."""
    for name, contents in changes.items():
        (path := Path(name)).unlink(missing_ok=True)
        if contents is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)


def list_files(directory: str | Path) -> list[str]:
    return [f"{parent}/{name}" for parent, _, names in os.walk(directory) for name in names]
