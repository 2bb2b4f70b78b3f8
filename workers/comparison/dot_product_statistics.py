"""Flags a dot product that is within the spec's absolute bound, but far less accurate than a conforming sum.

The spec requires its statistics only on the data of Appendix A, so on other data the result is `suspect`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workers.comparison.summation_model import (
    can_model_sums,
    get_unit_roundoff,
    model_sum_errors,
    sample_output_indices,
)
from workers.comparison.verdict import Element, Verdict
from workers.error_bounds import DotProduct
from workers.interpreter.node_execution import NodeExecution
from workers.values import Value, widen_value

# In standard deviations of the summation model. docs/networks.md describes how they were set.
MAX_RMS_ERROR = 1.5
RMS_SAMPLING_MARGIN = 4.0  # divided by the root of the number of distinct outputs
MAX_ELEMENT_ERROR = 8.0
SCALE_SIGNIFICANCE = 4.0
MAX_CHANNEL_OFFSET = 2.0  # outputs with mostly equal terms share their rounding errors
MIN_CHANNEL_SAMPLE_SIZE = 4

RMS_RULE, ELEMENT_RULE, SCALE_RULE = "dot_product_rms", "dot_product_outlier", "dot_product_scale"
OFFSET_RULE = "dot_product_offset"
STATISTICAL_RULES = frozenset({RMS_RULE, ELEMENT_RULE, SCALE_RULE, OFFSET_RULE})


def check_dot_product_statistics(
    execution: NodeExecution, actual: Sequence[Value], verdict: Verdict, wider_operands: Sequence[bool]
) -> Verdict:
    """`verdict` is the passing one of the absolute bound. It is returned unless the outputs are suspect."""
    if verdict.error_share == 0 and not verdict.unconstrained:
        return verdict
    if can_model_sums(execution):
        return _check_against_model(execution, np.asarray(actual[0]), verdict, wider_operands)
    return _check_variance_limit(execution, actual, verdict)


def _check_against_model(
    execution: NodeExecution, actual: np.ndarray, verdict: Verdict, wider_operands: Sequence[bool]
) -> Verdict:
    """On a sample of the outputs, and on those that came nearest to the absolute bound."""
    sample, dtype = np.stack(sample_output_indices(execution), 1), execution.context.output.dtype
    indices = np.concatenate([sample, *([element.index] for element in verdict.worst)])
    model = model_sum_errors(execution, tuple(indices.T), wider_operands)
    values = widen_value(actual[tuple(indices.T)])
    is_usable = 1.1 * model.magnitude < dtype.max  # neither a NaN nor a possible overflow
    is_sampled = is_usable & (np.arange(len(indices)) < len(sample))
    if not is_sampled.any():
        return verdict
    # A fast algorithm spreads its error over neighbouring outputs, so small outputs get the typical error.
    typical_deviation = float(np.median(model.deviation[is_sampled]))
    deviation = np.maximum(model.deviation, typical_deviation)
    errors = np.where(np.isfinite(values), values - model.reference, np.inf)
    scores = np.where(is_usable, np.maximum(np.abs(errors) - model.drift, 0) / deviation, 0)
    reference, sample_count = model.reference[is_sampled], np.count_nonzero(is_sampled)
    distinct_count = len(np.unique(reference))  # equal outputs have equal errors

    rms = math.sqrt(np.mean(scores[is_sampled] ** 2))
    shares = {
        RMS_RULE: rms / (MAX_RMS_ERROR + RMS_SAMPLING_MARGIN / math.sqrt(distinct_count)),
        ELEMENT_RULE: float(scores.max()) / MAX_ELEMENT_ERROR,
    }
    scale_error = 0.0
    if (energy := reference @ reference) > 0 and math.isfinite(rms):
        scale_error = errors[is_sampled] @ reference / energy
        noise = np.linalg.norm(deviation[is_sampled] * reference) * math.sqrt(sample_count / distinct_count)
        allowed = (model.drift[is_sampled] @ np.abs(reference) + SCALE_SIGNIFICANCE * noise) / energy
        # A sum loses terms below half its ulp. The bias may be significant only over all outputs together.
        if (
            in_order_bias := abs(model.in_order_error[is_sampled] @ reference)
        ) > SCALE_SIGNIFICANCE / 2 * noise:
            allowed += in_order_bias / energy
        factors = zip(execution.context.inputs[:2], wider_operands, strict=False)
        allowed += sum(get_unit_roundoff(type.dtype) for type, is_wider in factors if is_wider)
        allowed += 2 * get_unit_roundoff(dtype)
        shares[SCALE_RULE] = float(abs(scale_error) / allowed)
    channel, shares[OFFSET_RULE] = _find_channel_offset(
        indices[is_sampled, -1], np.copysign(scores, errors)[is_sampled], reference
    )
    rule = next((rule for rule, share in shares.items() if share > 1), None)
    if rule is None:
        return verdict
    at = int(scores.argmax())
    allowed_error = float(model.drift[at] + MAX_ELEMENT_ERROR * deviation[at])
    index, name = tuple(indices[at].tolist()), execution.output_names[0]
    worst = Element(name, index, float(values[at]), float(model.reference[at]), allowed_error)
    finding = {
        RMS_RULE: f"their root mean square is {rms:.3g} times that of a conforming sum",
        ELEMENT_RULE: f"one is {scores[at]:.3g} times the standard deviation of a conforming sum",
        SCALE_RULE: f"the values are scaled by 1{scale_error:+.3g}",
        OFFSET_RULE: f"those at index {channel} of the last axis have a common offset",
    }[rule]
    return _mark_suspect(replace(verdict, worst=(worst,)), name, rule, shares[rule], finding)


def _find_channel_offset(
    channels: np.ndarray, scores: np.ndarray, reference: np.ndarray
) -> tuple[int, float]:
    """The channel whose mean signed score uses the largest share of its limit, as a wrong bias makes it."""
    _, distinct = np.unique(channels + 1j * reference, return_index=True)  # far faster than unique rows
    names, groups, counts = np.unique(channels[distinct], return_inverse=True, return_counts=True)
    means = np.abs(np.bincount(groups, scores[distinct])) / counts
    limits = np.where(
        counts >= MIN_CHANNEL_SAMPLE_SIZE,
        MAX_CHANNEL_OFFSET + RMS_SAMPLING_MARGIN / np.sqrt(counts),
        np.inf,
    )
    shares = means / limits
    return int(names[shares.argmax()]), float(shares.max())


def _check_variance_limit(execution: NodeExecution, actual: Sequence[Value], verdict: Verdict) -> Verdict:
    """For FFTs and narrow factors, whose summation has no model: the spec's variance limit."""
    rule, dtype = execution.get_precision(), execution.context.output.dtype
    assert isinstance(rule, DotProduct)
    sum_of_squares, count = 0.0, 0
    for tile in execution.iter_tiles():
        assert tile.bound is not None
        errors = widen_value(np.asarray(actual[tile.output])[tile.slices]) - tile.reference
        scores = errors / np.maximum(tile.bound * get_unit_roundoff(dtype), dtype.normal_min)
        scores = scores[np.isfinite(scores) & (tile.bound < dtype.max)]
        sum_of_squares, count = sum_of_squares + scores @ scores, count + scores.size
    if not count:
        return verdict
    limit = math.sqrt(rule.variance_bound) * (1 + RMS_SAMPLING_MARGIN / math.sqrt(count))
    if (share := math.sqrt(sum_of_squares / count) / limit) <= 1:
        return verdict
    finding = f"their root mean square is {share:.3g} times the variance limit"
    return _mark_suspect(verdict, execution.output_names[0], RMS_RULE, share, finding)


def _mark_suspect(verdict: Verdict, name: str, rule: str, share: float, finding: str) -> Verdict:
    worst = f"; worst at {verdict.worst[0]}" if verdict.worst else ""
    return replace(
        verdict,
        ok=False,
        is_suspect=True,
        rule=rule,
        message=f'output "{name}": the errors are within the absolute bound, but {finding}{worst}',
        mismatches=None,
        worst_index=verdict.worst[0].index if verdict.worst else None,
        error_share=share,
        requirement="the error of a conforming sum",
    )
