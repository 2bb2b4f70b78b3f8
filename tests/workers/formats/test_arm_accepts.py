import math
import os
import subprocess
from dataclasses import replace

import pytest

from peer.arm_model import get_arm_file
from tests.workers.formats.samples import get_exact_contents
from workers.formats.description import RETURN_CODES
from workers.formats.reader import load_test
from workers.formats.tensors import read_output
from workers.formats.writer import write_test
from workers.result import Outcome
from workers.values import narrow_to_dtype

pytest.importorskip("tosa_tools")


def run_model(test, directory, graph_format):
    write_test(test, directory, graph_format)
    command = [get_arm_file("bin/tosa_reference_model"), "--test_desc", directory / "desc.json"]
    command += ["--operator_fbs", get_arm_file("bin/tosa.fbs")]
    process = subprocess.run(
        command, capture_output=True, env=os.environ | {"PATH": "", "OMP_NUM_THREADS": "1"}
    )
    return RETURN_CODES.get(process.returncode, process.stderr)


@pytest.mark.parametrize("graph_format", ["text", "binary"])
def test_model_gives_the_expected_results_from_what_we_write(corpus, tmp_path, graph_format):
    for path in corpus("edge").rglob("desc.json"):
        test, directory = load_test(path.parent, path.parent), tmp_path / path.parent.name
        assert run_model(replace(test, graph_file=None), directory, graph_format) == test.expected, test.name
        for name, expected_result in test.expected_results.items():
            type = test.graph.main.tensors[name].type
            output = read_output(directory / test.output_files[name], type, test.graph.version)
            assert type.dtype.is_float or get_exact_contents(output) == get_exact_contents(
                narrow_to_dtype(expected_result(), type.dtype)
            ), test.name


@pytest.mark.parametrize("tree", ["tosa-1.0", "tosa-1.1"])
def test_model_ends_as_expected_on_a_sample(corpus, tmp_path, tree):
    outcomes = set()
    for path in sorted(corpus(tree).rglob("desc.json"))[::23]:
        test = load_test(path.parent, path.parent)
        if max(math.prod(tensor.type.shape) for tensor in test.graph.main.tensors.values()) < 10_000:
            assert run_model(test, tmp_path / test.name, "binary") == test.expected, test.name
            outcomes.add(test.expected)
    assert outcomes == {Outcome.VALID, Outcome.ERROR}
