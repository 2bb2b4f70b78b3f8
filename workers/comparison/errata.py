"""Faults of Arm's 0.x tools that show in expected results. Each predicts the whole result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from workers.comparison.expected_results import compare_expected_result, compute_accumulator_slack
from workers.dtypes import BF16, F16, I32, I48, I64
from workers.errors import Unpredictable
from workers.formats.loaded_test import LoadedTest
from workers.graph import TensorType
from workers.interpreter import ExecutionPlan, prepare_last_node
from workers.interpreter.node_execution import NodeExecution
from workers.ops.table import FIRST, VersionBound
from workers.values import narrow_to_dtype, view_bits, widen_value


@dataclass(frozen=True)
class Erratum:
    name: str
    description: str
    ops: tuple[str, ...]
    predict: Callable[[NodeExecution], np.ndarray | None]  # None where the fault cannot show
    since: VersionBound = FIRST
    before: VersionBound = (0, 80, 1)


def _get_operands(execution: NodeExecution) -> list[np.ndarray]:
    return [np.asarray(operand) for operand in execution.operands]


def _compute_output(execution: NodeExecution) -> np.ndarray:
    return np.asarray(execution.compute_outputs()[0])


def _replace_operand(execution: NodeExecution, name: str, value: np.ndarray) -> NodeExecution:
    index = execution.context.positions[name]
    operands, types = list(execution.operands), list(execution.context.inputs)
    operands[index], types[index] = value, types[index]._replace(shape=value.shape)
    return replace(
        execution,
        operands=operands,
        context=replace(execution.context, inputs=tuple(types), read=operands.__getitem__),
    )


def _predict_unsigned_shift(execution: NodeExecution) -> np.ndarray | None:
    return view_bits(_compute_output(execution)) if execution.context.output.dtype.bits < 32 else None


def _predict_arithmetic_shift(execution: NodeExecution) -> np.ndarray:
    _compute_output(execution)  # the amounts must still be legal
    x, amounts = _get_operands(execution)
    return x >> amounts


def _predict_untruncated_cast(execution: NodeExecution) -> np.ndarray | None:
    return (
        _get_operands(execution)[0]
        if execution.context.input.dtype.kind == execution.context.output.dtype.kind == "int"
        else None
    )


def _rounds_ties_away(execution: NodeExecution) -> bool:
    return (execution.context.version < (0, 60)) != (execution.context.input.dtype is BF16)


def _predict_bf16_toward_zero(execution: NodeExecution) -> np.ndarray | None:
    if execution.context.input.dtype is not BF16 or execution.context.output.dtype.kind != "int":
        return None
    x = widen_value(execution.operands[0])
    return np.where(np.abs(x) <= I32.max, x, I32.min).astype(np.int64)


def _predict_float_to_integer(execution: NodeExecution, overflows: bool) -> np.ndarray | None:
    """Through a 32-bit conversion that, on x86, gives the least integer for anything out of range."""
    source, target = execution.context.input.dtype, execution.context.output.dtype
    if (
        not source.is_float
        or target.kind != "int"
        or (source is BF16 and execution.context.version < (0, 60))
    ):
        return None
    x = widen_value(execution.operands[0])
    rounded = np.trunc(x + np.copysign(0.5, x)) if _rounds_ties_away(execution) else np.rint(x)
    lost = ~(rounded <= I32.max) & (source is not F16 or execution.context.version < (0, 60))
    if lost.any() != overflows or (np.isnan(x) & ~lost).any():
        return None
    return np.asarray(np.where(lost, target.min, rounded.clip(target.min, target.max)).astype(np.int64))


def _predict_second_operand_on_nan(execution: NodeExecution) -> np.ndarray:
    a, b = _get_operands(execution)
    return np.where(
        (np.greater if execution.context.op == "MAXIMUM" else np.less)(widen_value(a), widen_value(b)), a, b
    )


def _predict_counted_padding(execution: NodeExecution) -> np.ndarray | None:
    attrs, (x, input_zp, _) = execution.context.attrs, _get_operands(execution)
    faulty = [
        -attrs["stride"][axis] < attrs["pad"][2 * axis] + x.shape[1 + axis] - attrs["kernel"][axis] < 0
        for axis in (0, 1)
    ]
    if not any(faulty):
        return None
    result = _compute_output(execution).copy()
    # Padding counts once it is part of the input. The first row, column and corner each take such a run.
    for counted in sorted(product(*({False, each} for each in faulty)))[1:]:
        pad, widths, first = list(attrs["pad"]), [(0, 0)] * 4, [slice(None)] * 4
        for axis in np.flatnonzero(counted):
            widths[1 + axis], pad[2 * axis + 1], first[1 + axis] = (0, pad[2 * axis + 1]), 0, slice(1)
        padded = _replace_operand(execution, "input", np.pad(x, widths, constant_values=input_zp.item()))
        padded.context.attrs = {**attrs, "pad": tuple(pad)}
        result[*first] = _compute_output(padded)[*first]
    return result


def _predict_zero_padding(execution: NodeExecution) -> np.ndarray | None:
    if execution.context.input.dtype is not BF16:
        return None
    return _compute_output(_replace_operand(execution, "pad_const", np.zeros(1, BF16.storage)))


def _predict_last_write(execution: NodeExecution) -> np.ndarray | None:
    values, indices, updates = _get_operands(execution)
    if indices.min() < 0 or indices.max() >= values.shape[1]:
        return None
    last = np.full(values.shape[:2], -1)
    batches = np.arange(len(values))[:, None]
    np.maximum.at(last, (batches, indices), np.arange(indices.shape[1]))
    return np.where(last[..., None] >= 0, updates[batches, last], values)


def _predict_unchecked_accumulator(execution: NodeExecution) -> np.ndarray | None:
    dtype, shape = execution.context.output
    if dtype.is_float:
        return None
    context = replace(
        execution.context,
        outputs=(TensorType(I64, shape),),
        attrs={**execution.context.attrs, "acc_type": I64},
    )
    sums = _compute_output(replace(execution, context=context))
    return sums.clip(I48.min, I48.max) if dtype is I48 else narrow_to_dtype(sums, dtype)


ERRATA = (
    Erratum(
        "logical_shift_stored_unsigned",
        "INT8 and INT16 results of logical shifts are stored as unsigned numbers",
        ("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"),
        _predict_unsigned_shift,
        before=(0, 60),
    ),
    Erratum(
        "logical_right_shift_keeps_sign",
        "LOGICAL_RIGHT_SHIFT fills with the sign bit, not with zeros",
        ("LOGICAL_RIGHT_SHIFT",),
        _predict_arithmetic_shift,
        since=(0, 60),
    ),
    Erratum(
        "cast_not_truncated",
        "CAST to a narrower integer stores the input's value, not its low bits",
        ("CAST",),
        _predict_untruncated_cast,
    ),
    Erratum(
        "cast_ties_away_from_zero",
        "CAST of a float to an integer rounds ties away from zero, not to even",
        ("CAST",),
        lambda execution: (
            _predict_float_to_integer(execution, overflows=False) if _rounds_ties_away(execution) else None
        ),
    ),
    Erratum(
        "cast_bf16_toward_zero",
        "CAST of BF16 to an integer rounds toward zero, and does not saturate",
        ("CAST",),
        _predict_bf16_toward_zero,
        since=(0, 50),
        before=(0, 60),
    ),
    Erratum(
        "cast_overflow_not_saturated",
        "CAST of a float above the INT32 range gives the least integer, not the greatest",
        ("CAST",),
        lambda execution: _predict_float_to_integer(execution, overflows=True),
    ),
    Erratum(
        "nan_not_propagated",
        "MAXIMUM and MINIMUM return the second operand when the first is a NaN",
        ("MAXIMUM", "MINIMUM"),
        _predict_second_operand_on_nan,
    ),
    Erratum(
        "avg_pool_counts_padding",
        "AVG_POOL2D counts the trailing padding of a first window that is longer than the input",
        ("AVG_POOL2D",),
        _predict_counted_padding,
    ),
    Erratum(
        "pad_bf16_with_zero",
        "PAD of BF16 pads with 0, whatever the constant",
        ("PAD",),
        _predict_zero_padding,
        since=(0, 50),
        before=(0, 60),
    ),
    Erratum(
        "scatter_repeated_index",
        "SCATTER tests repeat an index, which the spec forbids; the last write wins",
        ("SCATTER",),
        _predict_last_write,
    ),
    Erratum(
        "accumulator_overflow_unchecked",
        "an integer sum overflows, which the spec forbids; INT32 wraps and INT48 is clamped",
        ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "FULLY_CONNECTED", "MATMUL"),
        _predict_unchecked_accumulator,
        before=(1, 0),
    ),
)


def find_erratum(test: LoadedTest, plan: ExecutionPlan) -> Erratum | None:
    """The erratum that predicts every element of an expected result that departs from the spec, if any."""
    version = plan.graph.version
    candidates = [erratum for erratum in ERRATA if erratum.since <= version < erratum.before]
    outputs = plan.graph.main.outputs
    if not candidates or len(outputs) != 1 or outputs[0] not in test.expected_results:
        return None
    try:
        if (execution := prepare_last_node(plan)) is None:
            return None
        return next(
            (each for each in candidates if _matches_expected_result(each, execution, test, plan)), None
        )
    except Unpredictable:  # for a reason that the old tools knew as well
        return None


def _matches_expected_result(
    erratum: Erratum, execution: NodeExecution, test: LoadedTest, plan: ExecutionPlan
) -> bool:
    if execution.context.op not in erratum.ops:
        return False
    with np.errstate(all="ignore"):
        prediction = erratum.predict(execution)
    if prediction is None:
        return False
    (name,), type = plan.graph.main.outputs, execution.context.output
    prediction, slack = np.broadcast_to(prediction, type.shape), compute_accumulator_slack(plan)
    return compare_expected_result(
        name, type, prediction, test.expected_results[name](), plan.graph.version, slack
    ).ok
