"""A run's rows by column or by batch, so that a report on a million of them never holds them all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.reports.rows import Column, encode_chunks, find_first_by_id, sort_by_id
from pipeline.store import iter_row_groups


@dataclass(frozen=True)
class RowReader:
    """A column that `table` lacks is read on each use from `sources`, which hold its rows in order.

    A mask has no nulls.
    """

    table: pa.Table
    sources: Sequence[Path | pa.Table] = ()

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.select([name])[name]

    def append_column(self, name: str, column: Column) -> RowReader:
        return RowReader(self.table.append_column(name, column), self.sources)

    def create_mask(self, indices: np.ndarray | int) -> np.ndarray:
        mask = np.zeros(len(self), bool)
        mask[indices] = True
        return mask

    def select(self, names: Sequence[str], mask: Column | None = None) -> pa.Table:
        return pa.concat_tables(self.iter_batches(names, mask))

    def select_first_by_id(self, names: Sequence[str], limit: int, mask: Column) -> pa.Table:
        """The first `limit` rows of those in `mask`, sorted by test_id, which `names` must include."""
        return sort_by_id(self.select(names, find_first_by_id(self["test_id"], limit, mask)))

    def iter_batches(self, names: Sequence[str], mask: Column | None = None) -> Iterator[pa.Table]:
        """There is at least one batch, and any may be empty."""
        is_selected = None if mask is None else np.asarray(mask)
        loaded = self.table.select([name for name in names if name in self.table.column_names])
        if not (missing := [name for name in names if name not in loaded.column_names]):
            yield _filter_rows(loaded, is_selected, 0)
            return
        assert self.sources, f"the table lacks the columns {missing}"
        stop = 0
        for row_count, read_batch in self._iter_readers(missing):
            start, stop = stop, stop + row_count
            if is_selected is None or not start or is_selected[start:stop].any():
                batch = read_batch()
                columns = [batch[name] if name in missing else loaded[name][start:stop] for name in names]
                yield _filter_rows(pa.table(columns, list(names)), is_selected, start)

    def map_batches(
        self, function: Callable[[pa.Table], Column], names: Sequence[str], mask: Column | None = None
    ) -> np.ndarray:
        """`function` returns a value, never null, for each row of a batch."""
        return np.concatenate([np.asarray(function(batch)) for batch in self.iter_batches(names, mask)])

    def encode_labels(
        self, function: Callable[[pa.Table], Column], names: Sequence[str], mask: Column | None = None
    ) -> tuple[pa.Array, np.ndarray]:
        """The distinct strings that `function` returns, with "" for null, and each row's index into them."""
        return encode_chunks(map(function, self.iter_batches(names, mask)))

    def encode_column(self, name: str, mask: Column | None = None) -> tuple[list[str], np.ndarray]:
        labels, codes = self.encode_labels(lambda batch: batch[name], [name], mask)
        return labels.to_pylist(), codes

    def _iter_readers(self, names: list[str]) -> Iterator[tuple[int, Callable[[], pa.Table]]]:
        for source in self.sources:
            if isinstance(source, Path):
                yield from iter_row_groups(source, names)
            else:
                yield source.num_rows, partial(source.select, names)


def _filter_rows(batch: pa.Table, mask: np.ndarray | None, start: int) -> pa.Table:
    """`start` is the index in `mask` of the batch's first row."""
    if mask is None or (is_selected := mask[start : start + len(batch)]).all():
        return batch
    return batch.filter(is_selected)
