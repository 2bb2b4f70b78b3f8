"""Small seeded networks: two sets on which the checks for `suspect` were developed, and one held out."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from peer.layers import LayerBuilder
from workers.builder import GraphBuilder
from workers.dtypes import BF16, F16, F32, I8, I32, DType
from workers.graph import Graph, TensorType
from workers.values import Value, narrow_to_dtype

INT8_INPUT_DEVIATION = 40


class Network(NamedTuple):
    architecture: str
    add_layers: Callable[[LayerBuilder], str]  # returns the output
    dtype: DType
    accumulator: DType

    @property
    def name(self) -> str:
        return f"{self.architecture}_{self.dtype.short}"

    def build_graph(self) -> Graph:
        layers = LayerBuilder(GraphBuilder(), self.dtype, create_random(self.name), self.accumulator)
        return layers.graph.build(self.add_layers(layers))


def create_random(seed: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(seed.encode()))


def generate_inputs(graph: Graph, seed: str) -> dict[str, Value]:
    """Normally distributed, as standardized images and embeddings are."""
    random = create_random(seed)
    inputs: dict[str, Value] = {}
    for name in graph.main.inputs:
        dtype, shape = graph.main.tensors[name].type
        numbers = random.standard_normal(shape)
        if not dtype.is_float:
            numbers = np.rint(numbers * INT8_INPUT_DEVIATION).clip(dtype.min, dtype.max)
        inputs[name] = narrow_to_dtype(numbers, dtype)
    return inputs


def _add_classifier(layers: LayerBuilder, x: str, class_count: int) -> str:
    logits = layers.add_convolution(layers.add_global_average(x), class_count, relu=False)
    return logits if layers.dtype is I8 else layers.add_softmax(logits)


def _add_residual_cnn(layers: LayerBuilder, side: int, width: int) -> str:
    x = layers.graph.add_input(TensorType(layers.dtype, (1, side, side, 3)), "image")
    x = layers.graph.add_node("MAX_POOL2D", layers.add_convolution(x, width, 3), kernel=(2, 2), stride=(2, 2))
    x = layers.add_residual(
        x, layers.add_convolution(layers.add_convolution(x, width, 3), width, 3, relu=False)
    )
    return _add_classifier(layers, layers.add_convolution(x, 2 * width, 3, stride=2), 10)


def _add_mobile_cnn(layers: LayerBuilder, side: int, width: int) -> str:
    x = layers.graph.add_input(TensorType(layers.dtype, (1, side, side, 3)), "image")
    x = layers.add_inverted_bottleneck(layers.add_convolution(x, width, 5, stride=2), 3, width, 1)
    x = layers.add_inverted_bottleneck(x, 4, 2 * width, 2)
    return _add_classifier(layers, layers.add_convolution(x, 4 * width, 3), 100)


def _add_pre_norm_transformer(layers: LayerBuilder) -> str:
    x = layers.graph.add_input(TensorType(layers.dtype, (1, 16, 64)), "tokens")
    return layers.add_pre_norm_block(x, 2, 128)


def _add_post_norm_transformer(layers: LayerBuilder, length: int, width: int, head_count: int) -> str:
    x = layers.graph.add_input(TensorType(layers.dtype, (1, length, width)), "tokens")
    x = layers.add_layer_norm(layers.add_residual(x, layers.add_attention(x, head_count, -math.inf)))
    gate = layers.add_linear(x, 4 * width)
    hidden = layers.apply_binary("MUL", gate, layers.graph.add_node("SIGMOID", gate))
    return layers.add_layer_norm(layers.add_residual(x, layers.add_linear(hidden, width)))


def _add_lstm(layers: LayerBuilder, step_count: int, batch: int, width: int) -> str:
    state_type, counter_type = TensorType(layers.dtype, (1, batch, width)), TensorType(I32, (1, 1))
    types = (counter_type, state_type, state_type, TensorType(layers.dtype, (1, step_count, batch * width)))
    condition, body = layers.graph.create_body("condition"), layers.create_body("step")
    counter, *_ = map(condition.add_input, types)
    condition.add_node("GREATER", np.full((1, 1), step_count), counter)

    counter, hidden, cell, sequence = map(body.graph.add_input, types)
    x = body.graph.add_node("RESHAPE", body.graph.add_node("GATHER", sequence, counter), state_type.shape)
    states = body.add_lstm_cell(x, hidden, cell)
    body.graph.build_body(body.graph.add_node("ADD", counter, np.ones((1, 1), int)), *states, sequence)

    zeros = [layers.graph.add_constant(dtype, np.zeros(shape)) for dtype, shape in types[:3]]
    _, hidden, _, _ = layers.graph.add_multi_output_node(
        "WHILE_LOOP",
        *zeros,
        layers.graph.add_input(types[3], "sequence"),
        cond_graph=condition.build_body(),
        body_graph=body.graph.name,
    )
    return layers.add_softmax(layers.add_linear(hidden, 20))


def _list_variants(
    architecture: str,
    add_layers: Callable[[LayerBuilder], str],
    *dtypes: DType,
    fp16_accumulator: DType = F32,
) -> list[Network]:
    accumulators = {I8: I32, F16: fp16_accumulator}
    return [Network(architecture, add_layers, dtype, accumulators.get(dtype, F32)) for dtype in dtypes]


FLOATS = (F32, F16, BF16)
NETWORK_SETS = {
    "calibration": [
        *_list_variants(
            "residual16", partial(_add_residual_cnn, side=16, width=16), I8, *FLOATS, fp16_accumulator=F16
        ),
        *_list_variants("mobile16", partial(_add_mobile_cnn, side=16, width=8), I8, F16),
        *_list_variants("pre_norm", _add_pre_norm_transformer, *FLOATS),
        *_list_variants("lstm32", partial(_add_lstm, step_count=4, batch=8, width=32), *FLOATS),
    ],
    "validation": [
        *_list_variants(
            "mobile24", partial(_add_mobile_cnn, side=24, width=12), I8, *FLOATS, fp16_accumulator=F16
        ),
        *_list_variants("residual12", partial(_add_residual_cnn, side=12, width=32), I8, F16),
        *_list_variants(
            "post_norm", partial(_add_post_norm_transformer, length=24, width=48, head_count=3), *FLOATS
        ),
        *_list_variants("lstm48", partial(_add_lstm, step_count=6, batch=3, width=48), *FLOATS),
    ],
    "held-out": [
        *_list_variants(
            "mobile20", partial(_add_mobile_cnn, side=20, width=16), I8, *FLOATS, fp16_accumulator=F16
        ),
        *_list_variants("residual20", partial(_add_residual_cnn, side=20, width=24), I8, F16),
        *_list_variants(
            "post_norm80", partial(_add_post_norm_transformer, length=12, width=80, head_count=4), *FLOATS
        ),
        *_list_variants("lstm40", partial(_add_lstm, step_count=5, batch=4, width=40), *FLOATS),
    ],
}
