import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.reports.conformance import assess_conformance
from pipeline.reports.conformance_report import strip_directories
from pipeline.reports.coverage import MODES, get_requirements
from pipeline.store import SystemUnderTest
from tests.pipeline.reports.factories import MARKUP_TEXT, NPU, make_row, make_run, make_shards, save_run_to
from workers.generation.plan import plan_sweep
from workers.generation.settings import Grid, Sweep
from workers.job import Filters, Job, Target
from workers.ops import OPERATORS
from workers.result import IMPLEMENTATION_UNSUPPORTED, LAUNCH_FAILURE, Status
from workers.runner.verify import verify_test

TARGET = Target(profiles=("PRO-FP",), extensions=("EXT-FFT",))


def make_case(name, status="pass", **columns):
    defaults = {
        "outcome": "valid",
        "tosa_version": "1.0.2",
        "profiles": ["PRO-FP"],
        "extensions": [],
        "op": "ADD",
    }
    return make_row(name, status, **defaults | columns)


SUITE = [
    *(
        make_case(
            str(requirement),
            op=requirement.op,
            types=f"{'x'.join(requirement.inputs)}->{'x'.join(requirement.outputs)}",
        )
        for requirement in sorted(get_requirements(TARGET, (1, 0, 2))["PRO-FP"], key=str)
    ),
    make_case("fft", op="FFT2D", types="f32xf32->f32xf32", extensions=["EXT-FFT"]),
    make_case("rfft", op="RFFT2D", types="f32->f32xf32", extensions=["EXT-FFT"]),
    make_case("negative", outcome="error"),
    make_case("bf16", "out_of_scope", extensions=["EXT-BF16"]),
    make_case("integer, filtered", "not_run", profiles=["PRO-INT"]),
    make_case("unpredictable", "out_of_scope", outcome="unpredictable"),
]


def get_verdicts(rows, **info):
    result = assess_conformance([make_run(rows, **{"target": TARGET} | info)])
    return result.verdict, *(claim.verdict for claim in result.claims)


def change_case(name, **columns):
    return [replace(row, **columns) if row.test_id == name else row for row in SUITE]


CONFORMANT, INCOMPLETE, NOT_CONFORMANT = "conformant", "incomplete", "not conformant"


def test_requirements_are_those_of_the_specification():
    claims = get_requirements(Target(), (1, 0, 2))
    extensions = "BF16 CONTROLFLOW DOUBLEROUND DYNAMIC FFT FP8E4M3 FP8E5M2 INEXACTROUND INT16 INT4 VARIABLE"
    assert list(claims) == ["PRO-FP", "PRO-INT", *(f"EXT-{name}" for name in extensions.split())]
    assert sorted(map(str, claims["EXT-FFT"])) == ["FFT2D f32->f32", "RFFT2D f32->f32"]
    assert {requirement.op for requirement in claims["EXT-CONTROLFLOW"]} == {"COND_IF", "WHILE_LOOP"}
    assert {str(requirement) for requirement in claims["PRO-FP"] if requirement.op == "EXP"} == {
        "EXP f16->f16",
        "EXP f32->f32",
    }
    assert {name for _, names in MODES.values() for name in names} <= OPERATORS.keys()
    assert list(get_requirements(Target(), (0, 80, 0))) == ["PRO-FP", "PRO-INT"]


def test_a_combination_of_two_extensions_is_required_only_if_both_are_claimed():
    def list_casts(*extensions):
        return set(map(str, get_requirements(Target(extensions=extensions), (1, 0, 2))["EXT-BF16"]))

    assert "CAST bf16->f8e4m3" in list_casts("EXT-BF16", "EXT-FP8E4M3") - list_casts("EXT-BF16")


def test_a_whole_suite_that_passes_is_conformant():
    assert get_verdicts(SUITE) == (CONFORMANT, CONFORMANT, CONFORMANT)


@pytest.mark.parametrize(
    ("columns", "verdict"),
    [
        *(({"status": status}, NOT_CONFORMANT) for status in ("fail", "crashed", "timeout")),
        *(
            ({"status": status}, INCOMPLETE)
            for status in ("unsupported", "malformed", "not_run", "computed", "erratum")
        ),
        ({"status": "out_of_scope"}, INCOMPLETE),
        ({"status": "crashed", "rule": LAUNCH_FAILURE}, INCOMPLETE),
        ({"status": "suspect"}, INCOMPLETE),
        ({"status": "unsupported", "rule": IMPLEMENTATION_UNSUPPORTED}, NOT_CONFORMANT),
        ({"flaky": True}, INCOMPLETE),
        ({"oracle": "configured tolerance"}, INCOMPLETE),
    ],
)
def test_one_more_test_decides_its_own_claim_and_the_whole(columns, verdict):
    extra = make_case("extra", op="FFT2D", extensions=["EXT-FFT"], **columns)
    assert get_verdicts([*SUITE, extra]) == (verdict, CONFORMANT, verdict)


