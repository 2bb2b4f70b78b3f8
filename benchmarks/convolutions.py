"""Convolutions and matrix products beside Arm's model in process, and beside plain GEMM, on one thread.

python -m benchmarks.convolutions [GLOB] [--seed SEED]
"""

import argparse
import math
from collections.abc import Callable
from fnmatch import fnmatch
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import measure_cpu_seconds, restart_with_test_environment
from peer.arm_model import ArmModel
from workers.builder.single_node import SingleNodeGraph
from workers.data.seeded import SeededRandom
from workers.dtypes import I8
from workers.formats.graph_file import GraphFile, parse_graph
from workers.generation.registry import CaseRequest, generate_valid_case, get_type_bindings
from workers.graph import Version
from workers.interpreter import execute_graph

WIDE_CHANNELS = 64
REPEATS = 15
LONG_SECONDS = 0.3  # a call this long needs no repeats
SHORT_SECONDS = 0.002  # below it, the fixed cost of a call matters more than its arithmetic


class BenchmarkShape(NamedTuple):
    op: str
    types: str  # input, weight and output
    input: tuple[int, ...]
    attrs: dict[str, Any]

    def __str__(self) -> str:
        shown = [f"{name} {'x'.join(map(str, np.ravel(value)))}" for name, value in self.attrs.items()]
        return f"{self.op} {self.types} {'x'.join(map(str, self.input))}, {', '.join(shown)}"

    def generate_case(self) -> SingleNodeGraph:
        """Unless stated, without padding, stride or dilation. Zero points and values are drawn."""
        version = Version(1, 1) if "MATMUL_T" in self.op or "bs32" in self.types else Version(1, 0)
        types = next(
            types
            for types in get_type_bindings(self.op, version)
            if [types[name].short for name in ("in", "weight", "out")] == self.types.split()
        )
        axes = len(self.input) - 2
        plain = {"pad": (0, 0) * axes, "out_pad": (0,) * 4, "stride": (1,) * axes, "dilation": (1,) * axes}
        attrs = plain | {"broadcast_bias": False, "batch": self.input[:-2]} | self.attrs
        return generate_valid_case(
            CaseRequest(self.op, types, SeededRandom(str(self)), version, self.input, attrs), str(self)
        )


def _make_shape_factory(op: str) -> Callable[..., BenchmarkShape]:
    def create_shape(
        types: str, input: tuple[int, ...], filters: int, *kernel: int, **attrs: Any
    ) -> BenchmarkShape:
        sizes = {"filters": filters, "kernel": kernel} if kernel else {"columns": filters}
        return BenchmarkShape(op, types, input, sizes | attrs)

    return create_shape


conv2d, conv3d, depthwise = (
    _make_shape_factory("CONV2D"),
    _make_shape_factory("CONV3D"),
    _make_shape_factory("DEPTHWISE_CONV2D"),
)
transposed, matmul, matmul_t = (
    _make_shape_factory("TRANSPOSE_CONV2D"),
    _make_shape_factory("MATMUL"),
    _make_shape_factory("MATMUL_T"),
)
INT8, INT4, INT16 = "i8 i8 i32", "i8 i4 i32", "i16 i8 i48"
FP32, FP16, BF16 = "f32 f32 f32", "f16 f16 f16", "bf16 bf16 bf16"
E4M3, E5M2 = "f8e4m3 f8e4m3 f16", "f8e5m2 f8e5m2 f16"
MXFP4 = "bs32-f8ue8m0-f4e2m1 bs32-f8ue8m0-f4e2m1 f32"
SAME = (1, 1, 1, 1)

DRAWN_SHAPE_COUNT = 100
DRAWN_OPERATORS = (*["CONV2D"] * 4, *["DEPTHWISE_CONV2D"] * 2, "TRANSPOSE_CONV2D", "CONV3D")
DRAWN_TYPES = (INT8, INT8, INT8, INT4, INT16, FP32, FP32, BF16)
MAX_DRAWN_PRODUCTS = 5 * 10**8

