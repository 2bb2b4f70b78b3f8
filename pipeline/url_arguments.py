"""Replaces the URLs among a command's parsed arguments with local paths."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pipeline.paths import is_url, normalize_location, require_local_path
from pipeline.storage.local_copies import fetch_run
from pipeline.storage.uploads import stage_output_directory

# Each set holds names in the argparse namespace. A URL in any other argument is an error.
TEXT_ARGUMENTS = {"scheduler", "command", "sut_args", "slots", "names", "build", "implementation_name"}
CONFIG_ARGUMENTS = {"trees", "results", "failed_in"}  # `load_config` fetches these
RUN_ARGUMENTS = {"runs", "old", "new", "baseline"}
OUTPUT_ARGUMENTS = {"out", "output_directory"}
RUN_OUTPUT_ARGUMENTS = {"out", "keep_outputs"}  # the `run` command uploads these as it goes


@contextmanager
def resolve_url_arguments(args: argparse.Namespace, command_name: str) -> Iterator[None]:
    """Modifies `args`. An output directory is uploaded when the block ends."""
    unchanged = TEXT_ARGUMENTS | CONFIG_ARGUMENTS | (RUN_OUTPUT_ARGUMENTS if command_name == "run" else set())
    with ExitStack() as stack:
        if not getattr(args, "quiet", False):
            stack.enter_context(_show_storage_log())

        def resolve_value(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [resolve_value(name, item) for item in value]
            if name in unchanged or not isinstance(value, str | Path) or not is_url(value):
                return value
            location: str | Path = normalize_location(value)
            if name in RUN_ARGUMENTS:
                location = fetch_run(location)
            elif name in OUTPUT_ARGUMENTS and is_url(location):
                location = stack.enter_context(stage_output_directory(str(location)))
            require_local_path(name, location)
            return type(value)(location)

        for name, value in vars(args).items():
            setattr(args, name, resolve_value(name, value))
        yield


@contextmanager
def _show_storage_log() -> Iterator[None]:
    """A download or a wait for a lock can take long, and comes before a command prints anything."""
    logger, handler = logging.getLogger("pipeline.storage"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
