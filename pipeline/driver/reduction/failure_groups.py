"""After a run: reduces one test of each failure group, and merges the groups whose results match."""

import itertools
import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.config import Config, create_job
from pipeline.discovery import discover_tests
from pipeline.document import Block, Heading, Paragraph, Table, TestList, render_markdown
from pipeline.driver.executors.base import Executor
from pipeline.driver.progress import show_progress
from pipeline.driver.reduction.single_test import NotReducible, Reduction, can_run_candidates, reduce_test
from pipeline.driver.reduction.verifier import CandidateVerifier
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.bug_report import BugReport, Ending, describe_operators
from pipeline.reports.groups import FailureGroup
from pipeline.text import format_count
from workers.graph import Graph

REDUCED_DIRECTORY = "reduced"
SUMMARY_FILE = "README.md"

logger = logging.getLogger(__name__)


@dataclass
class _Fault:
    """Failure groups with matching reduced graphs. The report is that of the first."""

    report: BugReport
    groups: list[FailureGroup]


def reduce_failure_groups(
    config: Config, executor: Executor, run: AnalysedRun, *, quiet: bool
) -> list[Block]:
    """Reduces the `config.reduce` largest groups, and returns the summary that it writes beside them."""
    job = create_job(config)
    if not (groups := run.groups.describe_largest(config.reduce)) or not can_run_candidates(job):
        return []
    examples = {group.example for group in groups}
    matches = (found.case for found in discover_tests(config) if found.case.test_id in examples)
    cases = {case.test_id: case for case in itertools.islice(matches, len(examples))}
    directory = _create_directory(run.directory)
    faults: list[_Fault] = []
    skipped: list[tuple[str, str]] = []
    with show_progress(quiet):
        for group in groups:
            logger.info("Reducing group %d of %d", group.id, len(groups))
            try:
                if group.example not in cases:
                    raise NotReducible(f"{group.example} no longer exists")
                output_directory = directory / f"group-{group.id}"
                report = reduce_test(
                    Reduction(executor, job, cases[group.example], output_directory, has_failed=True)
                )
            except NotReducible as error:
                skipped.append((f"group {group.id}", str(error)))
                continue
            if fault := next((fault for fault in faults if _is_same_fault(fault.report, report)), None):
                fault.groups.append(group)
            else:
                faults.append(_Fault(report, [group]))
    summary = list(_summarize_faults(faults, skipped, len(run.groups) - len(groups)))
    (directory / SUMMARY_FILE).write_text(render_markdown(summary), "utf-8")
    return [*summary, Paragraph(f"  The tests and their bug reports are in {directory}")]


def _create_directory(run_directory: Path) -> Path:
    """A resumed run numbers its groups anew, and keeps the earlier reductions."""
    names = (
        f"{REDUCED_DIRECTORY}-{number}" if number > 1 else REDUCED_DIRECTORY for number in itertools.count(1)
    )
    directory = next(run_directory / name for name in names if not (run_directory / name).exists())
    directory.mkdir()
    return directory


def _is_same_fault(first: BugReport, second: BugReport) -> bool:
    return (
        Ending.FLAKY not in (first.ending, second.ending)
        and _get_structure(first.test.graph) == _get_structure(second.test.graph)
        and (
            CandidateVerifier.is_same_failure(first.row, second.row)
            or CandidateVerifier.is_same_failure(second.row, first.row)
        )
    )


def _get_structure(graph: Graph) -> Hashable:
    """The operators with their element types and edges, but without names, shapes or values."""
    structure = []
    for block in (graph.main, *graph.bodies.values()):
        producers = {name: node.op for node in block.nodes if not node.is_constant for name in node.outputs}
        for node in block.nodes:
            if not node.is_constant:
                dtypes = tuple(block.tensors[name].type.dtype.short for name in (*node.inputs, *node.outputs))
                structure.append(
                    (node.op, dtypes, sorted({producers.get(name, "") for name in node.inputs} - {""}))
                )
    return repr(sorted(structure))


def _summarize_faults(
    faults: list[_Fault], skipped: list[tuple[str, str]], omitted_count: int
) -> Iterator[Block]:
    group_count = sum(len(fault.groups) for fault in faults)
    yield Heading(
        f"{format_count(group_count, 'group')} reduced to {format_count(len(faults), 'distinct graph')}"
    )
    cells = [
        (
            f"group-{fault.groups[0].id}",
            ", ".join(str(group.id) for group in fault.groups),
            sum(group.count for group in fault.groups),
            "flaky" if fault.report.ending is Ending.FLAKY else fault.report.row.status,
            describe_operators(fault.report.test.graph),
        )
        for fault in faults
    ]
    yield Table(("directory", "groups", "tests", "status", "reduced graph"), cells)
    if skipped:
        yield Heading("Not reduced")
        yield TestList(skipped)
    if omitted_count:
        yield Paragraph(f"  {format_count(omitted_count, 'smaller group')} not reduced: raise --reduce")
