"""Directories in the user's cache. Each is created atomically, and removed when it has long been unused."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


def get_cache_directory(section: str) -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tosa-sweep" / section
    )


def ensure_cache_entry(entry: Path, populate: Callable[[Path], object], retention_days: int) -> Path:
    """If `entry` is missing, removes its expired siblings and calls `populate` with a temporary path."""
    if not entry.is_dir():
        entry.parent.mkdir(parents=True, exist_ok=True)
        _remove_expired_entries(entry.parent, time.time() - retention_days * 24 * 3600)
        with tempfile.TemporaryDirectory(dir=entry.parent) as temporary_directory:
            populate(incomplete := Path(temporary_directory, "entry"))
            try:
                incomplete.rename(entry)
            except OSError:
                if not entry.is_dir():  # otherwise another process created it first
                    raise
    if os.access(entry, os.W_OK):
        entry.touch()
    return entry


def _remove_expired_entries(directory: Path, expiry_time: float) -> None:
    for entry in directory.iterdir():
        with suppress(OSError):
            if entry.stat().st_mtime < expiry_time:
                # Renamed first, so that a partly removed entry is never taken for a complete one.
                shutil.rmtree(entry.rename(entry.with_suffix(".unused")))
