"""Arm's model, through each adapter, passes a sample of the official suite."""

import pytest
from msgspec.structs import replace

from peer.arm_model import ArmModel
from pipeline.config import create_job, load_config
from pipeline.discovery import walk_tree
from workers.implementations import IllegalGraph
from workers.job import ImplementationSettings, Job
from workers.result import Outcome
from workers.runner.verify import verify_test

pytest.importorskip("tosa_tools")


def run_arm_in_process(graph, inputs):
    result = ArmModel(graph, inputs).run()
    if result.outcome is Outcome.ERROR:
        raise IllegalGraph
    return result.outputs


def list_failures(tree, job, step, positive_only=False):
    cases = [test.case for test in walk_tree(str(tree))][::step]
    rows = [verify_test(case, job) for case in cases if not (positive_only and "ERRORIF" in case.test_id)]
    assert len(rows) > 15
    return [(row.test_id, row.status, row.message) for row in rows if row.status != "pass"]


@pytest.mark.parametrize("name", ["tosa-1.0", "tosa-1.1"])
def test_as_a_command_and_then_as_stored_results(corpus, tmp_path, name):
    job = create_job(load_config("arm.yaml"))
    keeping_job = replace(job, implementation=replace(job.implementation, keep_outputs=str(tmp_path)))
    assert list_failures(corpus(name), keeping_job, 53) == []
    assert (
        list_failures(corpus(name), Job(implementation=ImplementationSettings(results=str(tmp_path))), 53)
        == []
    )


def test_as_a_module_of_its_own_runner(corpus):
    settings = ImplementationSettings(sut_module="tosa_tools.runner.tosa_refmodel_sut_run")
    assert list_failures(corpus("tosa-1.0"), Job(implementation=settings), 97) == []


def test_as_a_function(corpus):
    """In process, the model aborts on some illegal graphs."""
    settings = ImplementationSettings(callable=f"{__name__}:run_arm_in_process")
    assert list_failures(corpus("tosa-1.0"), Job(implementation=settings), 89, positive_only=True) == []