SHAPES = (
    conv2d(INT8, (1, 3, 65538, 1), 6, 1, 1),
    conv2d(INT8, (1, 49, 42, 28), 28, 3, 3),
    conv2d(INT8, (1, 56, 56, 64), 64, 3, 3),
    conv2d(INT8, (1, 1080, 720, 1), 4, 7, 7),
    conv2d(INT4, (1, 2, 65536, 1), 8, 1, 1, pad=(0, 1, 1, 1)),
    conv2d(FP32, (1, 65537, 1, 3), 11, 5, 5, pad=(2, 2, 2, 2), stride=(2, 1)),
    conv2d(INT8, (1, 225, 225, 3), 32, 3, 3, stride=(2, 2)),
    conv2d(INT8, (1, 56, 56, 128), 128, 1, 1),
    conv2d(INT8, (1, 28, 28, 256), 256, 3, 3, pad=SAME),
    conv2d(INT16, (1, 40, 40, 64), 64, 3, 3, pad=SAME),
    conv2d(FP32, (1, 57, 57, 64), 128, 3, 3, stride=(2, 2)),
    conv2d(FP16, (1, 48, 48, 96), 96, 3, 3, pad=(4, 4, 4, 4), dilation=(4, 4)),
    conv2d(INT8, (1, 128, 128, 64), 3, 3, 3, pad=SAME),
    conv2d(BF16, (1, 256, 256, 1), 5, 9, 9),
    conv2d(FP16, (1, 512, 512, 1), 6, 2, 2),
    conv2d(E4M3, (3, 50, 61, 46), 40, 5, 5),
    conv2d(E5M2, (3, 57, 45, 48), 56, 1, 1),
    conv2d(INT8, (1, 128, 128, 4), 8, 31, 31),
    conv2d(INT8, (1, 9000, 4, 2), 3, 4096, 2),
    conv2d(MXFP4, (8, 33, 31, 96), 16, 3, 3),
    conv3d(INT8, (1, 16, 32, 32, 16), 16, 3, 3, 3),
    conv3d(INT4, (2, 39, 41, 44, 1), 9, 2, 1, 1),
    conv3d(FP32, (1, 8, 16, 16, 64), 64, 3, 3, 3, pad=(1,) * 6),
    conv3d(BF16, (1, 2, 65539, 1, 2), 4, 1, 2, 1, dilation=(1, 7, 1)),
    conv3d(INT16, (1, 17, 33, 33, 8), 16, 3, 3, 3, stride=(2, 2, 2)),
    depthwise(INT8, (1, 112, 112, 32), 1, 3, 3, pad=SAME),
    depthwise(INT8, (1, 57, 57, 144), 1, 3, 3, stride=(2, 2)),
    depthwise(INT16, (1, 65532, 2, 1), 4, 3, 1),
    depthwise(FP32, (1, 56, 56, 96), 1, 7, 7, pad=(3, 3, 3, 3)),
    depthwise(E4M3, (3, 46, 45, 48), 16, 3, 3),
    depthwise(FP16, (1, 128, 128, 8), 2, 5, 5, dilation=(2, 2)),
    transposed(INT8, (1, 32, 32, 64), 64, 3, 3, stride=(2, 2)),
    transposed(FP32, (1, 32, 32, 128), 64, 4, 4, stride=(2, 2), out_pad=(-1, -1, -1, -1)),
    transposed(FP32, (1, 65536, 1, 2), 16, 1, 3, stride=(2, 2)),
    transposed(BF16, (1, 24, 89, 13), 8, 3, 1, stride=(8, 8)),
    transposed(INT4, (2, 100, 100, 4), 5, 5, 5),
    transposed(E5M2, (10, 24, 9, 13), 12, 5, 5, stride=(2, 1)),
    matmul(INT8, (1, 512, 512), 512),
    matmul("i16 i16 i48", (4, 128, 256), 128),
    matmul(FP32, (2, 384, 768), 256),
    matmul("bf16 bf16 f32", (2000, 16, 16), 16),
    matmul(FP16, (1, 1, 2048), 2048),
    matmul_t(MXFP4, (16, 64, 96), 48),
)


def _draw_log_uniform(random: SeededRandom, low: int, high: int) -> int:
    return round(math.exp(random.draw_uniform(math.log(low), math.log(high), [1]).item()))


