"""Random cases against the spec's loops, with the usual tile sizes and with tiny ones."""

import numpy as np
import pytest

from tests.support import evaluate_graph, prepare_execution
from tests.workers.kernels import spec_loops
from workers.data.seeded import SeededRandom
from workers.dtypes import F32, I8, I16
from workers.errors import Unpredictable
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.kernels import (
    convolution,
    convolution_plan,
    gemm,
    global_bound,
    integers,
    layouts,
    matrix_product,
    staging,
)
from workers.ops.convolution import arrange_convolution as dense
from workers.ops.convolution import arrange_depthwise_conv2d, arrange_fully_connected
from workers.ops.matmul import arrange_matmul, arrange_matmul_t

ARRANGERS = {
    **dict.fromkeys(["CONV2D", "CONV3D", "TRANSPOSE_CONV2D"], dense),
    "DEPTHWISE_CONV2D": arrange_depthwise_conv2d,
    "FULLY_CONNECTED": arrange_fully_connected,
    "MATMUL": arrange_matmul,
    "MATMUL_T": arrange_matmul_t,
}
PLAIN = list(ARRANGERS)
ALL = [*PLAIN, "CONV2D_BLOCK_SCALED", "MATMUL_T_BLOCK_SCALED"]
CASES = 24
MAX_TERMS = 8000


@pytest.fixture
def generate_cases(monkeypatch):
    """Most come with limits so small that tiny shapes are split as large ones are."""

    def shrink_limits(random):
        monkeypatch.undo()
        monkeypatch.setattr(convolution_plan, "plan_cache", {})
        if random.draw_boolean(0.25):
            return
        for modules, name, choices in (
            ((convolution_plan, matrix_product), "TILE_BYTES", (8, 64, 512, 4096)),
            ((convolution, convolution_plan, matrix_product), "BUFFER_ELEMENTS", (32, 64, 512)),
            ((convolution_plan, matrix_product), "GEMM_SIDE", (2, 8)),
            ((convolution_plan,), "BLOCK_CHANNELS", (8, 16)),
            ((convolution_plan,), "BLOCK_COLUMNS", (2, 16)),
            ((convolution_plan,), "MIN_FILTERS_PER_PHASE", (1, 32)),
            ((layouts,), "MIN_CHANNELS", (1, 2, 64, 64)),
            ((convolution_plan,), "MIN_PRODUCT_LAYOUT_WORK", (0, 0, 10**9)),
            ((layouts,), "COPY_COST", (10**3, 10**6)),
            ((staging,), "MIN_BORDERED_ELEMENTS", (0, 0, 64)),
            ((layouts,), "MIN_RUN_LENGTH", (1, 2, 4)),
            ((layouts,), "RUN_LENGTH", (1, 8, 32)),
            ((layouts,), "MAX_DEPTHWISE_TAPS", (0, 12)),
            ((gemm,), "UNPACKED_PRODUCTS", (0, 100, 1000)),
            ((gemm,), "ROWS_IN_REGISTERS", (1, 2)),
            ((global_bound,), "MAX_KERNEL_LENGTH", (0, 32, 32)),
        ):
            value = random.draw_choice(choices)
            for module in modules:
                monkeypatch.setattr(module, name, value)
        depth = random.draw_choice((2, 5, 100))
        exact = integers.select_exact_accumulation
        monkeypatch.setattr(
            integers, "select_exact_accumulation", lambda *of: exact(*of)._replace(depth=depth)
        )

    def iter_cases(op, is_selected):
        random = SeededRandom(op)
        version = Version(0, 80, 1) if op == "FULLY_CONNECTED" else Version(1, 1)
        choices = [types for types in get_type_bindings(op, version) if is_selected(types)]
        count = 0
        while count < CASES:
            # Block-scaled rows are most of the table, and have few small cases.
            plain = [types for types in choices if not (types["in"].element or types["weight"].element)]
            types = random.draw_choice(plain if random.draw_boolean(0.5) else choices)
            attrs = {"filters": 1} if random.draw_boolean(0.3) else {}
            case = generate_valid_case(CaseRequest(op, types, random, version, attrs=attrs), f"{op}{count}")
            if case.outputs[0].size * _get_length(case) <= MAX_TERMS:
                shrink_limits(random)
                count += 1
                yield case, random

    return iter_cases


