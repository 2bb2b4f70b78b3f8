"""Detects an implementation that is broken as a whole, before its errors are taken for verdicts."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.driver.executors.base import WorkerLostError
from pipeline.driver.executors.runtime import TaskContext
from pipeline.driver.shipping.bundle import Files, Mirror, open_mirror
from pipeline.errors import RunStopped, UsageError
from pipeline.text import escape_control_characters, truncate_text
from workers.job import Case, Job, ProbeCase
from workers.result import LAUNCH_FAILURE, UNCONFIRMED_REJECTION, Outcome, Result, Status
from workers.sandbox.batch import run_batch
from workers.sandbox.protocol import Batch, has_reached_implementation

MAX_ATTEMPTS = 5
MAX_TESTS_WITHOUT_OUTPUTS = 10  # consecutive positive tests
CANDIDATES_PER_TASK = 500


class Probe(NamedTuple):
    """What a host or slot must produce outputs for: `case`, or else the built-in test."""

    case: Case | None = None
    failures: tuple[Result, ...] = ()  # of the other candidates, for the error message


@dataclass
class ProbeState:
    """Of one slot, or of a worker without slots."""

    is_verified: bool = False
    was_verified: bool = False
    tests_without_outputs: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def observe_rows(self, rows: Sequence[Result]) -> None:
        """An implementation may also break during a run, so a streak without outputs triggers a new probe."""
        for row in rows:
            if row.implementation_digest:
                self.tests_without_outputs = 0
            elif row.rule == UNCONFIRMED_REJECTION:  # its control graph produced none
                self.tests_without_outputs += 1
            elif row.expected != Outcome.ERROR and row.rule != LAUNCH_FAILURE:
                self.tests_without_outputs += has_reached_implementation(row)
        if self.tests_without_outputs >= MAX_TESTS_WITHOUT_OUTPUTS:
            self.tests_without_outputs, self.is_verified = 0, False


def get_probe_state(context: TaskContext) -> ProbeState:
    state: ProbeState = context.runtime.state.setdefault((ProbeState, context.slot), ProbeState())
    return state


def find_probe(candidates: Sequence[Case], try_cases: Callable[[list[Case]], list[Result]]) -> Probe:
    """On the driver: the first candidate with outputs. `try_cases` runs `run_probe_cases` as a task."""
    cases = list(candidates)
    failures: list[Result] = []
    loss_count = 0
    while cases and len(failures) + loss_count < MAX_ATTEMPTS:
        try:
            rows = try_cases(cases[:CANDIDATES_PER_TASK])
        except WorkerLostError:
            loss_count += 1
            del cases[0]  # it may be what kills workers
            continue
        if rows[-1].implementation_digest:
            return Probe(cases[len(rows) - 1])
        if has_reached_implementation(rows[-1]) and rows[-1].status != Status.PASS:
            failures.append(rows[-1])
        if rows[-1].status == Status.TIMEOUT:
            break
        del cases[: len(rows)]
    return Probe(failures=tuple(failures[:2]))


def run_probe_cases(job: Job, cases: list[Case], bundle: Files | None, context: TaskContext) -> list[Result]:
    """On a worker: rows up to the first case that reaches the implementation."""
    with open_mirror(context, bundle) as mirror:
        return _run_cases(job, cases, mirror, context)


def _run_cases(job: Job, cases: list[Case], mirror: Mirror, context: TaskContext) -> list[Result]:
    assert job.implementation
    job = replace(job, implementation=replace(job.implementation, keep_outputs=None))
    batch = Batch(job, list(map(mirror.map_case, cases)), context.slot, probing=True)
    rows = run_batch(context.runtime.launch, batch, lambda _: context.check_cancelled())
    if rows[-1].implementation_digest:
        state = get_probe_state(context)
        state.is_verified = state.was_verified = True
    return mirror.restore_paths(rows)


def verify_implementation(job: Job, probe: Probe, mirror: Mirror, context: TaskContext) -> None:
    """On a worker: raises unless the implementation produces outputs in this slot."""
    state, rows = get_probe_state(context), list(probe.failures)
    with state.lock:
        for case in filter(None, (probe.case, ProbeCase())):
            if not state.is_verified:
                rows += _run_cases(job, [case], mirror, context)
        if not state.is_verified:
            details = "".join(f"\n  {describe_row(row)}" for row in rows)
            raise (RunStopped if state.was_verified else UsageError)(
                f"the implementation yields no output {context.location}, even for a small positive test, "
                f"so its errors would prove nothing:{details}"
            )


def describe_row(row: Result) -> str:
    return escape_control_characters(f"{row.test_id}: {row.status}: {truncate_text(row.message or '', 1000)}")
