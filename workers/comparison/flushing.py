"""An implementation may flush all FP32, FP16 or BF16 subnormals to zero, also those of its inputs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from workers.comparison.check import Output
from workers.comparison.interval import MAY_FLUSH
from workers.dtypes import DType
from workers.interpreter.node_execution import NodeExecution
from workers.ops.attributes import OPERANDS_FLUSHED
from workers.values import Value, view_bits


def iter_flushed_executions(
    execution: NodeExecution, outputs: list[Output]
) -> Iterator[tuple[str, NodeExecution]]:
    """For each set of flushed types that `outputs` permits: their names, and the flushed execution."""
    operands = list(zip((type.dtype for type in execution.context.inputs), execution.operands, strict=False))
    candidates = [
        dtype
        for dtype in MAY_FLUSH
        if any(tensor_dtype is dtype and has_subnormals(value, dtype) for tensor_dtype, value in operands)
        and not any(
            tensor_dtype is dtype and has_subnormals(actual, dtype) for _, tensor_dtype, actual in outputs
        )
    ]
    for count in range(len(candidates), 0, -1):
        for types in combinations(candidates, count):
            values = [
                flush_subnormals(value, dtype) if dtype in types else value for dtype, value in operands
            ]
            attributes = {**execution.context.attrs, OPERANDS_FLUSHED.name: True}
            context = replace(execution.context, attrs=attributes, read=values.__getitem__)
            yield (
                " and ".join(dtype.name for dtype in types),
                replace(execution, context=context, operands=values),
            )


def _get_magnitude_bits(value: Value, dtype: DType) -> np.ndarray:
    assert isinstance(value, np.ndarray)
    return np.asarray(view_bits(value) & (2 ** (dtype.bits - 1) - 1))


def _find_subnormals(value: Value, dtype: DType) -> np.ndarray:
    magnitudes = _get_magnitude_bits(value, dtype)
    return np.asarray((magnitudes > 0) & (magnitudes < 2**dtype.fraction_bits))


def has_subnormals(value: Value, dtype: DType) -> bool:
    """That may be flushed."""
    return dtype in MAY_FLUSH and bool(_find_subnormals(value, dtype).any())


def flush_subnormals(value: Value, dtype: DType) -> np.ndarray:
    assert isinstance(value, np.ndarray)
    signs = view_bits(value) ^ _get_magnitude_bits(value, dtype)
    return np.where(_find_subnormals(value, dtype), signs, view_bits(value)).view(value.dtype)
