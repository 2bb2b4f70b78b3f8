"""The base class of checks: it verifies that each element is compared once, and tracks the worst ones."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workers.comparison.verdict import MAX_WORST_ELEMENTS, Element, Verdict
from workers.dtypes import DType
from workers.tiling import iter_tile_indices, view_tile

type Slices = tuple[Any, ...]


class Output(NamedTuple):
    """One tensor under test."""

    name: str
    dtype: DType
    actual: np.ndarray


class Check(ABC):
    """Compares one output tile by tile. Run it with numpy's float warnings off."""

    def __init__(self, output: Output, rule: str, requirement: str) -> None:
        self.name, self.dtype, self.actual = output
        self.rule = rule
        self.requirement = requirement
        self.mismatches = 0
        self.unconstrained = 0
        self.share = 0.0
        self._first: Element | None = None
        self._worst: list[tuple[float, Element]] = []
        self._covered = np.zeros(self.actual.shape, np.bool_)
        self._covered_count = 0
        self._slices: Slices = ()

    @abstractmethod
    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        """Reports through `track_nearest` and `track_failures`. The arrays have rank 1 or more."""

    def compare_tile(self, slices: Slices, reference: np.ndarray, bound: Any = None) -> None:
        """`slices` holds ints and slices."""
        self._slices = (*slices, ...)
        values = self.actual[self._slices]
        if values.shape != reference.shape:
            raise AssertionError(f"{self.name}{slices} has shape {values.shape}, not {reference.shape}")
        self._covered[self._slices] = True
        self._covered_count += values.size
        if values.ndim == 0:
            self.compare_elements(values[None], reference[None], bound)
        elif values.size:
            self.compare_elements(values, reference, bound)

    def compare_tensor(self, reference: np.ndarray, bound: Any = None) -> Check:
        if reference.shape != self.actual.shape:
            raise AssertionError(f"{self.name} has shape {self.actual.shape}, not {reference.shape}")
        bounds = None if bound is None else np.broadcast_to(bound, reference.shape)
        for index in iter_tile_indices(reference.shape):
            self.compare_tile(
                index, view_tile(reference, index), None if bounds is None else view_tile(bounds, index)
            )
        return self

    def track_nearest(self, share: float, position: int, value: Any, reference: Any, allowed: Any) -> None:
        """An element that passes with a larger share than any before, by its flat position in the tile."""
        self.share = share
        if not self.mismatches:
            self._worst = [(share, self._create_element(position, value, reference, allowed))]

    def track_failures(self, positions: np.ndarray, shares: np.ndarray, *columns: np.ndarray) -> None:
        """Elements that fail, in order; `columns` are their values, references and allowed errors."""
        if not positions.size:
            return
        if not self.mismatches:
            self._worst = []
        self.mismatches += positions.size
        shares = np.where(np.isnan(shares), np.inf, shares)

        def describe_failure_at(position: int) -> Element:
            return self._create_element(positions[position], *(column[position] for column in columns))

        first = describe_failure_at(0)
        if self._first is None or first.index < self._first.index:
            self._first = first
        min_share = self._worst[-1][0] if len(self._worst) == MAX_WORST_ELEMENTS else -np.inf
        for _ in range(min(MAX_WORST_ELEMENTS, positions.size)):
            position = int(shares.argmax())
            if shares[position] <= min_share:
                break
            self._worst.append((float(shares[position]), describe_failure_at(position)))
            shares[position] = -np.inf
        self._worst = sorted(self._worst, key=lambda entry: -entry[0])[:MAX_WORST_ELEMENTS]
        self.share = max(self.share, self._worst[0][0], float(np.nextafter(1, 2)))

    def get_verdict(self) -> Verdict:
        size = self.actual.size
        if self._covered_count != size or not self._covered.all():
            raise AssertionError(f"the reference does not cover the {size} values of {self.name} once each")
        worst = tuple(element for _, element in self._worst)
        verdict = Verdict(
            ok=self._first is None,
            rule=self.rule,
            mismatches=self.mismatches,
            error_share=self.share,
            worst=worst,
            requirement=self.requirement,
            unconstrained=self.unconstrained,
        )
        if self._first is None:
            return verdict
        locations = f"first and worst at {worst[0]}"
        if self._first.index != worst[0].index:
            locations = f"first at {self._first}; worst at {worst[0]}"
        message = (
            f'output "{self.name}": {self.mismatches} of {size} values {self.describe_failure()}; {locations}'
        )
        return replace(verdict, message=message, worst_index=worst[0].index)

    def describe_failure(self) -> str:
        return f"exceed {self.requirement}"

    def _create_element(self, position: int, value: Any, reference: Any, allowed: Any) -> Element:
        return Element(
            self.name, self._to_output_index(int(position)), value.item(), reference.item(), float(allowed)
        )

    def _to_output_index(self, position: int) -> tuple[int, ...]:
        """In the whole output, of a flat position in the current tile."""
        index = []
        axes = itertools.zip_longest(self.actual.shape, self._slices[:-1], fillvalue=slice(None))
        for size, selection in reversed(list(axes)):
            span = range(size)[selection]
            if isinstance(span, range):
                position, offset = divmod(position, len(span))
                index.append(span[offset])
            else:
                index.append(span)
        return tuple(index[::-1])
