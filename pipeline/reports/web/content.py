"""What the page shows of a run's rows. The saved page embeds it, and the live page fetches it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pipeline.reports import summary
from pipeline.reports.analysed_run import AnalysedRun
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import count_true, count_values, parse_type_names
from pipeline.reports.web import listing
from pipeline.store import RESULTS
from pipeline.text import truncate_text
from workers.result import FAILING_STATUSES, Status

COLUMNS = list(dict.fromkeys([*summary.COLUMNS, *listing.COLUMNS, "worker"]))
MAX_GROUPS = 200
MAX_OPERATORS = 200
MAX_TYPES = 32
MAX_TEXT_LENGTH = 500
BIN_COUNT = 20  # from 0 to 1; one more holds the shares above 1


def build_content(run: AnalysedRun, notes: Sequence[str] = (), *, is_running: bool = False) -> dict[str, Any]:
    """Text is not escaped: the page's scripts insert it as text nodes."""
    info, rows, baseline, groups = run.info, run.rows, run.baseline, run.groups
    shown_groups = groups.describe_largest(MAX_GROUPS)
    caveats = summary.list_caveats(
        msgspec.structs.replace(info, complete=True) if is_running else info, baseline
    )
    duration = (info.finished - info.started).total_seconds() if info.started and info.finished else None
    return {
        "kind": info.subject.kind,
        "name": truncate_text(info.subject.name, MAX_TEXT_LENGTH),
        "build": truncate_text(info.subject.build, MAX_TEXT_LENGTH),
        "started": info.started,
        "baseline": baseline and Path(baseline.name.removesuffix(RESULTS)).resolve().name,
        "notes": [truncate_text(note, MAX_TEXT_LENGTH) for note in [*notes, *caveats]],
        "coverage": run.coverage and str(run.coverage),
        "complete": info.complete,
        "exitCode": run.exit_code,
        "total": max(info.suite_size, len(rows)),
        "elapsed": info.elapsed_seconds or duration,
        "workers": sum(map(bool, rows.encode_column("worker")[0])),
        "failingStatuses": sorted(FAILING_STATUSES),
        "statuses": count_values(rows["status"], Status),
        "counts": {name: count_true(rows[name]) for name in ("new", "known", "fixed", "flaky")},
        "groups": [
            replace(group, cause=truncate_text(group.cause, MAX_TEXT_LENGTH)) for group in shown_groups
        ],
        "groupCount": len(groups),
        "histogram": _build_histogram(rows),
        **_build_heat_map(rows),
        "rows": listing.encode_listing(
            rows.append_column("group", groups.ids), [group.example for group in shown_groups]
        ),
    }


def _build_histogram(rows: RowReader) -> list[int]:
    shares = rows.map_batches(listing.get_shares, ["error_share"])
    bins = (np.ceil(shares[shares >= 0].clip(0, 2) * BIN_COUNT) - 1).clip(0, BIN_COUNT).astype(np.intp)
    return list(np.bincount(bins, minlength=BIN_COUNT + 1).tolist())


def _count_cells(rows: RowReader) -> Iterator[tuple[str, str, str, bool, int]]:
    """Operator, types, status, whether known, and the count. Arrow's query engine takes long to import."""
    labels, codes = zip(*map(rows.encode_column, ("op", "types", "status")), strict=True)
    shape = (*(max(1, len(each)) for each in labels), 2)
    keys, counts = np.unique(
        np.ravel_multi_index((*codes, np.asarray(rows["known"])), shape), return_counts=True
    )
    for op, types, status, is_known, count in zip(*np.unravel_index(keys, shape), counts, strict=True):
        yield labels[0][op], labels[1][types], labels[2][status], bool(is_known), int(count)


def _build_heat_map(rows: RowReader) -> dict[str, Any]:
    cells: Counter[tuple[str, str, str]] = Counter()  # operator, first type, and status or "known"
    operator_weights: Counter[str] = Counter()
    type_weights: Counter[str] = Counter()
    first_types: dict[str, str] = {}
    for op, signature, status, is_known, count in _count_cells(rows):
        inputs, outputs = parse_type_names(signature)
        op, first_type = op or "other", first_types.setdefault(signature, [*inputs, *outputs, "other"][0])
        cells[op, first_type, "known" if is_known else status] += count
        weight = count * (10**9 if status in FAILING_STATUSES else 1)
        operator_weights[op] += weight
        type_weights[first_type] += weight
    operators, types = (
        dict(operator_weights.most_common(MAX_OPERATORS)),
        dict(type_weights.most_common(MAX_TYPES)),
    )
    return {
        "cells": [
            (*key, count) for key, count in sorted(cells.items()) if key[0] in operators and key[1] in types
        ],
        "firstTypes": list(first_types.items()),
    }
