import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipeline.reports.diff import Change, diff_runs
from pipeline.store import FORMAT_VERSION, SystemUnderTest
from tests.pipeline.reports.factories import MARKUP_TEXT, make_row, make_run, save_run_to
from workers.job import Target
from workers.result import FAILING_STATUSES, Status

PASS, FAIL = {"status": "pass"}, {"status": "fail", "rule": "ulp", "message": "3 values differ"}

# What is expected, the old row and the new row. None: the run lacks the test.
PLANTED = [
    ("newly_failing", PASS, FAIL),
    ("newly_failing", PASS, {"status": "unsupported"}),
    ("newly_failing", {"status": "computed"}, {"status": "timeout"}),
    ("newly_failing", {"status": "not_run"}, FAIL),
    ("newly_failing", {"status": "unsupported"}, FAIL),
    ("newly_failing", None, FAIL),
    ("fixed", FAIL, PASS),
    ("fixed", FAIL | {"digest": "a"}, PASS | {"digest": "b"}),
    ("fixed", {"status": "crashed"}, {"status": "computed"}),
    ("changed_digest", {"status": "computed", "digest": "a"}, {"status": "computed", "digest": "b"}),
    ("changed_digest", PASS | {"digest": "a", "seconds": 1.0}, PASS | {"digest": "b", "seconds": 99.0}),
    ("changed_digest", PASS | {"digest": "a"}, PASS),
    (
        "changed_digest",
        {"status": "computed", "outcome": "valid"},
        {"status": "computed", "outcome": "unpredictable"},
    ),
    ("no_longer_checked", PASS, {"status": "computed"}),
    ("no_longer_checked", PASS, {"status": "not_run"}),
    ("no_longer_checked", PASS, {"status": "out_of_scope"}),
    ("no_longer_checked", {"status": "erratum"}, {"status": "computed"}),
    ("no_longer_checked", FAIL, {"status": "not_run"}),
    ("no_longer_checked", FAIL, {"status": "computed"}),
    ("no_longer_checked", FAIL, {"status": "malformed"}),
    ("newly_failing", FAIL, {"status": "crashed"}),
    ("newly_failing", FAIL, FAIL | {"rule": "exact"}),
    ("failing_differently", FAIL, FAIL | {"message": "4 values differ"}),
    ("failing_differently", FAIL | {"worst_index": [1, 2]}, FAIL | {"worst_index": [1, 3]}),
    ("newly_failing", PASS, {"status": "suspect", "node": "conv4"}),
    ("no_longer_checked", {"status": "suspect"}, {"status": "computed"}),
    ("fewer_nodes_checked", PASS | {"checked_nodes": 69}, PASS | {"checked_nodes": 1}),
    ("added", None, PASS),
    ("added", {"status": "not_run"}, PASS),
    ("missing", PASS, None),
    ("missing", FAIL, None),
    ("drifting", PASS | {"error_share": 0.3}, PASS | {"error_share": 0.8}),
    ("drifting", PASS | {"error_share": 0.93}, PASS | {"error_share": 0.99}),
    ("changed_output", PASS | {"implementation_digest": "a"}, PASS | {"implementation_digest": "b"}),
    ("newly_flaky", PASS, PASS | {"flaky": True}),
    ("newly_flaky", FAIL, PASS | {"flaky": True}),
    ("slower", PASS | {"seconds": 1.0}, PASS | {"seconds": 5.0}),
    (None, FAIL, FAIL),
    (None, {"status": "computed"}, PASS),
    (None, {"status": "crashed", "message": "pid 17"}, {"status": "crashed", "message": "pid 18"}),
    (None, PASS | {"error_share": 0.01}, PASS | {"error_share": 0.2}),
    (None, PASS | {"error_share": 0.9}, PASS | {"error_share": 0.6}),
    (None, PASS | {"error_share": 1.0}, PASS | {"error_share": 1.0}),
    (None, PASS | {"seconds": 0.001}, PASS | {"seconds": 0.3}),
    (None, PASS | {"seconds": 100.0}, PASS | {"seconds": 130.0}),
]
FAILS_THE_DIFF = {"newly_failing", "changed_digest", "no_longer_checked", "missing"}


def make_run_pair(planted):
    old = [make_row(f"t{n:02}", **old) for n, (_, old, _) in enumerate(planted) if old]
    new = [make_row(f"t{n:02}", **new) for n, (_, _, new) in enumerate(planted) if new]
    return make_run(old), make_run(new[::-1])


def test_diff_lists_exactly_the_planted_changes_in_every_output(cli, tmp_path):
    old, new = make_run_pair(PLANTED)
    outputs = "--parquet", tmp_path / "d.parquet", "--markdown", tmp_path / "d.md"
    result = cli("diff", save_run_to(tmp_path / "old", old), save_run_to(tmp_path / "new", new), *outputs)
    expected = {f"t{n:02}": change for n, (change, _, _) in enumerate(PLANTED) if change}
    assert set(expected.values()) == set(Change)
    rows = pq.read_table(tmp_path / "d.parquet").to_pylist()
    assert sorted((r["test_id"], r["change"]) for r in rows) == sorted(expected.items())
    for text in result.out, (tmp_path / "d.md").read_text():
        assert {f"t{n:02}" for n in range(len(PLANTED)) if f"t{n:02}" in text} == set(expected)
    assert result.code == 1


