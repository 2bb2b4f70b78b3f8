"""Queries on a table of result rows, shared by every report."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store import RunInfo
from workers.result import FAILING_STATUSES, Status

type Column = pa.Array | pa.ChunkedArray

# A failing status either shows a fault in the code under test, or means that the test has no verdict.
UNVERIFIED_STATUSES = frozenset({Status.UNSUPPORTED, Status.MALFORMED})
FAULT_STATUSES = FAILING_STATUSES - UNVERIFIED_STATUSES
WRONG_RESULT_STATUSES = frozenset({Status.FAIL, Status.SUSPECT})
PASSING_STATUSES = frozenset({Status.PASS, Status.ERRATUM})
SKIPPED_STATUSES = frozenset({Status.OUT_OF_SCOPE, Status.NOT_RUN})

MAX_STRING_ARRAY_BYTES = 2**31 - 1  # Arrow's `string` has 32-bit offsets
TEXT_BATCH_BYTES = 2**24


def is_in(column: Column, values: Iterable[str] | Column) -> Column:
    """Returns a mask without nulls."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(list(values), pa.string())
    return pc.is_in(column, value_set=values)


def select_by_status(table: pa.Table, statuses: Iterable[Status]) -> pa.Table:
    return table.filter(is_in(table["status"], statuses))


def intersect_masks(*masks: Column) -> Column:
    """A null counts as false."""
    return pc.fill_null(functools.reduce(pc.and_, masks), False)


def union_masks(*masks: Column) -> Column:
    """A null counts as false."""
    return pc.fill_null(functools.reduce(pc.or_kleene, masks), False)


def is_distinct(first: Column, second: Column) -> Column:
    """SQL's IS DISTINCT FROM: a null differs from every value, and equals a null."""
    first, second = join_list_column(first), join_list_column(second)
    return union_masks(pc.not_equal(first, second), pc.not_equal(pc.is_null(first), pc.is_null(second)))


def count_true(mask: Column) -> int:
    return int(pc.sum(mask, min_count=0).as_py())


def join_list_column(column: Column, separator: str = ",") -> Column:
    """Converts a list column to text, which can be grouped and compared. Other columns are unchanged."""
    if not pa.types.is_list(column.type):
        return column
    return pc.binary_join(column.cast(pa.list_(pa.string())), separator)


def encode_labels(column: Column) -> tuple[list[str], np.ndarray]:
    """Returns the distinct values, with "" for null, and each row's index into them."""
    column = pc.fill_null(column, "")
    encoded = pc.dictionary_encode(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def encode_chunks(chunks: Iterable[Column]) -> tuple[pa.Array, np.ndarray]:
    """Like `encode_labels`, but holds one chunk's text at a time, and returns the narrowest indices."""
    encoded_chunks = [
        pc.dictionary_encode(pc.fill_null(array, ""))
        for chunk in chunks
        for array in (chunk.chunks if isinstance(chunk, pa.ChunkedArray) else [chunk])
    ]
    encoded = pa.chunked_array(encoded_chunks, pa.dictionary(pa.int32(), pa.string())).combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))


def count_by(table: pa.Table, names: Sequence[str]) -> Counter[tuple[Any, ...]]:
    groups = table.select(names).group_by(names, use_threads=False).aggregate([([], "count_all")])
    return Counter(dict(zip(to_tuples(groups, names), groups["count_all"].to_pylist(), strict=True)))


def count_values[Value: str](column: Column, values: Iterable[Value]) -> dict[Value, int]:
    """Counts those of `values` that occur, in the order of `values`."""
    counts = {item["values"]: item["counts"] for item in pc.value_counts(column).to_pylist()}
    return {value: counts[value] for value in values if value in counts}


def count_statuses(table: pa.Table) -> dict[Status, int]:
    return count_values(table["status"], Status)


