from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped
from msgspec.structs import replace

from pipeline.reports.merge import merge_runs
from pipeline.store import SCHEMA, SystemUnderTest, load_run
from tests.pipeline.reports.factories import MARKUP_TEXT, NPU, make_row, make_run, make_shards, save_run_to
from workers.result import FAILING_STATUSES, NEEDS_ARM_EXTRA, Status

# One test of the first status, two of the second, and so on.
ROWS = [
    make_row(
        f"{status}/{n}", status, op=["ADD", "SUB", None][n % 3], types="i8->i8", seconds=n / 4, message="why"
    )
    for count, status in enumerate(Status, 1)
    for n in range(count)
]


def save_runs(tmp_path, runs):
    return [save_run_to(tmp_path / str(n), run) for n, run in enumerate(runs)]


def test_the_summary_names_the_system_under_test_first_and_ends_with_the_counts(cli, tmp_path):
    result = cli("report", save_run_to(tmp_path, make_run(ROWS)), "--slowest", 5)
    lines = result.out.splitlines()
    assert lines[0] == "Under test: implementation npu, build b17"
    assert lines[-1].startswith("66 tests: 1 pass, 2 computed, 3 erratum, 4 out_of_scope, 5 not_run, 6 fail")
    assert lines[lines.index("Slowest") + 2].split() == ["2.500", "timeout/10"]
    assert result.code == 1


def test_a_long_test_id_is_never_wrapped_or_shortened(cli, tmp_path):
    name = "conv2d/" + "very long " * 300 + "name"
    out = cli(
        "report", save_run_to(tmp_path, make_run([make_row(name, "fail", seconds=1.0)])), "--by", "test_id"
    ).out
    assert out.count(name) == 2


def test_the_missing_extra_is_reported_once(cli, tmp_path):
    rows = [
        make_row(f"t{n}", "unsupported", rule=NEEDS_ARM_EXTRA, message="pip install it") for n in range(30)
    ]
    out = cli("report", save_run_to(tmp_path, make_run([*rows, make_row("z", "fail", message="wrong")]))).out
    assert out.count("pip install it") == 1
    assert "30 tests could not run" in out
    assert "z: fail: wrong" in out


def test_rows_can_be_grouped_by_any_columns(cli, tmp_path):
    rows = [
        make_row("a", profiles=["P", "Q"]),
        make_row("b", "fail", profiles=["P", "Q"]),
        make_row("c", profiles=["P"]),
    ]
    directory = save_run_to(tmp_path, make_run(rows))
    lines = [line.split() for line in cli("report", directory, "--by", "profiles,flaky").out.splitlines()]
    assert lines[3:6] == [
        ["profiles", "flaky", "pass", "fail"],
        ["P", "False", "1", "-"],
        ["P,Q", "False", "1", "1"],
    ]
    assert cli("report", directory, "--by", ",".join(set(SCHEMA.names) - {"node_errors"})).code == 1
    assert cli("report", directory, "--by", "node_errors").code == 2
    assert 'did you mean "types"' in cli("report", directory, "--by", "type").err


def test_groups_that_are_omitted_are_never_the_failing_ones(cli, tmp_path):
    rows = [make_row(f"t{n}", "fail" if n == 299 else "pass", op=f"OP{n:03}") for n in range(300)]
    out = cli("report", save_run_to(tmp_path, make_run(rows)), "--by", "op").out
    assert "OP299" in out
    assert "and 100 more rows" in out


def test_shards_merge_into_the_unsplit_run(cli, tmp_path):
    result = cli("report", *save_runs(tmp_path, make_shards(ROWS, 3)), "--out", tmp_path / "all")
    merged = load_run(tmp_path / "all")
    assert merged.table.sort_by("test_id") == make_run(ROWS).table.sort_by("test_id")
    assert merged.info == make_run(ROWS).info
    assert "more than once" not in result.out
    assert (tmp_path / "all" / "report.html").exists()


@pytest.mark.parametrize(
    ("second", "expected_problem"),
    [
        ({"shard": (1, 2)}, "Missing: shard 2 of 2"),
        ({"shard": (2, 3)}, "Missing: shard 1, 3 of 3"),
        ({"subject": replace(NPU, build="b18")}, "different builds: b17, b18"),
        ({"suite_fingerprint": "other"}, "different test suites"),
        ({"complete": False}, "INCOMPLETE"),
    ],
)
def test_a_merge_that_is_inconsistent_fails_and_stays_incomplete(cli, tmp_path, second, expected_problem):
    runs = (
        make_run([make_row("a"), make_row("b", "not_run")], shard=(1, 2)),
        make_run([make_row("a", "not_run"), make_row("b")], **{"shard": (2, 2)} | second),
    )
    result = cli("report", *save_runs(tmp_path, runs), "--out", tmp_path / "all")
    assert expected_problem in result.out
    assert result.code == cli("report", tmp_path / "all").code == 1


def test_trees_that_were_run_apart_merge_but_implementations_do_not(cli, tmp_path):
    trees = [
        make_run([make_row(name)], subject=SystemUnderTest(name=name), suite_fingerprint=name)
        for name in "ab"
    ]
    assert cli("report", *save_runs(tmp_path / "trees", trees)).code == 0
    others = [make_run([make_row(name)], subject=replace(NPU, name=name)) for name in "ab"]
    assert "different systems under test" in cli("report", *save_runs(tmp_path / "others", others)).err


