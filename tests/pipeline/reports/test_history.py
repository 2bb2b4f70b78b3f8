import random
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from pipeline.reports.history import build_history
from pipeline.reports.merge import merge_runs
from pipeline.reports.trends import classify_results
from pipeline.store import SystemUnderTest
from tests.pipeline.reports.factories import MARKUP_TEXT, NPU, make_row, make_run, save_run_to

STATUSES = {".": "pass", "F": "fail", "S": "suspect", "-": "not_run"}


def make_night(night, rows, build=None):
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)
    subject = replace(NPU, build=f"b{night}" if build is None else build)
    return make_run(rows, subject=subject, started=started, finished=started + timedelta(minutes=2))


def make_nights(build=None, **timelines):
    """A space in a timeline means that the suite lacks the test."""
    return [
        make_night(
            night,
            [
                make_row(name, STATUSES[symbol])
                for name, symbol in zip(timelines, symbols, strict=True)
                if symbol != " "
            ],
            build,
        )
        for night, symbols in enumerate(zip(*timelines.values(), strict=True))
    ]


@pytest.mark.parametrize(
    ("timeline", "expected_trend", "expected_first_failure"),
    [
        ("....", "passing", None),
        ("...F", "new", 3),
        ("F", "new", 0),
        ("..FF", "persistent", 2),
        ("FFFF", "persistent", 0),
        (".FF.", "fixed", 1),
        ("F...", "fixed", 0),
        (".FFF...FF", "persistent", 7),
        (".F..", "flaky", 1),
        (".F..F..FF", "flaky", 1),
        ("FF.FFF.FF", "flaky", 0),
        (".F....F.....FFFFFFFF", "persistent", 12),
    ],
)
def test_a_sequence_of_results_is_classified(timeline, expected_trend, expected_first_failure):
    assert classify_results([symbol == "F" for symbol in timeline]) == (
        expected_trend,
        expected_first_failure,
    )


def test_runs_in_which_a_test_did_not_run_are_ignored():
    history = build_history(make_nights(gap=".-.S-F", added="   .FF", removed=".F.   ", never="------"))
    names = ["test_id", "trend", "last_passing_build", "first_failing_build", "failure_count", "run_count"]
    assert [list(row.values()) for row in history.tests.select(names).to_pylist()] == [
        ["gap", "persistent", "b2", "b3", 2, 4],
        ["removed", "flaky", "b0", "b1", 1, 3],
        ["added", "persistent", "b3", "b4", 2, 3],
    ]
    assert history.runs["pass_rate"].to_pylist() == [1, 0, 1, 0.5, 0, 0]


def test_planted_regressions_are_found_among_planted_flaky_tests(cli, tmp_path):
    rng = random.Random(0)
    starts = {f"regression{index}": rng.randrange(1, 38) for index in range(10)}
    timelines = {name: "." * start + "F" * (40 - start) for name, start in starts.items()}
    timelines |= {f"flaky{index}": "".join(rng.choices(".F", (3, 1), k=40)) for index in range(30)}
    for run in make_nights(**timelines):
        save_run_to(tmp_path / "nights" / f"{rng.random()}", run)  # the names are not in time order
    (tmp_path / "nights" / "logs").mkdir()
    (tmp_path / "nights" / "latest").symlink_to(next((tmp_path / "nights").glob("0.*")))
    result = cli(
        "history",
        tmp_path / "nights",
        "--parquet",
        tmp_path / "t.parquet",
        "--runs-parquet",
        tmp_path / "r.parquet",
    )
    tests = pq.read_table(tmp_path / "t.parquet").to_pylist()
    persistent = {row["test_id"]: row["first_failing_build"] for row in tests if row["trend"] == "persistent"}
    assert persistent == {name: f"b{start}" for name, start in starts.items()}
    assert pq.read_table(tmp_path / "r.parquet")["build"].to_pylist() == [f"b{night}" for night in range(40)]
    assert "40 tests: 0 new, 10 persistent, 30 flaky, 0 fixed, 0 drifting\n" in result.out
    assert result.code == 1


def test_gradual_drift_is_shown_and_markup_stays_text(cli, tmp_path):
    for night in range(30):
        rows = [make_row(MARKUP_TEXT, error_share=0.3 + night / 50), make_row("steady", error_share=0.9)]
        save_run_to(tmp_path / str(night), make_night(night, rows, MARKUP_TEXT))
    result = cli("history", tmp_path, "--html", tmp_path / "history.html")
    page = (tmp_path / "history.html").read_text()
    assert ("30% -> 88%" in result.out, "steady" in result.out, result.code) == (True, False, 0)
    assert ("<svg" in page, "<script" in page, "<img" in page) == (True, False, False)


def test_runs_of_the_tree_are_omitted_from_the_history_of_an_implementation(cli, tmp_path):
    save_run_to(tmp_path / "tree", make_run([make_row("t", "fail")], subject=SystemUnderTest(name="suite")))
    save_run_to(tmp_path / "npu", make_night(0, [make_row("t")]))
    out = cli("history", tmp_path).out
    assert "Omitted: 1 run" in out
    assert "0 fixed" in out


def test_a_directory_without_runs_is_refused(cli, tmp_path):
    assert cli("history", tmp_path).code == cli("history", tmp_path / "typo").code == 2


@pytest.mark.parametrize("build", [None, "", "same wrapper"])
def test_a_merge_of_many_nights_does_not_call_a_regression_flaky(build):
    runs = make_nights(
        build, regression="." * 17 + "F" * 13, new="." * 29 + "F", fixed="F" * 9 + "." * 21, flaky="..F" * 10
    )
    merged = merge_runs(runs[::-1]).run.table
    assert merged.filter(merged["flaky"])["test_id"].to_pylist() == ["flaky"]


def test_runs_of_one_build_are_told_apart_by_their_directories(cli, tmp_path):
    for name, run in zip(["mon", "tue"], make_nights("wrapper", t=".F"), strict=True):
        save_run_to(tmp_path / name, run)
    assert "tue (wrapper)  mon (wrapper)  fail" in cli("history", tmp_path).out
