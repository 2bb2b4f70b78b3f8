"""A rejection passes a negative test only if it is no crash and a legal graph runs afterwards."""

import shutil

import numpy as np
import pytest

from pipeline.cli import main
from pipeline.discovery import walk_tree
from tests.support import verify_single_test, verify_tree
from workers.implementations import IllegalGraph
from workers.implementations.diagnostics import find_crash_report
from workers.implementations.layout import CONTROL_DIRECTORY
from workers.job import ImplementationSettings
from workers.result import UNCONFIRMED_REJECTION


def reject_everything(graph, inputs):
    raise IllegalGraph("no licence")


def test_row_keeps_text_of_rejection(negative, make_command):
    row = verify_single_test(negative, implementation=make_command("echo shapes differ >&2; exit 2"))
    assert (row.status, row.message) == ("pass", "shapes differ")


@pytest.mark.parametrize("control", ["exit 2", "exit 0", "kill -SEGV $$", "echo > result-0.npy"])
def test_rejection_without_working_control_is_not_passed_or_kept(tmp_path, negative, make_command, control):
    kept = str(tmp_path / "kept")
    settings = make_command("echo no licence >&2; exit 2", control, keep_outputs=kept)
    row = verify_single_test(negative, implementation=settings)
    assert (row.status, row.rule) == ("crashed", UNCONFIRMED_REJECTION)
    assert row.message.endswith("no licence")
    assert verify_single_test(negative, implementation=ImplementationSettings(results=kept)).status == "fail"


def test_function_that_rejects_everything_passes_nothing(negative):
    settings = ImplementationSettings(callable=f"{__name__}:reject_everything")
    assert verify_single_test(negative, implementation=settings).rule == UNCONFIRMED_REJECTION


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize(
    ("recipe", "status"),
    [
        ("exit 2", "pass"),
        ("kill -SEGV $$$$", "crashed"),
        ("kill -ABRT $$$$", "crashed"),
        ("sh -c 'kill -KILL $$$$' 2>/dev/null; exit $$?", "crashed"),
        ("no-such-program-here", "crashed"),
    ],
)
def test_crash_under_make_is_not_a_rejection(tmp_path, negative, recipe, status):
    (makefile := tmp_path / "Makefile").write_text(
        f"probe:\n\tcp input-0.npy result-0.npy\nbad:\n\t{recipe}\n"
    )
    settings = ImplementationSettings(command=f"make -s -f {makefile} {{test_id}}")
    assert verify_single_test(negative, implementation=settings).status == status


@pytest.mark.parametrize(
    ("text", "is_crash"),
    [
        ("run.sh: line 3:  4711 Aborted                 ./sim", True),
        ("x\nKilled\n", True),
        ("timeout: the monitored command dumped core", True),
        ("Command '['sim']' died with <Signals.SIGBUS: 7>.", True),
        ("sim: a.cc:3: int f(): Assertion `rank < 4' failed.", True),
        ("==1==ERROR: AddressSanitizer: heap-buffer-overflow", True),
        ("Command '['sim']' returned non-zero exit status 139.", True),
        ("simulator exited with code -11", True),
        ("FAILED: [code=134] result", True),
        ("free(): double free detected in tcache 2", True),
        ("*** stack smashing detected ***: terminated", True),
        ("make: *** [Makefile:2: all] Speicherzugriffsfehler", True),
        ("make[1]: *** [Makefile:2: all] Fehler 139", True),
        ('Traceback:\n  File "sim.py", line 3\nIndexError: list index out of range', True),
        ('Exception in thread "main" java.lang.NullPointerException', True),
        ("panic: runtime error: index out of range [3] with length 3", True),
        ('Traceback:\n  File "sim.py", line 3\nValueError: ranks differ', False),
        ("  f()\nKeyError: 'i4'\n\nDuring handling of the above exception\n  f()\nValueError: type", False),
        ("IndexError: axis 4 is out of range", False),
        ("infer_shape returned -4; the compiler exited with 1", False),
        ("make: *** [Makefile:2: all] Fehler 2", False),
        ("Caught signal 6 (Aborted)\nGraph result: ERROR.", False),
        ("error: compilation aborted", False),
        ("Aborted because the ranks differ", False),
        ("ERROR_IF: Illegal instruction operand at node 3", False),
        ("make: *** [Makefile:2: all] Error 2", False),
    ],
)
def test_crash_report_is_recognised(text, is_crash):
    assert bool(find_crash_report(text)) == is_crash


def test_crash_report_omits_the_target_of_make():
    assert find_crash_report("make: *** [lab/Makefile:2: add_7] Error 139") == "Error 139"


def test_abort_is_a_rejection_if_exit_codes_declares_it(tmp_path, negative, make_command):
    script, kept = "echo terminate called after throwing >&2; kill -ABRT $$", str(tmp_path / "kept")
    assert verify_single_test(negative, implementation=make_command(script)).status == "crashed"
    declared = make_command(script, exit_codes={-6: "error"}, keep_outputs=kept)
    for settings in declared, ImplementationSettings(results=kept):
        assert verify_single_test(negative, implementation=settings).status == "pass"


def test_wrapper_that_loses_its_licence_after_the_probe_passes_no_negative_test(
    tmp_path, negative, make_command
):
    negative.rename(negative.with_name("bad_ERRORIF_WrongShape"))  # so that it is no candidate for the probe
    marker = tmp_path / "has_run"
    settings = make_command("exit 2", f'mkdir "{marker}" || exit 2; cp input-0.npy result-0.npy')
    flags = ["--tree", str(negative.parent), "--command", settings.command, "--out", str(tmp_path / "run")]
    assert main([*flags, "--workers", "1"]) == 1


@pytest.fixture
def exported(tmp_path, positive, negative):
    assert main(["export", "--tree", str(positive.parent), "--out", str(tmp_path / "out")]) == 0
    (tmp_path / "out/bad/return_code").write_text("2")
    return tmp_path / "out"


def verify_stored_rejection(results):
    return verify_tree(
        results.parent / "tree", "bad", implementation=ImplementationSettings(results=str(results))
    )[0]


def test_stored_rejection_needs_outputs_of_a_legal_graph(exported, positive):
    assert verify_stored_rejection(exported).rule == UNCONFIRMED_REJECTION
    np.save(exported / positive.name / "result-0.npy", np.int32([-2, -3, -4]))
    exported.touch()  # the scan for outputs is cached by this directory's mtime
    assert verify_stored_rejection(exported).status == "pass"
    (exported / "bad" / CONTROL_DIRECTORY / "return_code").write_text("2")
    assert verify_stored_rejection(exported).rule == UNCONFIRMED_REJECTION


def test_exported_control_confirms_stored_rejection(exported):
    np.save(exported / "bad" / CONTROL_DIRECTORY / "result-0.npy", np.int32([6, 5, 291, 0]))
    (exported / "bad/stderr").write_text("shapes differ\n")
    row = verify_stored_rejection(exported)
    assert (row.status, row.message) == ("pass", "shapes differ")
    (exported / "bad/stderr").write_text("Segmentation fault\n")
    assert verify_stored_rejection(exported).status == "crashed"


def test_exported_control_is_not_discovered_as_a_test(exported):
    assert len(list(walk_tree(str(exported)))) == 2