@pytest.mark.parametrize("planted", PLANTED)
def test_only_regressions_fail_the_diff(planted):
    assert diff_runs(*make_run_pair([planted])).exit_code == (planted[0] in FAILS_THE_DIFF)


def test_a_run_against_itself_has_no_changes(cli, tmp_path):
    directory = save_run_to(tmp_path, make_run_pair(PLANTED)[1])
    result = cli("diff", directory, directory / "results.parquet")
    assert (result.code, result.out.split(": ")[-1]) == (0, "no changes\n")


@given(st.lists(st.tuples(st.none() | st.sampled_from(Status), st.none() | st.sampled_from(Status))))
def test_a_pass_that_is_lost_is_always_a_regression_and_only_a_successful_test_is_fixed(statuses):
    diff = diff_runs(
        *make_run_pair([(None, old and {"status": old}, new and {"status": new}) for old, new in statuses])
    )
    changes = {r["test_id"]: r["change"] for r in diff.table.to_pylist()}
    for n, (old, new) in enumerate(statuses):
        change = changes.get(f"t{n:02}")
        assert old != "pass" or new in ("pass", "erratum") or change in FAILS_THE_DIFF
        assert change != "fixed" or (old in FAILING_STATUSES and new in ("pass", "erratum", "computed"))
        assert old != new or change is None


def test_a_slower_machine_is_reported_once_and_only_the_outlier_is_slower():
    old = make_run([make_row(f"t{n}", seconds=2.0) for n in range(50)])
    diff = diff_runs(old, make_run([make_row(f"t{n}", seconds=6.0 if n else 30.0) for n in range(50)]))
    assert diff.table["test_id"].to_pylist() == ["t0"]
    assert "3.0 times as long" in diff.warnings[0]


def test_fail_on_makes_another_kind_fail(cli, tmp_path):
    old, new = make_run_pair([each for each in PLANTED if each[0] == "slower"])
    directories = save_run_to(tmp_path / "old", old), save_run_to(tmp_path / "new", new)
    assert cli("diff", *directories, "--fail-on", "drifting").code == 0
    assert cli("diff", *directories, "--fail-on", "slower").code == 1


@pytest.mark.parametrize(
    ("info", "warning", "code"),
    [
        ({"subject": SystemUnderTest(name="suite")}, "different systems under test", 0),
        ({"config": {"tolerance": {"relative": 1}}}, "different configs: tolerance", 0),
        ({"target": Target(level="none")}, "different configs: target", 0),
        ({"suite_fingerprint": "other"}, "different test suites", 0),
        ({"complete": False}, "new run is INCOMPLETE", 1),
    ],
)
def test_runs_that_are_not_comparable_are_flagged_first(cli, tmp_path, info, warning, code):
    old, new = (
        save_run_to(tmp_path / "old", make_run([make_row("t")])),
        save_run_to(tmp_path / "new", make_run([make_row("t")], **info)),
    )
    result = cli("diff", old, new)
    assert warning in result.out.splitlines()[1]
    assert result.code == code


def test_markup_stays_text_in_the_terminal_and_in_markdown(cli, tmp_path):
    rows = [
        make_row(f"{MARKUP_TEXT}{n}", "fail", op=MARKUP_TEXT, message=f"{MARKUP_TEXT}\n# x\n/merge")
        for n in range(3)
    ]
    subject = SystemUnderTest(name=MARKUP_TEXT, build="https://example.invalid www.example.invalid")
    directories = (
        save_run_to(tmp_path / "old", make_run([])),
        save_run_to(tmp_path / "new", make_run(rows, subject=subject)),
    )
    out = cli("diff", *directories, "--limit", 2, "--markdown", tmp_path / "d.md").out
    assert not set(out) & set("\x1b\x00\u202e")
    assert "[red]f[/red] :smile: \\x1b[2J" in out
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "d.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert sum(token.type == "strong_open" for token in inline) == 1  # our own warning
    assert sum(token.type == "heading_open" for token in tokens) == 3
    assert not any(
        "@all" in token.content or "://" in token.content for token in inline if token.type == "text"
    )
    assert any(token.content.startswith(MARKUP_TEXT[:-12]) for token in inline if token.type == "code_inline")


@pytest.mark.parametrize("command", ["diff", "report"])
def test_a_newer_format_is_refused(cli, tmp_path, command):
    directory = save_run_to(tmp_path, make_run([make_row("t")], format_version=FORMAT_VERSION + 1))
    result = cli(command, directory, directory)
    assert result.code == 2
    assert f"format {FORMAT_VERSION + 1}" in result.err


def test_an_output_never_replaces_a_run(cli, tmp_path):
    directory = save_run_to(tmp_path, make_run([make_row("t")]))
    before = (directory / "results.parquet").read_bytes()
    assert cli("diff", directory, directory, "--parquet", directory / "results.parquet").code == 2
    assert cli("report", directory, "--out", directory).code == 2
    assert (directory / "results.parquet").read_bytes() == before
