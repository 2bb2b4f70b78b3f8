"""Selects an output's precision rules. `meta.compliance` can tighten the spec's rule, never loosen it."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from operator import ge
from typing import Any, NamedTuple

from workers import error_bounds as rules
from workers.comparison.check import Output
from workers.comparison.compliance import parse_declared_rule

SELF_CONTAINED_RULES = (rules.Exact, rules.Ulp, rules.MaxRelative)  # they need no bounds values


class SelectedRules(NamedTuple):
    rule: rules.Precision  # the spec's, with any tighter limits that the test declares for it
    additional_rule: rules.Precision | None = None  # a declared rule that must hold as well
    note: str | None = None  # why the declared rule is ignored
    is_declared_looser: bool = False  # the declared rule may allow errors that `rule` does not


def select_rules(
    compliance: Mapping[str, Any], operator_rule: rules.Precision, output: Output
) -> SelectedRules:
    is_integer = not output.dtype.is_float
    if is_integer and not isinstance(operator_rule, rules.Exact | rules.RescaleInexact):
        operator_rule = rules.Exact()
    declared = parse_declared_rule(compliance, output, operator_rule)
    if declared is None or declared.rule == operator_rule:
        return SelectedRules(operator_rule)
    if selection := _merge_rules(operator_rule, declared.rule):
        return selection
    # The bounds values come from the operator, and apply only to its own kind of rule.
    kind = rules.DotProduct if isinstance(declared.rule, rules.FpSpecial) else type(declared.rule)
    if isinstance(operator_rule, kind) or isinstance(
        declared.rule, rules.Exact if is_integer else SELF_CONTAINED_RULES
    ):
        return SelectedRules(operator_rule, declared.rule, is_declared_looser=True)
    return SelectedRules(
        operator_rule, note=f"mode {declared.mode} of meta.compliance does not suit this operator"
    )


def _merge_rules(rule: rules.Precision, declared: rules.Precision) -> SelectedRules | None:
    """One rule that is as tight as both, so that the reference is computed once. None if there is none."""
    match rule, declared:
        case rules.Exact(), rules.Exact():
            return SelectedRules(replace(rule, rescaled_rule=None))
        case rules.Exact(rescaled_rule=rules.BlockScaled(ulp=ulp)) | rules.BlockScaled(ulp=ulp), rules.Ulp():
            # Without the spec's exemptions for blocks of zeros and NaNs, which tosa_verify does not make.
            return _merge_rules(rules.Ulp(ulp), declared)
        case rules.Ulp(), rules.Ulp():
            ulp, lower = (
                min(rule.ulp, declared.ulp),
                min(rule.declarable_lower or rule.toward_zero, declared.toward_zero),
            )
            merged = replace(rule, ulp=ulp, lower=None if lower == ulp else lower)
            return SelectedRules(
                merged, is_declared_looser=(ulp, lower) != (declared.ulp, declared.toward_zero)
            )
        case rules.DotProduct(), rules.DotProduct():
            return SelectedRules(
                replace(
                    rule,
                    abs_bound=min(rule.abs_bound, declared.abs_bound),
                    variance_bound=min(rule.variance_bound, declared.variance_bound),
                    test_set=declared.test_set,
                )
            )
        case rules.MaxRelative(), rules.MaxRelative() if all(
            map(ge, astuple(declared), astuple(rule), strict=True)
        ):
            return SelectedRules(rule, is_declared_looser=True)
        case (rules.Exact(), rules.Ulp() | rules.MaxRelative()) | (rules.Ulp(), rules.FromBlock()):
            return SelectedRules(rule, is_declared_looser=True)
    return None
