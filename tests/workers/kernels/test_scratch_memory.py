"""Beside its operands and its result, a dot product takes under 64 MB, whatever the shape."""

import tracemalloc

import numpy as np
import pytest

from tests.support import prepare_execution
from workers.data.seeded import SeededRandom
from workers.dtypes import BY_SHORT_NAME
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.values import narrow_to_dtype

LIMIT = 64 * 10**6
PLAIN = {"pad": (0,) * 4, "out_pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "broadcast_bias": False}

SHAPES = {
    "wide": ("CONV2D", (1, 2, 65536, 1), {"kernel": (2, 200), "filters": 2}),
    "tall": ("CONV2D", (1, 65537, 1, 9), {"kernel": (17, 1), "filters": 3}),
    "large input": ("CONV2D", (1, 3000, 3000, 1), {"kernel": (1, 1), "filters": 1}),
    "large kernel": ("CONV2D", (1, 3001, 3000, 1), {"kernel": (3000, 3000), "filters": 1}),
    "many weights": ("CONV2D", (1, 3, 4, 1000), {"kernel": (3, 3), "filters": 1000}),
    "many channels": ("CONV2D", (1, 1, 1, 9 * 10**6), {"kernel": (1, 1), "filters": 1}),
    "many filters": ("CONV2D", (1, 1, 1, 1), {"kernel": (1, 1), "filters": 9 * 10**6}),
    "full buffers": ("CONV2D", (1, 26, 26, 256), {"kernel": (3, 3), "filters": 512}),
    "few filters": ("CONV2D", (1, 120, 120, 64), {"kernel": (15, 15), "filters": 3}),
    "large pads": ("CONV2D", (1, 1, 1, 8), {"kernel": (1, 1), "pad": (8192,) * 4, "stride": (64, 64)}),
    "large strides": ("CONV2D", (1, 2, 2, 8), {"kernel": (2, 2), "pad": (8192,) * 4, "stride": (8192, 8192)}),
    "large dilations": (
        "CONV2D",
        (1, 40, 40, 8),
        {"kernel": (2, 2), "pad": (2100,) * 4, "dilation": (4096, 4096)},
    ),
    "coprime strides": (
        "CONV2D",
        (1, 3003, 3003, 1),
        {"kernel": (3, 3), "stride": (1000, 1000), "dilation": (1001, 1001)},
    ),
    "depthwise": ("DEPTHWISE_CONV2D", (1, 9, 40, 5000), {"kernel": (7, 7), "filters": 1}),
    "multiplier": ("DEPTHWISE_CONV2D", (1, 9, 9, 300), {"kernel": (5, 5), "filters": 600}),
    "3-D": (
        "CONV3D",
        (1, 40, 40, 40, 2),
        {"kernel": (5, 5, 5), "filters": 2, "pad": (2,) * 6, "stride": (1,) * 3, "dilation": (1,) * 3},
    ),
    "large steps": (
        "TRANSPOSE_CONV2D",
        (1, 2, 2, 2),
        {"kernel": (3, 3), "filters": 1, "stride": (3000, 3000)},
    ),
    "one step": ("TRANSPOSE_CONV2D", (1, 1, 1, 2), {"kernel": (3, 3), "stride": (8192, 8192)}),
    "long phases": ("TRANSPOSE_CONV2D", (1, 3, 3, 2), {"kernel": (8192, 2), "stride": (2, 2)}),
    "long rows": ("MATMUL", (1, 1, 9 * 10**6), {"columns": 1}),
    "outer product": ("MATMUL", (1, 3000, 1), {"columns": 3000}),
    "many matrices": ("MATMUL", (10**6, 3, 3), {"columns": 1, "batch": (10**6,)}),
}


def build_filled_case(op, shape, attrs, short_name):
    """With a short pattern of values, which is quicker to make than random ones."""
    version, dtype = Version(1, 0), BY_SHORT_NAME[short_name]
    types = next(types for types in get_type_bindings(op, version) if types["in"] is dtype)
    case = generate_valid_case(
        CaseRequest(op, types, SeededRandom(op), version, shape, PLAIN | {"filters": 4} | attrs), op
    )
    for operand in case.inputs:
        pattern = narrow_to_dtype(
            np.array([0] if operand.constant else [1, -1, 0, 2, -2] * 200), operand.type.dtype
        )
        operand.value = np.resize(pattern, operand.type.shape)
    return case


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        result = function()
        return tracemalloc.get_traced_memory()[1] - getattr(result, "nbytes", 0)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", SHAPES)
def test_integer_results(name):
    execution = prepare_execution(build_filled_case(*SHAPES[name], "i8"))
    assert measure_peak_bytes(lambda: execution.compute_results()[0]) < LIMIT


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("local_bound", [False, True])
def test_float_tiles_with_their_bounds(name, local_bound):
    op, shape, attrs = SHAPES[name]
    execution = prepare_execution(build_filled_case(op, shape, attrs | {"local_bound": local_bound}, "f16"))
    assert (
        measure_peak_bytes(lambda: (execution.get_precision(), sum(1 for _ in execution.iter_tiles())))
        < LIMIT
    )
