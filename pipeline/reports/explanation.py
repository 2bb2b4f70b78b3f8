"""How one test got its verdict, as a document."""

import math
from collections.abc import Iterator, Sequence

from pipeline.charts import Bar, BarChart
from pipeline.document import Block, Cell, Heading, Paragraph, Severity, Table, TestList
from pipeline.reports.node_detail import describe_node, format_share, plot_errors
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.errors import Illegal
from workers.graph import Graph
from workers.result import FAILING_STATUSES, Result, Status
from workers.runner.context import TestContext


def build_explanation(
    row: Result, context: TestContext | None, limit: int, *, is_page: bool = False
) -> Iterator[Block]:
    """`limit` bounds the list of nodes. For the plots of a page, the failing node is evaluated again."""
    yield Heading(f"{row.test_id}: {row.status}", "bad" if row.status in FAILING_STATUSES else "good")
    yield from map(Paragraph, (row.message or "").splitlines())
    yield _build_overview(row, context)
    if context is None:
        return
    graph_verdict = context.graph_verdict
    failure = graph_verdict.first_failure if graph_verdict else None
    details = list(describe_node(failure, context.verdict))
    if graph_verdict and graph_verdict.total_node_count > 1:
        bars = [Bar(node.name, _get_share(node), _get_severity(node)) for node in graph_verdict.nodes]
        yield BarChart("Share of the error bound by node, in execution order; above 1 fails", bars, 1.0)
        listing = list(_list_node_verdicts(graph_verdict, limit))
    else:
        listing = [Heading("Graph"), _list_nodes(context.test.graph, limit)]
        if row.attributes:
            listing.append(Paragraph(f"  with {row.attributes}"))
    if isinstance(context.rule_failure, Illegal):
        violations = context.rule_failure.violations
        entries = [(str(violation), "") for violation in violations[:limit]]
        details += [Heading("Violated rules"), TestList(entries, len(violations))]
    # A page is read from its top, and a terminal from its last line.
    yield from (
        [*details, *(plot_errors(failure) if failure else ()), *listing] if is_page else [*listing, *details]
    )


def _build_overview(row: Result, context: TestContext | None) -> Table:
    verdict = context.verdict if context else None
    values = {
        "TOSA version": row.tosa_version,
        "needs": ", ".join(filter(None, [" or ".join(row.profiles or ()), *(row.extensions or ())])),
        "expected outcome": row.expected,
        "reference outcome": row.outcome,
        "implementation outcome": row.implementation_outcome,
        "compared with": row.oracle,
        "rule": (verdict and verdict.requirement) or row.rule,
        "share of the bound": None if row.error_share is None else format_share(row.error_share),
        "nodes checked": (row.total_nodes or 0) > 1 and f"{row.checked_nodes} of {row.total_nodes}",
        "unconstrained elements": row.unconstrained_elements,
        "digest": row.digest,
    }
    return Table((), [(name, str(value)) for name, value in values.items() if value])


def _list_node_verdicts(graph_verdict: GraphVerdict, limit: int) -> Iterator[Block]:
    nodes, first_failure = graph_verdict.nodes, graph_verdict.first_failure
    yield Heading("Nodes")
    indices = _select_nodes(nodes, first_failure, limit)
    has_locations = any(node.node and node.node.location for node in nodes)
    rows: list[list[Cell]] = []
    for index in indices:
        node = nodes[index]
        operator, location = (node.node.op, node.node.location) if node.node else (None, None)
        name = "/".join(filter(None, [node.key.body, node.name]))
        result = f"{_get_status(node)}{'' if node.is_isolated else '*'}"
        share = None if node.verdict.error_share is None else format_share(node.verdict.error_share)
        marker = ">" if node is first_failure else ""
        rows.append(
            [marker, index, operator, result, share, node.verdict.rule, name, *[location] * has_locations]
        )
    header = ["", "#", "operator", "result", "bound used", "rule", "output", *["location"] * has_locations]
    marked_row = next((position for position, row in enumerate(rows) if row[0]), None)
    yield Table(header, rows, highlighted_row=marked_row)
    if len(indices) < len(nodes):
        yield Paragraph(f"  and {len(nodes) - len(indices):,} more, none with a worse result; see --limit")
    if not all(nodes[index].is_isolated for index in indices):
        yield Paragraph("  * Some operands were not observed, so this includes the errors of earlier nodes.")


def _select_nodes(nodes: Sequence[NodeVerdict], first_failure: NodeVerdict | None, limit: int) -> list[int]:
    """Prefers the first failure, then the other failures, then the largest shares."""
    ranks = [
        (node is not first_failure, node.verdict.ok, -(_get_share(node) or 0) if node.verdict.ok else 0)
        for node in nodes
    ]
    return sorted(sorted(range(len(nodes)), key=ranks.__getitem__)[:limit])


def _get_status(node: NodeVerdict) -> Status:
    return Status.PASS if node.verdict.ok else Status.SUSPECT if node.verdict.is_suspect else Status.FAIL


def _get_severity(node: NodeVerdict) -> Severity:
    return "" if node.verdict.ok else "warning" if node.verdict.is_suspect else "bad"


def _get_share(node: NodeVerdict) -> float:
    """An integer has no share: it is exact, or infinitely far off."""
    if node.verdict.error_share is None:
        return 0.0 if node.verdict.ok else math.inf
    return node.verdict.error_share


def _list_nodes(graph: Graph, limit: int) -> TestList:
    lines = []
    for block in (graph.main, *graph.bodies.values()):
        prefix = "" if block is graph.main else f"{block.name}: "
        labels = {name: f"{name}: {tensor.type}" for name, tensor in block.tensors.items()}
        for node in [node for node in block.nodes if not node.is_constant] or block.nodes:
            inputs, outputs = (
                ", ".join(labels.get(name, f"{name}: undeclared") for name in names)
                for names in (node.inputs, node.outputs)
            )
            lines.append(f"{prefix}{node.op}({inputs}) -> {outputs}")
    return TestList([(line, "") for line in lines[:limit]], len(lines))
