"""The first failing node: its operands, its worst elements, and where in the tensor its error lies."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.charts import Bar, BarChart, HeatMap
from pipeline.document import Block, Cell, Heading, Paragraph, Table
from pipeline.text import truncate_text
from workers.comparison.allowed_error import compute_allowed_errors
from workers.comparison.graph_verdict import NodeVerdict
from workers.comparison.verdict import Element, Verdict
from workers.graph import BODY_ATTRIBUTES
from workers.interpreter.node_execution import NodeExecution
from workers.ops.signature import expand_operands
from workers.values import Value, widen_value

MAX_LISTED_VALUES = 6
MAX_OPERANDS = 16
MAX_MAP_ROWS, MAX_MAP_COLUMNS, MAX_BARS = 40, 64, 200
# Each output element depends on the same element of the first operand, as for an elementwise operator.
POINTWISE_OPERATORS = frozenset({"CAST", "RESCALE", "TABLE"})


def format_share(share: float) -> str:
    return (
        "exceeded" if math.isinf(share) else f"{share:,.0%}" if 10 <= share < 1e7 else f"{100 * share:.4g}%"
    )


def describe_node(failure: NodeVerdict | None, verdict: Verdict | None) -> Iterator[Block]:
    """Without a `failure`, lists the elements of `verdict` alone."""
    execution = failure.execution if failure else None
    if failure:
        verdict = failure.verdict
    if failure and failure.node and execution and failure.is_isolated:
        yield Heading(
            f"First {'suspect' if failure.verdict.is_suspect else 'failing'} node: {failure.describe()}",
            "bad",
        )
        attributes = [
            f"{name}={value}" for name, value in failure.node.attrs.items() if name not in BODY_ATTRIBUTES
        ]
        if attributes:
            yield Paragraph(f"  with {truncate_text(' '.join(attributes), 400)}")
        if failure.node.inputs:
            yield _list_operands(failure.node.inputs, execution)
    if verdict and verdict.worst:
        yield Heading("Nearest to its bound" if verdict.ok else "Worst elements")
        yield _list_elements(verdict.worst, execution)


def _list_operands(names: Sequence[str], execution: NodeExecution) -> Table:
    declarations = expand_operands(execution.operator.inputs, len(execution.operands))
    operands = list(zip(declarations, names, execution.context.inputs, execution.operands, strict=True))
    rows = [
        (declaration.name, name, str(tensor_type), _summarize_values(value))
        for declaration, name, tensor_type, value in operands[:MAX_OPERANDS]
    ]
    return Table(["operand", "tensor", "type", "values"], rows)


def _summarize_values(value: Value) -> str:
    values = widen_value(value).ravel()
    if values.size <= MAX_LISTED_VALUES:
        return ", ".join(f"{number:.10g}" for number in values)
    nan_count = np.count_nonzero(np.isnan(values))
    return f"{np.fmin.reduce(values):.6g} to {np.fmax.reduce(values):.6g}" + f", {nan_count:,} NaN" * bool(
        nan_count
    )


def _list_elements(elements: Sequence[Element], execution: NodeExecution | None) -> Table:
    operands = _get_pointwise_operands(execution) if execution else {}
    rows: list[list[Cell]] = [
        [
            element.output,
            str(list(element.index)),
            *(repr(number) for number in (element.value, element.reference)),
            f"{element.bound:.3g}",
            *(
                f"{values[element.index]:.10g}"
                for values in operands.values()
                if values.ndim == len(element.index)
            ),
        ]
        for element in elements
    ]
    header = ["output", "index", "value", "reference", "allowed error", *operands]
    return Table(header[: len(rows[0])], rows)


def _get_pointwise_operands(execution: NodeExecution) -> dict[str, np.ndarray]:
    """The operands that have one element for each output element, broadcast to the output's shape."""
    operator = execution.operator
    if not operator.elementwise and operator.name not in POINTWISE_OPERATORS:
        return {}
    operands = zip(expand_operands(operator.inputs, len(execution.operands)), execution.operands, strict=True)
    return {
        declaration.name: np.broadcast_to(widen_value(value), execution.context.output.shape)
        for declaration, value in operands
        if not declaration.parameter
    }


def plot_errors(failure: NodeVerdict) -> Iterator[Block]:
    if not (failure.node and failure.execution):
        return
    worst_output = failure.verdict.worst[0].output if failure.verdict.worst else None
    index = failure.node.outputs.index(worst_output) if worst_output in failure.node.outputs else 0
    errors, quantity, limit = _compute_errors(failure.execution, widen_value(failure.actual[index]), index)
    axes = [axis for axis, size in enumerate(errors.shape) if size > 1]
    if len(axes) >= 2:
        map_axes = axes[-3:-1] if errors.ndim >= 4 and len(axes) >= 3 else axes[-2:]  # NHWC: height and width
        values, (row_labels, column_labels) = _project(
            errors, dict(zip(map_axes, (MAX_MAP_ROWS, MAX_MAP_COLUMNS), strict=True))
        )
        title = f"Largest {quantity} by axis {map_axes[0]} (rows) and axis {map_axes[1]} (columns)"
        yield HeatMap(title, values.tolist(), row_labels, column_labels, limit)
        axes = [axis for axis in axes if axis not in map_axes]
    for axis in axes:
        values, (labels,) = _project(errors, {axis: MAX_BARS})
        bars = [
            Bar(label, value, "bad" if value > limit else "")
            for label, value in zip(labels, values.tolist(), strict=True)
        ]
        yield BarChart(f"Largest {quantity} by axis {axis}", bars, limit or None)


def _compute_errors(
    execution: NodeExecution, actual: np.ndarray, output_index: int
) -> tuple[np.ndarray, str, float]:
    """Returns an error for each element, the name of that quantity, and the largest value that is allowed.

    This is for plots only. The verdict also allows for operands that the implementation kept wider.
    """
    dtype = execution.context.outputs[output_index].dtype
    with np.errstate(all="ignore"):
        rounded = widen_value(execution.compute_outputs()[output_index])
        is_equal = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
        if dtype.is_float and not dtype.element and not execution.is_exact():
            reference, below, above = compute_allowed_errors(execution)[output_index]
            allowed = np.where(actual < reference, below, above)
            is_flushed = (actual == 0) & (np.abs(reference) < dtype.normal_min)
            errors, quantity, limit = np.abs(actual - reference) / allowed, "share of the error bound", 1.0
            errors = np.where(is_equal & ~(errors <= 1) | is_flushed | np.isinf(allowed), 0.0, errors)
        else:
            errors, quantity, limit = np.where(is_equal, 0.0, np.abs(actual - rounded)), "absolute error", 0.0
    return np.where(np.isnan(errors), np.inf, errors), quantity, limit


def _project(errors: np.ndarray, bin_counts: dict[int, int]) -> tuple[np.ndarray, list[list[str]]]:
    """Keeps the axes in `bin_counts`, each with at most that many bins, and takes maxima over the rest."""
    values = errors.max(axis=tuple(axis for axis in range(errors.ndim) if axis not in bin_counts))
    labels = []
    for axis, bin_count in enumerate(bin_counts.values()):
        size = values.shape[axis]
        starts = range(0, size, math.ceil(size / bin_count))
        values = np.maximum.reduceat(values, starts, axis)
        stops = [min(start + starts.step, size) - 1 for start in starts]
        labels.append(
            [
                f"{start}-{stop}" if stop > start else str(start)
                for start, stop in zip(starts, stops, strict=True)
            ]
        )
    return values, labels
