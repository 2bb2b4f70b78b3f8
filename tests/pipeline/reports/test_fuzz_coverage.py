from tests.pipeline.reports.factories import make_row, make_run, save_run_to
from workers import generation

PREFIX = "graph_seed=1_nodes=2-50_"


def test_only_legal_triples_of_random_graphs_that_ran_count_as_covered(cli, tmp_path):
    rows = [
        make_row(f"{PREFIX}000000", triples=["PAD>CONV2D:i8", "PAD>CONV2D:f32", "ADD>CONV2D:b"]),
        make_row(f"{PREFIX}000001", "fail", triples=["PAD>CONV2D:i8", "ABS>EXP:f32"]),
        make_row(f"{PREFIX}000002", "out_of_scope", triples=["EXP>ABS:f32"]),
        make_row("network_1", triples=["ADD>SUB:f32"]),
    ]
    legal = generation.list_legal_triples(rows[0].test_id)
    out = cli("report", save_run_to(tmp_path, make_run(rows)), "--coverage").out
    assert "Coverage of 2 random graphs: 2 of " in out
    assert f"pairs, 3 of {len(legal):,} (producer" in out
    [line] = [line for line in out.splitlines() if line.startswith("  CONV2D ")]
    assert line.split()[1:3] == ["2", str(sum(">CONV2D:" in triple for triple in legal))]


def test_a_run_without_random_graphs_has_no_coverage(cli, tmp_path):
    directory = save_run_to(tmp_path, make_run([make_row("network_1", triples=["ADD>SUB:f32"])]))
    assert "Coverage" not in cli("report", directory).out
    assert cli("report", directory, "--coverage").code == 2
