"""What the stages of one test share, and what `explain` shows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from workers.comparison.graph_verdict import GraphVerdict
from workers.comparison.verdict import Verdict
from workers.data.digest import compute_digest
from workers.errors import Illegal, Unpredictable
from workers.formats.loaded_test import LoadedTest
from workers.interpreter import ExecutionPlan, Reference, execute_plan
from workers.interpreter.validation import GraphValidator
from workers.job import Case, Job
from workers.result import Outcome, Status
from workers.runner.metadata import TestMetadata

type RuleFailure = Illegal | Unpredictable


class Stage(Enum):
    READ = auto()
    REFERENCE = auto()
    IMPLEMENTATION = auto()
    COMPARISON = auto()


class Conclusion(NamedTuple):
    """How a test ended."""

    status: Status
    message: str | None = None
    rule: str | None = None
    oracle: str | None = None


@dataclass
class TestContext:
    """Collects the facts about a test. Its result row is built from them once, at the end."""

    case: Case
    job: Job
    test: LoadedTest
    validator: GraphValidator
    seconds: dict[Stage, float] = field(default_factory=dict)
    metadata: TestMetadata = field(default_factory=TestMetadata)
    plan: ExecutionPlan | None = None
    rule_failure: RuleFailure | None = None  # why the graph is not valid
    reference: Reference | None = None
    digest: str | None = None  # of the reference outputs, if they are exact
    graph_verdict: GraphVerdict | None = None
    implementation_outcome: Outcome | None = None
    implementation_digest: str | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.graph_verdict.summary if self.graph_verdict else None

    @property
    def outcome(self) -> Outcome | None:
        """None until the graph has been executed or has violated a rule."""
        if self.rule_failure:
            return Outcome.ERROR if isinstance(self.rule_failure, Illegal) else Outcome.UNPREDICTABLE
        return Outcome.VALID if self.reference or self.verdict else None

    @contextmanager
    def run_stage(self, stage: Stage) -> Iterator[None]:
        """Times a stage, without those nested in it. Illegal or Unpredictable becomes the outcome."""
        start_time = time.perf_counter() - sum(self.seconds.values())
        try:
            yield
        except (Illegal, Unpredictable) as failure:
            self.rule_failure = failure
        finally:
            elapsed = time.perf_counter() - sum(self.seconds.values()) - start_time
            self.seconds[stage] = self.seconds.get(stage, 0.0) + elapsed

    def read_inputs(self) -> None:
        """Reads them in advance, so that the time counts for this stage. An illegal graph needs none."""
        if self.rule_failure is None:
            with self.run_stage(Stage.READ):
                for name in self.test.graph.main.inputs:
                    if name in self.test.input_files:
                        self.test.read_input(name)

    def compute_reference(self) -> None:
        """Determines the outcome, and the digest if the result is exact."""
        if self.plan and not self.rule_failure and not self.reference:
            with self.run_stage(Stage.REFERENCE):
                self.reference = execute_plan(self.plan)
                if not self.reference.inexact_outputs:
                    self.digest = compute_digest(self.test.graph, self.reference.outputs)

    def conclude_from_verdict(self, oracle: str) -> Conclusion:
        assert self.verdict
        status = (
            Status.PASS if self.verdict.ok else Status.SUSPECT if self.verdict.is_suspect else Status.FAIL
        )
        return Conclusion(status, self.verdict.message, self.verdict.rule, oracle)
