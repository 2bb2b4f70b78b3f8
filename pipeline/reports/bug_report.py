"""Writes a reduced test with its values and a Markdown report, for a team that lacks this package."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from pipeline.document import Block, Heading, Table, render_markdown
from pipeline.text import escape_control_characters, format_count, format_sample, truncate_text
from workers.errors import Malformed, Unsupported
from workers.formats.description import DESCRIPTION
from workers.formats.embedding import embed_constants
from workers.formats.graph_file import GRAPH_FILE_NAMES, write_graph
from workers.formats.loaded_test import LoadedTest
from workers.formats.mlir.writer import serialize_mlir
from workers.formats.tensors import read_output, write_tensor
from workers.formats.writer import write_test
from workers.graph import Graph
from workers.interpreter import execute_plan, validate_graph
from workers.job import Job
from workers.redaction import redact_command
from workers.reduction.candidate import FIRST_WRITABLE_VERSION
from workers.result import Result, Status
from workers.values import Value, widen_value

REPORT_FILE = "report.md"
BINARY_FILE = GRAPH_FILE_NAMES["binary"]
MLIR_FILE = "graph.mlir"
EXPECTED_DIRECTORY = "expected"
ACTUAL_DIRECTORY = "actual"
MAX_LISTING_LENGTH = 20_000
MAX_PRINTED_ELEMENTS = 256
MAX_PRINTED_TENSORS = 20


class Ending(StrEnum):
    """Why a reduction stopped."""

    MINIMAL = "no smaller candidate fails in the same way"
    BUDGET_EXHAUSTED = "the candidate budget is used up"
    INTERRUPTED = "the reduction was interrupted"
    FLAKY = "flaky: the failure does not repeat in every run"
    OLD_VERSION = "not reduced: candidates are written as TOSA 1.0, and none of them fails in the same way"


@dataclass(frozen=True)
class BugReport:
    test_id: str  # of the original test
    original: Graph
    test: LoadedTest
    row: Result  # of `test`
    job: Job
    ending: Ending
    candidate_count: int


def write_bug_report(report: BugReport, kept_outputs: Path, directory: Path) -> None:
    """`kept_outputs` holds the files of the implementation, if it produced any."""
    test = embed_constants(report.test)
    graph, report = test.graph, replace(report, test=test)
    graph_path = write_test(test, directory, "text")[0]
    expected = execute_plan(validate_graph(graph, test.read_input, report.job.target.level)).outputs
    actual = {}
    for name, file in test.output_files.items():
        type = graph.main.tensors[name].type
        (expected_path := directory / EXPECTED_DIRECTORY / file).parent.mkdir(parents=True, exist_ok=True)
        write_tensor(expected_path, expected[name], type, graph.version)
        with suppress(Malformed):
            actual[name] = read_output(kept_outputs / file, type, graph.version)
            (actual_path := directory / ACTUAL_DIRECTORY / file).parent.mkdir(parents=True, exist_ok=True)
            write_tensor(actual_path, actual[name], type, graph.version)
    if graph.version >= FIRST_WRITABLE_VERSION:
        write_graph(graph, directory / BINARY_FILE)
    mlir = None
    with suppress(Unsupported):
        (directory / MLIR_FILE).write_bytes(mlir := serialize_mlir(graph))
    sections = _iter_sections(report, graph_path.name, mlir, expected, actual)
    (directory / REPORT_FILE).write_text("\n".join(sections), "utf-8")


def summarize_reduction(report: BugReport) -> list[Block]:
    implementation, row = report.job.implementation, report.row
    facts = {
        "implementation": implementation
        and " ".join(filter(None, (implementation.name, implementation.build))),
        "TOSA": f"{report.test.graph.version}, level {report.job.target.level}",
        "needs": ", ".join(filter(None, [" or ".join(row.profiles or ()), *(row.extensions or ())])),
        "original": f"{report.test_id}: {describe_size(report.original)}",
        "reduced": describe_size(report.test.graph),
        "candidates": report.candidate_count,
        "result": report.ending,
    }
    status = "flaky" if report.ending is Ending.FLAKY else row.status
    return [
        Heading(f"{status}: {describe_operators(report.test.graph)}", "bad"),
        Table((), [(name, str(value)) for name, value in facts.items() if value]),
    ]


def describe_size(graph: Graph) -> str:
    blocks = (graph.main, *graph.bodies.values())
    node_count = sum(not node.is_constant for block in blocks for node in block.nodes)
    max_size = max(tensor.type.size for block in blocks for tensor in block.tensors.values())
    return f"{format_count(node_count, 'node')}, at most {format_count(max_size, 'element')} per tensor"


def describe_operators(graph: Graph) -> str:
    """Each operator of the main block with the type of its first output."""
    main = graph.main
    nodes = [node for node in main.nodes if not node.is_constant] or main.nodes
    dtypes = [[str(main.tensors[name].type.dtype) for name in node.outputs[:1]] for node in nodes]
    return format_sample([" ".join([node.op, *dtype]) for node, dtype in zip(nodes, dtypes, strict=True)])


def _iter_sections(
    report: BugReport,
    graph_file: str,
    mlir: bytes | None,
    expected: Mapping[str, Value],
    actual: Mapping[str, Value],
) -> Iterator[str]:
    test, implementation = report.test, report.job.implementation
    yield render_markdown(summarize_reduction(report))
    yield "### Failure\n"
    yield _format_code_block(report.row.message or f"the status is {report.row.status}")
    if report.row.status is Status.SUSPECT:
        yield "The error far exceeds a conforming implementation's, but the spec sets no bound on it.\n"
    if mlir:
        yield "### Graph\n"
        yield _format_code_block(mlir.decode(), "mlir")
    yield "### Values\n"
    yield _format_code_block("\n".join(_iter_value_lines(test, expected, actual)))
    yield "### Reproduce\n"
    has_binary = test.graph.version >= FIRST_WRITABLE_VERSION
    files = [
        (graph_file, "the graph with its constants, as JSON for the tosa.fbs schema"),
        *([(BINARY_FILE, "the graph as a flatbuffer")] if has_binary else []),
        *([(MLIR_FILE, "the graph in MLIR's TOSA dialect")] if mlir else []),
        (DESCRIPTION, "the test descriptor for Arm's tools"),
        *((file, f"input {name}") for name, file in test.input_files.items()),
        (
            f"{EXPECTED_DIRECTORY}/",
            "the outputs by the spec; floats are rounded to nearest after each operator",
        ),
        *([(f"{ACTUAL_DIRECTORY}/", "the outputs of the implementation")] if actual else []),
    ]
    yield render_markdown([Table(("file", "content"), files)])
    if implementation and implementation.command:
        yield "The command that fails, run in this directory"
        yield f"(`{{dir}}` is the directory, `{{desc}}` is {DESCRIPTION}, `{{graph}}` is the graph):\n"
        yield _format_code_block(redact_command(implementation.command), "sh")
    if has_binary:
        yield "Arm's reference model (`pip install tosa-tools`) confirms the expected outputs:\n"
        yield _format_code_block(
            f"tosa_reference_model --test_desc {DESCRIPTION} --tosa_file {BINARY_FILE}", "sh"
        )


def _iter_value_lines(
    test: LoadedTest, expected: Mapping[str, Value], actual: Mapping[str, Value]
) -> Iterator[str]:
    main = test.graph.main
    values = [("input", name, test.read_input(name)) for name in list(test.input_files)[:MAX_PRINTED_TENSORS]]
    for name in list(expected)[:MAX_PRINTED_TENSORS]:
        values += [
            ("expected", name, expected[name]),
            *([("actual", name, actual[name])] if name in actual else []),
        ]
    for role, name, value in values:
        type = main.tensors[name].type
        numbers = widen_value(value, np.float32) if type.dtype.is_float else np.asarray(value)
        text = np.array2string(numbers, separator=", ", threshold=MAX_PRINTED_ELEMENTS, floatmode="unique")
        yield f"{role} {name}: {type}\n{text}"


def _format_code_block(text: str, language: str = "") -> str:
    lines = map(
        escape_control_characters, truncate_text(text.rstrip(), MAX_LISTING_LENGTH).expandtabs().splitlines()
    )
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *lines, fence, ""])
