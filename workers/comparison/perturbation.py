"""Compares a tensor that no useful bound constrains with reference runs that round at random.

The spec has no bound for a sequence of operators, so the result is `suspect` at worst.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from workers import error_bounds as rules
from workers.comparison.allowed_error import compute_allowed_errors, compute_reference_and_bounds
from workers.comparison.bounds import compute_ulp
from workers.comparison.enclosure import (
    ROUNDED_TYPES,
)
from workers.comparison.error_envelope import ErrorEnvelope, PendingTensor
from workers.comparison.estimate import Estimate
from workers.comparison.flushing import flush_subnormals
from workers.comparison.interval import MAY_FLUSH
from workers.comparison.observation import Observations, ObservingInterpreter, Scope
from workers.comparison.summation_model import (
    can_model_sums,
    get_accumulator_type,
    get_unit_roundoff,
    model_sum_errors,
    sample_output_indices,
)
from workers.comparison.verdict import Verdict
from workers.dtypes import DType
from workers.errors import Illegal, Unpredictable
from workers.graph.exposure import TensorKey
from workers.interpreter.execution import TensorState, prepare_node
from workers.interpreter.node_execution import NodeExecution
from workers.interpreter.plan import BlockPlan, ExecutionPlan, PlannedNode
from workers.values import Scaled, Value, narrow_to_dtype, widen_value

RUN_COUNT = 8
# The runs err by more than conforming operators do, so that they also cross each threshold that those can:
# by up to 1 ulp in each rounding, and by this factor times what a rule allows beyond rounding.
AMPLIFICATION = 1.2
SATURATING_RUNS = (3, 4)  # no result overflows, as in a wider type
OVERFLOWING_RUNS = (6, 7)  # each sum overflows if its absolute terms do


class _NodeLimitExceeded(Exception):
    """The perturbed values keep a loop running."""


def compare_with_perturbed_runs(
    plan: ExecutionPlan,
    observations: Observations,
    scope: Scope[Estimate],
    pending: Mapping[TensorKey, PendingTensor],
    node_count: int,
) -> dict[TensorKey, Verdict]:
    """Stops as soon as the runs explain every error. `node_count` is that of the unperturbed execution."""
    envelopes = {key: ErrorEnvelope(key.name, observations[key], each) for key, each in pending.items()}
    verdicts: dict[TensorKey, Verdict] = {}
    unexplained = set(pending)
    sum_models: dict[int, tuple[float, float]] = {}
    for run_index in range(RUN_COUNT):
        run = _PerturbedInterpreter(plan, observations, scope, unexplained, run_index, sum_models)
        run.remaining_node_count = 4 * node_count + 1000
        # Rounding can make what follows undefined, and then any value is explained.
        with suppress(Illegal, Unpredictable, _NodeLimitExceeded):
            run.run_scope()
        for key in unexplained:
            envelopes[key].add_run(run.values.get(key, observations[key]))
            verdicts[key] = envelopes[key].create_verdict()
        if not (unexplained := {key for key in unexplained if not verdicts[key].ok}):
            break
    return verdicts


class _PerturbedInterpreter(ObservingInterpreter[TensorState]):
    """Runs come in pairs with opposite errors. The first pair has all systematic errors in one direction."""

    def __init__(
        self,
        plan: ExecutionPlan,
        observations: Observations,
        scope: Scope[Estimate],
        requested_keys: set[TensorKey],
        run_index: int,
        sum_models: dict[int, tuple[float, float]],
    ) -> None:
        self._random, self._sign = np.random.default_rng(run_index // 2), -1.0 if run_index % 2 else 1.0
        self._run_index, self._requested_keys, self._sum_models = run_index, requested_keys, sum_models
        self.values: dict[TensorKey, Value] = {}
        self.remaining_node_count = 0
        tensors = scope.block.block.tensors
        arguments = {
            name: self._perturb_observed(state.value, tensors[name].type.dtype)
            if state.may_be_wider
            else state
            for name, state in scope.arguments.items()
        }
        super().__init__(plan, observations, Scope(scope.block, arguments, scope.keys))

    def create_source_state(self, value: Value) -> TensorState:
        return TensorState(value)

    def observe_tensor(self, key: TensorKey, state: TensorState, step: PlannedNode | None) -> TensorState:
        if key in self._requested_keys:
            self.values[key] = state.value
        block = self.plan.graph.main if key.body is None else self.plan.graph.bodies[key.body]
        value = self.observations[key]
        return (
            TensorState(value)
            if state.is_exact
            else self._perturb_observed(value, block.tensors[key.name].type.dtype)
        )

    def evaluate_node(
        self, block: BlockPlan, step: PlannedNode, operands: list[TensorState]
    ) -> Sequence[TensorState]:
        self.remaining_node_count -= 1
        if self.remaining_node_count < 0:
            raise _NodeLimitExceeded
        execution = prepare_node(step, [operand.value for operand in operands])
        keys = self.get_output_keys(block, step)
        if all(key and key not in self._requested_keys for key in keys):
            values: Sequence[Value] = [self.observations[key] for key in keys if key]
        else:
            values = self._compute_outputs(step, execution)
        is_exact = all(operand.is_exact for operand in operands) and execution.is_exact()
        return self.observe_outputs(block, step, [TensorState(value, is_exact) for value in values])

    def _compute_outputs(self, step: PlannedNode, execution: NodeExecution) -> Sequence[Value]:
        context, rule = execution.context, execution.get_precision()
        if self._run_index % 4 == 1 and not step.node.is_constant:
            pairs = zip(execution.operands, context.inputs, strict=True)
            flushed = [
                flush_subnormals(value, type.dtype) if type.dtype in MAY_FLUSH else value
                for value, type in pairs
            ]
            execution = replace(execution, operands=flushed)
        dtypes = [type.dtype for type in context.outputs]
        if execution.is_exact():
            return execution.compute_outputs()
        if any(dtype.is_float and dtype not in ROUNDED_TYPES for dtype in dtypes):
            return self._perturb_quantization(execution)
        direction = self._sign * (1.0 if self._run_index < 2 else self._random.choice((-1.0, 1.0)))
        if isinstance(rule, rules.DotProduct):
            return self._perturb_sums(step, execution, rule, direction)
        outputs = []
        for (reference, below, above), dtype in zip(compute_allowed_errors(execution), dtypes, strict=True):
            # Away from zero or toward it, by what the rule allows beyond rounding to nearest.
            signs = direction * (
                np.where(reference < 0, -1, 1)
                if self._run_index < 4
                else self._random.choice((-1, 1), reference.shape)
            )
            rounding = compute_ulp(dtype, reference) / 2 if dtype.is_float else 0.5
            excess = np.nan_to_num(np.maximum(np.where(signs < 0, below, above) - rounding, 0), posinf=0)
            perturbed = reference + AMPLIFICATION * signs * excess
            if isinstance(rule, rules.RescaleInexact):
                limits = np.iinfo(f"{'u' if rule.unsigned else 'i'}{dtype.storage.itemsize}")
                outputs.append(
                    np.asarray(np.rint(perturbed).clip(limits.min, limits.max), limits.dtype).view(
                        dtype.storage
                    )
                )
            else:
                outputs.append(
                    self._round_randomly(np.where(perturbed * reference > 0, perturbed, reference), dtype)
                )
        return outputs

    def _perturb_quantization(self, execution: NodeExecution) -> Sequence[Value]:
        """The kernel rounds to a block-scaled, FP6 or FP4 type, so its operand gets the rounding error."""
        source, target = execution.context.input.dtype, execution.context.outputs[0].dtype
        outputs = execution.compute_outputs()
        if source not in ROUNDED_TYPES:
            return outputs
        values, scales = widen_value(execution.operands[0]), np.ones(())
        if isinstance(rounded := outputs[0], Scaled):
            scales = widen_value(rounded.scales).repeat(values.size // rounded.scales.size, -1)
        ulps = compute_ulp(target.element or target, np.asarray(values / scales)) * scales
        noise = self._sign * self._random.uniform(-1, 1, values.shape) * np.nan_to_num(ulps)
        perturbed = np.where(np.isfinite(values), (values + noise).clip(source.min, source.max), values)
        operands = [narrow_to_dtype(perturbed, source), *execution.operands[1:]]
        return replace(execution, operands=operands).compute_outputs()

    def _perturb_sums(
        self, step: PlannedNode, execution: NodeExecution, rule: rules.DotProduct, direction: float
    ) -> list[Value]:
        dtype = execution.context.output.dtype
        if id(step) not in self._sum_models:
            self._sum_models[id(step)] = _estimate_relative_errors(execution, rule)
        deviation, drift = self._sum_models[id(step)]
        context = replace(execution.context, attrs={**execution.context.attrs, "local_bound": True})
        outputs: list[Value] = []
        for reference, magnitude in compute_reference_and_bounds(replace(execution, context=context)):
            noise = self._sign * deviation * self._random.standard_normal(reference.shape) * magnitude
            errors = np.nan_to_num(noise + direction * drift * reference, posinf=0, neginf=0)
            if self._run_index in OVERFLOWING_RUNS:
                may_overflow = magnitude > get_accumulator_type(context).max
                errors = np.where(may_overflow, np.copysign(np.inf, reference), errors)
            outputs.append(self._round_randomly(reference + errors, dtype))
        return outputs

    def _round_randomly(self, values: np.ndarray, dtype: DType) -> np.ndarray:
        """A value that needs no rounding stays as it is."""
        values = np.asarray(values)
        noise = self._sign * self._random.uniform(-1, 1, values.shape) * compute_ulp(dtype, values)
        is_rounded = widen_value(narrow_to_dtype(values, dtype)) != values
        values = np.where(is_rounded, values + noise, values)
        if self._run_index in SATURATING_RUNS:
            values = np.where(np.isfinite(values), values.clip(dtype.min, dtype.max), values)
        return narrow_to_dtype(values, dtype)

    def _perturb_observed(self, value: Value, dtype: DType) -> TensorState:
        """The implementation may have continued from a wider value."""
        if dtype in ROUNDED_TYPES:
            values = np.asarray(widen_value(value))
            noise = self._sign * self._random.uniform(-1, 1, values.shape) * compute_ulp(dtype, values)
            perturbed = (values + noise).clip(dtype.min, dtype.max)
            if self._run_index not in SATURATING_RUNS:
                perturbed = np.where(np.isinf(values), values, perturbed)
            value = narrow_to_dtype(np.asarray(perturbed), dtype)
        return TensorState(value, is_exact=False)


def _estimate_relative_errors(execution: NodeExecution, rule: rules.DotProduct) -> tuple[float, float]:
    """The random error relative to the sum of absolute terms, and the systematic one relative to the sum."""
    unit = get_unit_roundoff(execution.context.output.dtype)
    if not can_model_sums(execution):
        return unit * math.sqrt(rule.variance_bound), unit
    model = model_sum_errors(execution, sample_output_indices(execution), ())
    is_usable = np.isfinite(model.deviation + model.drift) & (model.magnitude > 0)
    if not is_usable.any():
        return unit, unit
    reference, magnitude, deviation, drift = (column[is_usable] for column in model[:4])
    relative_drift = drift @ np.abs(reference) / (reference @ reference + deviation @ deviation)
    return float(np.linalg.norm(deviation + drift / 2) / np.linalg.norm(magnitude)), min(
        unit + float(relative_drift), 1.0
    )
