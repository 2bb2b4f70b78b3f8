"""Arm's reference model on our graphs: the peer of tests and benchmarks.

`ArmModel` calls it in this process. It aborts on many illegal graphs, so give those to `run_program`.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workers.dtypes import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, I8, I16, I32, I64
from workers.formats.graph_file import serialize_graph
from workers.formats.loaded_test import LoadedTest, create_test
from workers.formats.tensors import read_tensor
from workers.formats.writer import write_test
from workers.graph import Graph, Node, Tensor
from workers.result import Outcome
from workers.values import Value

# The types that the Python binding can take in and return.
BINDING_TYPES = frozenset({BOOL, I8, I16, I32, I64, F16, BF16, F32, F8E4M3, F8E5M2})
OUTCOMES = (Outcome.VALID, Outcome.UNPREDICTABLE, Outcome.ERROR)  # by exit code
LEVELS = {"8K": "EIGHTK", "none": "NONE"}
# One thread, and no PATH: when the model aborts, it starts any gdb that it finds.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PATH": ""}


class ModelResult(NamedTuple):
    outcome: Outcome | None  # None: the model crashed
    outputs: dict[str, Value]  # by tensor name; empty unless the outcome is valid
    log: str = ""


def get_arm_file(name: str) -> Path:
    """A file of the tosa-tools package, such as "bin/flatc"."""
    return Path(str(files("tosa_tools") / name))


def run_program(test: LoadedTest, level: str = "8K") -> ModelResult:
    """Runs the model's executable, which takes every type and may crash without affecting this process."""
    with tempfile.TemporaryDirectory() as temporary:
        test_directory = Path(temporary)
        write_test(test, test_directory, "binary")
        command = [get_arm_file("bin/tosa_reference_model"), "--test_desc", test_directory / "desc.json"]
        process = subprocess.run(
            [*map(str, command), "--tosa_level", LEVELS[level]],
            env=os.environ | ENVIRONMENT,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode != 0:
            return ModelResult(
                OUTCOMES[process.returncode] if process.returncode in (1, 2) else None, {}, process.stderr
            )
        graph = test.graph
        outputs = {
            name: read_tensor(test_directory / file, graph.main.tensors[name].type, graph.version)
            for name, file in test.output_files.items()
        }
        return ModelResult(Outcome.VALID, outputs, process.stderr)


class ArmModel:
    """Prepares a 1.x graph once. `call` is the part to time, and `run` gives the result."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Value], level: str = "8K") -> None:
        with _set_model_environment():  # OpenMP reads its settings on import
            self.binding = import_module("tosa_tools.tosa_reference_model")
        self.graph = _embed_other_inputs(graph, inputs)
        self.inputs = inputs
        self.level = level
        main = self.graph.main
        self.output_types = {name: main.tensors[name].type for name in main.outputs}
        self.in_process = all(output.dtype in BINDING_TYPES for output in self.output_types.values())
        self.binary = serialize_graph(self.graph)
        self.arrays = [np.ascontiguousarray(inputs[name]).view(np.uint8) for name in main.inputs]

    def call(self) -> Any:
        """Unless `in_process`, the model does all its work but cannot return the outputs."""
        with self.prepare_call() as call_model:
            return call_model()

    @contextmanager
    def prepare_call(self) -> Iterator[Callable[[], Any]]:
        """`call` without its setup, which takes longer than the model does on a small graph."""
        with _set_model_environment(), _suppress_output():
            yield partial(self.binding.run, self.binary, self.arrays, tosa_level=LEVELS[self.level])

    def run(self) -> ModelResult:
        if not self.in_process:
            inputs = {name: self.inputs[name] for name in self.graph.main.inputs}
            return run_program(create_test("arm", self.graph, inputs, None, None), self.level)
        arrays, status = self.call()
        outcome = OUTCOMES[status.value]
        if outcome is not Outcome.VALID:
            return ModelResult(outcome, {})
        outputs: dict[str, Value] = {
            name: array.view(output.dtype.storage).reshape(output.shape)
            for (name, output), array in zip(self.output_types.items(), arrays, strict=True)
        }
        return ModelResult(outcome, outputs)


def run_graph(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
    """Arm's model as a `--callable`, for legal graphs."""
    return ArmModel(graph, inputs).run().outputs


def _embed_other_inputs(graph: Graph, inputs: Mapping[str, Value]) -> Graph:
    """Turns the inputs that the binding cannot take into constants."""
    main = graph.main
    embedded_names = [name for name in main.inputs if main.tensors[name].type.dtype not in BINDING_TYPES]
    produced = {name for node in main.nodes for name in node.outputs}
    constants = {
        name: Tensor(main.tensors[name].type, partial(inputs.__getitem__, name)) for name in embedded_names
    }
    main = replace(
        main,
        nodes=(
            *(Node("CONST", (), (name,), {}) for name in embedded_names if name not in produced),
            *main.nodes,
        ),
        tensors={**main.tensors, **constants},
        inputs=tuple(name for name in main.inputs if name not in embedded_names),
    )
    return replace(graph, main=main)


@contextmanager
def _set_model_environment() -> Iterator[None]:
    saved = {name: os.environ.get(name) for name in ENVIRONMENT}
    os.environ.update(ENVIRONMENT)
    try:
        yield
    finally:
        for name, value in saved.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _suppress_output() -> Iterator[None]:
    """The model prints a warning for every graph older than its own version."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as null_device:
            for descriptor in saved:
                os.dup2(null_device.fileno(), descriptor)
        yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
