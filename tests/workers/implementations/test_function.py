"""A Python function as the implementation."""

import pytest

from tests.support import build_single_node_graph, values, verify_tree, write_single_node_test
from tests.workers.implementations import sample_kernels
from workers.dtypes import F32
from workers.job import ImplementationSettings
from workers.result import Outcome

ZERO = values("f32", [0])
WINDOW = {"kernel": (3, 3), "stride": (1, 1), "pad": (1, 1, 1, 1), "acc_type": F32}
# Each is named after the bug that it should catch.
GRAPHS = {
    "fp16_accumulator": build_single_node_graph(
        "MATMUL", "f32[1,8,64]", "f32[1,64,8]", ZERO, ZERO, out="f32[1,8,8]"
    ),
    "zero_point_ignored": build_single_node_graph(
        "MATMUL", "i8[1,2,3]", "i8[1,3,2]", values("i8", [7]), values("i8", [-3]), out="i32[1,2,2]"
    ),
    "cast_truncates": build_single_node_graph("CAST", "f32[20]", out="i32[20]", input_unsigned=False),
    "padding_counted": build_single_node_graph(
        "AVG_POOL2D", "f32[1,4,4,2]", ZERO, ZERO, out="f32[1,4,4,2]", **WINDOW
    ),
    "error_not_raised": build_single_node_graph("ADD", "i32[2,3]", "i32[3]", out="i32[2,3]"),
}


@pytest.fixture(scope="module")
def verify_function(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    for name, graph in GRAPHS.items():
        write_single_node_test(
            graph, tree / name, Outcome.ERROR if name == "error_not_raised" else Outcome.VALID
        )

    def verify(function):
        settings = ImplementationSettings(callable=f"{sample_kernels.__name__}:{function}")
        return {row.test_id: row for row in verify_tree(tree, implementation=settings)}

    return verify


def test_correct_implementation_passes_and_float_rows_have_an_error_share(verify_function):
    rows = verify_function("run")
    assert {row.status for row in rows.values()} == {"pass"}
    assert 0 < rows["fp16_accumulator"].error_share < 1
    assert rows["zero_point_ignored"].digest == rows["zero_point_ignored"].implementation_digest is not None


@pytest.mark.parametrize("bug", sample_kernels.BUGS)
def test_a_bug_fails_its_own_test_alone(verify_function, bug):
    statuses = {name: row.status for name, row in verify_function(f"faulty.{bug}").items()}
    assert statuses == dict.fromkeys(GRAPHS, "pass") | {bug: "fail"}


@pytest.mark.parametrize(
    ("function", "status", "cause"),
    [
        ("zero_inputs", "fail", "differ"),
        ("return_float64", "fail", "is float64"),
        ("return_nothing", "fail", "is missing"),
        ("raise_error", "crashed", "no such kernel"),
        ("raise_unsupported", "unsupported", "no FP32"),
        ("does_not_exist", "crashed", "cannot import"),
    ],
)
def test_row_names_cause_of_function_failure(verify_function, function, status, cause):
    row = verify_function(function)["cast_truncates"]
    assert row.status == status
    assert cause in row.message


def test_any_other_exception_does_not_pass_a_negative_test(verify_function):
    assert verify_function("raise_error")["error_not_raised"].status == "crashed"
