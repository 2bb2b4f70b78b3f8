"""GATHER, SCATTER, ROW_GATHER and ROW_GATHER_BLOCK_SCALED."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from workers import dtypes as t
from workers.errors import Unpredictable
from workers.kernels.copying import make_contiguous, map_components, view_as_runs
from workers.ops.block_casts import get_layout_precision
from workers.ops.context import NodeContext
from workers.ops.shape_rules import (
    check_output_shape,
    infer_same_shape,
)
from workers.ops.shared_rules import check_block_scaled_dimensions
from workers.ops.table import FIRST, Operand, Shape, TypeSignature, VersionBound, error_if, op
from workers.ops.type_signatures import (
    FLOATS,
    FP8,
    INTEGERS,
    SCALED,
    extend_to_float_profile,
    make_type_signatures,
)
from workers.values import Value, view_bits

INDEX_TYPES = (t.I32, t.I64)


def iter_indexed_signatures(*more: t.DType, since: VersionBound = FIRST) -> Iterator[TypeSignature]:
    for index in INDEX_TYPES:
        yield from extend_to_float_profile(
            make_type_signatures(*INTEGERS, *FLOATS, *FP8, *more, since=since, index=index), since=(1, 1)
        )
        yield from make_type_signatures(t.BOOL, since=(1, 1), index=index)
    yield from make_type_signatures(t.I64, index=t.I64)


def _get_row_count(context: NodeContext) -> int:
    return context.read_number("row_count") if context.has_operand("row_count") else 1


@error_if("row_count_smaller_one")
def check_row_count_positive(context: NodeContext) -> str | None:
    return f"row_count is {count}, but must be at least 1" if (count := _get_row_count(context)) < 1 else None


@error_if("indices_batch_mismatch")
def check_indices_batch(context: NodeContext) -> str | None:
    if (indices := context.get_operand_type("indices")).shape[0] != context.input.shape[0]:
        return f"values {context.input} and indices {indices} differ in batch size"
    return None


def infer_gathered_shape(context: NodeContext) -> list[Shape]:
    batch, _, channels = context.input.shape
    return [(batch, context.get_operand_type("indices").shape[1] * _get_row_count(context), channels)]


@error_if("indexed_rows_shape_mismatch", needs=(check_row_count_positive,))
def check_indexed_rows_shape(context: NodeContext) -> str | None:
    """Checks the tensor that holds the indexed rows: a gather's output, or SCATTER's input."""
    name, actual = (
        ("input", context.get_operand_type("input"))
        if context.has_operand("input")
        else ("output", context.output)
    )
    indices = context.get_operand_type("indices")
    if actual.shape != (expected := infer_gathered_shape(context)[0]):
        return (
            f"{name} is {actual}, but values {context.input} and indices {indices} require {list(expected)}"
        )
    return None


def _require_in_range(context: NodeContext, indices: np.ndarray) -> None:
    last = context.input.shape[1] - _get_row_count(context)
    if indices.min() < 0 or indices.max() > last:
        position = np.argwhere((indices < 0) | (indices > last))[0].tolist()
        message = f"{context.op}: indices{position} is {indices[*position]}, but must be from 0 to {last}"
        raise Unpredictable("index_out_of_range", message)


def _flatten_indices(indices: np.ndarray, rows_per_batch: int) -> np.ndarray:
    """Row indices into the values with the batch axis flattened."""
    return np.asarray(indices + np.arange(len(indices))[:, None] * rows_per_batch)


def make_gather_function(context: NodeContext, indices: np.ndarray) -> partial[np.ndarray]:
    _require_in_range(context, indices)
    flat = _flatten_indices(indices, context.input.shape[1])
    if (count := _get_row_count(context)) > 1:
        flat = (flat[..., None] + np.arange(count)).reshape(len(indices), -1)
    return partial(_take_rows, flat)


def _take_rows(flat: np.ndarray, values: np.ndarray) -> np.ndarray:
    return view_bits(values).reshape(-1, values.shape[2]).take(flat, 0, mode="clip").view(values.dtype)


VALUES, INDICES, OUTPUT = Operand("values", "t", 3), Operand("indices", "index", 2), Operand("output", "t", 3)
ROW_COUNT = Operand("row_count", t.I32, 1, (1,), parameter=True)
RULES = (check_indices_batch, check_indexed_rows_shape)


def _iter_row_gather_signatures() -> Iterator[TypeSignature]:
    yield from iter_indexed_signatures(*SCALED, since=(1, 1))
    yield from make_type_signatures(t.I64, index=t.I32)


@op(
    "GATHER",
    inputs=(VALUES, INDICES),
    outputs=(OUTPUT,),
    types=partial(iter_indexed_signatures, *SCALED),
    precision=get_layout_precision,
    infer_shapes=infer_gathered_shape,
    checks=(*RULES, check_block_scaled_dimensions),
)
@op(
    "ROW_GATHER",
    inputs=(VALUES, INDICES, ROW_COUNT),
    outputs=(OUTPUT,),
    types=_iter_row_gather_signatures,
    infer_shapes=infer_gathered_shape,
    checks=(check_row_count_positive, *RULES, check_block_scaled_dimensions),
    since=(1, 1),
)
def compute_gather(context: NodeContext, values: Value, indices: np.ndarray, *_: np.ndarray) -> Value:
    return map_components(make_gather_function(context, indices), values)


def _scatter_rows(values: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    output = values.copy()
    flat, rows = _flatten_indices(indices, values.shape[1]), view_as_runs(make_contiguous(updates))
    if rows.dtype.kind == "u":
        view_as_runs(output).reshape(-1)[flat] = rows
    else:  # indexing is slow on elements of other sizes
        view_as_runs(output).put(flat, rows)
    return output


@op(
    "SCATTER",
    inputs=(Operand("values_in", "t", 3), INDICES, Operand("input", "t", 3)),
    outputs=(Operand("values_out", "t", 3),),
    types=partial(iter_indexed_signatures, *SCALED),
    precision=get_layout_precision,
    infer_shapes=infer_same_shape,
    checks=(*RULES, check_output_shape, check_block_scaled_dimensions),
)
def compute_scatter(context: NodeContext, values: Value, indices: np.ndarray, updates: Value) -> Value:
    _require_in_range(context, indices)
    is_written = np.zeros(context.input.shape[:2], bool)
    is_written.reshape(-1)[_flatten_indices(indices, context.input.shape[1])] = True
    if np.count_nonzero(is_written) < indices.size:
        batch = np.argmin(is_written.sum(1))
        index = np.bincount(indices[batch]).argmax()
        raise Unpredictable("index_repeated", f"SCATTER: index {index} repeats in batch {batch}")
    return map_components(lambda part, update: _scatter_rows(part, indices, update), values, updates)
