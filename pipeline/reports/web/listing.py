"""The rows of the page's table: all of them or, if they do not fit, the most informative."""

import math
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.baseline import MARKS
from pipeline.reports.regression import describe_regression
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import is_in, union_masks
from pipeline.text import truncate_text

MAX_ROWS = 100_000
MAX_BYTES = 16_000_000
MAX_FAILURES = 20_000  # if rows are left out
EXTREME_COUNT = 1000  # of the slowest, and of the nearest to their bound
MAX_MESSAGE_LENGTH = 2000
FIXED_ROW_BYTES = 50
NODE_ERROR_BYTES = 50
MAX_SHARE = 1e300  # JSON has no infinity

TEXT_COLUMNS = ["test_id", "reproduce"]  # whose values are mostly distinct
LABEL_COLUMNS = ["status", "op", "types", "shapes", "rule", "node"]
PLAIN_COLUMNS = [*TEXT_COLUMNS, *LABEL_COLUMNS, "flaky", "checked_nodes", "total_nodes"]
COLUMNS = [*PLAIN_COLUMNS, "message", "seconds", "error_share", "node_errors"]


def encode_script_json(value: Any) -> bytes:
    """JSON that cannot end the <script> element that holds it."""
    return msgspec.json.encode(value).replace(b"<", b"\\u003c")


def get_shares(rows: pa.Table) -> np.ndarray:
    """`error_share` rounded up to four decimals, with -1 for null. NaN exceeds the bound."""
    shares: np.ndarray = pc.fill_null(rows["error_share"], -1.0).to_numpy()
    shares = np.nan_to_num(shares, nan=MAX_SHARE).clip(max=MAX_SHARE)
    return np.asarray(np.where(shares < MAX_SHARE, np.ceil(shares * 1e4) / 1e4, MAX_SHARE))


def encode_listing(rows: RowReader, example_ids: list[str]) -> msgspec.Raw:
    """The dictionary-encoded columns as JSON. `rows` has those of `mark_known_failures`, and `group`."""
    indices = np.arange(len(rows))
    is_ranked = len(rows) > MAX_ROWS or _estimate_sizes(rows, indices).sum() > MAX_BYTES
    if is_ranked:
        indices = _rank_rows(rows, example_ids)
        indices = indices[_estimate_sizes(rows, indices).cumsum() <= MAX_BYTES]
    while len(encoded := _encode_rows(rows, indices)) > MAX_BYTES:  # escapes have made the text longer
        indices = indices if is_ranked else _rank_rows(rows, example_ids)
        indices, is_ranked = indices[: int(0.9 * len(indices) * MAX_BYTES / len(encoded))], True
    return msgspec.Raw(encoded)


def _estimate_sizes(rows: RowReader, indices: np.ndarray) -> np.ndarray:
    names = [*TEXT_COLUMNS, "message", "node_errors", "new", "known"]
    sizes = rows.map_batches(_estimate_batch_sizes, names, rows.create_mask(indices))
    return np.asarray(sizes[indices.argsort().argsort()])


def _estimate_batch_sizes(rows: pa.Table) -> np.ndarray:
    def measure(lengths: pa.ChunkedArray) -> np.ndarray:
        return np.asarray(pc.fill_null(lengths, 0), np.int64)

    sizes = FIXED_ROW_BYTES + np.minimum(measure(pc.binary_length(rows["message"])), MAX_MESSAGE_LENGTH)
    sizes += NODE_ERROR_BYTES * measure(pc.list_value_length(rows["node_errors"])) * _is_failing(rows)
    for name in TEXT_COLUMNS:
        sizes += measure(pc.binary_length(rows[name]))
    return np.asarray(sizes)


def _is_failing(rows: pa.Table | RowReader) -> np.ndarray:
    return np.asarray(union_masks(rows["new"], rows["known"]))


def _rank_rows(rows: RowReader, example_ids: list[str]) -> np.ndarray:
    """Indices by priority."""
    failing = _rank_failures(rows)
    shares = rows.map_batches(get_shares, ["error_share"])
    candidates = np.concatenate(
        [
            np.flatnonzero(rows.map_batches(lambda batch: is_in(batch["test_id"], example_ids), ["test_id"])),
            failing[:EXTREME_COUNT],
            _find_largest(np.asarray(pc.fill_null(rows["seconds"], -1.0))),
            _find_largest(np.where(shares > 1, -1, shares)),
            np.flatnonzero(np.asarray(union_masks(rows["fixed"], rows["flaky"])))[:EXTREME_COUNT],
            failing,
        ]
    )
    return candidates[np.sort(np.unique(candidates, return_index=True)[1])]


def _rank_failures(rows: RowReader) -> np.ndarray:
    """They alternate between groups and operators, so many hide no single one."""
    failing = np.flatnonzero(_is_failing(rows))
    group_ids = np.asarray(pc.fill_null(rows["group"], 0))[failing]
    operators, operator_codes = rows.encode_column("op")
    keys = group_ids * np.int64(len(operators)) + operator_codes[failing]
    order = np.argsort(keys, kind="stable")
    keys, turns = keys[order], np.empty(len(order), np.int32)
    turns[order] = np.arange(len(order)) - np.searchsorted(keys, keys)
    return failing[np.lexsort((turns, group_ids == 0))[:MAX_FAILURES]]  # known failures have no group


def _find_largest(values: np.ndarray) -> np.ndarray:
    """The indices of the EXTREME_COUNT largest values that are not negative."""
    indices = np.argpartition(-values, min(EXTREME_COUNT, len(values) - 1))[:EXTREME_COUNT]
    return np.asarray(indices[values[indices] >= 0])


def _encode_rows(reader: RowReader, indices: np.ndarray) -> bytes:
    rows = reader.select([*COLUMNS, "group", *MARKS], reader.create_mask(indices))
    states = ["new", "known", "fixed"]
    shares = get_shares(rows)
    arrays = {name: rows[name].combine_chunks() for name in (*PLAIN_COLUMNS, "group", "regression_reason")}
    arrays["seconds"] = pc.round(rows["seconds"].combine_chunks(), 4)
    arrays["error_share"] = pa.array(shares, mask=shares < 0)
    arrays["baseline"] = pa.array(np.select([np.asarray(rows[name]) for name in states], states, ""))
    columns = {name: _encode_dictionary(array) for name, array in arrays.items()}
    columns["regression_reason"]["values"] = list(
        map(describe_regression, columns["regression_reason"]["values"])
    )
    messages = [text and truncate_text(text, MAX_MESSAGE_LENGTH) for text in rows["message"].to_pylist()]
    columns["message"] = _encode_dictionary(pa.array(messages, pa.string()))
    has_nodes = _is_failing(rows) & np.asarray(pc.is_valid(rows["node_errors"]))
    node_errors = [
        list(map(_encode_node_error, each)) for each in rows["node_errors"].filter(has_nodes).to_pylist()
    ]
    columns["node_errors"] = {
        "values": [None, *node_errors],
        "indices": (has_nodes.cumsum() * has_nodes).tolist(),
    }
    return encode_script_json(columns)


def _encode_dictionary(array: pa.Array) -> dict[str, list[Any]]:
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    return {"values": encoded.dictionary.to_pylist(), "indices": encoded.indices.to_numpy().tolist()}


def _encode_node_error(error: dict[str, Any]) -> tuple[str, str | None, float | None]:
    share = error["error_share"]
    return error["node"], error["op"], share if share is None or math.isfinite(share) else MAX_SHARE
