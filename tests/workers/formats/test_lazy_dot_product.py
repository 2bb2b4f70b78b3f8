"""The numpy generator must give the bits of Arm's library, which implementations use for their inputs."""

import itertools

import numpy as np
import pytest

from workers.dtypes import BLOCK_SCALED, DTYPES, F8UE8M0, get_scale_shape
from workers.formats import lazy
from workers.formats.lazy_dot_product import PLAIN_DTYPES, compute_dot_product_array
from workers.formats.recipes import validate_recipe
from workers.graph import TensorType
from workers.values import view_bits

pytest.importorskip("tosa_tools")

OPERAND_DTYPES = [dtype.name for dtype in (*PLAIN_DTYPES, *BLOCK_SCALED.values())]
OUTPUT_DTYPES = [dtype.name for dtype in PLAIN_DTYPES]


def iter_entries(op, position, dtype_name, shape, **info):
    entry = {"generator": "DOT_PRODUCT", "op": op, "input_type": "VARIABLE", "input_pos": position}
    entry |= {"data_type": dtype_name, "shape": shape, "dot_product_info": info}
    if not (element := DTYPES[dtype_name].element):
        yield entry
        return
    for offset, dtype, other in ((0, element, F8UE8M0), (1, F8UE8M0, element)):
        part = entry | {"data_type": dtype.name, "shape": get_scale_shape(shape) if offset else shape}
        if op.endswith("BLOCK_SCALED"):
            part |= {"input_pos": 2 * position + offset, "block_size": 32}
            yield part | {"dot_product_info": info | {"other_data_type": other.name}}
        else:
            yield part | {"block_scaled_type": dtype_name}


def count_equal_arrays(*arguments, **info):
    """Of those that the numpy generator computes. Any other result fails."""
    count = 0
    for entry in iter_entries(*arguments, **info):
        type = TensorType(DTYPES[entry["data_type"]], entry["shape"])
        recipe, text = validate_recipe(entry, type, "")
        if (array := compute_dot_product_array(recipe)) is not None:
            assert np.array_equal(view_bits(array), view_bits(lazy._call_library(text, type, ""))), entry
            count += 1
    return count


def test_installed_release_is_the_verified_one():
    assert lazy._is_verified_release()


@pytest.mark.parametrize("dtype", OPERAND_DTYPES)
def test_every_combination_of_types(dtype):
    others = [{}, *({"other_data_type": other.name} for other in PLAIN_DTYPES)]
    count = 0
    for output, other, position, test_set in itertools.product(OUTPUT_DTYPES, others, (0, 1), (1, 4, 5)):
        operand = (
            ("MATMUL_T", position, dtype, (2, 16, 96))
            if other
            else ("CONV2D", position, dtype, (32, 1, 1, 96))
        )
        count += count_equal_arrays(*operand, s=test_set, ks=96, out_type=output, kernel=(1, 1), **other)
    assert count >= 36


@pytest.mark.parametrize("test_set", range(6))
@pytest.mark.parametrize(
    ("op", "position", "dtype", "shape", "info"),
    [
        ("CONV2D", 0, "FP32", (2, 131, 67, 5), {"ks": 30, "kernel": (3, 2)}),
        ("CONV2D", 1, "FP8E4M3", (9, 5, 3, 301), {"ks": 4515, "kernel": (5, 3)}),
        ("CONV3D", 0, "BS32_FP8UE8M0_FP6E2M3", (1, 9, 11, 13, 64), {"ks": 768, "kernel": (2, 3, 2)}),
        ("CONV3D", 1, "FP16", (3, 2, 3, 2, 1501), {"ks": 18012, "kernel": (2, 3, 2)}),
        ("TRANSPOSE_CONV2D", 0, "BF16", (1, 2, 40001, 2), {"ks": 6, "kernel": (1, 3)}),
        ("TRANSPOSE_CONV2D", 1, "BS32_FP8UE8M0_MXINT8", (70, 3, 2, 96), {"ks": 576, "kernel": (3, 2)}),
        ("DEPTHWISE_CONV2D", 0, "FP8E5M2", (2, 50, 41, 23), {"ks": 15, "kernel": (3, 5)}),
        ("DEPTHWISE_CONV2D", 1, "FP32", (5, 3, 700, 4), {"ks": 15, "kernel": (5, 3)}),
        ("AVG_POOL2D", 0, "FP32", (1, 150, 90, 3), {"ks": 12, "kernel": (4, 3)}),
        ("AVG_POOL2D_ADAPTIVE", 0, "FP16", (2, 37, 46, 19), {"ks": 4, "kernel": (2, 2)}),
        ("REDUCE_SUM", 0, "FP32", (3, 40000), {"ks": 3, "axis": 0}),
        ("REDUCE_SUM", 0, "FP32", (70001,), {"ks": 70001, "axis": 0}),
        ("MATMUL", 0, "FP16", (3, 401, 50), {"ks": 50, "other_data_type": "FP16"}),
        ("MATMUL", 1, "FP32", (2, 301, 150), {"ks": 301, "other_data_type": "FP32"}),
        ("CONV2D_BLOCK_SCALED", 0, "BS32_FP8UE8M0_FP4E2M1", (2, 17, 20, 64), {"ks": 384, "kernel": (2, 3)}),
        ("CONV2D_BLOCK_SCALED", 1, "BS32_FP8UE8M0_FP8E5M2", (99, 2, 3, 64), {"ks": 384, "kernel": (2, 3)}),
        ("MATMUL_T_BLOCK_SCALED", 1, "BS32_FP8UE8M0_FP6E3M2", (3, 222, 64), {"ks": 64}),
    ],
)
def test_operands_of_several_tiles(op, position, dtype, shape, info, test_set):
    assert count_equal_arrays(op, position, dtype, shape, s=test_set, out_type="FP32", **info)


@pytest.mark.parametrize(
    "info", [{"s": 6}, {"ks": 0}, {"ks": 97}, {"out_type": "INT32"}, {"kernel": (1, 1, 1)}]
)
def test_irregular_recipe_is_left_to_the_library(info):
    regular = {"s": 1, "ks": 96, "out_type": "FP32", "kernel": (1, 1)}
    assert not count_equal_arrays("CONV2D", 0, "FP32", (32, 1, 1, 96), **regular | info)
