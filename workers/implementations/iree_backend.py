"""IREE's llvm-cpu back end as a Python implementation. `iree.yaml` selects it."""

import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from workers.errors import Unsupported
from workers.formats.encoding import pack_values, unpack_values
from workers.formats.graph_file import write_graph
from workers.formats.mlir.syntax import ELEMENT_TYPES
from workers.graph import Graph, TensorType
from workers.implementations import IllegalGraph, UnsupportedGraph

try:
    from iree.compiler.tools.binaries import find_tool
    from iree.runtime import benchmark_exe
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'IREE is missing: run pip install ".[iree]" in a checkout', name="iree"
    ) from None

COMPILE_COMMAND = (
    find_tool("iree-compile"),
    *("graph.mlir", "-o", "graph.vmfb", "--iree-input-type=tosa", "--iree-hal-target-device=local"),
    *("--iree-hal-local-target-device-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"),
    *("--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"),  # tests already run in parallel
)
RUN_COMMAND = (
    str(Path(benchmark_exe()).with_name("iree-run-module")),
    *("--module=graph.vmfb", "--function=main", "--device=local-sync"),
)
# iree-compile exits with 1 for every error. Only those of MLIR's parser and verifier are rejections.
UNSUPPORTED_ERROR = re.compile(r"failed to legalize|requires extension|not enabled in target")
REJECTION_ERROR = re.compile(r"'tosa\.\w+' op |undeclared SSA value|expects different type")


def run_graph(graph: Graph, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    main = graph.main
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        try:
            write_graph(graph, directory / "graph.mlir")
        except Unsupported as reason:
            raise UnsupportedGraph(reason) from None
        run_tool(COMPILE_COMMAND, directory)
        flags = [f"--output=@output{index}.bin" for index in range(len(main.outputs))]
        for index, name in enumerate(main.inputs):  # raw files, because .npy has no BF16 or FP8
            dtype, shape = main.tensors[name].type
            array = pack_values(inputs[name], dtype) if dtype.bits == 4 else inputs[name]
            array.tofile(directory / f"input{index}.bin")
            flags.append(f"--input={'x'.join([*map(str, shape), ELEMENT_TYPES[dtype]])}=@input{index}.bin")
        run_tool((*RUN_COMMAND, *flags), directory)
        types = (main.tensors[name].type for name in main.outputs)
        return [read_output(directory / f"output{index}.bin", type) for index, type in enumerate(types)]


def read_output(path: Path, type: TensorType) -> np.ndarray:
    raw, dtype = np.fromfile(path, np.uint8), type.dtype
    values = unpack_values(raw, dtype, type.size, 4) if dtype.bits == 4 else raw.view(dtype.storage)
    return values.reshape(type.shape)


def run_tool(command: tuple[str, ...], directory: Path) -> None:
    process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
    stderr = process.stderr.decode(errors="replace")
    error = next((line for line in stderr.splitlines() if "error: " in line), stderr)[:1000]
    if process.returncode == 1 and UNSUPPORTED_ERROR.search(error):
        raise UnsupportedGraph(error)
    if process.returncode == 1 and REJECTION_ERROR.search(error):
        raise IllegalGraph(error)
    if process.returncode:
        raise RuntimeError(f"{Path(command[0]).name} exited with {process.returncode}: {error}")
