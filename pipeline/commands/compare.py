"""`compare BEFORE AFTER`: is AFTER a valid implementation of BEFORE?"""

import argparse
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pipeline import PROGRAM
from pipeline.document import Block, Heading, Paragraph, print_document
from pipeline.errors import RunStopped, UsageError
from pipeline.paths import DEFAULT_PARENT
from workers.data.edge_inputs import VARIANTS, iter_input_sets
from workers.errors import Illegal, Malformed, Unpredictable, Unsupported
from workers.formats.array_files import INPUTS_ARCHIVE
from workers.formats.bare_graph import load_bare_graph
from workers.formats.description import DESCRIPTION
from workers.formats.embedding import embed_constants
from workers.formats.files import PathGuard
from workers.formats.graph_file import get_graph_format, read_graph
from workers.formats.loaded_test import LoadedTest, get_file_stem
from workers.formats.reader import load_test
from workers.formats.writer import write_test
from workers.graph import Graph
from workers.job import GRAPH_SUFFIXES, Job
from workers.result import Status
from workers.runner.equivalence import Equivalence, check_equivalence

MAX_TIMEOUT = 10**8  # of `setitimer` on every system
ROOT = Path("/")  # the user names these files, so a link may lead anywhere


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", type=Path, help="a graph file or a test directory")
    parser.add_argument("after", metavar="AFTER", type=Path, help="the same, after a rewrite")
    parser.add_argument(
        "--inputs",
        type=Path,
        nargs="+",
        metavar="FILE",
        help=".npz or .npy files; default: those of BEFORE, else seeded",
    )
    parser.add_argument(
        "--sets", type=int, default=len(VARIANTS), metavar="N", help="of seeded inputs (default: %(default)s)"
    )
    parser.add_argument("--seed", default="0", help="of those inputs")
    parser.add_argument("--level", choices=("8K", "none"), default="8K")
    parser.add_argument(
        "--timeout",
        type=float,
        default=Job().timeout,
        metavar="SECONDS",
        help="for each set of inputs (default: %(default)g)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the inputs that show a difference; default: new, under ./reports",
    )


def run(args: argparse.Namespace) -> int:
    if args.sets < 1:
        raise UsageError(f"--sets is {args.sets}, but must be at least 1")
    if not 0 < args.timeout < MAX_TIMEOUT:
        raise UsageError(f"--timeout is {args.timeout:g}, but must be above 0 and below {MAX_TIMEOUT:,}")
    if args.out and args.out.exists() and any(args.out.iterdir()):
        raise UsageError(f"--out: {args.out} is not empty")
    try:
        before, has_inputs = _load_before(args.before, args.inputs)
        after = _load_after(args.after, before.graph)
        names = before.graph.main.inputs
        input_sets = (
            [{name: before.read_input(name) for name in names}]
            if has_inputs or not names
            else islice(iter_input_sets(before.graph, args.seed), args.sets)
        )
        with closing(_limit_time_per_item(input_sets, args.timeout)) as timed_sets:
            result = check_equivalence(before, after, timed_sets, args.level)
    except (Malformed, Unsupported) as error:
        raise UsageError(str(error)) from None
    except (Illegal, Unpredictable) as error:
        raise UsageError(f"{args.before} has no defined result: {error}") from None
    print_document(
        [*_describe_result(args, result, has_inputs), *map(Paragraph, filter(None, [before.note]))]
    )
    return int(result.status is not Status.PASS)


def _limit_time_per_item[T](items: Iterable[T], timeout: float) -> Generator[T]:
    """Interrupts the caller if it spends longer on one item, as a rewrite may make a loop endless."""

    def stop(*_: object) -> None:
        raise RunStopped(f"one set of inputs ran past the --timeout of {timeout:g} s; is a loop endless?")

    previous_handler = signal.signal(signal.SIGALRM, stop)
    try:
        for item in items:
            signal.setitimer(signal.ITIMER_REAL, timeout)
            yield item
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


def _find_graph_file(path: Path) -> Path:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if not path.is_dir():
        return path
    graphs = sorted(
        each for each in path.iterdir() if each.name.endswith(GRAPH_SUFFIXES) or each.name == "test.json"
    )
    if len({each.stem for each in graphs}) != 1:
        raise UsageError(f"{path} has no {DESCRIPTION} and {len(graphs)} graph files; name one graph file")
    return graphs[0]


def _load_before(path: Path, input_paths: list[Path] | None) -> tuple[LoadedTest, bool]:
    """The test, and whether it comes with inputs."""
    if (path / DESCRIPTION).is_file():
        if input_paths:
            raise UsageError(
                f"--inputs: {path} has the inputs of its {DESCRIPTION}; name its graph file instead"
            )
        return embed_constants(load_test(path, ROOT)), True
    path = _find_graph_file(path)
    if not input_paths:  # AFTER may be in the same directory, so other arrays there are no error
        stems = map(get_file_stem, read_graph(path).main.inputs)
        siblings = (path.parent / name for name in (INPUTS_ARCHIVE, *(f"{stem}.npy" for stem in stems)))
        input_paths = [sibling for sibling in siblings if sibling.exists()]
    return load_bare_graph(path.stem, path, PathGuard(path.parent, ROOT), input_paths), bool(input_paths)


def _load_after(path: Path, before: Graph) -> Graph:
    """Inputs and outputs correspond by position, unless both files give them the same names."""
    if (path / DESCRIPTION).is_file():
        graph = embed_constants(load_test(path, ROOT)).graph
    else:
        graph = read_graph(path := _find_graph_file(path))
        if get_graph_format(path.name) == "mlir":
            return graph
    inputs, outputs = (
        expected if sorted(names) == sorted(expected) else names
        for names, expected in (
            (graph.main.inputs, before.main.inputs),
            (graph.main.outputs, before.main.outputs),
        )
    )
    return replace(graph, main=replace(graph.main, inputs=inputs, outputs=outputs))


def _describe_result(args: argparse.Namespace, result: Equivalence, has_inputs: bool) -> Iterator[Block]:
    if result.status is Status.PASS:
        inputs = "the given inputs" if has_inputs else f"{result.compared_set_count} sets of seeded inputs"
        yield Heading(f"pass: {args.after} implements {args.before} on {inputs}", "good")
        return
    yield Heading(f"{result.status}: {args.after} differs from {args.before}", "bad")
    if first := result.first_difference:
        yield Paragraph(f"first tensor that differs: {first.describe()}: {first.verdict.message}")
    if not first or result.message != first.verdict.message:
        yield Paragraph(result.message or "")
    assert result.counterexample
    directory = args.out or _create_output_directory()
    write_test(result.counterexample, directory)
    yield Paragraph(f"the inputs are saved in {directory}; to repeat the comparison:")
    command = shlex.join([sys.executable, *PROGRAM.split()[1:], "compare", str(directory), str(args.after)])
    yield Paragraph(f"  {command}")


def _create_output_directory() -> Path:
    DEFAULT_PARENT.mkdir(exist_ok=True)
    return Path(os.path.relpath(tempfile.mkdtemp(prefix="compare-", dir=DEFAULT_PARENT)))
