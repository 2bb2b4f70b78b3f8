"""Opens a new run, or an incomplete one after checking that its rows are still valid."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from pipeline.config import Config, get_config_value
from pipeline.driver.intake import compute_suite_stamp
from pipeline.driver.remote_run_directory import open_remote_run_directory
from pipeline.driver.run_directory import SETTINGS_DIGEST, RunDirectory, open_run_directory
from pipeline.driver.run_info import create_run_info
from pipeline.driver.selection import Selection
from pipeline.driver.settings_digest import create_settings_digest, find_settings_change
from pipeline.errors import UsageError
from pipeline.paths import is_url
from pipeline.reports.diff import find_differences
from pipeline.storage.uploads import KeptOutputsUploader
from pipeline.store import RunInfo, read_info


@contextmanager
def open_run(config: Config, resume: bool) -> Iterator[RunDirectory]:
    """Locks the run directory and sets its `info`. Raises UsageError if the run cannot start or resume."""
    Selection(config).require_match()
    info = create_run_info(config)
    with ExitStack() as stack:
        if config.out and is_url(config.out):
            directory = stack.enter_context(open_remote_run_directory(config.out, resume))
        else:
            directory = stack.enter_context(open_run_directory(config.out, resume))
        if config.keep_outputs_url:
            staging_directory = Path(get_config_value(config, "implementation.keep_outputs"))
            stack.callback(shutil.rmtree, staging_directory, ignore_errors=True)
            directory.kept_outputs_uploader = KeptOutputsUploader(config.keep_outputs_url, staging_directory)
        if directory.previous_files:
            directory.info = read_info(directory.previous_files[-1])
            if changes := _list_changes(directory, info, config):
                heading = f"{directory.location} cannot be resumed, because its rows are no longer valid:"
                raise UsageError("\n  ".join([heading, *changes]))
        else:
            directory.info = info
            if digest := create_settings_digest(config):
                directory.write_settings_digest(digest)
        yield directory


def _list_changes(directory: RunDirectory, info: RunInfo, config: Config) -> list[str]:
    previous = directory.info
    if previous.format_version != info.format_version:  # its settings are unmasked, and must not be printed
        return ["an earlier release of tosa-sweep started it; finish it with that release"]
    if changes := [
        f"{key} was {msgspec.json.encode(old).decode()}, and is now {msgspec.json.encode(new).decode()}"
        for key, old, new in find_differences(_get_compared_settings(previous), _get_compared_settings(info))
    ]:
        return changes
    digest = b""
    with suppress(FileNotFoundError):
        digest = (directory.path / SETTINGS_DIGEST).read_bytes()
    if change := find_settings_change(config, digest):
        return [change]
    # Discovery has a stable order, so a run that ended during it is checked as far as it got.
    test_count = None if previous.suite_fingerprint and not config.time_budget else previous.suite_size
    if test_count != 0 and compute_suite_stamp(config, test_count) != previous.suite_stamp:
        results = " or their stored results" if get_config_value(config, "implementation.results") else ""
        return [f"tests{results} were added, removed or edited"]
    return []


def _get_compared_settings(info: RunInfo) -> Any:
    settings = info.config | {
        "shard": info.shard,
        "failed_in": info.failed_in,
        "the implementation's build": info.subject.build,
        "the code of tosa-sweep": info.code_fingerprint,
    }
    return msgspec.json.decode(msgspec.json.encode(settings))
