"""A run with what the summary, the page and the reducer all derive from it, computed once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from pipeline.reports.baseline import MARKS, Baseline, RecordedBaseline, decide_exit_code, mark_known_failures
from pipeline.reports.fuzz_coverage import TripleCoverage, measure_coverage
from pipeline.reports.groups import FailureGroups
from pipeline.reports.row_reader import RowReader
from pipeline.store import RESULTS, Run, RunInfo, build_table, load_run, read_info, read_rows, write_rows

MAX_LOADED_ROWS = 50_000
LOADED_COLUMNS = ["status", "flaky", *MARKS]  # of a larger run


class AnalysedRun:
    """`rows` has the columns of `mark_known_failures`."""

    def __init__(
        self, run: Run, baseline: Baseline | None = None, sources: Sequence[Path | pa.Table] = ()
    ) -> None:
        """`sources` have the columns that `run` lacks."""
        self.info, self.directory, self.baseline = run.info, run.folder, baseline
        self.rows = RowReader(mark_known_failures(run.table, baseline), sources)

    @cached_property
    def groups(self) -> FailureGroups:
        """Of the new failures."""
        return FailureGroups(self.rows, self.rows["new"])

    @cached_property
    def coverage(self) -> TripleCoverage | None:
        return measure_coverage(self.rows)

    @property
    def exit_code(self) -> int:
        return decide_exit_code(self.info, self.rows)


def analyse_results(directory: Path, baseline: Baseline | None, columns: Sequence[str]) -> AnalysedRun:
    """For a complete run that was made with `baseline`. A large one stays in its file."""
    if read_info(directory / RESULTS).suite_size <= MAX_LOADED_ROWS:
        return AnalysedRun(load_run(directory, columns), baseline)
    run = load_run(directory, RecordedBaseline.columns)
    marked = mark_known_failures(run.table, baseline and RecordedBaseline(baseline.name))
    return AnalysedRun(
        Run(run.info, marked.select(LOADED_COLUMNS), directory), baseline, [directory / RESULTS]
    )


class PartsAnalyser:
    """For an incomplete run. Its parts may be many and small, so they are joined in `scratch_directory`."""

    def __init__(self, baseline: Baseline | None, scratch_directory: Path) -> None:
        self._baseline, self._scratch_directory = baseline, scratch_directory
        self._files: list[Path] = []
        self._marks: list[pa.Table] = []  # of the rows in each of those files
        self._recent, self._recent_row_count = [build_table([])], 0
        self.part_count = 0

    def add_part(self, part: Path) -> None:
        self._recent.append(read_rows(part))
        self._recent_row_count += self._recent[-1].num_rows
        self.part_count += 1
        if self._recent_row_count > MAX_LOADED_ROWS // 2:
            rows, file = self._join_recent(), self._scratch_directory / f"{len(self._files)}.parquet"
            write_rows(file, RunInfo(), [rows])
            self._files.append(file)
            self._marks.append(self._mark_rows(rows))
            self._recent, self._recent_row_count = [build_table([])], 0

    def analyse(self, info: RunInfo, directory: Path) -> AnalysedRun:
        recent = self._join_recent()
        marks = pa.concat_tables([*self._marks, self._mark_rows(recent)])
        return AnalysedRun(Run(info, marks, directory), self._baseline, [*self._files, recent])

    def _join_recent(self) -> pa.Table:
        self._recent = [pa.concat_tables(self._recent).combine_chunks()]
        return self._recent[0]

    def _mark_rows(self, rows: pa.Table) -> pa.Table:
        return mark_known_failures(rows, self._baseline).select(LOADED_COLUMNS)
