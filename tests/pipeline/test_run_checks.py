"""The checks before a run starts: the selection, `--resume`, and URLs in place of paths."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from msgspec.structs import replace

from pipeline.cli import main
from pipeline.config import load_config
from pipeline.driver.intake import iter_test_batches
from pipeline.driver.resume import open_run
from pipeline.driver.run_directory import SETTINGS_DIGEST
from pipeline.errors import UsageError
from pipeline.store import Run, RunInfo, build_table, save_run
from workers.result import Result, Status

EXPORT = Path(__file__).parent / "format_1" / "export"
ADD_TEST, CLAMP_TEST = "add/add/add_i32_4_0", "clamp/clamp/clamp_f32_4_0"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(EXPORT, tmp_path / "tree")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def create_config(environment=None, **overrides):
    config = load_config(trees="tree", out="run", **overrides)
    return (
        replace(config, implementation=replace(config.implementation, environment=environment))
        if environment
        else config
    )


def write_run(config, complete=False):
    """A run in which the ADD test has passed."""
    with open_run(config, resume=False) as directory:
        info = list(iter_test_batches(config))[-1].checkpoint.apply_to(directory.info)
        directory.add_part(info, [Result(test_id=ADD_TEST, status=Status.PASS)])
        if complete:
            directory.merge(replace(info, complete=True))


def list_selected_ids(config, resume=False):
    with open_run(config, resume) as directory:
        return [
            test.case.test_id
            for batch in iter_test_batches(config, directory.previous_files)
            for test in batch.tests
        ]


def save_previous_run(statuses, complete=True):
    rows = [Result(test_id=test_id, status=Status(status)) for test_id, status in statuses.items()]
    return save_run(Run(RunInfo(complete=complete), build_table(rows), Path("previous")))


def test_resume_refuses_a_complete_run_and_leaves_it_unchanged(capsys):
    write_run(create_config(command="true"), complete=True)
    contents = Path("run/results.parquet").read_bytes()
    assert main(["--tree", "tree", "--out", "run", "--command", "true", "--resume"]) == 2
    assert "there is nothing to resume" in capsys.readouterr().err
    assert {file.name: file.read_bytes() for file in Path("run").iterdir()} == {"results.parquet": contents}


@pytest.mark.parametrize("change", [{"command": "true --mode exact"}, {"environment": {"PIN": "4321"}}])
def test_resume_detects_a_change_of_a_masked_value(change):
    settings = {"command": "true --mode fast", "environment": {"PIN": "1234"}}
    write_run(create_config(**settings))
    assert stat.S_IMODE(Path("run", SETTINGS_DIGEST).stat().st_mode) == 0o600
    with pytest.raises(UsageError, match="a value in the implementation's command, sut_args or environment"):
        list_selected_ids(create_config(**settings | change), resume=True)
    assert len(list_selected_ids(create_config(**settings), resume=True)) == 7


def test_a_guessed_pin_cannot_be_confirmed_without_the_users_key(tmp_path, monkeypatch):
    write_run(create_config(command="true", environment={"BOARD": "1234"}))
    (key,) = Path("cache").rglob("key")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    for guess in "4321", "1234":
        with pytest.raises(UsageError, match="only with the key of the user who started the run"):
            list_selected_ids(create_config(command="true", environment={"BOARD": guess}), resume=True)
    shutil.copy(key, *Path("other").rglob("key"))
    assert list_selected_ids(create_config(command="true", environment={"BOARD": "1234"}), resume=True)


def test_another_machine_resumes_with_its_own_token_but_not_with_other_arguments(monkeypatch):
    write_run(create_config(command="true --token=a --mode fast", environment={"THREADS": "1"}))
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)  # nor can it store a key
    for mode, threads in ("exact", "1"), ("fast", "2"):
        config = create_config(command=f"true --token=a --mode {mode}", environment={"THREADS": threads})
        with pytest.raises(UsageError, match="has changed"):
            list_selected_ids(config, resume=True)
    config = create_config(command="true --token=b --mode fast", environment={"THREADS": "1"})
    assert list_selected_ids(config, resume=True)


def test_resume_detects_a_replaced_failed_in_run():
    config = create_config(failed_in=save_previous_run({ADD_TEST: "fail"}))
    write_run(config)
    save_previous_run({ADD_TEST: "fail", CLAMP_TEST: "fail"})
    with pytest.raises(UsageError, match="cannot be resumed"):
        list_selected_ids(config, resume=True)


@pytest.mark.parametrize(
    ("statuses", "complete", "names", "message"),
    [
        ({"other/test": "fail", ADD_TEST: "pass"}, True, None, "none of the 1 failing test ids"),
        ({"other/test": "pass"}, True, None, "none of the 1 executed test ids"),
        ({ADD_TEST: "not_run"}, True, None, "none of the 0 executed test ids"),
        ({ADD_TEST: "fail"}, True, ["clamp*"], "none of the 1 failing test ids"),
        ({ADD_TEST: "pass"}, False, None, "is an incomplete run"),
        ({ADD_TEST: "fail"}, False, None, "is an incomplete run"),
    ],
)
def test_failed_in_refuses_a_run_that_cannot_select_the_failures(statuses, complete, names, message):
    config = create_config(failed_in=save_previous_run(statuses, complete), names=names)
    with pytest.raises(UsageError, match=message):
        list_selected_ids(config)
    assert not Path("run").exists()


def test_failed_in_selects_the_failures_and_warns_of_missing_ones(caplog):
    assert list_selected_ids(create_config(failed_in=save_previous_run({ADD_TEST: "pass"}))) == []
    previous = save_previous_run({ADD_TEST: "crashed", CLAMP_TEST: "pass", "removed": "fail"})
    assert list_selected_ids(create_config(failed_in=previous)) == [ADD_TEST]
    assert "1 of its failing tests are not in this suite" in caplog.text


@pytest.mark.parametrize("shard", ["1/2", "2/2"])
def test_a_glob_that_matches_no_test_is_refused_in_every_shard(shard, capsys, caplog):
    assert main(["--tree", "tree", "--shard", shard, "--name", "ad_*"]) == 2
    assert "no test id matches 'ad_*'" in capsys.readouterr().err
    list_selected_ids(create_config(shard=shard, names=["add_*", "clmp_*"]))
    assert "no test id matches 'clmp_*'" in caplog.text


@pytest.mark.parametrize(
    "command_line",
    [
        *(f"--tree tree --{flag} URL" for flag in ("out", "results", "baseline", "failed-in")),
        *("--tree URL", "--tree tree --command true --keep-outputs URL", "report URL", "diff URL URL"),
        *("--config URL", "--tree tree --scheduler-file URL", "export --tree tree --out URL"),
        *("generate --config quick.yaml --out URL", "explain tree --save-reference URL"),
        *(f"report run --{flag} URL" for flag in ("html", "markdown", "junit", "out")),
    ],
)
def test_a_url_is_never_taken_for_a_local_path(command_line, capsys):
    assert main(command_line.replace("URL", "unknown://user:hunter2@nightly/run1").split()) == 2
    message = capsys.readouterr().err
    assert "unknown://" in message
    assert "hunter2" not in message
    assert [path.name for path in Path().iterdir()] == ["tree"]
