"""A run directory at a URL. Each file is written to a local copy, and then uploaded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.driver.run_directory import LOCK, PAGE, SETTINGS_DIGEST, RunDirectory, require_writable
from pipeline.errors import RunStopped
from pipeline.storage.lease import Lease
from pipeline.storage.local_copies import RUN_FILE, create_staging_directory, download_files
from pipeline.storage.remote import RemoteLocation
from pipeline.store import PARTS


class RemoteRunDirectory(RunDirectory):
    def __init__(self, path: Path, remote: RemoteLocation, lease: Lease) -> None:
        super().__init__(path)
        self.location = remote.redacted_url
        self._remote, self._lease = remote, lease
        self._has_lost_directory = False

    def publish_file(self, file: Path) -> None:
        """Parts are numbered consecutively and created exclusively, so two runs cannot both add one."""
        self._require_ownership()
        name = file.relative_to(self.path).as_posix()
        try:
            self._remote.write_bytes(name, file.read_bytes(), exclusive=file.suffix == ".parquet")
        except FileExistsError:
            self._has_lost_directory = True
            self._require_ownership()

    def remove_parts(self) -> None:
        self._require_ownership()
        names = [file.relative_to(self.path).as_posix() for file in (self.path / PARTS).glob("*")]
        self._remote.remove_files(names)
        super().remove_parts()

    def _require_ownership(self) -> None:
        if self._has_lost_directory:
            raise RunStopped(f"{self.location}: another run has written to this directory")
        self._lease.require_held()


@contextmanager
def open_remote_run_directory(url: str, resume: bool) -> Iterator[RunDirectory]:
    remote = RemoteLocation(url)
    with Lease(remote, LOCK) as lease:
        path = create_staging_directory(remote)
        files = {
            name: file
            for name, file in remote.list_files().items()
            if name in (PAGE, SETTINGS_DIGEST) or RUN_FILE.match(name)
        }
        download_files(remote, files, path)
        directory = RemoteRunDirectory(path, remote, lease)
        require_writable(directory, resume)
        (path / PAGE).unlink(missing_ok=True)
        try:
            yield directory
        except BaseException:
            with suppress(OSError, RunStopped):
                if not directory.has_rows:
                    directory.remove_parts()
                elif (path / PAGE).exists():
                    directory.publish_file(path / PAGE)
            raise
        if (path / PAGE).exists():
            directory.publish_file(path / PAGE)
