import numpy as np
import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, values
from workers.values import view_bits

SHAPE = values("s", [4, 32])


def test_values_and_scales_are_reshaped_together():
    case = build_single_node_graph(
        "RESHAPE_BLOCK_SCALED",
        "f6e2m3[2,64]",
        "f8ue8m0[2,2]",
        SHAPE,
        out=["f6e2m3[4,32]", "f8ue8m0[4,1]"],
        block_size=32,
        version=(1, 1),
    )
    for position, output in enumerate(evaluate_graph(case)):
        np.testing.assert_array_equal(view_bits(output), view_bits(case.get_value(position)).reshape(4, -1))


def test_values_and_scales_are_gathered_together():
    case = build_single_node_graph(
        "ROW_GATHER_BLOCK_SCALED",
        "mxint8[1,5,64]",
        "f8ue8m0[1,5,2]",
        values("i32", [[3, 0]]),
        values("i32", [2]),
        out=["mxint8[1,4,64]", "f8ue8m0[1,4,2]"],
        block_size=32,
        version=(1, 1),
    )
    for position, output in enumerate(evaluate_graph(case)):
        np.testing.assert_array_equal(view_bits(output), view_bits(case.get_value(position))[:, [3, 4, 0, 1]])


@pytest.mark.parametrize(
    ("operands", "out", "block_size", "rules"),
    [
        (["i8[2,64]"], ["i8[4,32]"], 1, set()),
        (["i8[2,64]"], ["i8[4,32]"], 0, {"unknown_block_size_enum"}),
        (["i8[2,64]"], ["i8[4,32]"], 32, {"block_size_mismatch"}),
        (["f8e5m2[2,64]", "f8ue8m0[2,2]"], ["f8e5m2[4,32]", "f8ue8m0[4,1]"], 1, {"block_size_mismatch"}),
        (["f8e5m2[2,64]", "f8ue8m0[2,1]"], ["f8e5m2[4,32]", "f8ue8m0[4,1]"], 32, {"scale_shape_mismatch"}),
        (["f8e5m2[2,64]", "f8ue8m0[2,2]"], ["f8e5m2[4,32]", "f8ue8m0[2,2]"], 32, {"scale_shape_mismatch"}),
        (
            ["f8e5m2[8,16]", "f8ue8m0[8,1]"],
            ["f8e5m2[4,32]", "f8ue8m0[4,1]"],
            32,
            {"wrong_block_size_dimension"},
        ),
    ],
)
def test_reports_violated_rule(operands, out, block_size, rules):
    case = build_single_node_graph(
        "RESHAPE_BLOCK_SCALED", *operands, SHAPE, out=out, block_size=block_size, version=(1, 1)
    )
    assert get_violated_rules(case) == rules