def to_tuples(table: pa.Table, names: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def split_by_size(byte_counts: Column) -> list[slice]:
    """Splits rows of the given sizes into consecutive batches of about TEXT_BATCH_BYTES."""
    batch_indices = np.cumsum(pc.fill_null(byte_counts, 0).to_numpy(), dtype=np.int64) // TEXT_BATCH_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(batch_indices)) + 1).tolist(), len(batch_indices)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def take_rows(table: pa.Table, indices: Column) -> pa.Table:
    """`Table.take` for distinct or null `indices`, which also works on a column above 2 GiB of text."""
    columns = [
        _take_strings(column, indices)
        if column.type == pa.string() and column.nbytes >= MAX_STRING_ARRAY_BYTES
        else column.take(indices)
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _take_strings(column: pa.ChunkedArray, indices: Column) -> pa.ChunkedArray:
    """Takes from each chunk separately, because Arrow would concatenate the chunks and overflow."""
    chunk_starts = np.cumsum([0, *map(len, column.chunks)])
    signed_indices = pc.fill_null(indices.cast(pa.int64()), -1).to_numpy()
    batches = []
    for batch in split_by_size(pc.binary_length(column).take(indices)):
        ascending, inverse = np.unique(signed_indices[batch], return_inverse=True)
        null_indices, *by_chunk = np.split(ascending, np.searchsorted(ascending, chunk_starts[:-1]))
        parts = [
            chunk.take(chunk_indices - start)
            for chunk, chunk_indices, start in zip(column.chunks, by_chunk, chunk_starts, strict=False)
        ]
        batches.append(pa.concat_arrays([pa.nulls(len(null_indices), pa.string()), *parts]).take(inverse))
    return pa.chunked_array(batches)


def select_first_by_id(table: pa.Table, limit: int, mask: Column | None = None) -> pa.Table:
    """Returns the first `limit` rows of those in `mask`, sorted by test_id. Only these are copied."""
    return sort_by_id(table.filter(find_first_by_id(table["test_id"], limit, mask)))


def find_first_by_id(test_ids: Column, limit: int, mask: Column | None = None) -> np.ndarray:
    """Returns the mask of the first `limit` ids of those in `mask`."""
    candidates = pa.table({"test_id": test_ids, "index": np.arange(len(test_ids))})
    candidates = candidates if mask is None else candidates.filter(mask)
    indices = candidates["index"].to_numpy()
    if candidates.num_rows > limit > 0:
        indices = indices[pc.select_k_unstable(candidates, limit, [("test_id", "ascending")]).to_numpy()]
    is_selected = np.zeros(len(test_ids), bool)
    is_selected[indices[:limit]] = True
    return is_selected


def sort_by_id(table: pa.Table) -> pa.Table:
    return take_rows(table, pc.sort_indices(table["test_id"]))


def get_failing_node_ops(table: pa.Table) -> Column:
    """Returns the operator of each row's `node`; null unless the graph has several nodes."""
    node_errors = table["node_errors"].combine_chunks()
    owners, entries = pc.list_parent_indices(node_errors), pc.list_flatten(node_errors)
    is_failing = intersect_masks(pc.equal(entries.field("node"), table["node"].combine_chunks().take(owners)))
    indices = pc.index_in(pa.array(np.arange(table.num_rows)), value_set=owners.filter(is_failing))
    return entries.field("op").filter(is_failing).take(indices)


def format_status(status: str, node: str | None) -> str:
    return status if node is None else f'{status} at node "{node}"'


def get_start_time(info: RunInfo) -> datetime:
    """A sort key, which puts a run without a start time first."""
    return info.started or datetime.min.replace(tzinfo=UTC)


def parse_type_names(types: str | None) -> tuple[list[str], list[str]]:
    """Returns the input and output types in a row's `types`, such as "i8xi4->i32" or a constant's "i8"."""
    inputs, _, outputs = (types or "").rpartition("->")
    name = r"(?:mx|[^x,])+"  # the x of "mxint8" is not a separator
    return re.findall(name, inputs), re.findall(name, outputs)
