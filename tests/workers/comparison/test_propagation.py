"""Intervals must contain every result that a conforming operator gives on operands inside them."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import build_single_node_graph, prepare_execution
from workers.comparison.dot_product_terms import can_gather_terms, gather_terms
from workers.comparison.enclosure import (
    ROUNDED_TYPES,
    Interval,
    is_unbounded,
)
from workers.comparison.estimate import Estimate, get_operand_intervals
from workers.comparison.estimate_checks import compare_with_interval
from workers.comparison.propagation import propagate_intervals
from workers.data.seeded import SeededRandom
from workers.errors import Unpredictable
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.ops import OPERATORS
from workers.ops.signature import expand_operands
from workers.ops.table import applies_to_version
from workers.values import narrow_to_dtype, widen_value

VERSION = Version(1, 0)
EXCLUDED = ("CONST", "COND_IF", "WHILE_LOOP", "CUSTOM", "DIM", "VARIABLE")
TESTED_OPERATORS = [
    name
    for name, operator in OPERATORS.items()
    if applies_to_version(operator, VERSION) and not name.startswith(EXCLUDED)
]


def iter_executions(op, version=VERSION):
    for index, types in enumerate(get_type_bindings(op, version)):
        seed = f"intervals/{op}/{index}"
        yield prepare_execution(
            generate_valid_case(CaseRequest(op, types, SeededRandom(seed), version), seed)
        )


def draw_neighbours(value, dtype, random):
    """Three tensors near `value`."""
    numbers = widen_value(value)
    spread = 0.05 * (np.abs(numbers) + 0.1) if dtype.is_float else np.ones(numbers.shape)
    moved = [
        (numbers + spread * random.integers(-1, 2, numbers.shape)).clip(dtype.min, dtype.max)
        for _ in range(3)
    ]
    return [narrow_to_dtype(np.asarray(each), dtype) for each in moved]


@pytest.mark.parametrize("op", TESTED_OPERATORS)
def test_an_interval_contains_the_results_of_its_operands(op):
    random = np.random.default_rng(0)
    for execution in iter_executions(op):
        context = execution.context
        declared = expand_operands(execution.operator.inputs, len(context.inputs))
        choices = [
            [value] * 3
            if operand.parameter or operand.name == "indices"
            else draw_neighbours(value, type.dtype, random)
            for operand, value, type in zip(declared, execution.operands, context.inputs, strict=True)
        ]
        intervals = [
            None
            if each[0] is each[1]
            else Interval(*(np.asarray(f(list(map(widen_value, each)), 0)) for f in (np.min, np.max)))
            for each in choices
        ]
        with np.errstate(all="ignore"):
            enclosures = propagate_intervals(execution, intervals)
            if enclosures is None:
                assert not context.input.dtype.is_float
                continue
            for operands in zip(*choices, strict=True):
                try:
                    results = replace(execution, operands=operands).compute_outputs()
                except Unpredictable:
                    continue
                for type, result, interval in zip(context.outputs, results, enclosures, strict=True):
                    verdict = compare_with_interval("y", type.dtype, result, result, interval)
                    assert verdict.ok, (context.inputs, verdict.message)


@pytest.mark.parametrize("op", TESTED_OPERATORS)
def test_wider_operands_keep_the_interval_narrow(op):
    for execution in iter_executions(op):
        context = execution.context
        if context.input.dtype.short != "f32" or context.output.dtype.short != "f32":
            continue
        operands = [
            Estimate(value, may_be_wider=index == 0) for index, value in enumerate(execution.operands)
        ]
        with np.errstate(all="ignore"):
            interval = propagate_intervals(execution, get_operand_intervals(execution, operands))[0]
            reference = widen_value(execution.compute_outputs()[0])
        is_finite = np.isfinite(reference)
        assert not (is_unbounded(interval) & is_finite).any()
        width = (interval.high - interval.low)[is_finite]
        assert (width <= 0.1 * (np.abs(reference[is_finite]).max(initial=0) + 1)).all()


@pytest.mark.parametrize(
    ("op", "low", "high", "expected_member", "expected_nonmember"),
    [
        ("ABS", -1, 2, 0, 2.5),
        ("COS", -0.5, 0.5, 1, 0.5),
        ("RECIPROCAL", 0.5, 2, 2, 3),
        ("FLOOR", 2.9, 3.1, 2, 4),
    ],
)
def test_extremes_inside_an_interval_are_found(op, low, high, expected_member, expected_nonmember):
    execution = prepare_execution(build_single_node_graph(op, np.float32([high]), out="f32[1]"))
    ((lowest, highest),) = propagate_intervals(
        execution, [Interval(np.array([low], float), np.array([high], float))]
    )
    assert lowest <= expected_member <= highest
    assert not lowest <= expected_nonmember <= highest


@pytest.mark.parametrize("op", ["RECIPROCAL", "LOG", "RSQRT"])
def test_an_operand_on_both_sides_of_zero_leaves_the_result_unbounded(op):
    execution = prepare_execution(build_single_node_graph(op, np.float32([1]), out="f32[1]"))
    with np.errstate(all="ignore"):
        (interval,) = propagate_intervals(execution, [Interval(np.array([-1.0]), np.array([1.0]))])
    assert is_unbounded(interval).all()


@pytest.mark.parametrize(
    ("op", "version"),
    [
        *(
            (op, VERSION)
            for op in ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "AVG_POOL2D", "REDUCE_SUM")
        ),
        *((op, Version(1, 1)) for op in ("MATMUL", "MATMUL_T", "AVG_POOL2D_ADAPTIVE")),
        ("FULLY_CONNECTED", Version(0, 80)),
    ],
)
def test_the_terms_of_a_dot_product_sum_to_its_reference(op, version):
    executions = [each for each in iter_executions(op, version) if each.context.input.dtype in ROUNDED_TYPES]
    executions = [each for each in executions if can_gather_terms(each)]
    assert executions
    for execution in executions:
        (reference,) = execution.compute_results()
        x, w, bias = gather_terms(execution, np.unravel_index(np.arange(reference.size), reference.shape))
        np.testing.assert_allclose((x * w).sum((1, 2)) + bias, reference.ravel(), atol=1e-9)
