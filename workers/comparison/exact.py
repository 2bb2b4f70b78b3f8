"""Checks that allow no error, and the one integer check that does."""

from dataclasses import replace
from typing import Any

import numpy as np

from workers.comparison.check import Check, Output
from workers.comparison.interval import is_within_interval
from workers.comparison.verdict import Verdict
from workers.tiling import iter_tile_indices
from workers.values import view_bits, widen_value

# A comparison of bits has only a boolean temporary, so its tiles can be large.
BITWISE_TILE_ELEMENTS = 1 << 17


def compare_exactly(output: Output, reference: np.ndarray) -> Verdict:
    share = 0.0 if output.dtype.is_float else None
    if _has_same_bits(output.actual, reference):
        return Verdict(
            True, "exact", mismatches=0, error_share=share, exact=True, requirement="exact", is_identical=True
        )
    verdict = ExactCheck(output, "exact", "exact").compare_tensor(reference).get_verdict()
    return replace(verdict, exact=True, error_share=share if verdict.ok or share is None else np.inf)


def _has_same_bits(actual: np.ndarray, reference: np.ndarray) -> bool:
    if actual.dtype != reference.dtype or actual.shape != reference.shape:
        return False
    expected_bits, actual_bits = view_bits(reference), view_bits(actual)
    tiles = iter_tile_indices(actual.shape, BITWISE_TILE_ELEMENTS)
    return all((expected_bits[tile] == actual_bits[tile]).all() for tile in tiles)


class ExactCheck(Check):
    """Floats are checked as the spec says, with 0 ulp. Elements are ranked by their distance."""

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        if self.dtype.is_float:
            values, reference = widen_value(values), widen_value(reference)
        positions = np.flatnonzero(values != reference)
        if not positions.size:
            return
        values, reference = values.flat[positions], reference.flat[positions]
        if self.dtype.is_float:
            fails = ~is_within_interval(self.dtype, values, reference, 0.0, 0.0, loose_underflow=False)
            positions, values, reference = positions[fails], values[fails], reference[fails]
        distances = np.abs(widen_value(values) - widen_value(reference))
        self.track_failures(positions, distances, values, reference, np.zeros(positions.size))

    def describe_failure(self) -> str:
        return "differ"


class RescaleCheck(Check):
    """INEXACT_ROUND: any integer within the bound of the real value, after both are clipped."""

    def __init__(self, output: Output, unsigned: bool) -> None:
        actual = view_bits(output.actual) if unsigned else output.actual
        super().__init__(output._replace(actual=actual), "rescale_inexact", "the error of inexact rounding")
        self.limits = np.iinfo(actual.dtype)

    def compare_elements(self, values: np.ndarray, reference: np.ndarray, bound: Any) -> None:
        allowed = np.broadcast_to(bound, reference.shape).ravel()
        values, reference = values.ravel(), reference.ravel()
        low, high = (
            self._saturate(np.ceil(reference - allowed)),
            self._saturate(np.floor(reference + allowed)),
        )
        reference = self._saturate(reference)
        shares = np.abs(values - reference) / allowed
        fails = np.flatnonzero(~((low <= values) & (values <= high)))
        self.track_failures(fails, shares[fails], values[fails], reference[fails], allowed[fails])
        worst = int(shares.argmax())
        if (share := min(float(shares[worst]), 1.0)) > self.share:
            self.track_nearest(share, worst, values[worst], reference[worst], allowed[worst])

    def _saturate(self, widened: np.ndarray) -> np.ndarray:
        return widened.clip(self.limits.min, self.limits.max)
