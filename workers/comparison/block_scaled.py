"""Checks block-scaled results: `tosa_reference_check_scale`."""

from dataclasses import replace

import numpy as np

from workers.comparison.bounds import get_error_bound
from workers.comparison.check import Output
from workers.comparison.interval import IntervalCheck
from workers.comparison.verdict import Verdict, combine_verdicts
from workers.dtypes import BLOCK_SIZE
from workers.error_bounds import BlockScaled, Ulp
from workers.tiling import TILE_ELEMENTS, iter_tile_indices
from workers.values import Scaled, widen_value

SCALE_RULE = Ulp(1)


def compare_block_scaled(values: Output, scales: Output, reference: Scaled, rule: Ulp) -> Verdict:
    """An implementation may choose a nearby scale. Its values are compared at the scale that it chose."""
    actual_scales, reference_scales = widen_value(scales.actual), widen_value(reference.scales)
    has_nan_scale = np.isnan(reference_scales)
    has_any_scale = has_nan_scale.copy()
    ratios = reference_scales / np.where(np.isnan(actual_scales), reference_scales, actual_scales)
    check, unconstrained = IntervalCheck(values, get_error_bound(rule, values.dtype)), 0
    for index in iter_tile_indices(reference_scales.shape, TILE_ELEMENTS // BLOCK_SIZE):
        slices = list(index)
        if len(index) == reference_scales.ndim:
            slices[-1] = slice(index[-1].start * BLOCK_SIZE, index[-1].stop * BLOCK_SIZE)
        tile = tuple(slices)
        expected = widen_value(reference.values[tile]) * ratios[index].repeat(BLOCK_SIZE, -1)
        if isinstance(rule, BlockScaled):
            is_zero_block = ~expected.reshape(*ratios[index].shape, BLOCK_SIZE).any(-1)
            has_any_scale[index] |= is_zero_block & ~np.isnan(actual_scales[index])
            if (is_exempt := has_nan_scale[index].repeat(BLOCK_SIZE, -1)).any():
                expected[is_exempt] = widen_value(values.actual[tile][is_exempt])
                unconstrained += int(np.count_nonzero(is_exempt))
        check.compare_tile(tile, expected)
    scale_check = IntervalCheck(scales, get_error_bound(SCALE_RULE, scales.dtype))
    scale_check.compare_tensor(np.where(has_any_scale, actual_scales, reference_scales))
    verdict = combine_verdicts([check.get_verdict(), scale_check.get_verdict()])
    return replace(verdict, unconstrained=verdict.unconstrained + unconstrained)
