"""A class for Arm's runner is called as that runner calls it."""

import json

import pytest

from tests.support import verify_single_test
from workers.job import ImplementationSettings, Target

arm_runner = pytest.importorskip("tosa_tools.runner.tosa_test_runner")


class TosaSUTRunner(arm_runner.TosaTestRunner):
    def skipTest(self):
        return (True, "no such board") if "skip" in self.runnerArgs else super().skipTest()

    def runTestGraph(self):
        return self.TosaGraphResult.TOSA_ERROR, repr(
            (self.runnerArgs, self.args.profile, self.args.extension)
        )


def verify_module(test_directory, *sut_args, **job):
    settings = ImplementationSettings(sut_module=__name__, sut_args=sut_args)
    return verify_single_test(test_directory, implementation=settings, **job)


@pytest.mark.parametrize(("extensions", "arm_names"), [(("EXT-INT16",), ["tosa-ext-int16"]), ((), [])])
def test_module_gets_its_own_arguments_and_the_target(positive, extensions, arm_names):
    target = Target(profiles=("PRO-INT",), extensions=extensions)
    row = verify_module(positive, f"{__name__}:--board=3", "other:b", "--url=a:b", target=target)
    assert row.message.endswith(repr((["--board=3", "--url=a:b"], ["tosa-pro-int"], arm_names)))


def test_skipped_test_is_not_run(positive):
    row = verify_module(positive, f"{__name__}:skip")
    assert row.status == "not_run" and row.message.endswith("no such board")


def test_description_with_expected_return_code_is_accepted(positive):
    description = json.loads((positive / "desc.json").read_text())
    del description["expected_failure"]
    (positive / "desc.json").write_text(json.dumps(description | {"expected_return_code": 0}))
    assert verify_module(positive).rule == "refused_valid_graph"


def test_module_that_rejects_everything_passes_nothing(negative):
    assert verify_module(negative).rule == "unconfirmed_rejection"
