"""Adapter for a command that turns one graph into another, which the reference then executes."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from workers.builder import bind_shapes, has_dynamic_shapes
from workers.errors import Illegal, Malformed, Unpredictable
from workers.formats.embedding import embed_constants, read_input_or_zeros
from workers.formats.graph_file import read_graph
from workers.formats.loaded_test import LoadedTest, get_declared_type
from workers.graph import Graph
from workers.graph.limits import check_tensor_sizes
from workers.implementations.command import run_command
from workers.implementations.execution import ExecutionRequest, ExecutionResult
from workers.implementations.scratch import write_scratch_copy
from workers.interpreter import execute_plan, validate_graph
from workers.job import ExitMeaning
from workers.result import Outcome
from workers.values import Value

OUTPUT_PLACEHOLDER = "output_graph"
DEFAULT_EXIT_CODES: dict[int, ExitMeaning] = {1: "error"}  # as MLIR's tools exit


def is_transformation(command: str) -> bool:
    return f"{{{OUTPUT_PLACEHOLDER}}}" in command


def execute_request(request: ExecutionRequest) -> ExecutionResult:
    settings = request.settings
    request = replace(
        request, settings=structs.replace(settings, exit_codes=DEFAULT_EXIT_CODES | settings.exit_codes)
    )
    with write_scratch_copy(request, settings.graph_format or "mlir") as graph_path:
        output_path = graph_path.with_stem("transformed")
        result = run_command(request, graph_path, **{OUTPUT_PLACEHOLDER: str(output_path)})
        return _execute_file(request, output_path, result) if result.outcome is Outcome.VALID else result


def _execute_file(request: ExecutionRequest, path: Path, result: ExecutionResult) -> ExecutionResult:
    try:
        outputs = execute_substitute(request.test, read_graph(path), request.target.level)
    except Malformed as error:
        return replace(result, output_error=f"the transformed graph: {error}")
    except Illegal as error:
        return ExecutionResult(Outcome.ERROR, diagnostics=f"\nthe transformed graph is illegal: {error}")
    except Unpredictable as error:
        diagnostics = f"\nthe transformed graph has an unpredictable result: {error}"
        return ExecutionResult(Outcome.UNPREDICTABLE, diagnostics=diagnostics)
    return replace(result, outputs=outputs)


def execute_substitute(test: LoadedTest, graph: Graph, level: str) -> dict[str, Value]:
    """The outputs of `graph` on the test's inputs, by the test's output names.

    Raises Malformed if the signatures differ, and whatever validation and execution raise.
    """
    original = embed_constants(test).graph.main
    input_pairs = _pair_names(graph.main.inputs, original.inputs, "inputs")
    output_pairs = _pair_names(graph.main.outputs, original.outputs, "outputs")
    original_names = dict(input_pairs)

    def read_input(name: str) -> Value:
        return read_input_or_zeros(test, original_names[name])

    if test.expected is not Outcome.ERROR:
        if has_dynamic_shapes(graph):
            input_types = {name: original.tensors[other].type for name, other in input_pairs}
            graph = bind_shapes(graph, input_types, read_input)
        for name, other in (*input_pairs, *output_pairs):
            actual, expected = get_declared_type(graph, name, test.name), original.tensors[other].type
            if actual != expected:
                raise Malformed(f'"{other}" is {actual}, but {expected} in the original graph')
        check_tensor_sizes(graph, test.name)
    outputs = execute_plan(validate_graph(graph, read_input, level)).outputs
    return {other: outputs[name] for name, other in output_pairs}


def _pair_names(names: tuple[str, ...], originals: tuple[str, ...], role: str) -> list[tuple[str, str]]:
    """By position, as a caller of the graph passes and receives them."""
    if len(names) != len(originals):
        raise Malformed(f"it has {len(names)} {role}, but the original graph has {len(originals)}")
    return list(zip(names, originals, strict=True))
