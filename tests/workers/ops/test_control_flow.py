from dataclasses import replace

import numpy as np
import pytest

from tests.support import VERSIONS, build_single_node_graph, evaluate_graph, get_violated_rules
from workers.data.seeded import SeededRandom
from workers.dtypes import I16
from workers.errors import Malformed, Unsupported
from workers.generation.cases.control_flow import retype, violate_nesting_too_deep
from workers.generation.registry import CaseRequest, generate_valid_case
from workers.graph import TensorType, Version


def create_case(op, version=Version(1, 0), **attrs):  # noqa: B008
    return generate_valid_case(CaseRequest(op, {}, SeededRandom(op), version, (2, 3), attrs), op)


@pytest.mark.parametrize("version", VERSIONS, ids=str)
@pytest.mark.parametrize(("condition", "sign"), [(True, 1), (False, -1)])
def test_cond_if_takes_the_branch_of_its_condition(version, condition, sign):
    case = create_case("COND_IF", version, condition=condition)
    assert np.array_equal(evaluate_graph(case), case.get_value(1) + sign * case.get_value(2))


@pytest.mark.parametrize("iterations", [0, 1, 7])
def test_while_loop_runs_its_body_while_the_condition_holds(iterations):
    case = create_case("WHILE_LOOP", iterations=iterations)
    count, step, total = evaluate_graph(case)
    assert count == 0
    assert np.array_equal(step, case.get_value(1))
    assert np.array_equal(total, case.get_value(2) + iterations * case.get_value(1))


def test_a_body_input_of_another_type_is_a_mismatch():
    case = create_case("WHILE_LOOP")
    retype(case, "cond", "step", TensorType(I16, (2, 3)))
    assert get_violated_rules(case) == {"input_list_cond_graph_mismatch"}


def test_a_condition_graph_gives_exactly_one_output():
    case = create_case("WHILE_LOOP")
    case.bodies["cond"] = replace(case.bodies["cond"], outputs=())
    assert get_violated_rules(case) == {"cond_graph_output_shape_not_size_one"}


def test_bodies_nest_six_deep_and_no_deeper():
    case = create_case("COND_IF", condition=True)
    violate_nesting_too_deep(case)
    assert get_violated_rules(case) == {"nesting_too_deep"}
    case.attrs["then_graph"] = "wrapper4"
    assert np.array_equal(evaluate_graph(case), case.get_value(1) + case.get_value(2))


def test_a_missing_body_is_named():
    case = create_case("COND_IF")
    del case.bodies["else"]
    with pytest.raises(Malformed, match='"else"'):
        evaluate_graph(case)


def test_custom_is_unsupported_by_name():
    case = build_single_node_graph("CUSTOM", "i8[2]", out="i8[2]", operator_name="Swish", domain_name="acme")
    with pytest.raises(Unsupported, match=r'"Swish".*"acme"'):
        evaluate_graph(case)
