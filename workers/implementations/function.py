"""Adapter for a Python function from a graph and its inputs to its outputs."""

import copy
import pickle
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from workers.dtypes import F8UE8M0, get_scale_shape
from workers.formats.embedding import embed_constants, read_input_or_zeros
from workers.formats.tensors import is_bit_pattern
from workers.graph import Graph, TensorType
from workers.implementations import IllegalGraph, UnsupportedGraph
from workers.implementations.execution import (
    ExecutionRequest,
    ExecutionResult,
    create_crash_failure,
    create_launch_failure,
    create_result,
)
from workers.processes import contain_descendants
from workers.result import Outcome
from workers.values import Scaled, Value


class _InvalidOutput(Exception):
    pass


def execute_request(request: ExecutionRequest) -> ExecutionResult:
    test, function_name = embed_constants(request.test), str(request.settings.callable)
    try:
        pickled = request.settings.pickled_callable
        function = pickle.loads(pickled) if pickled else pkgutil.resolve_name(function_name)
    except (Exception, SystemExit) as error:
        raise create_launch_failure(request, f"cannot import {function_name}: {error!r}") from None
    # The function receives copies, so that it cannot change the reference's operands.
    graph = pickle.loads(pickle.dumps(embed_constants(test).graph))
    inputs = {
        name: copy.deepcopy(read_input_or_zeros(test, name))
        for name in test.input_files
        if name in graph.main.tensors
    }
    try:
        with contain_descendants(keep_python_workers=True):
            returned = function(graph, inputs)
    except IllegalGraph as rejection:
        return create_result(request, Outcome.ERROR, str(rejection))
    except UnsupportedGraph as refusal:
        return create_result(request, "unsupported", str(refusal))
    except (Exception, SystemExit) as error:
        raise create_crash_failure(request, function_name, error) from None
    if test.expected is Outcome.ERROR:
        return ExecutionResult(Outcome.VALID)
    try:
        return ExecutionResult(Outcome.VALID, _convert_outputs(returned, test.graph))
    except _InvalidOutput as error:
        return ExecutionResult(Outcome.VALID, output_error=str(error))


def _convert_outputs(returned: Any, graph: Graph) -> dict[str, Value]:
    main = graph.main
    if not isinstance(returned, Mapping):
        values = returned if isinstance(returned, list | tuple) else [returned]
        if len(values) != len(main.outputs):
            raise _InvalidOutput(
                f"the function returned {len(values)} outputs, but the graph has {len(main.outputs)}"
            )
        returned = dict(zip(main.outputs, values, strict=True))
    return {name: _convert_value(name, returned.get(name), graph) for name in main.outputs}


def _convert_value(name: str, value: Any, graph: Graph) -> Value:
    type = graph.main.tensors[name].type
    if isinstance(value, np.ndarray) and is_bit_pattern(value.dtype, type.dtype, graph.version):
        value = value.view(type.dtype.storage)
    if type.dtype.element is None:
        return _convert_array(name, value, type)
    if not isinstance(value, Scaled):
        raise _InvalidOutput(f'output "{name}" is {type}, so it must be a Scaled')
    scales = TensorType(F8UE8M0, get_scale_shape(type.shape))
    return Scaled(
        _convert_array(name, value.values, type), _convert_array(f"{name}_scale", value.scales, scales)
    )


def _convert_array(name: str, value: Any, type: TensorType) -> np.ndarray:
    if value is None:
        raise _InvalidOutput(f'output "{name}" is missing')
    array = np.asarray(value, order="C") if hasattr(value, "__array__") else None
    if array is None or (array.dtype, array.shape) != (type.dtype.storage, type.shape):
        actual = (
            f"a {value.__class__.__name__}"
            if array is None
            else f"{array.dtype} of shape {list(array.shape)}"
        )
        raise _InvalidOutput(
            f'output "{name}" is {actual}, but the graph declares {type}, stored as {type.dtype.storage}'
        )
    return array