def _get_length(case):
    weights = case[2 if case.op.endswith("SCALED") else 1].type
    return case[0].type.shape[-1] if "MATMUL" in case.op else weights.size // case.outputs[0].shape[-1]


def assemble_tiles(case):
    """The reference and the bound from the tiles, which must cover the output once."""
    reference, bound, visits = np.zeros((3, *case.outputs[0].shape))
    for tile in prepare_execution(case).iter_tiles():
        assert tile.reference.shape == reference[tile.slices].shape
        reference[tile.slices], bound[tile.slices] = tile.reference, tile.bound
        visits[tile.slices] += 1
    assert (visits == 1).all()
    return reference, bound


def assert_floats_match(case):
    expected = spec_loops.compute_reference(case)
    reference, bound = assemble_tiles(case)
    for result in (reference, prepare_execution(case).compute_results()[0]):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-9, err_msg=str(case.attrs))
    np.testing.assert_allclose(bound, spec_loops.compute_bound(case), rtol=1e-12, err_msg=str(case.attrs))


@pytest.mark.parametrize("op", PLAIN)
def test_integers_are_exact(op, generate_cases):
    for case, _ in generate_cases(op, lambda types: not types["out"].is_float):
        np.testing.assert_array_equal(
            evaluate_graph(case), spec_loops.compute_reference(case), str(case.attrs)
        )


@pytest.mark.parametrize("op", ALL)
def test_floats_and_their_bounds(op, generate_cases):
    for case, _ in generate_cases(op, lambda types: types["out"].is_float):
        assert_floats_match(case)


@pytest.mark.parametrize("op", ["CONV2D", "DEPTHWISE_CONV2D"])
@pytest.mark.parametrize("height", [1, 2, 3, 4])
def test_windows_that_step_over_the_whole_input(op, height):
    types = next(types for types in get_type_bindings(op, Version(1, 0)) if types["in"] is F32)
    for before in range(12):
        attrs = {"kernel": (3, 1), "stride": (8, 1), "dilation": (7, 1), "local_bound": True}
        for padded_height in (23, 39):
            attrs["pad"] = before, padded_height - height - before, 1, 0
            request = CaseRequest(op, types, SeededRandom(op), shape=(1, height, 2, 2), attrs=attrs)
            assert_floats_match(generate_valid_case(request, op))


@pytest.mark.parametrize("op", PLAIN)
def test_infinities_and_nans_reach_only_what_the_spec_multiplies(op, generate_cases):
    for case, random in generate_cases(op, lambda types: types["in"] is types["weight"] is F32):
        for position in random.draw_choice(([0], [1], [0, 1])):
            numbers = case.get_value(position)
            for special in (0, random.draw_choice((np.inf, -np.inf, np.inf, np.nan))):
                numbers.flat[random.draw_integer(0, numbers.size - 1)] = special
        assert_floats_match(case)


@pytest.mark.parametrize("op", PLAIN)
def test_overflow_is_found_exactly_where_a_partial_sum_passes_the_limit(op, generate_cases):
    """With a narrow accumulator, so that short sums reach its limit."""
    outcomes = set()
    for case, random in generate_cases(op, lambda types: types["in"] is types["weight"] is I8):
        max_magnitude = random.draw_choice((30, 60, 127))
        for operand in case.inputs[1:]:
            operand.value_range = (
                (-max_magnitude, max_magnitude) if operand.type.dtype is I8 else (-100, 100 * max_magnitude)
            )
        case.inputs[-1].value //= 4
        execution = prepare_execution(case)
        problem = ARRANGERS[op](execution.context, *execution.operands)
        case.change_output(I16)
        try:
            expected = spec_loops.compute_reference(case)
        except spec_loops.Overflow:
            outcomes.add("overflow")
            with pytest.raises(Unpredictable):
                integers.compute_integer_result(*problem, I16)
        else:
            outcomes.add("valid")
            np.testing.assert_array_equal(integers.compute_integer_result(*problem, I16), expected)
    assert outcomes == {"overflow", "valid"}
