"""Which (producer, consumer, type) triples the random graphs of a run have exercised."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pipeline.document import Block, Heading, Table
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import SKIPPED_STATUSES, UNVERIFIED_STATUSES, encode_labels, intersect_masks, is_in
from pipeline.text import format_count, format_sample
from workers import generation

COLUMNS = ["test_id", "status", "triples"]


class TripleCoverage(NamedTuple):
    """A triple is spelled "PAD>CONV2D:i8"."""

    graph_count: int
    legal: set[str]
    covered: set[str]

    def __str__(self) -> str:
        pairs = f"{len(_get_pairs(self.covered)):,} of {len(_get_pairs(self.legal)):,} operator pairs"
        triples = f"{len(self.covered):,} of {len(self.legal):,} (producer, consumer, type) triples"
        return f"Coverage of {format_count(self.graph_count, 'random graph')}: {pairs}, {triples}."


def measure_coverage(rows: RowReader) -> TripleCoverage | None:
    """None if no random graph ran. A graph without a verdict covers nothing."""
    has_run = pc.invert(is_in(rows["status"], SKIPPED_STATUSES | UNVERIFIED_STATUSES))
    has_triples = rows.map_batches(lambda batch: pc.is_valid(batch["triples"]), ["triples"])
    legal_by_prefix: dict[str, Collection[str] | None] = {}
    graph_count, covered = 0, set[str]()
    for batch in rows.iter_batches(COLUMNS, intersect_masks(has_run, has_triples)):
        if not len(batch):
            continue
        # The ids of one sweep differ only in a trailing index.
        graphs = batch.filter(pc.match_substring_regex(batch["test_id"], r"_\d+$"))
        prefixes, codes = encode_labels(pc.replace_substring_regex(graphs["test_id"], r"\d+$", ""))
        for prefix, index in zip(prefixes, np.unique(codes, return_index=True)[1], strict=True):
            if prefix not in legal_by_prefix:
                legal_by_prefix[prefix] = generation.list_legal_triples(graphs["test_id"][index].as_py())
        is_random = np.array([bool(legal_by_prefix[prefix]) for prefix in prefixes], bool)[codes]
        graph_count += int(is_random.sum())
        covered.update(pc.list_flatten(graphs["triples"].filter(is_random)).unique().to_pylist())
    legal = set[str]().union(*filter(None, legal_by_prefix.values()))
    return TripleCoverage(graph_count, legal, legal & covered) if graph_count else None


def build_coverage_table(coverage: TripleCoverage, limit: int) -> Iterator[Block]:
    """One row for each consumer, with up to `limit` of the producers and types that it never had."""
    triples_by_consumer = defaultdict(set)
    for triple in coverage.legal:
        triples_by_consumer[triple.partition(">")[2].partition(":")[0]].add(triple)
    rows = []
    for consumer, triples in sorted(triples_by_consumer.items()):
        missing = sorted(triple.replace(f">{consumer}:", " ") for triple in triples - coverage.covered)
        rows.append((consumer, len(triples) - len(missing), len(triples), format_sample(missing, limit)))
    yield Heading("Coverage by consumer")
    yield Table(["consumer", "covered", "legal", "missing producers"], rows)


def _get_pairs(triples: Iterable[str]) -> set[str]:
    return {triple.partition(":")[0] for triple in triples}
