"""Makes a parsed graph ready to execute: binds its dynamic shapes, and checks the size limits."""

from collections.abc import Callable
from typing import NamedTuple

from workers.builder import bind_shapes, has_dynamic_shapes
from workers.builder.shape_binding import DEFAULT_BATCH_SIZE, UNKNOWN_SHAPE
from workers.errors import Malformed, Unsupported
from workers.formats.graph_file import GraphFile
from workers.formats.loaded_test import get_declared_type
from workers.graph import UNRANKED, Graph, TensorType
from workers.graph.limits import check_tensor_sizes
from workers.result import Outcome
from workers.values import Value


class StaticGraph(NamedTuple):
    graph: Graph
    file: GraphFile | None  # None if it no longer describes `graph`
    note: str | None = None


class InputSource(NamedTuple):
    read_type: Callable[[str, TensorType], TensorType]  # the declared type, with the shape of the data
    read_value: Callable[[str, TensorType], Value]


def make_static_graph(
    graph: Graph, file: GraphFile, expected: Outcome | None, inputs: InputSource | None
) -> StaticGraph:
    """In a negative test, -1 and an oversized tensor may be the defect under test, so both are kept."""
    if expected in (Outcome.ERROR, Outcome.UNPREDICTABLE):
        _check_ranked(graph, file.name)
        result = StaticGraph(graph, file)
    elif file.format == "mlir" or _needs_binding(graph):  # in MLIR, a static RESHAPE may have a -1 too
        result = _bind_graph(graph, file.name, inputs)
    else:
        result = StaticGraph(graph, file)
    if expected is not Outcome.ERROR:
        check_tensor_sizes(result.graph, file.name)
    return result


def _needs_binding(graph: Graph) -> bool:
    if graph.version >= (1, 0):
        return has_dynamic_shapes(graph)
    # 0.x tests that divide a size unevenly declare a -1 of their own.
    main = graph.main
    return any(
        tensor.type.shape == UNRANKED or (name in main.inputs and not tensor.type.is_static)
        for name, tensor in main.tensors.items()
    )


def _bind_graph(graph: Graph, source: str, inputs: InputSource | None) -> StaticGraph:
    declared_types = {name: get_declared_type(graph, name, source) for name in graph.main.inputs}
    dynamic_types = {name: type for name, type in declared_types.items() if not type.is_static}
    types = {name: inputs.read_type(name, type) for name, type in dynamic_types.items()} if inputs else {}

    def read_input(name: str) -> Value:
        assert inputs
        return inputs.read_value(name, types.get(name, declared_types[name]))

    try:
        bound = bind_shapes(graph, types, read_input if inputs else None)
    except Malformed as error:
        raise Malformed(f"{source}: {error}") from None
    except Unsupported as error:
        raise Unsupported(f"{source}: {error}", error.rule) from None
    note = None
    if dynamic_types and not inputs:
        note = f"no inputs are given, so the dynamic batch dimension defaults to {DEFAULT_BATCH_SIZE}"
    return StaticGraph(bound, None, note)


def _check_ranked(graph: Graph, source: str) -> None:
    for block in (graph.main, *graph.bodies.values()):
        for name, tensor in block.tensors.items():
            if tensor.type.shape == UNRANKED:
                raise Unsupported(f'{source}: tensor "{name}" of a negative test is unranked', UNKNOWN_SHAPE)
