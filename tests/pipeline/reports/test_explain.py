"""`explain` on an implementation that is the reference, but for one element of one tensor."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pipeline.charts import BarChart, HeatMap
from pipeline.document import render_html
from pipeline.reports.explanation import build_explanation
from tests.pipeline.reports.factories import MARKUP_TEXT
from tests.support import parse_type
from workers.builder import GraphBuilder
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.generation.plan import plan_sweep
from workers.generation.settings import Grid, Sweep
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.job import ImplementationSettings, Job, TreeCase
from workers.result import Outcome
from workers.runner.verify import examine_test
from workers.values import Scaled

MODULE = "tests.pipeline.reports.test_explain"
FAULTY_INDEX = (0, 2, 3, 1)


def run_with_wrong_sum(graph, inputs):
    total = inputs["a"] + inputs["a"]
    total[FAULTY_INDEX] += 1
    values = {"sum": total, "magnitude": np.abs(total), "result": -np.abs(total)}
    return {name: values[name] for name in graph.main.outputs}


def run_with_wrong_first_element(graph, inputs):
    def damage(value):
        if isinstance(value, Scaled):
            return Scaled(damage(value.values), value.scales)
        value = np.array(value)
        value.flat[:1] = not value.flat[0] if value.size else 0
        return value

    return {name: damage(value) for name, value in execute_graph(graph, inputs).items()}


@pytest.fixture
def network(tmp_path):
    builder = GraphBuilder(Version(1, 0))
    operand = builder.add_input(parse_type("f32[1,4,5,2]"), "a")
    magnitude = builder.add_node(
        "ABS", builder.add_node("ADD", operand, operand, name="sum"), name="magnitude"
    )
    graph = builder.build(builder.add_node("NEGATE", magnitude, [0], [0], name="result"))
    nodes = tuple(
        replace(node, location="block1/<b>add") if node.op == "ADD" else node for node in graph.main.nodes
    )
    graph = replace(graph, main=replace(graph.main, nodes=nodes))
    inputs = {"a": np.arange(40, dtype=np.float32).reshape(1, 4, 5, 2)}
    write_test(create_test("network", graph, inputs, Outcome.VALID, None), tmp_path / "network", "text")
    return tmp_path / "network"


def examine(case, function):
    return examine_test(
        case, Job(implementation=ImplementationSettings(callable=f"{MODULE}:{function}")), None
    )


def test_the_first_failing_node_is_marked_with_its_location_and_operands(cli, network, tmp_path):
    result = cli(
        "explain",
        network,
        "--callable",
        f"{MODULE}:run_with_wrong_sum",
        "--html",
        tmp_path / "out" / "page.html",
    )
    assert result.code == 1
    rows = re.findall(r"^  (.) +\d  (\w+) +(\w+) ", result.out, re.M)
    assert rows == [(">", "ADD", "fail"), (" ", "ABS", "pass"), (" ", "NEGATE", "pass")]
    assert 'First failing node: ADD "sum" at block1/<b>add' in result.out
    # The element at [0, 2, 3, 1] of arange(40) is 27: value, reference, allowed error and both operands.
    assert re.search(r"\[0, 2, 3, 1\] +55.0 +54.0 +\S+ +27 +27\n", result.out)
    page = (tmp_path / "out" / "page.html").read_text()
    assert (page.count("<svg"), "<b>" in page) == (3, False)


def test_the_plots_locate_the_wrong_node_and_element(network):
    row, context = examine(TreeCase(MARKUP_TEXT, str(network), str(network)), "run_with_wrong_sum")
    blocks = list(build_explanation(row, context, 100, is_page=True))
    by_node, heat_map, by_channel = (block for block in blocks if isinstance(block, BarChart | HeatMap))
    assert [bar.label for bar in by_node.bars if bar.value > 1] == ["sum"]
    assert np.argwhere(np.array(heat_map.values) > 1).tolist() == [[2, 3]]
    assert [bar.severity for bar in by_channel.bars] == ["", "bad"]
    assert "<script" not in render_html(blocks)


def test_a_wrong_element_of_any_operator_is_explained():
    cases = {case.recipe["op"]: case for case, _ in plan_sweep(Sweep(name="all", grids=(Grid(),)))}
    explained = set()
    for op, case in cases.items():
        row, context = examine(case, "run_with_wrong_first_element")
        page = render_html(build_explanation(row, context, 100, is_page=True))
        if row.status == "fail" and "Worst elements" in page:
            explained.add(op)
    assert len(explained) > 0.8 * len(cases)
