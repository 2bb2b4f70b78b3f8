"""Times the reading of tests beside the standard library, in one run.

python -m benchmarks.reading [TREE...] [--graph-megabytes N]
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.timing import measure_cpu_seconds
from workers.builder import GraphBuilder
from workers.dtypes import F32, I32
from workers.formats.graph_file import read_graph, serialize_graph, write_graph
from workers.formats.mlir.tool import find_tools
from workers.formats.reader import load_test
from workers.formats.tensors import read_expected_result
from workers.graph import TensorType, Version
from workers.values import widen_value

# The shape of the largest expected result among the convolution tests of 0.x: 30 MB of JSON.
LARGE_SHAPE = (1, 3, 65538, 6)
LARGE_BYTES = 10**7


def read_with_standard_library(path: Path) -> np.ndarray:
    with path.open() as file:
        tensor = json.load(file)
    return np.array(tensor["data"], tensor["type"])


def compare_json(label: str, path: Path) -> None:
    expected = read_with_standard_library(path)
    type = TensorType(F32 if expected.dtype.kind == "f" else I32, expected.shape)
    read = partial(read_expected_result, path, type, Version(0, 70))
    np.testing.assert_array_equal(widen_value(read()), expected)
    our_seconds, standard_seconds = (
        measure_cpu_seconds(read),
        measure_cpu_seconds(partial(read_with_standard_library, path)),
    )
    print(
        f"{label} ({path.stat().st_size / 1e6:.0f} MB of JSON): {our_seconds * 1e3:.0f} ms, "
        f"json.load + np.array {standard_seconds * 1e3:.0f} ms, {standard_seconds / our_seconds:.1f}x"
    )


def measure_synthetic_results() -> None:
    random = np.random.default_rng(0)
    arrays = [random.integers(-(2**31), 2**31, LARGE_SHAPE, np.int32), random.random(LARGE_SHAPE, np.float32)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "result.json")
        for array in arrays:
            path.write_text(json.dumps({"type": array.dtype.name, "data": array.tolist()}, indent=2))
            compare_json(f"random {array.dtype}", path)


def measure_tree(tree: Path) -> None:
    for path in sorted(tree.rglob("Conformance-*.json")):
        if path.stat().st_size > LARGE_BYTES:
            compare_json(path.parent.name, path)
    seconds: dict[str, list[float]] = {}
    for description in sorted(tree.rglob("desc.json")):
        load = partial(load_test, description.parent, tree)
        graph_file = load().graph_file
        assert graph_file
        seconds.setdefault(graph_file.format, []).append(measure_cpu_seconds(load, repeats=2))
    for graph_format, times in seconds.items():
        print(
            f"{tree.name}: load_test takes {mean(times) * 1e3:.2f} ms on {len(times)} {graph_format} graphs"
        )


def write_large_graph(path: Path, megabytes: int) -> None:
    """A chain of additions of 2 MiB constants, whose file has about that size."""
    type = TensorType(F32, (2**19,))
    weights = np.random.default_rng(0).random(type.shape, np.float32)
    bytes_per_byte = {".json": 4.6, ".mlir": 2}.get(path.suffix, 1)
    builder = GraphBuilder(Version(1, 0))
    name = builder.add_input(type, "x")
    for index in range(round(megabytes * 1e6 / bytes_per_byte / weights.nbytes)):
        name = builder.add_node("ADD", name, builder.add_constant(F32, weights + index))
    if path.suffix == ".mlirbc":
        text = serialize_graph(builder.build(name), "mlir")
        subprocess.run([find_tools()[0], "--emit-bytecode", "-o", path], input=text, check=True)
    else:
        write_graph(builder.build(name), path)


def measure_peak_memory(path: Path) -> tuple[int, int, float]:
    """The peak bytes of this process and of MLIR's parser, and the CPU seconds of both."""
    tensors = read_graph(path).main.tensors.values()
    assert sum(float(np.asarray(tensor.payload()).max()) for tensor in tensors if tensor.payload) > 0
    own, child = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return 1024 * own.ru_maxrss, 1024 * child.ru_maxrss, sum(os.times()[:4])


def measure_large_graphs(megabytes: int) -> None:
    for suffix in (".tosa", ".json", ".mlir", ".mlirbc"):
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
        ):
            path = Path(directory, f"model{suffix}")
            pool.submit(write_large_graph, path, megabytes).result()
            own_peak, parser_peak, seconds = pool.submit(measure_peak_memory, path).result()
            size = path.stat().st_size
            print(
                f"{suffix} of {size / 1e6:.0f} MB: {seconds:.1f} CPU s, peak memory {own_peak / size:.2f}x"
                + (f", MLIR's parser {parser_peak / size:.2f}x" if parser_peak else "")
            )


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the reading of tests.")
    parser.add_argument("trees", nargs="*", type=Path, help="test trees to time as well")
    parser.add_argument(
        "--graph-megabytes", type=int, help="measure the memory for a graph of this size instead"
    )
    args = parser.parse_args()
    if args.graph_megabytes:
        measure_large_graphs(args.graph_megabytes)
        return
    measure_synthetic_results()
    for tree in args.trees:
        measure_tree(tree)


if __name__ == "__main__":
    main()
