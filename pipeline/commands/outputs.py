"""The input runs and the output files of the reporting commands."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.store import PARTS, RESULTS, Run, load_run


def load_distinct_runs(paths: Iterable[Path], columns: Sequence[str]) -> list[Run]:
    return [load_run(path, columns) for path in {path.resolve(): path for path in paths}.values()]


def prepare_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Creates the parent directories of `outputs`, unless one would overwrite a run or an input."""
    paths = [path for path in outputs if path is not None]
    used_paths = {path.resolve() for path in inputs if path is not None}
    for path in paths:
        resolved = path.resolve()
        if (
            resolved in used_paths
            or resolved.name == RESULTS
            or (resolved.parent.name, resolved.suffix) == (PARTS, ".parquet")
        ):
            raise UsageError(f"{path}: belongs to a run, or is given twice; write to another file")
        used_paths.add(resolved)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
