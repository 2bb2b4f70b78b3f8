"""The pytest integration: one pytest item per test, from one shared run. See docs/api.md."""

import fcntl
import glob
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
import xxhash
from msgspec.structs import replace

from pipeline import api
from pipeline.callables import load_api_config
from pipeline.config import Config
from pipeline.discovery import discover_tests
from pipeline.driver.run_directory import UNEXECUTED
from pipeline.driver.session import run_config
from pipeline.reports.baseline import load_baseline, mark_known_failures
from workers.scope import matches_name_filter


def create_pytest_function(config: str | Path | None = None, **overrides: Any) -> Callable[..., None]:
    """Takes the arguments of `api.run`. Assign the result to a name that starts with `test_`."""
    settings = load_api_config(config, overrides)
    test_ids = [
        case.test_id
        for case, _, _ in discover_tests(settings)
        if matches_name_filter(settings.filters, case.test_id)
    ]
    if not test_ids:
        raise api.UsageError(f"filters.names: no test id matches {settings.filters.names}")
    shared_runs: dict[pytest.Session, _SharedRun] = {}

    @pytest.mark.parametrize("test_id", test_ids)
    def test_tosa(
        test_id: str, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
    ) -> None:
        if request.session not in shared_runs:
            shared_runs[request.session] = _SharedRun(settings, len(test_ids), request, tmp_path_factory)
        rows = shared_runs[request.session].rows
        if isinstance(rows, str):
            pytest.fail(rows, pytrace=False)
        _report_row(rows[test_id])

    return test_tosa


def _report_row(row: dict[str, Any]) -> None:
    summary = ": ".join(filter(None, [row["status"], row["message"]]))
    if row["known"]:
        pytest.xfail(summary)
    if row["new"]:
        pytest.fail("\n".join(filter(None, [summary, row["reproduce"]])), pytrace=False)
    if row["status"] in UNEXECUTED:
        pytest.skip(summary)


class _SharedRun:
    def __init__(
        self,
        config: Config,
        test_count: int,
        request: pytest.FixtureRequest,
        directories: pytest.TempPathFactory,
    ) -> None:
        # Each pytest-xdist worker lists all selected items, and has a subdirectory of one base directory.
        items: list[Any] = [
            item for item in request.session.items if getattr(item, "function", None) is request.function
        ]
        if len(items) < test_count:
            names = tuple(glob.escape(item.callspec.params["test_id"]) for item in items)
            config = replace(config, filters=replace(config.filters, names=names))
        base_directory = directories.getbasetemp()
        base_directory = base_directory.parent if hasattr(request.config, "workerinput") else base_directory
        self._directory = base_directory / f"tosa-sweep-{xxhash.xxh3_64_hexdigest(items[0].nodeid.encode())}"
        self._config = replace(config, out=config.out or str(self._directory))

    @cached_property
    def rows(self) -> dict[str, dict[str, Any]] | str:
        """By test id, or the message of the error that prevented the run."""
        with self._directory.with_suffix(".lock").open("a+b") as state:
            fcntl.flock(state, fcntl.LOCK_EX)  # other pytest-xdist workers wait here for the first
            state.seek(0)
            if not (run_path := os.fsdecode(state.read())):
                try:
                    run_path = str(run_config(self._config, quiet=True).folder)
                except (api.UsageError, api.RunStopped) as error:
                    return str(error)
                state.write(os.fsencode(run_path))
        baseline = load_baseline(self._config.baseline) if self._config.baseline else None
        rows = mark_known_failures(api.load(run_path).table, baseline)
        return {
            row["test_id"]: row
            for row in rows.select(["test_id", "status", "message", "reproduce", "known", "new"]).to_pylist()
        }
