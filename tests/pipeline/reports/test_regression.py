"""`--baseline` and `diff` must agree on which known failures have regressed."""

import pytest

from tests.pipeline.reports.factories import make_row, make_run, save_run_to

KNOWN = {
    "status": "fail",
    "rule": "ulp",
    "op": "EXP",
    "types": "f32->f32",
    "shapes": "1000->1000",
    "mismatches": 10,
    "error_share": 3.0,
    "test_fingerprint": "aa",
}
REPLACED, DIFFERENT, WORSE = "the test was replaced", "a different kind of failure", "worse than the known"


def make_crash(ending, stderr=""):
    return {"status": "crashed", "message": f"the command {ending}\n{stderr}"}


def make_reported_crash(report):
    return {"status": "crashed", "message": f"the implementation reports a crash ({report})"}


def make_abort(location, condition):
    return make_crash("was killed by signal 6 (Aborted)", f"sim: {location}: Assertion `{condition}' failed.")


@pytest.mark.parametrize(
    ("old", "new", "expected_reason"),
    [
        ({}, {}, None),
        ({}, {"mismatches": 12, "error_share": 4.0, "message": "other", "worst_index": [3]}, None),
        ({}, {"mismatches": 1, "error_share": 1.1}, None),
        ({"mismatches": 1}, {"mismatches": 2}, None),
        ({"error_share": float("inf")}, {"error_share": float("inf")}, None),
        ({"test_fingerprint": None}, {}, None),  # a baseline of format 1
        ({"status": "timeout"}, {"status": "timeout", "op": None, "types": None, "shapes": None}, None),
        ({"mismatches": 1}, {"mismatches": 1000}, WORSE),
        ({"mismatches": 600}, {"mismatches": 1000}, WORSE),
        ({}, {"error_share": 7.0}, WORSE),
        ({}, {"error_share": float("inf")}, WORSE),
        ({"worst_error": 1.0}, {"worst_error": 1000.0}, WORSE),
        ({"status": "suspect"}, {"status": "suspect"}, None),
        ({"status": "suspect"}, {}, DIFFERENT),
        ({"node": "conv4"}, {"node": "conv1"}, DIFFERENT),
        ({}, {"node": "conv1"}, None),
        ({}, {"status": "crashed"}, DIFFERENT),
        ({}, {"rule": "refused_valid_graph"}, DIFFERENT),
        ({"status": "crashed"}, {}, DIFFERENT),
        (make_crash("exited with 9", "pid 1, signal 2"), make_crash("exited with 9", "pid 3"), None),
        (make_crash("exited with 9"), make_crash("was killed by signal 11 (Segmentation fault)"), DIFFERENT),
        (make_crash("raised KeyError"), make_crash("raised MemoryError"), DIFFERENT),
        (make_reported_crash("4711 Aborted"), make_reported_crash("4712 Aborted"), None),
        (make_reported_crash("Error 134"), make_reported_crash("Error 139"), DIFFERENT),
        (make_abort("a.cc:3", "rank < 4"), make_abort("a.cc:5", "rank < 4"), None),
        (make_abort("a.cc:3", "rank < 4"), make_abort("a.cc:3", "buffer"), DIFFERENT),
        ({"status": "unsupported"}, {"status": "malformed"}, DIFFERENT),
        ({}, {"test_fingerprint": "bb"}, REPLACED),
        ({"test_fingerprint": None}, {"shapes": "2000->2000"}, REPLACED),
        ({"test_fingerprint": None, "digest": "a"}, {"digest": "b"}, REPLACED),
    ],
)
def test_baseline_and_diff_find_the_same_regressions(cli, tmp_path, old, new, expected_reason):
    others = [make_row("passing"), make_row("unchanged", **KNOWN)]
    old_run = save_run_to(tmp_path / "old", make_run([*others, make_row("t", **KNOWN | old)]))
    new_run = save_run_to(tmp_path / "new", make_run([make_row("t", **KNOWN | new), *others]))
    for result in cli("diff", old_run, new_run), cli("report", new_run, "--baseline", old_run):
        assert result.code == (expected_reason is not None)
        reasons = [reason for reason in (REPLACED, DIFFERENT, WORSE) if reason in result.out]
        assert reasons == [expected_reason] * result.code
