import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.driver.run_directory import open_run_directory
from pipeline.errors import UsageError
from pipeline.store import FORMAT_VERSION, Run, RunInfo, build_table, load_run, save_run, write_rows
from workers.result import Result, Status


def create_row(test_id, **columns):
    return Result(test_id=test_id, status=Status.PASS, **columns)


def test_a_saved_run_opens_whole(tmp_path):
    rows = [
        create_row("é", error_share=math.inf, worst_index=[0, 2], profiles=[]),
        create_row("b", flaky=True),
    ]
    save_run(Run(RunInfo(shard=(1, 2), complete=True), build_table(rows), tmp_path))
    for path in (tmp_path, tmp_path / "results.parquet"):
        run = load_run(path)
        assert run.info == RunInfo(shard=(1, 2), complete=True)
        assert [Result(**values) for values in run.table.to_pylist()] == rows


def test_a_newer_format_is_refused(tmp_path):
    write_rows(tmp_path / "results.parquet", RunInfo(format_version=FORMAT_VERSION + 1), [])
    with pytest.raises(UsageError, match="upgrade it"):
        load_run(tmp_path)


def test_other_files_are_refused_by_name(tmp_path):
    pq.write_table(pa.table({"a": [1]}), tmp_path / "other.parquet")
    (tmp_path / "truncated.parquet").write_bytes(b"PAR1")
    for name, cause in [
        ("other.parquet", "does not hold a run"),
        ("truncated.parquet", "cannot be read"),
        ("x", "no such"),
    ]:
        with pytest.raises(UsageError, match=f"{name}: .*{cause}"):
            load_run(tmp_path / name)


def test_a_write_that_fails_leaves_no_file(tmp_path):
    def iter_tables():
        yield build_table([create_row("a")])
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        write_rows(tmp_path / "results.parquet", RunInfo(), iter_tables())
    assert not list(tmp_path.iterdir())


def test_parts_open_as_an_incomplete_run_and_merge_into_one_sorted_file(tmp_path):
    with open_run_directory(str(tmp_path), resume=False) as directory:
        directory.add_part(RunInfo(), [create_row("b")])
        directory.add_part(RunInfo(suite_size=2), [create_row("a")])
        incomplete = load_run(tmp_path)
        directory.merge(RunInfo(complete=True))
    assert (incomplete.info.complete, incomplete.info.suite_size, incomplete.table.num_rows) == (False, 2, 2)
    assert load_run(tmp_path).table["test_id"].to_pylist() == ["a", "b"]
    assert [file.name for file in tmp_path.iterdir()] == ["results.parquet"]


def test_a_directory_takes_one_run_at_a_time_and_never_a_second(tmp_path):
    with open_run_directory(str(tmp_path), resume=False) as directory:
        directory.add_part(RunInfo(), [create_row("a")])
        with (
            pytest.raises(UsageError, match="another run is writing"),
            open_run_directory(str(tmp_path), resume=True),
        ):
            pass
    with (
        pytest.raises(UsageError, match="never overwritten"),
        open_run_directory(str(tmp_path), resume=False),
    ):
        pass
    assert load_run(tmp_path).table.num_rows == 1


def test_runs_in_one_second_get_a_directory_each_and_those_without_rows_leave_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_run_directory(None, resume=False) as first, open_run_directory(None, resume=False) as second:
        first.add_part(RunInfo(), [create_row("a")])
        second.add_part(RunInfo(), [])
    assert list((tmp_path / "reports").iterdir()) == [first.path]
    with open_run_directory(None, resume=True) as resumed:
        assert resumed.path == first.path
