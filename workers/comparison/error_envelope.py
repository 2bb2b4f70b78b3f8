"""The errors that perturbed reference runs reach in one tensor, and the verdict on the actual errors."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workers.comparison.interval import MAY_FLUSH
from workers.comparison.summation_model import get_unit_roundoff
from workers.comparison.verdict import Element, Verdict
from workers.dtypes import DType
from workers.values import Value, widen_value

RULE = "propagated_error"
MAX_RMS_RATIO = 2.0
MAX_ELEMENT_RATIO = 4.0
# Large elements dominate those two ratios. An outlier exceeds the runs' errors at its own index.
OUTLIER_RATIO = 16.0
MAX_OUTLIER_FRACTION = 0.1
MIN_OUTLIER_COUNT = 8  # with distinct references


class PendingTensor(NamedTuple):
    reference: Value
    dtype: DType
    is_compared: np.ndarray  # a mask that broadcasts to the tensor


class _Finding(NamedTuple):
    share: float
    description: str
    errors: np.ndarray  # the largest is reported


class ErrorEnvelope:
    def __init__(self, name: str, actual: Value, tensor: PendingTensor) -> None:
        self._name, self._actual, self._tensor = name, actual, tensor
        self._errors = self._compute_errors(actual)
        self._largest_errors = np.zeros(self._errors.shape)  # of the runs, by element
        if tensor.dtype.is_float:
            magnitudes = np.abs(np.nan_to_num(widen_value(tensor.reference), posinf=0, neginf=0))
            unit = get_unit_roundoff(tensor.dtype.element or tensor.dtype)
            self._largest_errors = (magnitudes * tensor.is_compared * unit).ravel()
        self._rms, self._maximum = _compute_rms(self._largest_errors), self._largest_errors.max()

    def add_run(self, value: Value) -> None:
        errors = self._compute_errors(value)
        self._largest_errors = np.maximum(self._largest_errors, errors)
        errors[np.isinf(errors)] = 0
        self._rms, self._maximum = max(self._rms, _compute_rms(errors)), max(self._maximum, errors.max())

    def create_verdict(self) -> Verdict:
        # Where a run and the reference differ by a NaN or an infinity, any value is explained.
        is_unstable = np.isinf(self._largest_errors)
        errors = np.where(is_unstable, 0, self._errors)
        is_special = np.isinf(errors)
        errors[is_special] = 0
        finding = self._compare_sizes(errors)
        if finding.share <= 1:
            finding = self._find_outliers(errors) or finding
        # The runs find most of the unstable elements, but not all.
        if (special_count := np.count_nonzero(is_special)) > 2 * math.sqrt(np.count_nonzero(is_unstable)):
            description = f"{special_count} values differ by a NaN or an infinity from every reference run"
            finding = _Finding(math.inf, description, is_special)

        index = tuple(map(int, np.unravel_index(finding.errors.argmax(), self._actual.shape)))
        actual, reference = (
            float(widen_value(each)[index]) for each in (self._actual, self._tensor.reference)
        )
        worst = Element(self._name, index, actual, reference, float(self._maximum * MAX_ELEMENT_RATIO))
        requirement = "the error of reference runs with random rounding"
        verdict = Verdict(True, RULE, error_share=finding.share, worst=(worst,), requirement=requirement)
        if finding.share <= 1:
            return verdict
        message = f'output "{self._name}": {finding.description}; worst at {worst}'
        return replace(verdict, ok=False, is_suspect=True, message=message, worst_index=index)

    def _compute_errors(self, value: Value) -> np.ndarray:
        """Flat. Infinite where only one of `value` and the reference is a NaN or an infinity."""
        values, references = widen_value(value), widen_value(self._tensor.reference)
        errors = np.nan_to_num(np.abs(values - references), nan=np.inf, posinf=np.inf)
        is_equal = (values == references) | (np.isnan(values) & np.isnan(references))
        return np.asarray(np.where(is_equal | ~self._tensor.is_compared, 0, errors)).ravel()

    def _compare_sizes(self, errors: np.ndarray) -> _Finding:
        rms, maximum = _compute_rms(errors), errors.max()
        if maximum and self._maximum:
            share = max(rms / self._rms / MAX_RMS_RATIO, maximum / self._maximum / MAX_ELEMENT_RATIO)
        else:
            share = math.inf if maximum else 0.0
        description = (
            f"the error has a root mean square of {rms:.3g}, but reference runs with random rounding "
            f"reach only {self._rms:.3g}"
        )
        return _Finding(float(share), description, errors)

    def _find_outliers(self, errors: np.ndarray) -> _Finding | None:
        dtype = self._tensor.dtype
        flush_error = dtype.normal_min if dtype in MAY_FLUSH else 0
        is_outlier = errors > OUTLIER_RATIO * self._largest_errors + flush_error
        count, limit = np.count_nonzero(is_outlier), MAX_OUTLIER_FRACTION * errors.size
        if count <= limit:
            return None
        if len(np.unique(widen_value(self._tensor.reference).ravel()[is_outlier])) < MIN_OUTLIER_COUNT:
            return None  # equal outputs have equal errors
        description = (
            f"{count} of {errors.size} values have over {OUTLIER_RATIO:g} times the error that reference "
            "runs with random rounding reach at their index"
        )
        return _Finding(float(count / limit), description, errors * is_outlier)


def _compute_rms(errors: np.ndarray) -> float:
    return math.sqrt(errors @ errors / errors.size)
