"""Whole networks from the bytes of their files, beside Arm's model in process and onnxruntime, on one thread.

python -m benchmarks.networks [GLOB]

onnxruntime, of the `benchmark` extra, runs the same layers in FP32.
"""

import argparse
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from benchmarks.timing import measure_cpu_seconds, restart_with_test_environment
from peer.arm_model import ArmModel
from peer.layers import LayerBuilder
from peer.networks import Network, generate_inputs
from workers.comparison.graph import compare_graph
from workers.dtypes import F32, I8, I32
from workers.formats.graph_file import GraphFile, parse_graph, serialize_graph
from workers.graph import Graph, TensorType
from workers.graph.exposure import expose_intermediates
from workers.interpreter import execute_graph, validate_graph
from workers.values import Value

# Expansion, channels, blocks and first stride of each stage (Sandler et al., 2018, table 2).
MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
RESNET_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)
IMAGE_SHAPE = (1, 224, 224, 3)
CLASS_COUNT = 1000
TOKEN_COUNT, MODEL_WIDTH, HEAD_COUNT = 128, 768, 12
REPEATS, ARM_REPEATS = 9, 3


def add_mobilenet(layers: LayerBuilder) -> str:
    image = layers.graph.add_input(TensorType(layers.dtype, IMAGE_SHAPE), "image")
    x = layers.add_convolution(image, 32, kernel=3, stride=2)
    for expansion, channels, blocks, stride in MOBILENET_STAGES:
        for block in range(blocks):
            x = layers.add_inverted_bottleneck(x, expansion, channels, 1 if block else stride)
    pooled = layers.add_global_average(layers.add_convolution(x, 1280))
    return layers.add_convolution(pooled, CLASS_COUNT, relu=False)


def add_resnet18(layers: LayerBuilder) -> str:
    image = layers.graph.add_input(TensorType(layers.dtype, IMAGE_SHAPE), "image")
    x = layers.add_convolution(image, 64, kernel=7, stride=2)
    x = layers.graph.add_node("MAX_POOL2D", x, kernel=(3, 3), stride=(2, 2), pad=(1, 0, 1, 0))
    for width in RESNET_WIDTHS:
        _, side, _, channels = layers.get_shape(x)
        stride = width // channels
        y = layers.add_convolution(layers.add_convolution(x, width, 3, stride), width, 3, relu=False)
        if stride > 1:  # the stride must divide the offset of the last window
            x = layers.graph.add_node("SLICE", x, [0] * 4, [1, side - 1, side - 1, channels])
            x = layers.add_convolution(x, width, 1, stride, relu=False)
        x = layers.graph.add_node("CLAMP", layers.add_residual(x, y), min_val=0.0, max_val=6.0)
    return layers.add_convolution(layers.add_global_average(x), CLASS_COUNT, relu=False)


def add_transformer_block(layers: LayerBuilder) -> str:
    return layers.add_pre_norm_block(
        layers.graph.add_input(TensorType(layers.dtype, (1, TOKEN_COUNT, MODEL_WIDTH)), "tokens"),
        HEAD_COUNT,
        4 * MODEL_WIDTH,
    )


NETWORKS = (
    Network("mobilenet_v2", add_mobilenet, I8, I32),
    Network("resnet18", add_resnet18, F32, F32),
    Network("transformer_block", add_transformer_block, F32, F32),
)


def prepare_reference_run(graph: Graph, inputs: Mapping[str, Value]) -> Callable[[], object]:
    """For an exact network, whose final outputs must equal those of Arm's model."""
    file, (expected,) = (
        GraphFile("test.tosa", serialize_graph(graph)),
        ArmModel(graph, inputs).run().outputs.values(),
    )
    if len(np.unique(np.asarray(expected))) < 50:
        raise AssertionError("the outputs are nearly all alike")

    def run_reference() -> None:
        (output,) = execute_graph(parse_graph(file), inputs).values()
        if not np.array_equal(np.asarray(output), np.asarray(expected)):
            raise AssertionError("the outputs differ from those of Arm's model")

    return run_reference


def prepare_verification(graph: Graph, inputs: Mapping[str, Value]) -> Callable[[], object]:
    """Reference, bounds and comparison of every node, on the tensors that Arm's model has computed."""
    file, exposed = GraphFile("test.tosa", serialize_graph(graph)), expose_intermediates(graph)
    outputs = ArmModel(exposed.graph, inputs).run().outputs
    observations = {key: outputs[name] for name, key in exposed.output_keys.items()}

    def verify_nodes() -> None:
        verdict = compare_graph(validate_graph(parse_graph(file), inputs.__getitem__), observations)
        if not verdict.summary.ok or len(verdict.nodes) != len(observations):
            raise AssertionError(f"{len(verdict.nodes)} nodes were compared: {verdict.summary.message}")

    return verify_nodes


def measure_onnxruntime(network: Network) -> tuple[float, float]:
    """The seconds to load and run the model, and to run it alone."""
    onnx_model = import_module("peer.onnx_model")
    graph = network._replace(dtype=F32, accumulator=F32).build_graph()
    inputs, model = generate_inputs(graph, network.name), onnx_model.convert_to_onnx(graph)
    run = partial(onnx_model.run_session, onnx_model.load_session(model), inputs)
    np.testing.assert_allclose(
        run(), np.asarray([*execute_graph(graph, inputs).values()]), rtol=1e-2, atol=1e-2
    )
    return (
        measure_cpu_seconds(lambda: onnx_model.run_session(onnx_model.load_session(model), inputs)),
        measure_cpu_seconds(run),
    )


def measure_network(network: Network) -> str:
    """A row of the table. Our first call finds no plan of this network in a cache."""
    graph = network.build_graph()
    inputs = generate_inputs(graph, network.name)
    call = (prepare_verification if network.dtype.is_float else prepare_reference_run)(graph, inputs)
    first_seconds, model = measure_cpu_seconds(call, 1), ArmModel(graph, inputs)
    # Alternating, so that both sides meet the same changes in the machine's speed.
    rounds = [
        (measure_cpu_seconds(call, REPEATS // ARM_REPEATS), measure_cpu_seconds(model.call, 1))
        for _ in range(ARM_REPEATS)
    ]
    seconds, arm_seconds = map(min, zip(*rounds, strict=True))
    cells = [network.name, *(f"{each * 1e3:.0f}" for each in (seconds, first_seconds, arm_seconds))]
    cells.append(f"{arm_seconds / seconds:.1f}x")
    if find_spec("onnxruntime") and find_spec("onnx"):
        cells += [f"{each * 1e3:.0f} ({each / seconds:.0%})" for each in measure_onnxruntime(network)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glob", nargs="?", default="*", help="of the networks to run, such as 'resnet*'")
    pattern = parser.parse_args().glob
    restart_with_test_environment()
    print("| Network | Ours, ms | First call | Arm's model | Speed-up | onnxruntime | Its run alone |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for network in NETWORKS:
        if fnmatch(network.name, pattern):
            print(measure_network(network), flush=True)


if __name__ == "__main__":
    main()
