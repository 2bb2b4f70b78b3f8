from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from peer.arm_model import run_program
from pipeline.config import load_config
from workers.data.digest_file import read_digests
from workers.generation.plan import plan_sweep
from workers.generation.recipe import load_case
from workers.job import Job
from workers.ops import OPERATORS
from workers.runner.verify import verify_test

STALE_DIGESTS_HINT = "after a change to a case generator or a config, run `python -m benchmarks.digests`"


@cache
def run_shipped_config(name):
    (sweep,) = load_config(name).sweeps
    digests = read_digests(sweep.digests)
    cases = [replace(case, digest=digests.get(case.test_id)) for case, _ in plan_sweep(sweep)]
    return cases, digests, [verify_test(case, Job()) for case in cases]


@pytest.mark.parametrize("name", ["full.yaml", "quick.yaml"])
def test_every_exact_result_has_the_digest_of_arms_output(name):
    _, digests, rows = run_shipped_config(name)
    assert [(row.test_id, row.message) for row in rows if row.status not in ("pass", "computed")] == [], (
        STALE_DIGESTS_HINT
    )
    assert {row.test_id: row.digest for row in rows if row.digest} == digests, STALE_DIGESTS_HINT


def test_full_reaches_every_operator_and_has_a_thousand_passes():
    cases, _, rows = run_shipped_config("full.yaml")
    assert OPERATORS.keys() - {case.recipe["op"] for case in cases} == {
        "CUSTOM",
        "FULLY_CONNECTED",
        "VARIABLE",
    }
    assert Counter(row.status for row in rows)["pass"] >= 1000
    assert any(row.status == "pass" and row.shapes.startswith("1x2x65536x1,") for row in rows if row.shapes)


def test_arms_model_refuses_the_negative_cases_of_full():
    pytest.importorskip("tosa_tools")
    cases, _, _ = run_shipped_config("full.yaml")
    outcomes = {case.test_id: run_program(load_case(case)).outcome for case in cases if "rule" in case.recipe}
    assert len(outcomes) > 500
    assert {test_id: outcome for test_id, outcome in outcomes.items() if outcome != "error"} == {}
