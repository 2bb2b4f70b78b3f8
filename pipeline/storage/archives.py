"""Extracts a .tar.* or .zip archive, within its destination and within a size limit."""

import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from compression.zstd import ZstdError
from pathlib import Path, PurePosixPath

from pipeline.errors import UsageError

ARCHIVE_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2|txz|zip)$", re.IGNORECASE)
# An archive may expand to the larger of these two sizes.
MIN_SIZE_LIMIT = 1 << 30
MAX_EXPANSION = 200
ENTRY_BYTES = 4096  # what an entry takes on disk, however small it is
MAX_HEADER_BYTES = 1 << 20
EXTENDED_HEADER_TYPES = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)
# zipfile raises RuntimeError for an encrypted file or an unknown compression method.
ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError),
    *(EOFError, OSError, RuntimeError, ValueError, KeyError),
)


class _SizeLimit:
    def __init__(self, archive: Path) -> None:
        self._limit, self._total = max(MIN_SIZE_LIMIT, MAX_EXPANSION * archive.stat().st_size), 0

    def add_entry(self, size: int) -> None:
        self._total += max(size, ENTRY_BYTES)
        if self._total > self._limit:
            raise ValueError(
                f"it expands to more than {self._limit:,} bytes; extract it yourself if you trust it"
            )


def extract_archive(archive: Path, destination: Path, location: str) -> None:
    """`location` names the archive in error messages."""
    destination.mkdir(parents=True)
    try:
        (_extract_zip if archive.suffix.lower() == ".zip" else _extract_tar)(archive, destination)
    except ARCHIVE_ERRORS as error:
        raise UsageError(f"{location}: cannot extract the archive: {error}") from None


def join_relative_path(directory: Path, name: str) -> Path:
    """Raises ValueError if `name` would lead out of `directory`."""
    if name.startswith("/") or ".." in PurePosixPath(name).parts:
        raise ValueError(f"the path {name!r} leads out of its directory")
    return directory / name


def _extract_tar(path: Path, destination: Path) -> None:
    limit = _SizeLimit(path)

    class LimitedTarInfo(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
            """tarfile's hook for subclasses. It also sees extended headers, which are read into memory."""
            if self.type in EXTENDED_HEADER_TYPES:
                if self.size > MAX_HEADER_BYTES:
                    raise ValueError(f"an extended header has more than {MAX_HEADER_BYTES:,} bytes")
                limit.add_entry(self.size)
            return super()._proc_member(archive)  # type: ignore[misc, no-any-return]

    with tarfile.open(path, tarinfo=LimitedTarInfo) as archive:
        for member in archive:
            limit.add_entry(member.size)
            archive.extract(member, destination, filter="data")
        # tarfile takes a damaged or missing header for the end, which would silently drop tests.
        # Reading on also makes the decompressor verify its checksum.
        padding = archive.fileobj.read(1 << 24)
        if not padding or padding.strip(b"\0"):
            raise ValueError("it is truncated or damaged")


def _extract_zip(path: Path, destination: Path) -> None:
    limit = _SizeLimit(path)
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            limit.add_entry(member.file_size)
        for member in archive.infolist():
            name = member.filename.replace("\\", "/")  # as Windows PowerShell writes them
            if stat.S_ISLNK(member.external_attr >> 16):
                raise ValueError(f"{name!r} is a symlink; use a tar archive, or zip without --symlinks")
            file = join_relative_path(destination, name)
            if not name.endswith("/"):
                file.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, file.open("wb") as target:
                    shutil.copyfileobj(source, target)
