from pathlib import Path

import pytest

from pipeline.cli import main
from pipeline.commands import suite
from pipeline.discovery import walk_tree
from tests.support import verify_tree
from workers.formats.arm_package import find_arm_package

pytestmark = pytest.mark.skipif(not find_arm_package(), reason="needs the arm extra")
FLAGS = ["suite", "--profile", "pro-int", "--extension", "", "--kind", "negative"]


def test_an_interrupted_suite_has_no_tests_and_is_completed_by_the_same_command(
    tmp_path, monkeypatch, capsys
):
    generate_operators = suite._generate_operators

    def generate_then_interrupt(*arguments):
        generate_operators(*arguments)
        raise KeyboardInterrupt

    flags = [*FLAGS, "--op", "CLZ", "--out", str(tmp_path)]
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # an inactive environment
    monkeypatch.setattr(suite, "_generate_operators", generate_then_interrupt)
    assert main(flags) == 130
    assert list(walk_tree(str(tmp_path))) == []

    monkeypatch.setattr(suite, "_generate_operators", generate_operators)
    monkeypatch.setattr(suite, "GENERATOR_MODULE", "must_not_run_again")
    assert main(flags) == 0
    assert "1/1 operators: CLZ" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["operators"]
    assert {(row.op, row.expected, row.status) for row in verify_tree(tmp_path)} == {("CLZ", "error", "pass")}
    assert main(flags) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--op", "CLZ", "--tosa-version", "0.80"], "Unsupported TOSA version"),
        (["--op", "EXP"], "the suite has no test for this version, target and selection"),
        (["--op", "CUSTOM"], "Arm's suite has no tests of CUSTOM"),
    ],
)
def test_a_selection_without_tests_is_a_usage_error(tmp_path, capsys, flags, message):
    assert main([*FLAGS, *flags, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert list(Path(tmp_path).iterdir()) == []
