"""Candidate conditions on a test's description, such as "stride > 1" or "EXT-INT4"."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import (
    Column,
    encode_chunks,
    encode_labels,
    is_in,
    join_list_column,
    parse_type_names,
)
from workers.result import Outcome

COLUMNS = ["op", "expected", "rule", "extensions", "types", "tosa_version", "attributes", "shapes"]
MAX_ATTRIBUTES = 60
MAX_CATEGORIES = 400  # per feature; rarer values get no condition
MAX_THRESHOLDS = 32  # per feature, in addition to the powers of two
SLICE_LENGTH = 2**15  # of the distinct texts that are parsed at once
VECTOR_WIDTHS = (2, 4, 8, 16, 32)
NUMBER_PATTERN = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")


class Feature(IntEnum):
    """What a condition tests. Of two conditions that explain the same failures, the lower is preferred."""

    OPERATOR = auto()
    EXTENSION = auto()
    TYPE = auto()
    VERSION = auto()
    KIND = auto()
    ATTRIBUTE = auto()
    SHAPE = auto()


@dataclass(frozen=True, eq=False)
class Condition:
    text: str
    feature: Feature
    codes: np.ndarray  # for each distinct text of its column, the index of its value
    is_met_by_code: np.ndarray
    threshold_count: int = 1  # that could be chosen in place of this condition's
    text_indices: np.ndarray | None = None  # for each row, the index of its text; set by `list_conditions`

    def evaluate(self, row_indices: np.ndarray) -> np.ndarray:
        assert self.text_indices is not None
        codes: np.ndarray = self.codes[self.text_indices[row_indices]]  # mypy hangs on a third nested index
        return np.asarray(self.is_met_by_code[codes])


def list_conditions(rows: RowReader, mask: np.ndarray, order: np.ndarray) -> list[Condition]:
    """Row indices refer to the rows in `mask`, permuted by `order`.

    The result's order does not depend on the order of the rows, so neither does the choice between equals.
    """
    conditions: list[Condition] = []

    def encode(
        name: str, get_texts: Callable[[pa.Table], Column] | None = None
    ) -> tuple[pa.Array, np.ndarray]:
        names = list({name, "expected"}) if get_texts else [name]
        texts, indices = rows.encode_labels(
            get_texts or (lambda batch: join_list_column(batch[name])), names, mask
        )
        return texts, indices[order]

    tagged_columns: list[tuple[tuple[pa.Array, np.ndarray], Feature, Callable[[str], Iterable[str]]]] = [
        (encode("op"), Feature.OPERATOR, lambda op: [op]),
        (encode("extensions"), Feature.EXTENSION, lambda text: text.split(",")),
        (encode("types"), Feature.TYPE, _list_type_tags),
        (encode("tosa_version"), Feature.VERSION, lambda version: [f"TOSA {version}"]),
        (encode("expected", _get_kinds), Feature.KIND, lambda kind: [kind]),
        (encode("rule", _get_broken_rules), Feature.KIND, lambda rule: [f"rule {rule}"]),
    ]
    for (texts, indices), feature, list_tags in tagged_columns:
        conditions += _iter_tag_conditions(texts.to_pylist(), indices, feature, list_tags)
    for name, iter_conditions in (
        ("attributes", _iter_attribute_conditions),
        ("shapes", _iter_shape_conditions),
    ):
        texts, indices = encode(name)
        conditions += (replace(condition, text_indices=indices) for condition in iter_conditions(texts))
    return sorted(conditions, key=lambda condition: (condition.feature, len(condition.text), condition.text))


def is_negative(rows: pa.Table) -> Column:
    return is_in(rows["expected"], [Outcome.ERROR])


def _get_kinds(rows: pa.Table) -> Column:
    return pc.if_else(is_negative(rows), "negative tests", "positive tests")


def _get_broken_rules(rows: pa.Table) -> Column:
    return pc.if_else(is_negative(rows), rows["rule"], None)


def _iter_tag_conditions(
    labels: list[str], indices: np.ndarray, feature: Feature, list_tags: Callable[[str], Iterable[str]]
) -> Iterator[Condition]:
    """One condition for each tag that `list_tags` gives to any of `labels`."""
    codes, codes_by_tag = np.arange(len(labels)), defaultdict(list)
    for code in np.argsort(-np.bincount(indices), kind="stable")[: 10 * MAX_CATEGORIES]:
        for tag in list_tags(labels[code]) if labels[code] else ():
            codes_by_tag[tag].append(code)
    for tag in list(codes_by_tag)[:MAX_CATEGORIES]:
        is_met = np.zeros(len(labels), bool)
        is_met[codes_by_tag[tag]] = True
        yield Condition(tag, feature, codes, is_met, text_indices=indices)


def _list_type_tags(types: str) -> Iterator[str]:
    inputs, outputs = parse_type_names(types)
    yield from (*inputs, *outputs)
    yield from (f"input {'x'.join(inputs[:count])}" for count in (1, 2) if len(inputs) >= count)
    yield from (f"output {name}" for name in outputs[:1])


def _iter_attribute_conditions(attributes: pa.Array) -> Iterator[Condition]:
    pair_counts = pc.count_substring(attributes, " ").to_numpy() + 1
    starts = np.cumsum(pair_counts) - pair_counts
    labels, pair_codes = encode_chunks(
        pc.split_pattern(each, " ").flatten() for each in _iter_slices(attributes)
    )
    parts = [label.partition("=") for label in labels.to_pylist()]
    names = np.array([name for name, _, _ in parts])
    for name, _ in Counter(filter(None, names[pair_codes[: 2**16]].tolist())).most_common(MAX_ATTRIBUTES):
        own_codes = np.flatnonzero(names == name)
        values = ["", *(parts[code][2] for code in own_codes)]
        value_by_pair = np.zeros(len(labels), np.min_scalar_type(len(values)))
        value_by_pair[own_codes] = np.arange(1, len(values))
        codes = np.maximum.reduceat(value_by_pair[pair_codes], starts)
        low, high = np.array([_parse_range(value) for value in values]).T
        yield from _iter_threshold_conditions(name, Feature.ATTRIBUTE, codes, high)
        if (low < high).any():
            yield from _iter_threshold_conditions(f"min({name})", Feature.ATTRIBUTE, codes, low)
        if (low < 0).any():
            yield Condition(f"{name} != 0", Feature.ATTRIBUTE, codes, (low < 0) | (high > 0))
        if len(values) <= MAX_THRESHOLDS:
            for code, value in enumerate(values[1:], 1):
                yield Condition(f"{name} = {value}", Feature.ATTRIBUTE, codes, np.arange(len(values)) == code)


def _iter_shape_conditions(shapes: pa.Array) -> Iterator[Condition]:
    measures, differs = zip(*map(_measure_shapes, _iter_slices(shapes)), strict=True)
    for name in measures[0]:
        values = np.concatenate([each[name] for each in measures])
        distinct = np.unique(values)
        codes = np.searchsorted(distinct, values).astype(np.min_scalar_type(len(distinct)))
        yield from _iter_threshold_conditions(name, Feature.SHAPE, codes, distinct)
        for width in VECTOR_WIDTHS if name in ("last dimension", "element count") else ():
            yield Condition(f"{name} not a multiple of {width}", Feature.SHAPE, codes, distinct % width > 0)
    if (codes := np.concatenate(differs).astype(np.uint8)).any():
        yield Condition("input shapes differ", Feature.SHAPE, codes, np.array([False, True]))


def _iter_slices(texts: pa.Array) -> Iterator[pa.Array]:
    return (texts.slice(start, SLICE_LENGTH) for start in range(0, len(texts), SLICE_LENGTH))


def _measure_shapes(shapes: pa.Array) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """All but `largest dimension` describe the first input. The mask is set where the second differs."""
    inputs = pc.list_element(pc.split_pattern(shapes, "->"), 0)
    input_shapes = pc.split_pattern(pc.binary_join_element_wise(inputs, inputs, ","), ",", max_splits=2)
    first, second = pc.list_element(input_shapes, 0), pc.list_element(input_shapes, 1)
    dimensions, starts, stops = _parse_dimensions(first)
    all_dimensions, all_starts, _ = _parse_dimensions(
        pc.replace_substring(pc.replace_substring(shapes, "->", "x"), ",", "x")
    )
    values_by_name = {
        "rank": np.add.reduceat(np.isfinite(dimensions), starts).astype(float),
        "first dimension": dimensions[starts],
        "last dimension": dimensions[stops - 1],
        "element count": np.multiply.reduceat(dimensions, starts),
        "largest dimension": np.fmax.reduceat(all_dimensions, all_starts),
    }
    return values_by_name, np.asarray(pc.not_equal(first, second))


def _iter_threshold_conditions(
    name: str, feature: Feature, codes: np.ndarray, values: np.ndarray
) -> Iterator[Condition]:
    """`values` holds a number for each code. NaN, for a test without the feature, meets no condition."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) > MAX_THRESHOLDS:
        quantiles = distinct[np.linspace(0, len(distinct) - 1, MAX_THRESHOLDS).astype(int)]
        round_numbers = np.concatenate([[-1.0], 2.0 ** np.arange(32), 2.0 ** np.arange(32) - 1])
        distinct = np.union1d(
            quantiles, round_numbers[(distinct[0] <= round_numbers) & (round_numbers < distinct[-1])]
        )
    for threshold in distinct[:-1]:
        yield Condition(f"{name} > {threshold:.10g}", feature, codes, values > threshold, len(distinct) - 1)
        yield Condition(f"{name} <= {threshold:.10g}", feature, codes, values <= threshold, len(distinct) - 1)


def _parse_dimensions(shapes: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns all dimensions, and where each shape starts and stops in them. "scalar" gives one NaN."""
    dimensions = pc.split_pattern(shapes, "x")
    labels, codes = encode_labels(pc.list_flatten(dimensions))
    offsets = dimensions.offsets.to_numpy()
    return np.array([_parse_range(label)[1] for label in labels])[codes], offsets[:-1], offsets[1:]


def _parse_range(text: str) -> tuple[float, float]:
    """Returns the lowest and the highest of comma-separated numbers, or NaN for other text."""
    parts = text.split(",")
    if not all(map(NUMBER_PATTERN.fullmatch, parts)):
        return np.nan, np.nan
    return min(map(float, parts)), max(map(float, parts))