def test_a_rerun_that_passes_makes_a_failure_flaky_and_does_not_hide_it():
    runs = [
        make_run([make_row("z"), make_row("t", "fail", message="first")]),
        make_run([make_row("t"), make_row("z", "not_run")]),
    ]
    for order in runs, runs[::-1]:
        merged = merge_runs(order)
        rows = merged.run.table.sort_by("test_id").to_pylist()
        assert [(r["status"], r["message"], r["flaky"]) for r in rows] == [
            ("fail", "first", True),
            ("pass", None, False),
        ]
        assert merged.notes == ["1 test ran more than once; the worst row is kept."]


@given(st.lists(st.dictionaries(st.sampled_from("abcde"), st.sampled_from(Status)), min_size=1, max_size=4))
def test_a_merge_has_each_test_once_and_loses_no_failure(runs):
    merged = merge_runs(
        [make_run([make_row(*pair) for pair in run.items()], suite_size=5) for run in runs]
    ).run.table
    assert sorted(merged["test_id"].to_pylist()) == sorted(set().union(*runs))
    for item in merged.to_pylist():
        statuses = {run[item["test_id"]] for run in runs if item["test_id"] in run}
        assert item["status"] in statuses
        assert (item["status"] in FAILING_STATUSES) == bool(statuses & FAILING_STATUSES)
        assert item["status"] != "not_run" or statuses == {"not_run"}


def export_junit(cli, tmp_path, run, *arguments):
    cli("report", save_run_to(tmp_path / "run", run), "--junit", tmp_path / "ci" / "junit.xml", *arguments)
    xml = JUnitXml.fromfile(str(tmp_path / "ci" / "junit.xml"))
    return xml, {case.name: case for suite in xml for case in suite}


def test_a_junit_parser_finds_the_same_counts(cli, tmp_path):
    xml, cases = export_junit(cli, tmp_path, make_run(ROWS))
    kinds = Counter(type(case.result[0]) if case.result else None for case in cases.values())
    assert kinds == {None: 1 + 3, Skipped: 2 + 4 + 5, Failure: 6 + 7, Error: 8 + 9 + 10 + 11}
    stated = [(item.tests, item.failures, item.errors, item.skipped, item.time) for item in (xml, *xml)]
    xml.update_statistics()
    assert stated == [
        (item.tests, item.failures, item.errors, item.skipped, item.time) for item in (xml, *xml)
    ]
    assert stated[0][:4] == (66, 13, 38, 11)


def test_junit_keeps_markup_as_text(cli, tmp_path):
    row = make_row(MARKUP_TEXT, "fail", op=MARKUP_TEXT, message=f"{MARKUP_TEXT}\r\n\uffff", reproduce="a <b")
    _, cases = export_junit(cli, tmp_path, make_run([row], subject=SystemUnderTest(name=MARKUP_TEXT)))
    legal = MARKUP_TEXT.replace("\x1b", "\ufffd").replace("\x00", "\ufffd")
    assert cases[legal].result[0].message == f"fail: {legal}\r\n\ufffd"
    assert cases[legal].result[0].text.endswith("To reproduce: a <b")


def test_junit_skips_known_failures(cli, tmp_path):
    (tmp_path / "known").write_text("a")
    xml, cases = export_junit(
        cli,
        tmp_path,
        make_run([make_row("a", "fail"), make_row("b", "fail")]),
        "--baseline",
        tmp_path / "known",
    )
    assert (xml.failures, cases["a"].result[0].message) == (1, "known failure: fail")


@pytest.mark.parametrize(
    "run", [make_run([make_row("a")], complete=False), make_run([]), make_run([make_row("a", "not_run")])]
)
def test_junit_of_a_run_that_proves_nothing_has_an_error(cli, tmp_path, run):
    assert export_junit(cli, tmp_path, run)[0].errors == 1


def test_the_junit_root_has_only_attributes_that_jenkins_allows(cli, tmp_path):
    export_junit(cli, tmp_path, make_run(ROWS))
    root = ElementTree.parse(tmp_path / "ci" / "junit.xml").getroot()
    assert root.attrib.keys() == {"name", "tests", "failures", "errors", "time"}


def test_the_failing_node_is_named_in_the_summary_the_diff_and_junit(cli, tmp_path):
    run = make_run([make_row("net", "suspect", node="<conv4>", message="too inexact")])
    expected = 'suspect at node "<conv4>": too inexact'
    assert export_junit(cli, tmp_path, run)[1]["net"].result[0].message == expected
    assert expected in cli("report", tmp_path / "run").out
    assert (
        expected
        in cli("diff", save_run_to(tmp_path / "old", make_run([make_row("net")])), tmp_path / "run").out
    )


def test_the_summary_says_what_a_pass_does_not_cover(cli, tmp_path):
    rows = [
        make_row("branch", op="COND_IF", checked_nodes=1, total_nodes=2),
        make_row("part", op="GRAPH", checked_nodes=3, total_nodes=9),
        make_row("all", checked_nodes=9, total_nodes=9, unconstrained_elements=7),
    ]
    out = cli("report", save_run_to(tmp_path, make_run(rows))).out
    assert "without a check of every node (1): part\n" in out
    assert "any value for 7 elements in 1 passing test" in out
