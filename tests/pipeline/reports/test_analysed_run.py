"""A run that stays in its files is reported like one that is loaded whole."""

import random

import pytest
from msgspec.structs import replace

from pipeline import store
from pipeline.reports import analysed_run, summary
from pipeline.reports.analysed_run import AnalysedRun, PartsAnalyser, analyse_results
from pipeline.reports.baseline import load_baseline, record_baseline
from pipeline.reports.web import content, listing
from tests.pipeline.reports.factories import make_row, make_run
from tests.pipeline.reports.test_groups import WRONG, make_crash, plant_causes
from workers.generation import plan_sweep
from workers.generation.settings import RandomGraphs, Sweep
from workers.result import NEEDS_ARM_EXTRA, NodeError


def make_mixed_rows():
    rng, (rows, _) = random.Random(0), plant_causes(0)
    node_errors = [NodeError("a", "ADD", 0.1), NodeError("b", "EXP", 9.0)]
    rows += [
        make_row(
            case.test_id, op="GRAPH", node="b", node_errors=node_errors, triples=["ADD>EXP:f32"], **WRONG
        )
        for case, _ in plan_sweep(Sweep(name="fuzz", random_graphs=RandomGraphs(count=9)))
    ]
    rows += [make_row(f"rare/{word}", **make_crash(f"fatal: {word}")) for word in "abcdef"]
    rows += [make_row("lazy", "unsupported", rule=NEEDS_ARM_EXTRA, message="install the extra")]
    rows += [make_row("flaky", flaky=True), make_row("free", unconstrained_elements=3)]
    rng.shuffle(rows)
    return [
        replace(row, seconds=rng.random(), error_share=rng.random(), reproduce=f"explain {row.test_id}")
        for row in rows
    ]


@pytest.mark.parametrize("known_failures", [None, "MUL/*\nTILE/1*\nabsent"])
def test_the_summary_and_the_page_are_equal(tmp_path, monkeypatch, known_failures):
    monkeypatch.setattr(store, "ROWS_PER_GROUP", 250)
    monkeypatch.setattr(analysed_run, "MAX_LOADED_ROWS", 1000)
    monkeypatch.setattr(listing, "MAX_ROWS", 1000)
    baseline, rows = None, make_mixed_rows()
    if known_failures:
        (tmp_path / "known").write_text(known_failures)
        baseline = load_baseline(tmp_path / "known")
    run = make_run(rows, suite_size=len(rows))
    store.write_rows(tmp_path / store.RESULTS, run.info, [record_baseline(run.table, baseline)])

    analyser = PartsAnalyser(baseline, tmp_path)
    for start in range(0, len(rows), 230):
        store.write_rows(tmp_path / "part", run.info, [run.table.slice(start, 230)])
        analyser.add_part(tmp_path / "part")

    loaded = AnalysedRun(run, baseline)
    for streamed in (
        analyse_results(tmp_path, baseline, content.COLUMNS),
        analyser.analyse(run.info, tmp_path),
    ):
        assert "message" not in streamed.rows.table.column_names
        assert streamed.coverage.graph_count == 9
        assert content.build_content(streamed) == content.build_content(loaded)
        assert list(summary.build_summary(streamed)) == list(summary.build_summary(loaded))
