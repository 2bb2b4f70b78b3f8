"""Walks the operator table: every type row has a valid case, and every rule a case that breaks it."""

import pytest

from tests.support import VERSIONS, create_plan, get_violated_rules
from workers.data.seeded import SeededRandom
from workers.generation.registry import (
    CaseRequest,
    generate_error_case,
    generate_valid_case,
    get_type_bindings,
)
from workers.interpreter import execute_plan
from workers.interpreter.rule_checks import WRONG_INPUT_LIST, WRONG_OUTPUT_LIST
from workers.ops import OPERATORS
from workers.ops.table import applies_to_version

# They have no case of their own: CUSTOM never runs, and in files VARIABLE is a mark on a tensor.
NOT_SWEPT = {"CUSTOM", "VARIABLE"}
SWEPT = sorted(OPERATORS.keys() - NOT_SWEPT)


def select_version(operator, *rules):
    """1.0 where possible, as sweeps write that. DIM has no types there."""
    versions = [
        version
        for version in VERSIONS
        if all(applies_to_version(item, version) for item in (operator, *rules))
        and (not operator.signatures or any(applies_to_version(row, version) for row in operator.signatures))
    ]
    return next(
        (version for version in versions if version[:2] == (1, 0)), versions[-1] if versions else None
    )


RULES = [
    pytest.param(name, rule.name, version, id=f"{name}-{rule.name}-{version}")
    for name, operator in sorted(OPERATORS.items())
    for rule in (*operator.error_if, *operator.requires)
    if (version := select_version(operator, rule))
]


@pytest.mark.parametrize(("op", "rule", "version"), RULES)
def test_every_rule_has_a_case_that_violates_it(op, rule, version):
    for seed in "abc":
        assert rule in get_violated_rules(generate_error_case(op, rule, version, seed))


@pytest.mark.parametrize(
    "rule", [WRONG_INPUT_LIST, WRONG_OUTPUT_LIST, "wrong_input_type", "wrong_output_type"]
)
@pytest.mark.parametrize("op", ["ADD", "CONV2D", "RESCALE"])
def test_rules_that_all_operators_share_have_cases(op, rule):
    assert rule in get_violated_rules(generate_error_case(op, rule, VERSIONS[-2], "a"))


@pytest.mark.parametrize("op", SWEPT)
def test_every_type_signature_has_a_valid_case(op):
    operator = OPERATORS[op]
    for version in {select_version(operator), *(v for v in VERSIONS[-1:] if applies_to_version(operator, v))}:
        for position, types in enumerate(get_type_bindings(op, version)):
            seed = f"{op}/{version}/{position}"
            case = generate_valid_case(CaseRequest(op, types, SeededRandom(seed), version), seed)
            plan = create_plan(case)
            shapes = {name: plan.graph.main.tensors[name].type.shape for name in plan.graph.main.outputs}
            assert {name: value.shape for name, value in execute_plan(plan).outputs.items()} == shapes