def draw_shape(random: SeededRandom) -> BenchmarkShape:
    """Sizes are log-uniform, so there are as many small shapes as large ones."""
    while True:
        op = random.draw_choice(DRAWN_OPERATORS)
        axes, max_side = (3, 32) if op == "CONV3D" else (2, 128)
        side, taps = _draw_log_uniform(random, 8, max_side), random.draw_choice((1, 2, 3, 3, 3, 5, 7))
        stride, dilation = random.draw_choice((1, 1, 2)), random.draw_choice((1, 1, 1, 2))
        channels = _draw_log_uniform(random, 3, 512)
        filters = _draw_log_uniform(random, max(channels // 8, 4), min(16 * channels, 512))
        if op == "DEPTHWISE_CONV2D":
            filters = random.draw_choice((1, 1, 1, 2, 4))
        span = (taps - 1) * dilation
        pad = random.draw_choice((0, span // 2))
        sizes = [side + random.draw_integer(0, side // 2) for _ in range(axes)]
        attrs: dict[str, Any] = {"filters": filters, "kernel": (taps,) * axes, "stride": (stride,) * axes}
        positions = sizes
        if op != "TRANSPOSE_CONV2D":
            attrs |= {"pad": (pad, pad) * axes, "dilation": (dilation,) * axes}
            positions = [(size - 1 + 2 * pad - span) // stride + 1 for size in sizes]
            sizes = [(count - 1) * stride + 1 + span - 2 * pad for count in positions]
        batch = random.draw_choice((1, 1, 1, 2, 4))
        products = batch * math.prod(positions) * taps**axes * channels * filters
        if min(positions) > 0 and products <= MAX_DRAWN_PRODUCTS:
            return BenchmarkShape(op, random.draw_choice(DRAWN_TYPES), (batch, *sizes, channels), attrs)


def draw_shapes(seed: str) -> list[BenchmarkShape]:
    return [draw_shape(SeededRandom(f"{seed} {index}")) for index in range(DRAWN_SHAPE_COUNT)]


def measure_gemm_seconds(shape: BenchmarkShape, case: SingleNodeGraph) -> float | None:
    """A GEMM of as many products, in the narrowest float type that BLAS can do them in."""
    x, w, out = case[0].type, case[1].type, case.outputs[0]
    if "MATMUL" in shape.op or shape.op == "DEPTHWISE_CONV2D" or min(x.shape[-1], w.shape[0]) < WIDE_CHANNELS:
        return None
    rows, depth, columns = math.prod(out.shape[:-1]), math.prod(w.shape[1:]), w.shape[0]
    if shape.op == "TRANSPOSE_CONV2D":
        rows, depth, columns = math.prod(x.shape[:-1]), w.shape[-1], math.prod(w.shape[:-1])
    dtype: Any = np.float32 if x.dtype is I8 else np.float64
    a, b = np.ones((rows, depth), dtype), np.ones((depth, columns), dtype)
    return measure_cpu_seconds(lambda: a @ b, REPEATS)


class Measurement(NamedTuple):
    shape: BenchmarkShape
    seconds: float
    first_seconds: float  # of the first call, which has no cached plan
    arm_seconds: float
    gemm_share: float | None

    @property
    def speedup(self) -> float:
        return self.arm_seconds / self.seconds


def _measure_repeatedly(function: Callable[[], object]) -> tuple[float, float]:
    """The best time and the first one."""
    first = measure_cpu_seconds(function, 1)
    if first > LONG_SECONDS:
        return first, first
    return min(first, measure_cpu_seconds(function, min(REPEATS, math.ceil(LONG_SECONDS / first)))), first


def measure_shape(shape: BenchmarkShape) -> Measurement:
    """Prints a row. Both sides start from the .tosa file's bytes, and end with rounded outputs."""
    case = shape.generate_case()
    inputs = case.get_input_values()
    model = ArmModel(case.build_graph(), inputs)
    seconds, first_seconds = _measure_repeatedly(
        lambda: execute_graph(parse_graph(GraphFile("test.tosa", model.binary)), inputs)
    )
    gemm_share = None
    if gemm_seconds := measure_gemm_seconds(shape, case):  # a GEMM reads no file, so neither do we
        graph = case.build_graph()
        gemm_share = gemm_seconds / _measure_repeatedly(lambda: execute_graph(graph, inputs))[0]
    with model.prepare_call() as call_model:
        arm_seconds, _ = _measure_repeatedly(call_model)
    share = "" if gemm_share is None else f"{gemm_share:.0%}"
    times = f"{arm_seconds * 1e3:.2f} | {seconds * 1e3:.2f}"
    print(f"| {shape} | {times} | {arm_seconds / seconds:.1f}x | {share} |", flush=True)
    return Measurement(shape, seconds, first_seconds, arm_seconds, gemm_share)


def print_ratios(title: str, ratios: list[float], pattern: str = "{:.1f}x") -> None:
    if ratios:
        mean, minimum = pattern.format(geometric_mean(ratios)), pattern.format(min(ratios))
        print(f"{title} ({len(ratios)}): {mean} in geometric mean, {minimum} at least")


def print_summary(title: str, rows: list[Measurement]) -> None:
    long_rows = [row for row in rows if row.arm_seconds >= SHORT_SECONDS]
    long_title = f"of {SHORT_SECONDS * 1e3:g} ms or more in Arm's model"
    print_ratios(title, [row.speedup for row in rows])
    print_ratios("  at the first call", [row.arm_seconds / row.first_seconds for row in rows])
    print_ratios(f"  {long_title}", [row.speedup for row in long_rows])
    for name, selected in (("depthwise", rows), (f"depthwise, {long_title}", long_rows)):
        print_ratios(f"  {name}", [row.speedup for row in selected if row.shape.op == "DEPTHWISE_CONV2D"])
    shares = [row.gemm_share for row in rows if row.gemm_share]
    print_ratios(f"  of GEMM, with {WIDE_CHANNELS} channels or more", shares, "{:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glob", nargs="?", default="*", help="of the shapes to run, such as 'CONV3D*'")
    parser.add_argument("--seed", default="2", help="of the drawn shapes; the kernels were tuned on 0 and 1")
    arguments = parser.parse_args()
    restart_with_test_environment()
    print("| Shape | Arm's model, ms | Ours, ms | Speed-up | Of GEMM |\n|---|---|---|---|---|")
    measurements = {
        title: [measure_shape(shape) for shape in shapes if fnmatch(str(shape), arguments.glob)]
        for title, shapes in (("Fixed shapes", SHAPES), ("Drawn shapes", draw_shapes(arguments.seed)))
    }
    print()
    for title, rows in measurements.items():
        print_summary(title, rows)


if __name__ == "__main__":
    main()
