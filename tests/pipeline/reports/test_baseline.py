import pytest

from pipeline.errors import UsageError
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.baseline import get_exit_code, load_baseline, mark_known_failures
from pipeline.reports.summary import print_summary
from pipeline.store import SystemUnderTest
from tests.pipeline.reports.factories import make_row, make_run, save_run_to
from workers.job import Filters


def load_list(tmp_path, text, encoding="utf-8"):
    (tmp_path / "known.txt").write_bytes(text.encode(encoding))
    return load_baseline(tmp_path / "known.txt")


@pytest.mark.parametrize(
    ("statuses", "info", "code"),
    [
        (["pass", "computed", "erratum", "out_of_scope", "not_run"], {}, 0),
        *((["pass", status], {}, 1) for status in ("fail", "unsupported", "malformed", "crashed", "timeout")),
        (["pass"], {"complete": False}, 1),
        (["not_run", "out_of_scope"], {}, 2),
        ([], {}, 2),
        (["not_run"], {"shard": (2, 9)}, 0),
        (["not_run"], {"failed_in": "last-night"}, 0),
        (["not_run"], {"shard": (2, 9), "filters": Filters(names=("t0",))}, 0),
        (["not_run"], {"shard": (2, 9), "filters": Filters(names=("typo",))}, 2),
        (["not_run", "out_of_scope"], {"shard": (2, 9)}, 2),
        (["not_run", "out_of_scope"], {"failed_in": "last-night"}, 2),
    ],
)
def test_exit_code(statuses, info, code):
    assert (
        get_exit_code(make_run([make_row(f"t{n}", status) for n, status in enumerate(statuses)], **info))
        == code
    )


@pytest.mark.parametrize(
    ("before", "now", "code"),
    [
        ("fail", "fail", 0),
        ("fail", "timeout", 1),
        ("unsupported", "unsupported", 0),
        ("unsupported", "fail", 1),
        ("fail", "malformed", 1),
        ("pass", "fail", 1),
        ("not_run", "fail", 1),
    ],
)
def test_a_baseline_run_excuses_only_the_same_status(tmp_path, before, now, code):
    baseline = load_baseline(save_run_to(tmp_path, make_run([make_row("a", "fail"), make_row("t", before)])))
    assert get_exit_code(make_run([make_row("t", now)]), baseline) == code


def test_no_baseline_excuses_an_incomplete_run(tmp_path):
    assert get_exit_code(make_run([make_row("t", "fail")], complete=False), load_list(tmp_path, "*")) == 1


def test_a_list_as_users_save_it(tmp_path):
    text = "# ours\r\n\r\n./add/a/   # ticket 12\r\n  b[1]#2 ü \r\nconv (2d)/*_i4.x\t# all of them"
    baseline = load_list(tmp_path, text, "utf-8-sig")
    known = ["add/a", "b[1]#2 ü", "conv (2d)/deep/t_i4.x"]
    others = ["add/ab", "x/add/a", "b1#2 ü", "conv (2d)/t_i4.xy", "conv (2d)/t_i4_x", "# ours"]
    table = make_run([make_row(name, "fail") for name in known + others]).table
    assert table.filter(mark_known_failures(table, baseline)["known"])["test_id"].to_pylist() == known
    assert [baseline.get_comment(name) for name in known] == ["ticket 12", "", "all of them"]


def test_an_unreadable_baseline_names_the_cause(tmp_path):
    with pytest.raises(UsageError, match="must be UTF-8"):
        load_list(tmp_path, "a", "utf-16")
    with pytest.raises(UsageError, match="no such baseline"):
        load_baseline(tmp_path / "typo")


def test_the_summary_separates_new_known_fixed_and_stale(tmp_path, capsys):
    rows = [
        make_row("new", "fail"),
        make_row("old", "fail"),
        make_row("fixed"),
        make_row("skipped", "not_run"),
        make_row("intermittent", flaky=True),
    ]
    print_summary(
        AnalysedRun(make_run(rows), load_list(tmp_path, "old\nfixed\nskipped\nintermittent\ngone\nzz*\nfix*"))
    )
    out = capsys.readouterr().out
    assert "New failures\n  new: fail\n" in out
    assert "now pass (1): fixed\n" in out
    assert "match no test: gone, zz*\n" in out
    assert "1 new failure, 1 known" in out


def test_a_baseline_of_another_system_is_flagged(tmp_path, capsys):
    baseline = load_baseline(
        save_run_to(tmp_path, make_run([make_row("t", "fail")], subject=SystemUnderTest(name="suite")))
    )
    print_summary(AnalysedRun(make_run([make_row("t", "fail")]), baseline))
    assert "another system under test: tree suite" in capsys.readouterr().out.splitlines()[1]


def test_a_shard_whose_tests_are_all_excluded_by_a_filter_exits_with_2():
    rows = [make_row("read", "not_run", op="ADD"), make_row("in another shard", "not_run")]
    assert get_exit_code(make_run(rows, shard=(1, 2), filters=Filters(operators=("SUB",)))) == 2


@pytest.mark.parametrize(
    ("text", "columns", "expected_reason"),
    [
        ("t", {"status": "fail", "mismatches": 1000}, None),
        *(
            ("t", {"status": status}, "different_kind")
            for status in ("crashed", "timeout", "malformed", "unsupported")
        ),
        ("t", {"status": "suspect"}, None),
        ("t status=crashed", {"status": "crashed"}, None),
        ("t status=crashed", {"status": "fail"}, "different_kind"),
        ("*\tstatus = FAIL, timeout  # slow", {"status": "timeout"}, None),
        ("t\nt status=crashed", {"status": "fail"}, None),
        ("t max_mismatches=4", {"status": "fail", "mismatches": 4}, None),
        ("t max_mismatches=4 status=fail,crashed", {"status": "fail", "mismatches": 5}, "worse"),
        ("t status=fail,crashed max_mismatches=4", {"status": "crashed"}, None),
    ],
)
def test_a_list_entry_excuses_only_its_statuses_and_mismatch_count(tmp_path, text, columns, expected_reason):
    [row] = mark_known_failures(
        make_run([make_row("t", **columns)]).table, load_list(tmp_path, text)
    ).to_pylist()
    assert (row["regression_reason"], row["new"]) == (expected_reason, expected_reason is not None)


@pytest.mark.parametrize("option", ["status=crash", "status=pass", "status=", "max_mismatches=-1"])
def test_an_invalid_list_option_is_reported_with_its_line(tmp_path, option):
    with pytest.raises(UsageError, match=f"line 2: {option.split('=')[0]} is"):
        load_list(tmp_path, f"a\nb {option}")


def test_a_report_keeps_the_baseline_of_its_run_after_the_file_is_gone(cli, tmp_path):
    rows = [
        make_row("known", "fail"),
        make_row("changed", "crashed"),
        make_row("fixed"),
        make_row("new", "fail"),
    ]
    (tmp_path / "list").write_text("known\nchanged\nfixed")
    first = cli(
        "report",
        save_run_to(tmp_path / "run", make_run(rows)),
        "--baseline",
        tmp_path / "list",
        "--out",
        tmp_path / "saved",
    )
    (tmp_path / "list").unlink()
    assert "2 new failures, 1 known" in first.out
    assert cli("report", tmp_path / "saved").out == first.out
    assert "known from" not in cli("report", tmp_path / "saved", "--no-baseline").out
