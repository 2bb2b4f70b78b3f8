"""Tells whether a worker sees the very files of the driver. A copy does not count, since it may be stale."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.config import Config, get_config_value
from pipeline.discovery import get_sources, get_tree_directory


class SharedPaths(NamedTuple):
    identities: dict[str, tuple[int, int] | None]

    def are_visible(self) -> bool:
        """On a worker."""
        return all(identity and _get_identity(path) == identity for path, identity in self.identities.items())


@contextmanager
def describe_shared_paths(config: Config, run_id: str) -> Iterator[SharedPaths]:
    paths = [get_tree_directory(source) for _, _, source in get_sources(config)]
    paths.append(get_config_value(config, "implementation.results"))
    with ExitStack() as stack:
        if directory := get_config_value(config, "implementation.keep_outputs"):
            marker = Path(directory, f".{run_id}")  # the directory itself changes during the run
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            stack.callback(marker.unlink, missing_ok=True)
            paths.append(str(marker))
        yield SharedPaths({path: _get_identity(path) for path in paths if path})


def _get_identity(path: str) -> tuple[int, int] | None:
    """Network file systems preserve both numbers, and no copy does."""
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_ctime_ns
    return None
