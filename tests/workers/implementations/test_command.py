"""A command as the implementation."""

import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests.support import build_single_node_graph, verify_single_test, verify_tree, write_single_node_test
from workers.implementations.identity import get_implementation_name, identify_build
from workers.job import ImplementationSettings
from workers.result import LAUNCH_FAILURE, Outcome

EXPECTED = np.int32([-2, -3, -4])


@pytest.mark.parametrize(
    ("array", "truncated_bytes", "status", "cause"),
    [
        (EXPECTED, 0, "pass", ""),
        (np.int32([-2, -3, 5]), 0, "fail", "[2]: got 5, reference -4"),
        (EXPECTED, 2, "fail", "truncated"),
        (EXPECTED.astype(np.int64), 0, "fail", "int64"),
        (EXPECTED[None], 0, "fail", "shape [1, 3]"),
    ],
)
def test_outputs_are_compared(tmp_path, positive, make_command, array, truncated_bytes, status, cause):
    np.save(stored := tmp_path / "stored.npy", array)
    stored.write_bytes(stored.read_bytes()[: -truncated_bytes or None])
    row = verify_single_test(positive, implementation=make_command('cp "$2/stored.npy" result-0.npy'))
    assert row.status == status
    assert cause in (row.message or "")


@pytest.mark.parametrize(
    ("script", "settings", "statuses"),
    [
        ("exit 0", {}, ["fail", "fail"]),
        ("exit 1", {}, ["fail", "fail"]),
        ("exit 2", {}, ["fail", "pass"]),
        ("exit 3", {}, ["crashed", "crashed"]),
        ("kill -SEGV $$", {}, ["crashed", "crashed"]),
        ("exit 3", {"exit_codes": {3: Outcome.ERROR}}, ["fail", "pass"]),
        ("exit 4", {"exit_codes": {4: "unsupported"}}, ["unsupported", "unsupported"]),
        ("echo no licence >&2; exit 2", {"error_pattern": "^illegal"}, ["crashed", "crashed"]),
        ("echo x >&2; echo illegal graph >&2; exit 2", {"error_pattern": "^illegal"}, ["fail", "pass"]),
    ],
)
@pytest.mark.usefixtures("negative")
def test_exit_code_determines_outcome(positive, make_command, script, settings, statuses):
    rows = verify_tree(positive.parent, implementation=make_command(script, **settings))
    assert [row.status for row in rows] == statuses


def test_missing_program_is_launch_failure(negative):
    row = verify_single_test(negative, implementation=ImplementationSettings(command="no-such-program-here"))
    assert (row.status, row.rule) == ("crashed", LAUNCH_FAILURE)


@pytest.mark.parametrize(("graph_format", "file"), [(None, "test.tosa"), ("text", "test.json")])
def test_command_gets_unsplit_arguments_and_temporary_directory(tmp_path, positive, graph_format, file):
    script = (
        "import os, sys; print(*sys.argv[2:], sorted(os.listdir()), sep='\\n', file=open(sys.argv[1], 'w'))"
    )
    words = [sys.executable, "-c", script, str(tmp_path / "log"), "id={test_id}", "{graph}", "{other}"]
    verify_single_test(
        positive, implementation=ImplementationSettings(command=shlex.join(words), graph_format=graph_format)
    )
    test_id, graph, other, files = (tmp_path / "log").read_text().splitlines()
    assert (test_id, other) == (f"id={positive.name}", "{other}")
    assert files == str(["desc.json", "input-0.npy", file])
    assert graph.endswith(file) and not (tmp_path / graph).parents[1].exists()


def test_no_op_fails_test_whose_input_and_output_share_a_file(corpus, make_command):
    pytest.importorskip("tosa_tools")
    rows = verify_tree(corpus("tosa-1.0"), "const_*", implementation=make_command("exit 0"))
    assert {row.status for row in rows} == {"fail"}


