"""Errors that are small in each element, and that only their common direction reveals."""

import numpy as np
import pytest

from peer.faults import Fault
from peer.layers import LayerBuilder
from peer.networks import generate_inputs
from peer.simulator import IMPLEMENTATIONS
from workers.builder import GraphBuilder
from workers.comparison.graph import compare_outputs
from workers.dtypes import BF16, F16, F32
from workers.graph import TensorType
from workers.graph.exposure import expose_intermediates
from workers.interpreter import validate_graph


def create_layers(dtype, shape, seed=0, accumulator=F32):
    layers = LayerBuilder(GraphBuilder(), dtype, np.random.default_rng(seed), accumulator)
    return layers, layers.graph.add_input(TensorType(dtype, shape), "x")


def verify_exposed(layers, implementation, inputs=None):
    graph = expose_intermediates(layers.graph.build()).graph
    inputs = inputs or generate_inputs(graph, "x")
    return compare_outputs(validate_graph(graph, inputs.__getitem__), implementation(graph, inputs)).summary


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
def test_a_product_that_truncates_behind_computed_operands_is_suspect(dtype):
    layers, x = create_layers(dtype, (200,))
    square = layers.apply_binary("MUL", x, x)
    faulty = layers.apply_binary("MUL", square, square)
    verdict = verify_exposed(layers, Fault("fma", "round_toward_zero", faulty).create_simulator())
    assert (verdict.ok, verdict.is_suspect, verdict.rule) == (False, True, "directed_rounding")
    assert verify_exposed(layers, IMPLEMENTATIONS["wide"]).ok


def test_a_wider_scalar_that_shifts_all_products_alike_is_not_suspect():
    """The scalar is half an ulp below its FP16 value, so each of these products looks truncated."""
    layers, x = create_layers(F16, (120,))
    scalar = layers.apply_binary("MUL", layers.graph.add_constant(F16, [1.5]), 1370 / 2048)
    layers.apply_binary("MUL", x, scalar)
    inputs = {"x": np.float16(1 + np.arange(130, 250) / 1024)}
    assert verify_exposed(layers, IMPLEMENTATIONS["wide"], inputs).ok


@pytest.mark.parametrize(("offset", "expected_rule"), [(0, "dot_product"), (0.012, "dot_product_offset")])
def test_a_small_offset_in_one_channel_is_suspect(offset, expected_rule):
    layers, x = create_layers(F16, (1, 4, 4, 16), accumulator=F16)
    output = layers.add_convolution(x, 64, 3, relu=False)

    def add_offset(graph, inputs):
        outputs = IMPLEMENTATIONS["pairwise"](graph, inputs)
        outputs[output][..., 5] += offset
        return outputs

    verdict = verify_exposed(layers, add_offset)
    assert (verdict.ok, verdict.rule) == (not offset, expected_rule)


@pytest.mark.parametrize("seed", [7, 9, 14, 16, 19, 23, 24])
def test_uniform_attention_on_wider_bf16_values_is_not_a_scale_error(seed):
    """All rows share the rounding errors of the exposed values, which are far above FP32's."""
    random = np.random.default_rng(seed)
    layers, x = create_layers(BF16, (1, 64, 32), seed)
    layers.add_matmul(
        layers.add_softmax(x), layers.apply_binary("MUL", layers.add_weights((1, 32, 2), 1), 0.77)
    )
    inputs = {"x": random.normal(0, 0.02, (1, 64, 32)).astype(BF16.storage)}
    assert verify_exposed(layers, IMPLEMENTATIONS["wide"], inputs).ok
