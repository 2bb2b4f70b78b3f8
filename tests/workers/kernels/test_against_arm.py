"""Shapes large enough to fill real tiles in every layout, against Arm's model."""

import numpy as np
import pytest

from peer.arm_model import ArmModel
from tests.support import evaluate_graph
from workers.data.seeded import SeededRandom
from workers.dtypes import F32
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version

pytest.importorskip("tosa_tools")

VERSION = Version(1, 0)
SHAPES = [
    ("CONV2D", (1, 2, 40000, 1), {"kernel": (1, 1)}),
    ("CONV2D", (1, 40000, 2, 3), {"kernel": (5, 2)}),
    ("CONV2D", (2, 150, 150, 2), {"kernel": (5, 4), "stride": (1, 1), "dilation": (1, 1)}),
    ("CONV2D", (2, 150, 150, 2), {"kernel": (3, 3), "stride": (2, 3), "dilation": (3, 2)}),
    ("CONV2D", (1, 24, 24, 130), {"kernel": (3, 3), "filters": 40}),
    ("CONV2D", (2, 60, 70, 40), {"kernel": (3, 3), "filters": 2, "stride": (1, 1)}),
    ("CONV2D", (1, 5, 5, 9), {"kernel": (2, 2), "filters": 1100}),
    ("CONV2D", (1, 7, 5, 3), {"kernel": (2, 2), "pad": (4000, 4096, 1, 0), "dilation": (4096, 1)}),
    ("CONV3D", (2, 20, 21, 22, 3), {"kernel": (3, 2, 3), "stride": (1, 1, 1), "dilation": (1, 2, 1)}),
    ("CONV3D", (1, 9, 9, 9, 40), {"kernel": (3, 3, 3)}),
    ("DEPTHWISE_CONV2D", (2, 50, 50, 40), {"kernel": (3, 3), "filters": 1, "stride": (1, 1)}),
    ("DEPTHWISE_CONV2D", (2, 50, 50, 40), {"kernel": (3, 3), "filters": 1, "stride": (2, 2)}),
    ("DEPTHWISE_CONV2D", (1, 40, 40, 9), {"kernel": (7, 7), "filters": 1, "stride": (1, 1)}),
    ("DEPTHWISE_CONV2D", (2, 30, 30, 20), {"kernel": (2, 3), "filters": 9}),
    ("DEPTHWISE_CONV2D", (2, 30, 30, 20), {"kernel": (3, 2), "filters": 2}),
    ("TRANSPOSE_CONV2D", (1, 20, 20, 40), {"kernel": (3, 3), "filters": 40, "stride": (2, 2)}),
    ("TRANSPOSE_CONV2D", (2, 30, 40, 3), {"kernel": (5, 3), "stride": (3, 8)}),
    ("TRANSPOSE_CONV2D", (1, 2, 3, 3), {"kernel": (3, 2), "stride": (8192, 2)}),
    ("MATMUL", (2, 600, 20), {"columns": 600}),
    ("MATMUL", (3, 20, 3000), {"columns": 30}),
    ("MATMUL", (9000, 3, 4), {"columns": 5}),
]


@pytest.mark.parametrize(("op", "shape", "attrs"), SHAPES)
def test_results_equal_those_of_arms_model(op, shape, attrs):
    for types in get_type_bindings(op, VERSION):
        if types["in"] is F32 or not types["in"].is_float:
            seed = f"{op}{shape}{attrs}{types}"
            case = generate_valid_case(
                CaseRequest(op, types, SeededRandom(seed), VERSION, shape, attrs), seed
            )
            if types["in"] is F32:  # whole numbers, whose sums the model gets exactly too
                for position in range(len(case.inputs)):
                    case[position].value = np.rint(4 * case.get_value(position))
            (expected,) = ArmModel(case.build_graph(), case.get_input_values()).run().outputs.values()
            np.testing.assert_array_equal(evaluate_graph(case), expected, seed)
