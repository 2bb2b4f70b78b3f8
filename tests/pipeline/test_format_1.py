"""Files that release 0.1.0 (ef8251e) wrote. They must never be regenerated with later code.

export/           `export` of a sweep of eight tests
kept/             the outputs of Arm's model for that export, from `--keep-outputs`
passing.parquet   the run that kept them
failing.parquet   a `--results` run on a copy that lacked the output of the ADD test
"""

import json
import shutil
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import api
from pipeline.cli import main
from pipeline.store import FORMAT_VERSION, METADATA_KEY, SCHEMA
from tests.support import verify_tree
from workers.job import ImplementationSettings
from workers.result import Result, Status

FIXTURES = Path(__file__).parent / "format_1"
ADD_TEST = "add/add/add_i32_4_0"


@pytest.mark.parametrize("layout", ["results.parquet", "parts/00000000.parquet"])
def test_a_run_opens_with_every_value_and_defaults_for_newer_columns(tmp_path, layout):
    (tmp_path / layout).parent.mkdir(exist_ok=True)
    stored = pq.read_table(shutil.copy(FIXTURES / "failing.parquet", tmp_path / layout))
    run = api.load(tmp_path)
    assert run.table.schema == SCHEMA
    assert run.table.select(stored.column_names).to_pylist() == stored.to_pylist()
    defaults = msgspec.structs.asdict(Result(test_id="", status=Status.PASS))
    for name in {"test_fingerprint", *SCHEMA.names} - set(stored.column_names):
        assert run.table[name].to_pylist() == [defaults[name]] * 8
    assert (
        json.loads(msgspec.json.encode(run.info)).items()
        >= json.loads(stored.schema.metadata[METADATA_KEY]).items()
    )


def test_runs_can_be_compared_and_used_as_baselines():
    passing, failing = FIXTURES / "passing.parquet", FIXTURES / "failing.parquet"
    assert api.diff(passing, failing).of(api.Change.NEWLY_FAILING)["test_id"].to_pylist() == [ADD_TEST]
    assert [api.exit_code(passing), api.exit_code(failing), api.exit_code(failing, failing)] == [0, 1, 0]


def test_every_report_can_be_written_and_a_saved_copy_drops_the_environment_hashes(tmp_path):
    flags = [f"--{name}={tmp_path / name}" for name in ("html", "markdown", "junit", "out")]
    assert main(["report", str(FIXTURES / "passing.parquet"), *flags]) == 0
    copy = api.load(tmp_path / "out")
    assert copy.table == api.load(FIXTURES / "passing.parquet").table
    assert copy.info.format_version == FORMAT_VERSION
    assert copy.info.config["implementation"]["environment"] == {"OMP_NUM_THREADS": "***", "PATH": "***"}


def test_new_reports_do_not_repeat_a_secret_that_the_run_stored(tmp_path, capsys):
    stored = pq.read_table(FIXTURES / "failing.parquet")
    info = json.loads(stored.schema.metadata[METADATA_KEY])
    info["config"]["implementation"]["command"] = "sim --token=hunter2"
    texts = {"message": "login with hunter2 failed", "reproduce": "explain t --command 'sim --token=hunter2'"}
    table = pa.Table.from_pylist([row | texts for row in stored.to_pylist()], stored.schema)
    pq.write_table(table.replace_schema_metadata({METADATA_KEY: json.dumps(info)}), tmp_path / "old.parquet")
    names = ("html", "markdown", "junit")
    assert (
        main(["report", str(tmp_path / "old.parquet"), *(f"--{name}={tmp_path / name}" for name in names)])
        == 1
    )
    for output in capsys.readouterr().out, *((tmp_path / name).read_text() for name in names):
        assert "login with" in output
        assert "hunter2" not in output


def test_an_incomplete_run_is_not_resumed_and_keeps_its_rows(tmp_path, capsys):
    (tmp_path / "parts").mkdir()
    shutil.copy(FIXTURES / "failing.parquet", tmp_path / "parts/00000000.parquet")
    assert main(["--tree", str(FIXTURES / "export"), "--out", str(tmp_path), "--resume"]) == 2
    assert "finish it with that release" in capsys.readouterr().err
    assert api.load(tmp_path).table.num_rows == 8


def test_kept_outputs_pass():
    rows = verify_tree(
        FIXTURES / "export", implementation=ImplementationSettings(results=str(FIXTURES / "kept"))
    )
    assert [row.status for row in rows] == [Status.PASS] * 8


def test_the_manifest_of_an_export_accepts_its_tests_and_detects_an_edited_input(tmp_path):
    results = shutil.copytree(FIXTURES / "export", tmp_path / "results")
    shutil.copytree(
        FIXTURES / "kept", results, dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.json")
    )
    tree = shutil.copytree(FIXTURES / "export", tmp_path / "tree")
    shutil.copy(tree / ADD_TEST / "input-0.npy", tree / ADD_TEST / "input-1.npy")
    rows = verify_tree(tree, implementation=ImplementationSettings(results=str(results)))
    assert len(rows) == 8
    assert {row.test_id: row.rule for row in rows if row.status != Status.PASS} == {ADD_TEST: "stale_results"}
