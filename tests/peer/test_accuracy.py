"""A slice of `benchmarks.accuracy`, and the premises of its figures."""

import numpy as np
import pytest

from benchmarks.accuracy import ARM_MODEL, SIMULATORS, AccuracyBenchmark
from peer.faults import FAULT_KINDS, FAULT_VARIABLE, iter_faults
from peer.networks import NETWORK_SETS, create_random, generate_inputs
from peer.simulator import IMPLEMENTATIONS
from workers.comparison.node import compare_node
from workers.data.dot_product_sets import build_dot_product_graph, is_float_dot_product
from workers.data.dot_product_values import TEST_SETS
from workers.graph.exposure import expose_intermediates
from workers.interpreter import prepare_last_node, validate_graph
from workers.result import Status

NETWORKS = {network.name: network for network in NETWORK_SETS["calibration"]}


@pytest.mark.parametrize("name", ["residual16_i8", "mobile16_f16", "pre_norm_f32", "lstm32_bf16"])
def test_simulated_conforming_implementations_pass(tmp_path, name):
    rows = AccuracyBenchmark(tmp_path).iter_conforming_results(
        NETWORKS[name].build_graph(), name, 1, SIMULATORS
    )
    assert [row.status for row in rows] == [Status.PASS] * len(SIMULATORS)


@pytest.mark.parametrize(("name", "condition_count"), [("residual16_f16", 0), ("lstm32_f32", 1)])
def test_arms_model_passes(tmp_path, name, condition_count):
    """The condition of a loop cannot be exposed."""
    pytest.importorskip("tosa_tools")
    (row,) = AccuracyBenchmark(tmp_path).iter_conforming_results(
        NETWORKS[name].build_graph(), name, 1, [ARM_MODEL]
    )
    assert (row.status, row.checked_nodes) == (Status.PASS, row.total_nodes - condition_count)


@pytest.mark.parametrize("name", ["residual16_i8", "residual16_f32"])
def test_planted_faults_are_located(tmp_path, monkeypatch, name):
    monkeypatch.setenv(FAULT_VARIABLE, "")
    results = list(AccuracyBenchmark(tmp_path).iter_fault_results(NETWORKS[name], 1))
    assert len(results) >= 9
    assert [result.fault for result in results if not result.is_located] == []


def test_a_fault_changes_its_tensor_unless_exposure_disables_its_fusion():
    graph = NETWORKS["mobile16_f16"].build_graph()
    exposed, inputs = expose_intermediates(graph).graph, generate_inputs(graph, "faults")
    correct = IMPLEMENTATIONS["fma"](exposed, inputs)
    for fault in iter_faults(graph, inputs, "fma", create_random("faults")):
        outputs = fault.create_simulator()(exposed, inputs)
        changed = [name for name in outputs if not np.array_equal(outputs[name], correct[name])]
        assert (changed == []) if FAULT_KINDS[fault.kind].needs_fusion else (fault.tensor in changed)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_simulator_passes_the_data_sets_of_appendix_a(implementation):
    network = NETWORKS["residual16_f16"].build_graph()
    node = next(node for node in network.main.nodes if is_float_dot_product(network.main, node))
    for test_set in TEST_SETS:
        graph, inputs = build_dot_product_graph(network, node, test_set)
        rule = {"mode": "DOT_PRODUCT", "dot_product_info": {"s": test_set, "ksb": 3 * 3 * 3 + 1}}
        outputs = IMPLEMENTATIONS[implementation](graph, inputs)
        execution = prepare_last_node(validate_graph(graph, inputs.__getitem__))
        assert compare_node(execution, list(outputs.values()), dict.fromkeys(outputs, rule)).ok, test_set
