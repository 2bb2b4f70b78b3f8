"""Compares the outputs of one node with the reference on the node's operands, by its precision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers import error_bounds as rules
from workers.comparison.block_scaled import compare_block_scaled
from workers.comparison.check import Output
from workers.comparison.check_factory import create_check
from workers.comparison.exact import compare_exactly
from workers.comparison.flushing import iter_flushed_executions
from workers.comparison.rule_selection import SelectedRules, select_rules
from workers.comparison.special_values import compare_special_values
from workers.comparison.verdict import Verdict, add_note, combine_verdicts
from workers.dtypes import F8UE8M0, DType
from workers.errors import Malformed
from workers.interpreter.node_execution import NodeExecution
from workers.ops.attributes import FLOAT32_BOUND, ORDER_ZEROS, Attribute
from workers.values import Scaled, Value

FLUSHED_NOTE = "the outputs are correct if {} subnormal inputs are flushed, which the spec allows"
ORDERED_ZEROS_NOTE = "the outputs are correct if +0 compares greater than -0, which the spec allows"
LOOSER_RULE_NOTE = "this is the spec's rule, which meta.compliance cannot loosen"
MIN_FLOAT32_BOUND_PRODUCTS = 1 << 22
# An error within this share of a float32 bound is within the spec's. Any other verdict needs the float64 one.
MAX_ESTIMATED_SHARE = 0.5


def compare_node(
    execution: NodeExecution, actual: Sequence[Value], compliance: Mapping[str, Any] | None = None
) -> Verdict:
    """The operands count as exact. `actual` has each output in its storage type and declared shape."""
    named_values = zip(execution.output_names, execution.context.outputs, actual, strict=True)
    outputs = [split_output(name, type.dtype, value) for name, type, value in named_values]
    operator_rule = execution.get_precision() or rules.Exact()
    selections = [select_rules(compliance or {}, operator_rule, components[0]) for components in outputs]
    with np.errstate(all="ignore"):
        verdict = _apply_selections(execution, selections, outputs)
        if not verdict.ok:
            verdict = _compare_with_flushed_inputs(execution, selections, outputs) or verdict
    for note in dict.fromkeys(selection.note for selection in selections if selection.note):
        verdict = add_note(verdict, f"{note}, so the rule is: {verdict.requirement}")
    return replace(verdict, exact=execution.is_exact())


def split_output(name: str, dtype: DType, value: Value) -> list[Output]:
    """One array, or the values and the scales of a block-scaled tensor."""
    if isinstance(value, Scaled):
        assert dtype.element
        return [Output(name, dtype.element, value.values), Output(f"{name}_scale", F8UE8M0, value.scales)]
    return [Output(name, dtype, np.asarray(value))]


def compare_components(components: list[Output], reference: Value) -> Verdict:
    """Compares the result of `split_output` exactly."""
    pairs = zip(components, _get_arrays(reference), strict=True)
    return combine_verdicts([compare_exactly(*pair) for pair in pairs])


def _get_arrays(value: Value) -> list[np.ndarray]:
    return [value.values, value.scales] if isinstance(value, Scaled) else [np.asarray(value)]


def _compare_with_flushed_inputs(
    execution: NodeExecution, selections: Sequence[SelectedRules], outputs: list[list[Output]]
) -> Verdict | None:
    """A passing verdict, or None."""
    components = [component for output in outputs for component in output]
    for type_names, flushed in iter_flushed_executions(execution, components):
        if (verdict := _apply_selections(flushed, selections, outputs)).ok:
            return replace(add_note(verdict, FLUSHED_NOTE.format(type_names)), is_identical=False)
    return None


def _apply_selections(
    execution: NodeExecution, selections: Sequence[SelectedRules], outputs: list[list[Output]]
) -> Verdict:
    """Applies what the test declares, then the spec's rule, then the table of special values."""
    if any(selection.additional_rule for selection in selections):
        declared_rules = [selection.additional_rule or selection.rule for selection in selections]
        if not (verdict := _apply_rules(execution, declared_rules, outputs)).ok:
            return verdict
    verdict = _apply_rules(execution, [selection.rule for selection in selections], outputs)
    if not verdict.ok:
        is_declared_looser = any(selection.is_declared_looser for selection in selections)
        return add_note(verdict, LOOSER_RULE_NOTE) if is_declared_looser else verdict
    table, output = execution.operator.special_values, outputs[0][0]
    if table and output.dtype.is_float and not verdict.is_identical and execution.context.version >= (1, 0):
        table_verdict = compare_special_values(output, np.asarray(execution.operands[0]), table)
        return verdict if table_verdict.ok else replace(table_verdict, unconstrained=verdict.unconstrained)
    return verdict


