"""Settles a suspect dot product with the data sets of Appendix A, on which the statistics are binding."""

from contextlib import suppress
from dataclasses import replace

from workers.comparison.dot_product_statistics import STATISTICAL_RULES
from workers.comparison.graph import compare_outputs
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.comparison.verdict import Verdict, add_note
from workers.errors import Unsupported
from workers.generation.dot_product_case import create_dot_product_test
from workers.graph import Graph
from workers.interpreter import validate_graph
from workers.runner.derived_runs import DerivedRunner

DATA_SETS = range(6)


def confirm_suspect_dot_product(runner: DerivedRunner, graph: Graph, verdict: GraphVerdict) -> GraphVerdict:
    """The verdict, with a failure in place of its first suspect node if a data set fails at that shape."""
    suspect = verdict.first_failure
    if not (suspect and suspect.execution and suspect.verdict.rule in STATISTICAL_RULES) or graph.version < (
        1,
        0,
    ):
        return verdict
    with suppress(Unsupported):  # the operands would be too large
        if settled := _run_data_sets(runner, graph, suspect):
            nodes = [replace(each, verdict=settled) if each is suspect else each for each in verdict.nodes]
            return replace(verdict, nodes=nodes)
    return verdict


def _run_data_sets(runner: DerivedRunner, graph: Graph, suspect: NodeVerdict) -> Verdict | None:
    """None if the implementation does not run them."""
    node, execution, context = suspect.node, suspect.execution, runner.context
    assert node and execution
    operands = dict(zip(node.inputs, execution.operands, strict=True))
    for data_set in DATA_SETS:
        test = create_dot_product_test(context.test.name, graph, node, data_set, operands.__getitem__)
        if (outputs := runner.run_test(test)) is None:
            return None
        plan = validate_graph(test.graph, test.read_input, "none")
        if not (result := compare_outputs(plan, outputs, test.compliance).summary).ok:
            note = f"at this shape it fails data set {data_set} of Appendix A: {result.message}"
            return replace(add_note(suspect.verdict, note), is_suspect=False, rule=result.rule)
    return add_note(suspect.verdict, "at this shape it passes the data sets of Appendix A")