@pytest.mark.parametrize(
    "columns",
    [
        {"op": "FFT2D"},
        {"outcome": "error"},  # only negative tests of it
        {"outcome": "unpredictable", "status": "out_of_scope"},
        {"tosa_version": "0.80.0"},
        {"types": "f16->f16xf16"},
    ],
)
def test_an_extension_with_an_untested_operator_is_incomplete(columns):
    assert get_verdicts(change_case("rfft", **columns)) == (INCOMPLETE, CONFORMANT, INCOMPLETE)


def test_a_profile_with_an_untested_type_is_incomplete():
    result = assess_conformance(
        [make_run([row for row in SUITE if row.test_id != "EXP f16->f16"], target=TARGET)]
    )
    assert (result.verdict, result.claims[0].untested_types) == (INCOMPLETE, ["EXP f16->f16"])


@pytest.mark.parametrize(
    "target",
    [
        Target(profiles=("PRO-FP", "PRO-INT"), extensions=("EXT-FFT",)),
        Target(profiles=("PRO-FP",), extensions=("EXT-FFT", "EXT-VARIABLE")),
        Target(profiles=("PRO-FP",), extensions=("EXT-FFT", "EXT-DYNAMIC")),
        Target(profiles=("PRO-FP",), extensions=("EXT-FFT", "EXT-INT4")),
        Target(profiles=("PRO-FP",), extensions=("EXT-FFT", "EXT-TYPO")),
        Target(profiles=("PRO-FP",)),
        Target(profiles=(), extensions=()),
    ],
)
def test_a_claim_with_no_test_is_incomplete(target):
    assert get_verdicts([row for row in SUITE if row.status == "pass"], target=target)[0] == INCOMPLETE


@pytest.mark.parametrize(
    ("rows", "info"),
    [
        (SUITE, {"complete": False}),
        (SUITE, {"suite_size": len(SUITE) + 1}),
        (SUITE, {"suite_fingerprint": ""}),
        ([*SUITE, SUITE[0]], {}),  # a row twice does not stand for a row that is lost
        ([*SUITE, make_row("unread", "not_run")], {"filters": Filters(names=("*fft*",))}),
        ([*SUITE, make_row("unreadable", "malformed")], {}),
        ([row for row in SUITE if row.test_id != "negative"], {}),
        ([], {}),
    ],
)
def test_what_could_hide_any_failure_leaves_every_claim_incomplete(rows, info):
    assert get_verdicts(rows, **info) == (INCOMPLETE, INCOMPLETE, INCOMPLETE)


def test_a_failure_outweighs_an_incomplete_run():
    assert get_verdicts(change_case("fft", status="fail"), complete=False) == (
        NOT_CONFORMANT,
        INCOMPLETE,
        NOT_CONFORMANT,
    )


@given(st.sampled_from([row.test_id for row in SUITE if row.status == "pass"]), st.sampled_from(Status))
def test_no_other_status_stands_for_a_pass(name, status):
    assert (get_verdicts(change_case(name, status=status))[0] == CONFORMANT) == (status == "pass")


def run_statement(cli, tmp_path, runs, *arguments):
    return cli(
        "report",
        "--conformance",
        *(save_run_to(tmp_path / str(n), run) for n, run in enumerate(runs)),
        *arguments,
    )


def test_all_the_shards_together_are_conformant(cli, tmp_path):
    call = run_statement(cli, tmp_path, make_shards(SUITE, 3, target=TARGET, packages={"numpy": "2.1.3"}))
    assert call.code == 0
    for fact in "Verdict: CONFORMANT", "b17", f"{len(SUITE)} tests, fingerprint f00d", "numpy 2.1.3":
        assert fact in call.out


def test_an_overlap_keeps_the_failure():
    runs = [*make_shards(SUITE, 2, target=TARGET), make_run(change_case("fft", status="fail"), target=TARGET)]
    assert assess_conformance(runs).verdict == assess_conformance(runs[::-1]).verdict == NOT_CONFORMANT


def make_two_shards(**second):
    return [make_shards(SUITE, 2, target=TARGET)[0], make_shards(SUITE, 2, **{"target": TARGET} | second)[1]]