def _apply_exact_rule(execution: NodeExecution, rule: rules.Exact, outputs: list[list[Output]]) -> Verdict:
    references = execution.compute_outputs()
    verdict = combine_verdicts([compare_components(*pair) for pair in zip(outputs, references, strict=True)])
    if not verdict.ok and rule.rescaled_rule:
        return _apply_rules(execution, [rule.rescaled_rule], outputs)
    if not verdict.ok and rule.may_order_zeros:
        ((output,),) = outputs
        (ordered,) = _enable_attribute(execution, ORDER_ZEROS).compute_outputs()
        expected = np.where(output.actual == ordered, output.actual, np.asarray(references[0]))
        verdict = replace(compare_exactly(output, expected), is_identical=False)
        return add_note(verdict, ORDERED_ZEROS_NOTE) if verdict.ok else verdict
    return verdict


def _apply_rules(
    execution: NodeExecution, selected_rules: Sequence[rules.Precision], outputs: list[list[Output]]
) -> Verdict:
    exact_rules = [rule for rule in selected_rules if isinstance(rule, rules.Exact)]
    if len(exact_rules) == len(selected_rules):
        return _apply_exact_rule(execution, exact_rules[0], outputs)
    components = [component for output in outputs for component in output]
    if len(components) == 2 and components[1].dtype is F8UE8M0:
        values, scales = components
        if not isinstance(rule := selected_rules[0], rules.Ulp):
            raise Malformed(f'desc.json: meta.compliance: block-scaled "{values.name}" needs EXACT or ULP')
        reference = Scaled(
            *(array for result in execution.compute_results() for array in _get_arrays(result))
        )
        return compare_block_scaled(values, scales, reference, rule)
    if _benefits_from_float32_bound(execution, selected_rules[0]):
        verdict = _compare_tiles(_enable_attribute(execution, FLOAT32_BOUND), selected_rules, components)
        if verdict.ok and not verdict.unconstrained and (verdict.error_share or 0) <= MAX_ESTIMATED_SHARE:
            return verdict
    return _compare_tiles(execution, selected_rules, components)


def _benefits_from_float32_bound(execution: NodeExecution, rule: rules.Precision) -> bool:
    """For a large matrix product to which only the absolute bound applies."""
    context = execution.context
    return (
        context.op in ("MATMUL", "MATMUL_T")
        and isinstance(rule, rules.DotProduct)
        and rule.test_set is None
        and context.output.size * context.input.shape[-1] >= MIN_FLOAT32_BOUND_PRODUCTS
    )


def _enable_attribute(execution: NodeExecution, attribute: Attribute[bool]) -> NodeExecution:
    attrs = {**execution.context.attrs, attribute.name: True}
    return replace(execution, context=replace(execution.context, attrs=attrs))


def _compare_tiles(
    execution: NodeExecution, selected_rules: Sequence[rules.Precision], components: list[Output]
) -> Verdict:
    version = execution.context.version
    checks = [create_check(*pair, version) for pair in zip(components, selected_rules, strict=True)]
    for tile in execution.iter_tiles():
        checks[tile.output].compare_tile(tile.slices, tile.reference, tile.bound)
    return combine_verdicts([check.get_verdict() for check in checks])
