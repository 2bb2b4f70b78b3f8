"""Runs the implementation on graphs that are derived from a test."""

from collections.abc import Mapping
from dataclasses import dataclass

from workers.comparison.observation import Observations
from workers.formats.loaded_test import LoadedTest, replace_graph
from workers.graph.exposure import ExposedGraph
from workers.implementations.dispatch import run_derived_test
from workers.implementations.execution import ExecutionFailure
from workers.result import Status
from workers.runner.context import Stage, TestContext
from workers.values import Value

MAX_CALL_COUNT = 48  # for one test


@dataclass
class DerivedRunner:
    """A derived graph that gives no outputs is no failure of the test: fewer nodes are checked."""

    context: TestContext
    slot: str | None
    call_count: int = 0
    is_stopped: bool = False  # further calls would be of no use

    def run_test(self, test: LoadedTest) -> Mapping[str, Value] | None:
        if self.is_stopped:
            return None
        self.call_count += 1
        self.is_stopped = self.call_count >= MAX_CALL_COUNT
        try:
            with self.context.run_stage(Stage.IMPLEMENTATION):
                result = run_derived_test(self.context.case.test_id, test, self.context.job, self.slot)
                return result.outputs if result else None
        except ExecutionFailure as failure:
            self.is_stopped |= failure.status is Status.TIMEOUT
        return None

    def run_exposed(self, exposed: ExposedGraph) -> Observations | None:
        outputs = self.run_test(replace_graph(self.context.test, exposed.graph))
        return {key: outputs[name] for name, key in exposed.output_keys.items()} if outputs else None
