"""tosa-sweep from Python: run, load, merge, diff and assess. See docs/api.md."""

from pathlib import Path
from typing import Any

from pipeline.callables import load_api_config
from pipeline.driver.session import run_config
from pipeline.errors import RunStopped, UsageError
from pipeline.reports import baseline as _baseline
from pipeline.reports.conformance import Claim, Conformance, Verdict, assess_conformance
from pipeline.reports.diff import Change, Diff, diff_runs
from pipeline.reports.merge import merge_runs
from pipeline.store import Run, RunInfo, load_run
from workers.result import Status

__all__ = [
    "Change",
    "Claim",
    "Conformance",
    "Diff",
    "Run",
    "RunInfo",
    "RunStopped",
    "Status",
    "UsageError",
    "Verdict",
    "conformance",
    "diff",
    "exit_code",
    "load",
    "run",
]

type RunOrPath = Run | str | Path


def run(
    config: str | Path | None = None, *, resume: bool = False, quiet: bool = True, **overrides: Any
) -> Run:
    """The main job. Overrides are named like its flags: `trees`, `results`, `workers`, `out` and so on."""
    return run_config(load_api_config(config, overrides), resume=resume, quiet=quiet)


def load(path: RunOrPath, *others: RunOrPath) -> Run:
    """A run from its directory or Parquet file. Several are merged, as `report` merges them."""
    runs = [_ensure_run(each) for each in (path, *others)]
    return merge_runs(runs).run if others else runs[0]


def diff(old: RunOrPath, new: RunOrPath) -> Diff:
    return diff_runs(_ensure_run(old), _ensure_run(new))


def conformance(run: RunOrPath, *others: RunOrPath) -> Conformance:
    return assess_conformance([_ensure_run(each) for each in (run, *others)])


def exit_code(run: RunOrPath, baseline: str | Path | None = None) -> int:
    """The exit code of the command for this run."""
    run = _ensure_run(run)
    known = _baseline.get_recorded_baseline(run) if baseline is None else _baseline.load_baseline(baseline)
    return _baseline.get_exit_code(run, known)


def _ensure_run(run: RunOrPath) -> Run:
    return run if isinstance(run, Run) else load_run(run)
