"""Local copies of URLs and archives, in the user's cache.

A copy is `<cache>/<hash of its origin>-<hash of its version>/files/<name>`, and is never modified, so
concurrent runs can share it. `index.json` beside `files` records its origin.
"""

import hashlib
import logging
import os
import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import xxhash

from pipeline.errors import UsageError
from pipeline.paths import is_url, normalize_location
from pipeline.storage.archives import ARCHIVE_SUFFIX, extract_archive, join_relative_path
from pipeline.storage.remote import RemoteFile, RemoteLocation, run_concurrently
from workers.cache import ensure_cache_entry, get_cache_directory

RETENTION_DAYS = 7  # since a copy was last used
INDEX = "index.json"
RUN_FILE = re.compile(r"(^|/)(results|parts/[^/.]+)\.parquet$")

logger = logging.getLogger(__name__)


class _Index(msgspec.Struct):
    origin: str  # the redacted URL, or the path of a local archive
    files: Mapping[str, RemoteFile] = {}


def fetch_tree(location: str) -> str:
    """A local directory with the contents of a URL or an archive. Any other path is returned unchanged."""
    path = _download(location, lambda _: True) if is_url(location) else Path(location)
    if ARCHIVE_SUFFIX.search(path.name) and path.is_file():
        return str(_extract(path))
    if is_url(location) and path.is_file():  # the files that a graph needs would be missing
        raise UsageError(f"{get_origin(path)}: expected a directory or an archive, but got another file")
    return str(path)


def fetch_run(location: str | Path) -> Path:
    """A local path for a file, a run directory or a directory of runs."""
    location = normalize_location(location)
    return _download(location, RUN_FILE.search) if is_url(location) else Path(location)


def create_staging_directory(remote: RemoteLocation) -> Path:
    """A new, empty directory for files that will be uploaded to `remote`."""
    return _ensure_copy(
        _Index(remote.redacted_url), secrets.token_bytes(), lambda path: path.mkdir(parents=True)
    )


def get_origin(path: str | Path) -> str:
    """The redacted URL or the archive that `path` is a copy of, or else `path` itself."""
    cache = get_cache_directory("copies")
    if Path(path).is_relative_to(cache) and len(parts := Path(path).relative_to(cache).parts) >= 3:
        with suppress(OSError):
            return "/".join([_read_index(cache / parts[0]).origin, *parts[3:]])
    return str(path)


def download_files(remote: RemoteLocation, files: Mapping[str, RemoteFile], directory: Path) -> None:
    def download_file(name: str) -> None:
        remote.download_file(name, file := directory / name)
        if files[name].size not in (None, file.stat().st_size):
            raise OSError(f"{remote.redacted_url}/{name}: the file changed while it was being downloaded")
        # Download order must not decide whether a .npy counts as older than the .json of the same tensor.
        if file.suffix == ".npy":
            os.utime(file, (0, 0))

    run_concurrently(download_file, files)


def _download(url: str, is_needed: Callable[[str], object]) -> Path:
    remote = RemoteLocation(url)
    try:
        listing = remote.list_files()
        for name in listing:
            join_relative_path(Path(), name)
        files = {name: file for name, file in sorted(listing.items()) if not name or is_needed(name)}
        if not files:
            raise UsageError(f"{remote.redacted_url}: does not exist, or holds none of the expected files")
        index = _Index(remote.redacted_url, files)
        is_versioned = all(file.version for file in files.values())
        version = msgspec.json.encode(files) if is_versioned else secrets.token_bytes()

        def populate(destination: Path) -> None:
            missing_files = _link_unchanged_files(index, destination)
            logger.info("Downloading %d files from %s", len(missing_files), remote.redacted_url)
            download_files(remote, missing_files, destination)

        return _ensure_copy(index, version, populate)
    except ValueError as error:
        raise UsageError(f"{remote.redacted_url}: {error}") from None
    except OSError as error:
        raise UsageError(str(error)) from None


def _link_unchanged_files(index: _Index, destination: Path) -> dict[str, RemoteFile]:
    """Hard-links files from the newest copy of the same origin. Returns those that must be downloaded."""
    missing_files = dict(index.files)
    copies = get_cache_directory("copies").glob(f"{_hash_text(index.origin)}-*/{INDEX}")
    with suppress(OSError):
        indexes = [(path.parent, _read_index(path.parent)) for path in sorted(copies, key=os.path.getmtime)]
        for entry, previous in [(entry, previous) for entry, previous in indexes if previous.files][-1:]:
            for name, file in index.files.items():
                if file.version and previous.files.get(name) == file:
                    (destination / name).parent.mkdir(parents=True, exist_ok=True)
                    (destination / name).hardlink_to(entry / "files" / destination.name / name)
                    del missing_files[name]
    return missing_files


def _extract(archive: Path) -> Path:
    origin = get_origin(archive)
    with archive.open("rb") as stream:
        version = hashlib.file_digest(stream, hashlib.sha256).digest()
    name = ARCHIVE_SUFFIX.sub("", archive.name)
    return _ensure_copy(_Index(origin), version, lambda path: extract_archive(archive, path, origin), name)


def _ensure_copy(index: _Index, version: bytes, populate: Callable[[Path], None], name: str = "") -> Path:
    """The copy has the last name of its origin, from which a tree's label and a run's name are derived."""
    name = name or index.origin.partition("?")[0].rstrip("/").rpartition("/")[2]
    relative_path = Path("files", name if name.strip(".") else "root")

    def populate_entry(entry: Path) -> None:
        populate(entry / relative_path)
        (entry / INDEX).write_bytes(msgspec.json.encode(index))

    key = f"{_hash_text(index.origin)}-{xxhash.xxh3_128_hexdigest(version)}"
    return (
        ensure_cache_entry(get_cache_directory("copies") / key, populate_entry, RETENTION_DAYS)
        / relative_path
    )


def _read_index(entry: Path) -> _Index:
    return msgspec.json.decode((entry / INDEX).read_bytes(), type=_Index)


def _hash_text(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