@pytest.mark.parametrize(
    ("runs", "reason"),
    [
        ([make_run(SUITE, subject=SystemUnderTest(name="suite"))], "verified the tree itself"),
        (make_two_shards()[:1], "Missing: shard 2 of 2"),
        (make_two_shards()[:1] * 2, "Missing: shard 2 of 2"),
        (make_two_shards(subject=replace(NPU, build="b18")), "different builds"),
        (make_two_shards(subject=replace(NPU, build="")), "different builds"),
        (make_shards(SUITE, 2, subject=replace(NPU, build="")), "name no build"),
        (make_two_shards(subject=replace(NPU, name="gpu")), "different systems under test"),
        (make_two_shards(suite_fingerprint="other"), "different test suites"),
        (make_two_shards(target=Target()), "different configs: target"),
        (make_two_shards(config={"tolerance": {"relative": 1}}), "different configs: tolerance"),
        (make_two_shards(code_fingerprint="other"), "different versions"),
    ],
)
def test_runs_that_are_not_parts_of_one_run_are_refused(cli, tmp_path, runs, reason):
    call = run_statement(cli, tmp_path, runs, "--html", tmp_path / "statement.html")
    assert (call.code, call.out) == (2, "")
    assert reason in call.err
    assert not (tmp_path / "statement.html").exists()


def test_a_waiver_is_listed_and_changes_no_verdict_and_nothing_internal_is_disclosed(cli, tmp_path):
    (tmp_path / "known").write_text("fft  # ticket 12, see /secret/notes.txt")
    private = {"message": "stderr: secret", "reproduce": "explain /secret/t", "worker": "secret-host"}
    rows = [
        *change_case("fft", status="fail", **private),
        make_case("intermittent", flaky=True),
        make_case(MARKUP_TEXT, "malformed", **private),
    ]
    subject = replace(NPU, name="/secret/bin/npu")
    run = make_run(rows, target=TARGET, subject=subject, config={"trees": "/secret"}, failed_in="/secret/run")
    files = tmp_path / "statement.html", tmp_path / "statement.md"
    call = run_statement(
        cli, tmp_path, [run], "--baseline", tmp_path / "known", "--html", files[0], "--markdown", files[1]
    )
    assert call.code == 1
    assert "Failed tests: 1, of which 1 waived" in call.out
    assert "  fft: fail, waived, ticket 12, see notes.txt\n" in call.out
    assert "Flaky tests: 1\n  intermittent" in call.out
    for text in call.out, *(file.read_text() for file in files):
        assert "Verdict: NOT CONFORMANT" in text
        assert "secret" not in text
        assert str(tmp_path) not in text
    assert "<script" not in files[0].read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/opt/acme/bin/sim --lib=/opt/acme/x.so", "sim --lib=x.so"),
        ("'/opt/my tools/sim' ~/b/c ../d/e", "'sim' c e"),
        (r"C:\work\sim.exe", "sim.exe"),
        ("acme/npu 2.1, and/or 3", "acme/npu 2.1, and/or 3"),
    ],
)
def test_paths_are_cut_to_their_last_part(text, expected):
    assert strip_directories(text) == expected


def test_a_real_sweep_of_every_operator_meets_every_requirement_of_both_profiles():
    """The rows are the workers' own, so this holds their spelling of types to the operator table's."""
    target = Target(profiles=("PRO-INT", "PRO-FP"), extensions=("EXT-BF16", "EXT-INT16", "EXT-CONTROLFLOW"))
    single = Grid(name="single", operators=("RESCALE",), attributes={"rounding_mode": ["SINGLE_ROUND"]})
    sweep = Sweep(name="all", grids=(Grid(), single))
    rows = [verify_test(row, Job(target=target)) for row, _ in plan_sweep(sweep)]
    rows = [replace(row, status=Status.PASS) if row.status == "computed" else row for row in rows]
    result = assess_conformance([make_run([*rows, make_case("negative", outcome="error")], target=target)])
    assert [(claim.untested_operators, claim.untested_types) for claim in result.claims] == [([], [])] * 5
    assert result.verdict == CONFORMANT


def test_a_suspect_row_outside_every_claim_still_prevents_conformance():
    assert get_verdicts([*SUITE, make_case("other", "suspect", profiles=["PRO-INT"])])[0] == INCOMPLETE


def test_the_table_accounts_for_rejections_that_count_for_no_claim(cli, tmp_path):
    rows = [*SUITE, *(make_case(f"wrong type {n}", outcome="error", profiles=[]) for n in range(4))]
    out = run_statement(cli, tmp_path, [make_run(rows, target=TARGET)]).out
    labels = ("  PRO-FP ", "  EXT-FFT ", "  no specific claim", "  all tests")
    assert [int(line.split()[-3]) for line in out.splitlines() if line.startswith(labels)] == [1, 0, 4, 5]
