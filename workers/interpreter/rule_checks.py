"""Applies the rules to one node, and maps Arm's ERRORIF names to rules."""

from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct

from workers.errors import Malformed, Unpredictable, Unsupported, Violation
from workers.graph import Block, Node, Version
from workers.ops import OPERATORS, signature
from workers.ops.context import NodeContext, OperandNotComputed
from workers.ops.table import Operator, Rule, applies_to_version
from workers.values import Value

WRONG_INPUT_LIST = "wrong_input_list"
WRONG_OUTPUT_LIST = "wrong_output_list"
NESTING_TOO_DEEP = "nesting_too_deep"
SIGNATURE_CACHE_SIZE = 4096

# Graphs and suites repeat few signatures many times.
_value_rules: dict[tuple[object, ...], list[Rule]] = {}


class RuleResults(Struct):
    violations: list[Violation] = []
    has_deferred_rules: bool = False  # some rule needs a value that is yet to be computed
    read_error: Malformed | Unsupported | None = None  # why a rule could not read an operand


def check_operand_lists(operator: Operator, node: Node, block: Block, label: str) -> list[Violation]:
    """No other rule can be evaluated unless these hold."""
    violations: list[Violation] = []
    for rule, side, operands, names in (
        (WRONG_INPUT_LIST, "inputs", operator.inputs, node.inputs),
        (WRONG_OUTPUT_LIST, "outputs", operator.outputs, node.outputs),
    ):
        if undeclared := [name for name in names if name not in block.tensors]:
            message = f'"{undeclared[0]}" is among its {side}, but is not declared'
        elif not signature.accepts_operand_count(operands, len(names)):
            message = f"it has {len(names)} {side}, but takes {', '.join(o.name for o in operands) or 'none'}"
        else:
            continue
        violations.append(Violation(rule, label, message, node.op))
    return violations


def check_error_rules(context: NodeContext, label: str) -> RuleResults:
    """Every violated ERROR_IF that can be evaluated."""
    key, results = _get_signature_key(context, is_error=True), RuleResults()
    if (value_rules := _value_rules.get(key)) is not None:
        return _apply_rules(value_rules, context, label, results)
    _apply_rules(_sort_rules(signature.ERROR_IF, context.version), context, label, results)
    rules = OPERATORS[context.op].error_if
    if results.violations and any(
        each.rule == rule.name for each in results.violations for rule in signature.RANK_RULES
    ):
        rules = tuple(rule for rule in rules if rule.any_rank)
    return _apply_and_cache_rules(key, rules, context, label, results)


def check_require_rules(context: NodeContext, label: str) -> bool:
    """Raises at the first violated REQUIRE or LEVEL_CHECK. False if a rule needs a computed operand."""
    key, results = _get_signature_key(context, is_error=False), RuleResults()
    if (value_rules := _value_rules.get(key)) is not None:
        _apply_rules(value_rules, context, label, results)
    elif not _apply_rules(
        _sort_rules(signature.REQUIRES, context.version), context, label, results
    ).violations:
        _apply_and_cache_rules(key, OPERATORS[context.op].requires, context, label, results)
    if results.violations:
        raise Unpredictable(results.violations[0].rule, str(results.violations[0]))
    if results.read_error:
        raise results.read_error
    return not results.has_deferred_rules


def _get_signature_key(context: NodeContext, is_error: bool) -> tuple[object, ...]:
    """All that a rule can depend on, except the values of operands and the bodies of control flow."""
    attributes = context.attrs.items()
    return is_error, context.op, context.version, context.level, context.inputs, context.outputs, *attributes


def _apply_and_cache_rules(
    key: tuple[object, ...], rules: tuple[Rule, ...], context: NodeContext, label: str, results: RuleResults
) -> RuleResults:
    """If all hold, the next node with this key needs only those that depend on the value of an operand."""
    value_rules: list[Rule] = []
    read_indices: list[int] = []

    def read_operand(index: int) -> Value:
        read_indices.append(index)
        return context.read(index)

    def iter_rules() -> Iterator[Rule]:
        for rule in _sort_rules(rules, context.version):
            yield rule
            if read_indices or (
                value_rules and rule.needs and any(each in value_rules for each in rule.needs)
            ):
                value_rules.append(rule)
                read_indices.clear()

    _apply_rules(iter_rules(), context.replace_reader(read_operand), label, results)
    if not (results.violations or results.read_error) and OPERATORS[context.op].kernel is not None:
        if len(_value_rules) >= SIGNATURE_CACHE_SIZE:
            _value_rules.clear()
        _value_rules[key] = value_rules
    return results


def _apply_rules(
    rules: Iterable[Rule], context: NodeContext, label: str, results: RuleResults
) -> RuleResults:
    """`rules` are in the order of `_sort_rules`."""
    unverified: set[Rule] = set()  # violated, or not evaluated
    for rule in rules:
        try:
            if not unverified or unverified.isdisjoint(rule.needs):
                if (message := rule.check(context)) is None:
                    continue
                if (violation := Violation(rule.name, label, message, context.op)) not in results.violations:
                    results.violations.append(violation)
        except OperandNotComputed:
            results.has_deferred_rules = True
        except (Malformed, Unsupported) as error:
            results.read_error = error
        unverified.add(rule)
    return results


@cache
def _sort_rules(rules: tuple[Rule, ...], version: Version) -> tuple[Rule, ...]:
    """Those of the version, each after the ones that it needs."""
    ordered = (
        each
        for rule in rules
        if applies_to_version(rule, version)
        for each in (*_sort_rules(rule.needs, version), rule)
    )
    return tuple(dict.fromkeys(ordered))


@cache
def find_rules_by_arm_name(arm_name: str, op: str) -> frozenset[str]:
    """The rules of an operator that `ERRORIF_<arm_name>` stands for."""
    expected_name, operator_rules = arm_name.lower(), OPERATORS[op].error_if if op in OPERATORS else ()
    rules = [(rule.name, rule.arm) for rule in (*signature.ERROR_IF, *operator_rules)]
    rules += [(name, ()) for name in (WRONG_INPUT_LIST, WRONG_OUTPUT_LIST, NESTING_TOO_DEEP)]
    return frozenset(name for name, arm in rules if expected_name == name.replace("_", "") or arm_name in arm)
