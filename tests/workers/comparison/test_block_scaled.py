import math

import numpy as np
import pytest

from tests.support import build_single_node_graph, parse_type, values
from workers.builder.single_node import Input
from workers.values import Scaled

NAN = math.nan
SCALED = "bs32-f8ue8m0-f8e5m2"


def build_blocks(*pairs):
    """Each (value, scale) is one block."""
    numbers, scales = zip(*pairs, strict=True)
    return Scaled(values("f8e5m2", np.repeat(numbers, 32)).value, values("f8ue8m0", scales).value)


@pytest.fixture(params=["composite", "two tensors"])
def get_cast_verdict(request, get_verdict):
    def compare_cast(numbers, result):
        x, size = values("f32", np.repeat(numbers, 32)), 32 * len(numbers)
        if request.param == "composite":
            return get_verdict(
                build_single_node_graph(
                    "CAST", x, out=f"{SCALED}[{size}]", version=(1, 1), input_unsigned=False
                ),
                result,
            )
        out = [f"f8e5m2[{size}]", f"f8ue8m0[{len(numbers)}]"]
        case = build_single_node_graph("CAST_TO_BLOCK_SCALED", x, out=out, version=(1, 1), block_size=32)
        return get_verdict(case, result.values, result.scales)

    return compare_cast


@pytest.mark.parametrize(
    ("value", "scale", "ok"),
    [
        (32768, 1, True),
        (40960, 1, True),  # one ulp off
        (49152, 1, False),
        (16384, 2, True),  # the next scale, with values to suit it
        (32768, 2, False),
        (8192, 4, False),
        (32768, NAN, False),
    ],
)
def test_values_are_compared_at_the_scale_that_was_chosen(get_cast_verdict, value, scale, ok):
    assert get_cast_verdict([32768], build_blocks((value, scale))).ok == ok


def test_a_block_with_a_nan_is_unconstrained(get_cast_verdict):
    verdict = get_cast_verdict([NAN, 32768], build_blocks((1, 4), (32768, 1)))
    assert (verdict.ok, verdict.unconstrained) == (True, 32)


def test_a_block_of_zeros_may_have_any_scale_but_nan(get_cast_verdict):
    assert get_cast_verdict([0], build_blocks((0, 1))).ok
    assert not get_cast_verdict([0], build_blocks((0, NAN))).ok
    assert not get_cast_verdict([0], build_blocks((1, 2.0**-127))).ok


def test_a_declared_rule_keeps_the_values_of_a_nan_block_nan(get_verdict):
    x = values("f32", np.full(32, NAN))
    case = build_single_node_graph("CAST", x, out=f"{SCALED}[32]", version=(1, 1), input_unsigned=False)
    assert get_verdict(case, build_blocks((NAN, 1)), mode="ULP", ulp_info={"ulp": 1}).ok
    assert not get_verdict(case, build_blocks((1, NAN)), mode="ULP", ulp_info={"ulp": 1}).ok


@pytest.mark.parametrize(
    ("op", "parameters", "attributes"),
    [
        ("CONCAT", [], {"axis": 0}),
        ("RESHAPE", [[1, 1, 32]], {}),
        ("REVERSE", [], {"axis": 0}),
        ("SLICE", [[0, 0, 0], [1, 1, 32]], {}),
        ("TILE", [[1, 1, 1]], {}),
        ("TRANSPOSE", [], {"perms": (1, 0, 2)}),
    ],
)
def test_a_layout_operator_may_quantize_its_blocks_again(get_verdict, op, parameters, attributes):
    def build_tensor(value, scale):
        blocks = build_blocks((value, scale))
        return Scaled(blocks.values[None, None], blocks.scales[None, None])

    type = f"{SCALED}[1,1,32]"
    operands = Input(parse_type(type), build_tensor(2, 2)), *(values("s", each) for each in parameters)
    case = build_single_node_graph(op, *operands, out=type, version=(1, 1), **attributes)
    assert get_verdict(case, build_tensor(4, 1)).ok
    assert get_verdict(case, build_tensor(4, 1), mode="ULP", ulp_info={"ulp": 1}).ok
    assert not get_verdict(case, build_tensor(4, 1), mode="EXACT").ok
    assert not get_verdict(case, build_tensor(6, 1), mode="ULP", ulp_info={"ulp": 100}).ok
    assert not get_verdict(case, build_tensor(6, 1)).ok


def test_the_largest_scale_may_not_become_nan(get_verdict):
    x = values("f32", np.full(32, 2.0**127))
    case = build_single_node_graph(
        "CAST_TO_BLOCK_SCALED", x, out=["mxint8[32]", "f8ue8m0[1]"], version=(1, 1), block_size=32
    )
    assert get_verdict(case, np.ones(32), [2.0**127]).ok
    assert not get_verdict(case, np.ones(32), [NAN]).ok


def test_a_fault_is_found_in_the_last_of_many_blocks(get_cast_verdict):
    good = [(32768, 1)] * 3000
    assert get_cast_verdict([32768] * 3000, build_blocks(*good)).ok
    verdict = get_cast_verdict([32768] * 3000, build_blocks(*good[1:], (1, 1)))
    assert (verdict.mismatches, verdict.worst_index) == (32, (2999 * 32,))


def test_moved_blocks_keep_values_and_scales(get_verdict):
    x = Input(parse_type(f"{SCALED}[32]"), build_blocks((2, 2)))
    case = build_single_node_graph("IDENTITY", x, out=f"{SCALED}[32]", version=(1, 1))
    assert get_verdict(case, build_blocks((2, 2))).exact
    assert get_verdict(case, build_blocks((2, 4))).message.startswith('output "result-0_scale"')
    assert not get_verdict(case, build_blocks((4, 1))).ok


@pytest.mark.parametrize(("ulps", "ok"), [(0, True), (1, False)])
def test_a_cast_from_blocks_rounds_to_nearest(get_verdict, ulps, ok):
    x = Input(parse_type(f"{SCALED}[32]"), build_blocks((1.5, 4)))
    case = build_single_node_graph("CAST", x, out="f32[32]", version=(1, 1), input_unsigned=False)
    assert get_verdict(case, np.full(32, 6 + ulps * 2.0**-21), mode="FROM_BLOCK").ok == ok


@pytest.mark.parametrize(("ulps", "ok"), [(1, True), (2, False)])
def test_cast_from_block_scaled_may_be_one_ulp_off(get_verdict, ulps, ok):
    operands = values("f8e5m2", np.full(32, 1.5)), values("f8ue8m0", [4])
    case = build_single_node_graph(
        "CAST_FROM_BLOCK_SCALED", *operands, out="f32[32]", version=(1, 1), block_size=32
    )
    verdict = get_verdict(case, np.full(32, 6 + ulps * 2.0**-21))
    assert (verdict.ok, verdict.rule) == (ok, "from_block")
