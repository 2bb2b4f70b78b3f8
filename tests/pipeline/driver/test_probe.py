"""An implementation that is broken as a whole gets no `pass`."""

import shutil

import pytest

from pipeline.store import load_run
from workers.generation.settings import Grid, Sweep
from workers.generation.tree import write_tree


@pytest.fixture
def negative_tree(workspace):
    grid = Grid(operators=("ADD",), repeats=0, negative=True)
    write_tree(Sweep(name="negative", grids=(grid,)), workspace.directory / "negative_tree")
    return workspace.directory / "negative_tree"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sh -c 'echo no licence >&2; exit 2'", "no licence"),
        ("true", "result-0"),
        ("./absent", "cannot start"),
    ],
)
def test_a_command_that_never_gives_outputs_stops_the_run(workspace, command, cause):
    output = workspace.run_driver("--command", command, "--workers", 1, faulty=False, code=2)
    assert "yields no output" in output
    assert cause in output
    assert not workspace.out.exists()


def test_a_suite_of_negative_tests_is_probed_with_a_built_in_test(workspace, negative_tree):
    output = workspace.run_driver(
        "--tree", negative_tree, "--command", "sh -c 'exit 2'", "--workers", 1, faulty=False, code=2
    )
    assert "probe: fail" in output


def test_the_probe_looks_past_tests_that_fail_or_are_filtered_out(workspace):
    workspace.set_faults({30: "segfault", 31: "exit"})
    workspace.run_driver("--name", "*/add_i32_3?_*", "--workers", 1, code=1)
    assert workspace.take_calls()[:3] == [30, 31, 32]
    assert {length for length, row in workspace.read_rows().items() if row["status"] == "pass"} == set(
        range(32, 40)
    )


@pytest.fixture
def replay_command(workspace):
    """A shell script's last line, which copies in the right outputs."""
    workspace.run_driver("--keep-outputs", "kept", "--workers", 1)
    shutil.rmtree(workspace.out)
    return f'cp {workspace.directory}/kept/"$2"/*.npy .'


def test_slots_are_each_probed_and_run_one_test_at_a_time(workspace, replay_command):
    (workspace.directory / "board.sh").write_text(
        f'test "$1" = broken && exit 2\nmkdir {workspace.directory}/"$1" || exit 9\n'
        f'echo "$1" >> {workspace.directory}/used\n'
        f'sleep 0.05; rmdir {workspace.directory}/"$1"\n{replay_command}\n'
    )
    flags = ("--command", "sh board.sh {slot} {test_id}", "--workers", 3, "--slot", "a", "--slot")
    workspace.run_driver(*flags, "b", faulty=False)
    assert workspace.get_non_passing() == {}
    assert set((workspace.directory / "used").read_text().split()) == {"a", "b"}

    workspace.out = workspace.directory / "second"
    assert "in slot broken" in workspace.run_driver(*flags, "broken", faulty=False, code=2)


@pytest.mark.parametrize(("code", "expected_message"), [(127, "times in a row"), (2, "yields no output")])
def test_a_command_that_breaks_during_the_run_stops_it(workspace, replay_command, code, expected_message):
    (workspace.directory / "sim.sh").write_text(
        f"echo >> {workspace.directory}/used\n"
        f"test -e {workspace.directory}/repaired -o $(wc -l < {workspace.directory}/used) -le 5 "
        f"|| {{ sleep 0.2; exit {code}; }}\n"
        f"{replay_command}\n"
    )
    flags = ("--command", "sh sim.sh - {test_id}", "--workers", 1)
    assert expected_message in workspace.run_driver(*flags, faulty=False, code=1)
    assert not load_run(workspace.out).info.complete
    if code == 127:
        (workspace.directory / "repaired").touch()
        workspace.run_driver(*flags, "--resume", faulty=False)
        assert workspace.get_non_passing() == {}
