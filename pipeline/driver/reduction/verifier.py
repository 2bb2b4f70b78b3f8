"""Runs the reducer's candidates as ordinary tests."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from pipeline.driver.executors.base import Executor
from pipeline.driver.tasks import verify_cases
from pipeline.reports.groups.signatures import encode_signatures
from workers.formats.loaded_test import LoadedTest, create_test
from workers.formats.writer import write_test
from workers.job import Case, Filters, Job, TreeCase
from workers.reduction.candidate import Candidate
from workers.result import Result, Status


class CandidateVerifier:
    """Writes candidates below `scratch_directory`, where the implementation's outputs are kept too."""

    def __init__(self, executor: Executor, job: Job, scratch_directory: Path) -> None:
        assert job.implementation
        self._executor, self._tree = executor, scratch_directory / "tests"
        self._outputs = scratch_directory / "outputs"
        implementation = replace(job.implementation, keep_outputs=str(self._outputs))
        self._job = replace(job, implementation=implementation, filters=Filters())
        self._test_ids = (f"candidate-{number}" for number in itertools.count(1))

    @property
    def capacity(self) -> int:
        return self._executor.capacity

    def verify_case(self, case: Case) -> Result:
        return verify_cases(self._executor, self._job, [case])[0]

    def verify_candidates(self, candidates: Sequence[Candidate]) -> list[Result]:
        cases = []
        for candidate, test_id in zip(candidates, self._test_ids, strict=False):
            write_test(create_candidate_test(candidate, test_id), self._tree / test_id)
            cases.append(TreeCase(test_id, str(self._tree / test_id), str(self._tree)))
        rows = verify_cases(self._executor, self._job, cases)
        shutil.rmtree(self._tree)
        return rows

    def get_output_directory(self, row: Result) -> Path:
        return self._outputs / row.test_id

    def discard_other_outputs(self, row: Result) -> None:
        for directory in self._outputs.glob("candidate-*"):
            if directory != self.get_output_directory(row):
                shutil.rmtree(directory)

    @staticmethod
    def is_same_failure(original: Result, other: Result) -> bool:
        """A suspect value may become a proven failure, but not the reverse."""
        if has_wrong_value(original):  # its rule changes as nodes are removed
            return has_wrong_value(other) and other.status in (original.status, Status.FAIL)
        if (original.status, original.rule) != (other.status, other.rule):
            return False
        messages = [pa.array([original.message or "", other.message or ""])]
        return original.status is Status.TIMEOUT or len(set(encode_signatures(messages, ()))) == 1


def has_wrong_value(row: Result) -> bool:
    return row.implementation_digest is not None and row.status in (Status.FAIL, Status.SUSPECT)


def create_candidate_test(candidate: Candidate, name: str) -> LoadedTest:
    return create_test(name, candidate.graph, candidate.inputs)
