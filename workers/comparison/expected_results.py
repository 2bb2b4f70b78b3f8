"""Compares the expected results of a test with the reference."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workers.comparison.bounds import compute_ulp, get_finite_magnitude
from workers.comparison.check import Output
from workers.comparison.exact import compare_exactly
from workers.comparison.graph import compare_outputs, count_computing_nodes
from workers.comparison.graph_verdict import GraphVerdict, NodeVerdict
from workers.comparison.interval import ErrorBound, IntervalCheck
from workers.comparison.verdict import Verdict
from workers.dtypes import BF16, F16, DType
from workers.error_bounds import DotProduct
from workers.errors import Malformed
from workers.formats.loaded_test import LoadedTest
from workers.graph import TensorType, Version
from workers.graph.exposure import TensorKey
from workers.interpreter import ExecutionPlan, Reference, prepare_last_node
from workers.job import Tolerance
from workers.values import Value, narrow_to_dtype, widen_value

# Those of Arm's 0.x result checker.
ABSOLUTE_TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 1e-5


def compare_expected_results(
    test: LoadedTest,
    plan: ExecutionPlan,
    reference: Reference,
    expected_results: Mapping[str, Any],
    tolerance: Tolerance | None = None,
) -> GraphVerdict:
    """From 1.0 on, an expected result must meet the spec's bounds, like the output of an implementation."""
    main, version = plan.graph.main, plan.graph.version
    if missing := [name for name in main.outputs if name not in expected_results]:
        raise Malformed(f'the test has expected results, but none for output "{missing[0]}"')
    types = {name: main.tensors[name].type for name in main.outputs}
    if not types or (
        version >= (1, 0)
        and all(_is_representable(expected_results[name], types[name].dtype) for name in types)
    ):
        actual = {name: _convert_to_storage(expected_results[name], types[name].dtype) for name in types}
        return compare_outputs(plan, actual, test.compliance, tolerance)
    slack = compute_accumulator_slack(plan)
    verdicts = [
        compare_expected_result(name, type, reference.outputs[name], expected_results[name], version, slack)
        for name, type in types.items()
    ]
    producers = {name: node for node in main.nodes for name in node.outputs}
    node_count = count_computing_nodes(plan.graph)
    nodes = [
        NodeVerdict(TensorKey(None, name), producers.get(name), verdict, is_isolated=node_count <= 1)
        for name, verdict in zip(types, verdicts, strict=True)
    ]
    return GraphVerdict(nodes, node_count, not reference.inexact_outputs, is_identical=False)


def compare_expected_result(
    name: str,
    type: TensorType,
    reference: Value,
    expected_result: np.ndarray,
    version: Version,
    slack: np.ndarray | None = None,
) -> Verdict:
    """Integers are compared exactly, and not wrapped. `slack` adds to a float's tolerance."""
    output = Output(name, type.dtype, np.asarray(expected_result))
    with np.errstate(all="ignore"):
        if not type.dtype.is_float or version >= (1, 0):
            return compare_exactly(output, np.asarray(reference))
        check = IntervalCheck(output, _create_error_bound(type.dtype))
        return check.compare_tensor(np.asarray(reference), slack).get_verdict()


def compute_accumulator_slack(plan: ExecutionPlan) -> np.ndarray | None:
    """What the old model may lose where it accumulates in a 16-bit float."""
    main = plan.graph.main
    dtype = main.tensors[main.outputs[0]].type.dtype
    if len(main.outputs) > 1 or dtype not in (F16, BF16) or (execution := prepare_last_node(plan)) is None:
        return None
    if execution.context.attrs.get("mode") == "BILINEAR":  # its weights, products and sums are all rounded
        largest = get_finite_magnitude(widen_value(execution.operands[0])).max()
        return np.array(4 * 2.0**-dtype.fraction_bits * largest)
    if execution.context.attrs.get("acc_type", dtype) is not F16:
        return None
    execution = replace(
        execution, context=replace(execution.context, attrs={**execution.context.attrs, "local_bound": True})
    )
    if not isinstance(rule := execution.get_precision(), DotProduct):
        return None
    slack = np.zeros(execution.context.output.shape)
    for tile in execution.iter_tiles():
        assert tile.bound is not None
        slack[tile.slices] = get_finite_magnitude(tile.bound) * (rule.ksb + 1) * 2.0**-11
    return slack


def _create_error_bound(dtype: DType) -> ErrorBound:
    def compute_allowed_error(reference: np.ndarray, slack: np.ndarray | None) -> np.ndarray:
        allowed = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * get_finite_magnitude(reference)
        if dtype in (F16, BF16):  # the old model rounds or truncates its intermediates
            allowed += 2 * compute_ulp(dtype, reference)
        return allowed if slack is None else allowed + slack

    return ErrorBound("recorded_tolerance", "the tolerance of expected results", compute_allowed_error)


def _is_representable(value: Value, dtype: DType) -> bool:
    if dtype.is_float or not isinstance(value, np.ndarray):
        return True
    return np.array_equal(narrow_to_dtype(value, dtype), value)


def _convert_to_storage(value: Value, dtype: DType) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype == dtype.storage:
        return value
    return narrow_to_dtype(widen_value(value) if dtype.is_float else value, dtype)