def test_unsound_test_is_not_attributed_to_implementation(tmp_path, make_command):
    overflow = build_single_node_graph("ABS", np.int32([-(2**31)]), out="i32[1]")
    legal = build_single_node_graph("ABS", "i32[1]", out="i32[1]")
    write_single_node_test(overflow, tmp_path / "a", Outcome.VALID)
    write_single_node_test(overflow, tmp_path / "b", Outcome.UNPREDICTABLE)
    write_single_node_test(legal, tmp_path / "c", Outcome.ERROR)
    statuses = [row.status for row in verify_tree(tmp_path, implementation=make_command("exit 2"))]
    assert statuses == ["malformed", "out_of_scope", "malformed"]


@pytest.mark.parametrize("ending", ["exit 0", "exit 2", "exit 9", "echo Segmentation fault >&2; exit 2"])
@pytest.mark.usefixtures("negative")
def test_echoed_secret_reaches_no_row_and_no_kept_file(tmp_path, positive, make_command, ending):
    # The excerpt of stderr starts inside the first copy of the secret.
    script = f'printf "$BOARD%01970d$BOARD" 0 >&2; {ending}'
    environment, kept = {"BOARD": "correct-horse-battery"}, tmp_path / "kept"
    settings = make_command(script, environment=environment, keep_outputs=str(kept))
    texts = [row.message for row in verify_tree(positive.parent, implementation=settings)]
    assert all("00***" in text for text in texts)
    assert "attery" not in "".join([*texts, *(path.read_text() for path in kept.rglob("stderr"))])


def test_only_failing_test_keeps_its_files_and_a_command_that_repeats_the_call(
    tmp_path, positive, negative, make_command
):
    script = '[ "$1" = bad ] && exit 2; echo "$THREADS $PASSWORD" *.npy >&2; exit 9'
    failures, environment = tmp_path / "failures", {"THREADS": "7", "PASSWORD": "hunter2"}
    settings = make_command(script, keep_failures=str(failures), environment=environment)
    for _ in range(2):
        assert [row.status for row in verify_tree(positive.parent, implementation=settings)] == [
            "crashed",
            "pass",
        ]
    (call,) = failures.glob("*/*")
    assert (call / "stderr.txt").read_text() == "7 *** input-0.npy\n"
    repeated = subprocess.run(call / "command.sh", capture_output=True, text=True, check=False)
    assert (repeated.returncode, repeated.stderr) == (9, "7  input-0.npy\n")
    settings = make_command('cp "$2/correct.npy" result-0.npy', keep_failures=str(failures))
    assert verify_tree(positive.parent, "a*", implementation=settings)[0].status == "pass"
    assert not any(failures.iterdir())


def test_build_depends_on_files_and_name_has_no_path(tmp_path):
    (script := tmp_path / "run.sh").write_text("exit 0")
    settings = ImplementationSettings(command=f"sh {script}", build="v1")
    before = identify_build(settings)
    script.write_text("exit 2")
    assert before.startswith("v1") and identify_build(settings) != before
    assert get_implementation_name(settings) == "sh run.sh"


@pytest.mark.parametrize(("option", "name", "mode"), [("--pin-file", "a", 0o644), ("-f", "a", 0o600)])
def test_build_does_not_depend_on_secret_file(tmp_path, option, name, mode):
    (secret := tmp_path / name).touch(mode)
    settings = ImplementationSettings(command=f"sh {option} {secret}")
    before = identify_build(settings)
    secret.write_text("4711")
    assert identify_build(settings) == before


def test_unimportable_package_has_no_build(tmp_path, monkeypatch):
    (tmp_path / "broken_package").mkdir()
    (tmp_path / "broken_package/__init__.py").write_text("raise RuntimeError('no board')")
    monkeypatch.syspath_prepend(tmp_path)
    assert identify_build(ImplementationSettings(callable="broken_package.device:run")) == ""
