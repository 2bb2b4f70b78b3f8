"""Checks one graph as an implementation of another: the reference executes it, and the spec decides."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from workers.builder import bind_shapes, has_dynamic_shapes
from workers.comparison.graph import compare_graph, compare_outputs
from workers.comparison.graph_verdict import NodeVerdict
from workers.errors import Illegal, Malformed, Unpredictable
from workers.formats.loaded_test import LoadedTest
from workers.graph import Graph
from workers.graph.exposure import TensorKey, expose_intermediates
from workers.graph.matching import match_tensors
from workers.implementations.transformation import execute_substitute
from workers.interpreter import ExecutionPlan, execute_graph, execute_plan, validate_graph
from workers.result import Status
from workers.values import Value


class Equivalence(NamedTuple):
    status: Status  # pass, fail or suspect
    compared_set_count: int
    message: str | None = None
    first_difference: NodeVerdict | None = None
    counterexample: LoadedTest | None = None  # `before`, with the inputs that show the difference


def check_equivalence(
    before: LoadedTest, after: Graph, input_sets: Iterable[Mapping[str, Value]], level: str = "8K"
) -> Equivalence:
    """Input sets on which `before` is illegal or unpredictable are skipped. Raises if all of them are."""
    compared_count, suspect = 0, None
    first_error: Illegal | Unpredictable | None = None
    for inputs in input_sets:
        test = replace(before, read_input=inputs.__getitem__)
        try:
            plan = validate_graph(test.graph, test.read_input, level)
            execute_plan(plan)
        except (Illegal, Unpredictable) as error:
            first_error = first_error or error
            continue
        compared_count += 1
        if difference := _find_difference(test, plan, after, compared_count):
            if difference.status is Status.FAIL:
                return difference
            suspect = suspect or difference  # a later set may prove a failure
    if first_error and not compared_count:
        raise first_error
    return suspect or Equivalence(Status.PASS, compared_count)


def _find_difference(
    test: LoadedTest, plan: ExecutionPlan, after: Graph, set_number: int
) -> Equivalence | None:
    try:
        outputs = execute_substitute(test, after, plan.level.name)
    except (Illegal, Malformed, Unpredictable) as error:
        cause = {Illegal: "is illegal", Unpredictable: "has an unpredictable result"}.get(
            type(error), "does not fit"
        )
        return Equivalence(Status.FAIL, set_number, f"the second graph {cause}: {error}", None, test)
    verdict = compare_outputs(plan, outputs)
    if verdict.summary.ok:
        return None
    # Only the outputs decide, as a correct rewrite may change what an intermediate means.
    observations = _execute_matched_tensors(test, after, plan.level.name)
    observations |= {TensorKey(None, name): value for name, value in outputs.items()}
    first = next((each for each in compare_graph(plan, observations).nodes if not each.verdict.ok), None)
    status = Status.SUSPECT if verdict.summary.is_suspect else Status.FAIL
    assert verdict.first_failure
    return Equivalence(
        status, set_number, verdict.first_failure.verdict.message, first or verdict.first_failure, test
    )


def _execute_matched_tensors(test: LoadedTest, after: Graph, level: str) -> dict[TensorKey, Value]:
    """The values that `after` computes, by the matching tensors of the test's graph."""
    before = test.graph.main
    pairs = list(zip(before.inputs, after.main.inputs, strict=True))
    inputs = {other: test.read_input(name) for name, other in pairs}
    if has_dynamic_shapes(after):
        after = bind_shapes(
            after, {other: before.tensors[name].type for name, other in pairs}, inputs.__getitem__
        )
    matches = {
        name: other for name, other in match_tensors(before, after.main).items() if other not in inputs
    }
    values = execute_graph(
        expose_intermediates(after, set(matches.values()), include_bodies=False).graph, inputs, level
    )
    return {TensorKey(None, name): values[other] for name, other in matches.items()}
