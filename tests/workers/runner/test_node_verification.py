"""Per-node verification through the runner, against small implementations with planted faults."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

from peer.arm_model import ArmModel
from tests.support import parse_type, verify_single_test, verify_tree
from workers.builder import GraphBuilder
from workers.dtypes import F16, F32, I32
from workers.formats.loaded_test import create_test
from workers.formats.writer import write_test
from workers.graph.exposure import TensorKey, expose_intermediates
from workers.implementations import IllegalGraph
from workers.interpreter import execute_graph, validate_graph
from workers.interpreter.execution import ReferenceInterpreter, TensorState
from workers.job import ImplementationSettings, Tolerance
from workers.runner import exposure_groups


class FaultyInterpreter(ReferenceInterpreter):
    def __init__(self, plan, implementation):
        super().__init__(plan)
        self.implementation = implementation

    def evaluate_node(self, block, step, operands):
        outputs, settings = super().evaluate_node(block, step, operands), self.implementation
        name = step.node.outputs[0]
        is_fused = name not in block.block.outputs
        if settings.faulty in (name, step.node.op) and (is_fused or not settings.needs_fusion):
            return [TensorState(np.asarray(settings.damage(outputs[0].value)))]
        return outputs


@dataclass
class Implementation:
    faulty: str | None = None  # a tensor name or an operator
    damage: object = lambda value: value + 1
    needs_fusion: bool = False  # the fault disappears when the tensor is an output
    max_output_count: int = 1000
    calls: list = field(default_factory=list)

    def __call__(self, graph, inputs):
        self.calls.append(graph)
        if len(graph.main.outputs) > self.max_output_count:
            raise IllegalGraph("too many outputs")
        states = FaultyInterpreter(validate_graph(graph, inputs.__getitem__), self).run()
        return {name: state.value for name, state in states.items()}


@pytest.fixture
def verify(tmp_path, monkeypatch):
    def run(case, implementation, settings=None, **job):
        monkeypatch.setattr(np, "implementation_under_test", implementation, raising=False)
        write_test(create_test("t", *case), tmp_path / "tree" / "t")
        settings = ImplementationSettings(callable="numpy:implementation_under_test", **settings or {})
        return verify_single_test(tmp_path / "tree", implementation=settings, **job)

    return run


def build_integer_chain(length=8):
    """The last node discards the low bits, and so hides a small error in any earlier node."""
    builder = GraphBuilder()
    x = builder.add_input(parse_type("i32[4]"), "x")
    for index in range(length):
        x = builder.add_node("ADD", x, builder.add_constant(I32, [16]), name=f"t{index}")
    builder.add_node("BITWISE_AND", x, builder.add_constant(I32, [-16]), name="y")
    return builder.build(), {"x": np.int32([0, 16, 32, 48])}


def build_float_layers(dtype=F32, length=64):
    random, builder = np.random.default_rng(0), GraphBuilder()
    x = builder.add_input(parse_type(f"{dtype.short}[1,8,{length}]"), "x")
    for index in range(3):
        weights = builder.add_constant(dtype, random.normal(0, length**-0.5, (1, length, length)))
        x = builder.add_node("MATMUL", x, weights, [0], [0], output_dtype=dtype, name=f"product{index}")
        x = builder.add_node("TANH", x, name=f"activation{index}")
    return builder.build(), {"x": random.normal(0, 1, (1, 8, length)).astype(dtype.storage)}


def build_control_flow(iteration_count=3, condition=True):
    """A loop whose body has a branch."""
    builder, vector, scalar = GraphBuilder(), parse_type("i32[2]"), parse_type("i32[1]")
    for name, op in (("then", "ADD"), ("else", "SUB")):
        branch = builder.create_body(name)
        inner = branch.add_node(op, branch.add_input(vector), [16], name=f"{name}_inner")
        branch.add_node("BITWISE_AND", inner, [-16], name=f"{name}_result")
        branch.build_body()
    test, body = builder.create_body("test"), builder.create_body("body")
    test.add_node("GREATER", [iteration_count], test.add_input(scalar))
    test.add_input(vector)
    counter, state = body.add_input(scalar), body.add_input(vector)
    doubled = body.add_node("ADD", state, state, name="doubled")
    flag = body.add_constant(parse_type("b[]").dtype, condition)
    chosen = body.add_node("COND_IF", flag, doubled, then_graph="then", else_graph="else", name="chosen")
    body.build_body(body.add_node("ADD", counter, [1]), chosen)
    start, x = builder.add_constant(I32, [0]), builder.add_input(vector, "x")
    _, y = builder.add_multi_output_node(
        "WHILE_LOOP", start, x, cond_graph=test.build_body(), body_graph="body"
    )
    return builder.build(y), {"x": np.int32([16, 32])}


def test_a_single_operator_costs_one_call(verify):
    row = verify(build_integer_chain(0), implementation := Implementation())
    assert (row.status, row.checked_nodes, row.node_errors, len(implementation.calls)) == ("pass", 1, None, 1)


def test_a_correct_graph_costs_two_calls(verify):
    row = verify(build_integer_chain(), implementation := Implementation())
    assert (row.status, row.message, row.checked_nodes, row.total_nodes) == ("pass", None, 9, 9)
    assert (row.digest, len(implementation.calls)) == (row.implementation_digest, 2)


def test_a_fault_that_does_not_reach_the_output_is_found(verify):
    row = verify(build_integer_chain(), Implementation("t3"))
    assert (row.status, row.node, row.mismatches, row.worst_error) == ("fail", "t3", 4, 1)
    assert [each.node for each in row.node_errors if each.error_share] == ["t3"]


@pytest.mark.parametrize("faulty", ["t0", "t4", "t7"])
def test_a_fault_that_exposure_removes_is_located(verify, faulty):
    row = verify(build_integer_chain(), Implementation(faulty, lambda value: value + 16, needs_fusion=True))
    assert (row.status, row.node) == ("fail", faulty)
    assert "fusion" in row.message


def test_a_small_float_fault_that_exposure_removes_is_located(verify):
    implementation = Implementation("activation1", lambda value: value * np.float16(1.05), needs_fusion=True)
    row = verify(build_float_layers(F16), implementation)
    assert (row.status, row.node) == ("suspect", "activation1")


@pytest.mark.parametrize(("limit", "expected_node_count"), [(4, 9), (3, 9), (1, 0)])
def test_fewer_tensors_are_exposed_after_a_refusal(verify, limit, expected_node_count):
    row = verify(build_integer_chain(), implementation := Implementation(max_output_count=limit))
    assert (row.status, row.checked_nodes) == ("pass", expected_node_count)
    assert (row.message is None) == (expected_node_count == 9)
    assert len(implementation.calls) < 15
    row = verify(
        build_integer_chain(), Implementation("t5", lambda value: value + 16, max_output_count=limit)
    )
    assert (row.status, row.node) == ("fail", "t5" if expected_node_count else None)


@pytest.mark.parametrize("faulty", [None, "product1"])
def test_large_intermediates_are_exposed_in_groups(verify, monkeypatch, faulty):
    monkeypatch.setattr(exposure_groups, "MAX_EXPOSED_BYTES", 2 * 8 * 64 * 4)
    row = verify(build_float_layers(), implementation := Implementation(faulty))
    assert (row.status, row.node, row.checked_nodes) == (("fail", faulty, 4) if faulty else ("pass", None, 6))
    assert max(len(graph.main.outputs) for graph in implementation.calls) == 4


@pytest.mark.parametrize("faulty", [None, "doubled", "then_inner", "then_result"])
def test_nodes_inside_control_flow_are_verified(verify, faulty):
    row = verify(build_control_flow(), Implementation(faulty))
    assert (row.status, row.node) == ("fail" if faulty else "pass", faulty)


@pytest.mark.parametrize("faulty", ["doubled", "then_inner"])
def test_a_fusion_fault_inside_control_flow_is_located(verify, faulty):
    row = verify(build_control_flow(), Implementation(faulty, lambda value: value + 16, needs_fusion=True))
    assert (row.status, row.node) == ("fail", faulty)


def test_bodies_that_do_not_run_are_not_compared(verify):
    assert verify(build_control_flow(iteration_count=0), Implementation("doubled")).status == "pass"
    assert verify(build_control_flow(condition=False), Implementation("then_inner")).status == "pass"


def test_an_exposed_graph_returns_the_last_iteration():
    graph, inputs = build_control_flow()
    exposed = expose_intermediates(graph)
    outputs = execute_graph(exposed.graph, inputs)
    values = {key: outputs[name].tolist() for name, key in exposed.output_keys.items()}
    # 16 -> 48 -> 112 -> 240
    assert values[TensorKey("body", "doubled")] == [224, 352]
    assert values[TensorKey("then", "then_inner")] == [240, 368]
    assert values[TensorKey("else", "else_inner")] == [0, 0]


def test_arms_model_accepts_exposed_control_flow(verify):
    pytest.importorskip("tosa_tools", reason="needs the arm extra")
    row = verify(build_control_flow(), lambda graph, inputs: ArmModel(graph, inputs).run().outputs)
    assert (row.status, row.checked_nodes, row.message) == ("pass", 4, None)


def truncate_to_16_bits(value):
    return (value.view(np.uint32) & 0xFFFFFF00).view(np.float32)


def test_an_inaccurate_dot_product_is_suspect_if_only_that_node_has_the_fault(verify):
    row = verify(build_float_layers(length=256), Implementation("product1", truncate_to_16_bits))
    assert (row.status, row.node) == ("suspect", "product1")
    assert "passes the data sets" in row.message


def test_an_inaccurate_dot_product_fails_if_appendix_a_confirms_it(verify):
    row = verify(build_float_layers(length=256), Implementation("MATMUL", truncate_to_16_bits))
    assert (row.status, row.node) == ("fail", "product0")
    assert "of Appendix A" in row.message


def test_a_tolerance_in_the_config_decides_on_the_final_outputs(verify):
    implementation = Implementation("product1", truncate_to_16_bits)
    row = verify(build_float_layers(), implementation, tolerance=Tolerance(absolute=1e-3))
    assert (row.status, row.rule, row.oracle, len(implementation.calls)) == (
        "pass",
        "tolerance",
        "configured tolerance",
        1,
    )


def test_kept_outputs_give_the_same_node(verify, tmp_path):
    verify(build_integer_chain(), Implementation("t3"), {"keep_outputs": str(tmp_path / "kept")})
    row = verify_single_test(
        tmp_path / "tree", implementation=ImplementationSettings(results=str(tmp_path / "kept"))
    )
    assert (row.status, row.node) == ("fail", "t3")


def test_users_own_data_get_the_status_that_the_spec_allows(corpus):
    directory = corpus("verdicts")
    expected = json.loads((directory / "expected.json").read_text())
    rows = verify_tree(
        directory / "tree", implementation=ImplementationSettings(results=str(directory / "outputs"))
    )
    assert len(rows) == len(expected)
    assert [
        (row.test_id, row.status) for row in rows if row.status not in expected[row.test_id]["status"]
    ] == []
