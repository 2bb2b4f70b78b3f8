"""One node with its operand values: runs the kernel whole, narrowed, or tile by tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.error_bounds import Exact, Precision, RescaleInexact, Tile
from workers.graph import TensorType
from workers.ops.context import NodeContext
from workers.ops.signature import expand_operands
from workers.ops.table import Operator
from workers.ops.tiles import iter_result_tiles
from workers.tiling import TILE_ELEMENTS, Index, iter_tile_indices, slice_broadcast_operand
from workers.values import Scaled, Value, narrow_to_dtype, widen_value

# Integer and byte-sized kernels have smaller temporaries than float64 ones.
NARROW_TILE_ELEMENTS = 4 * TILE_ELEMENTS
MAX_UNTILED_ELEMENTS = 10_000_000  # above it, memory matters more than the cost of unused bounds


def narrow_value(value: Value, type: TensorType) -> Value:
    if isinstance(value, Scaled):
        return Scaled(narrow_to_dtype(value.values, type.dtype.element or type.dtype), value.scales)
    return narrow_to_dtype(value, type.dtype)


@dataclass
class NodeExecution:
    context: NodeContext
    operator: Operator
    operands: Sequence[Value]
    output_names: tuple[str, ...]

    def compute_results(self) -> tuple[Value, ...]:
        """The kernel's results, before floats are narrowed from float64."""
        results = self._call_kernel(self.operands)
        shapes = [type.shape for type in self.context.outputs]
        if self.operator.elementwise and results[0].shape != shapes[0]:
            # Up to 0.60, an output may be larger than every input.
            return (np.broadcast_to(results[0], shapes[0]),)
        if [result.shape for result in results] != shapes:
            raise AssertionError(f"{self.context.op} gave shapes {[r.shape for r in results]}, not {shapes}")
        return results

    def compute_outputs(self) -> tuple[Value, ...]:
        if self._is_too_large_for_float64():
            outputs = tuple(np.empty(type.shape, type.dtype.storage) for type in self.context.outputs)
            for tile in self.iter_tiles():
                outputs[tile.output][tile.slices] = narrow_to_dtype(tile.reference, self.context.output.dtype)
            return outputs
        if not self._runs_in_tiles():
            return tuple(map(narrow_value, self.compute_results(), self.context.outputs, strict=False))
        dtype, shape = self.context.output
        output = np.empty(shape, dtype.storage)
        has_floats = dtype.is_float or self.context.input.dtype.is_float
        for index in iter_tile_indices(shape, TILE_ELEMENTS if has_floats else NARROW_TILE_ELEMENTS):
            output[index] = narrow_to_dtype(self._call_kernel(self._slice_operands(index))[0], dtype)
        return (output,)

    def get_precision(self) -> Precision | None:
        """None where the spec gives no bound."""
        rule = self.operator.precision
        return rule if rule is None or isinstance(rule, Precision) else rule(self.context, *self.operands)

    def is_exact(self) -> bool:
        """Whether the spec allows exactly one result, given the operands."""
        rule = self.get_precision()
        if any(type.dtype.is_float for type in self.context.outputs):
            return isinstance(rule, Exact)
        return not isinstance(rule, RescaleInexact)

    def iter_tiles(self) -> Iterator[Tile]:
        """The float64 reference with its bounds. The tiles cover each output once."""
        tiles = (
            self.operator.tiles(self.context, *self.operands)
            if self.operator.tiles
            else self._iter_kernel_tiles()
        )
        while True:
            # Not around the yield, where it would leak into the caller.
            with np.errstate(all="ignore"):
                tile = next(tiles, None)
            if tile is None:
                return
            yield tile

    def _iter_kernel_tiles(self) -> Iterator[Tile]:
        if self._runs_in_tiles():
            for index in iter_tile_indices(self.context.output.shape):
                operands = self._slice_operands(index)
                reference = widen_value(self._call_kernel(operands)[0])
                yield Tile(0, index, reference, self._compute_bounds(operands)[0])
            return
        for position, (result, bound) in enumerate(
            zip(self.compute_results(), self._compute_bounds(self.operands), strict=True)
        ):
            yield from iter_result_tiles(position, result, bound)

    def _compute_bounds(self, operands: Sequence[Value]) -> tuple[Any, ...]:
        bounds = self.operator.bound(self.context, *operands) if self.operator.bound else None
        return bounds if isinstance(bounds, tuple) else (bounds,) * len(self.context.outputs)

    def _call_kernel(self, operands: Sequence[Value]) -> tuple[Any, ...]:
        assert self.operator.kernel
        with np.errstate(all="ignore"):
            results = self.operator.kernel(self.context, *operands)
        results = results if isinstance(results, tuple | list) else (results,)
        return tuple(result if isinstance(result, Scaled) else np.asarray(result) for result in results)

    def _is_too_large_for_float64(self) -> bool:
        return (
            self.operator.tiles is not None
            and all(
                type.dtype.kind == "float" and type.size > MAX_UNTILED_ELEMENTS
                for type in self.context.outputs
            )
            and not self.is_exact()
        )

    def _runs_in_tiles(self) -> bool:
        return (
            self.operator.elementwise
            and self.context.output.size > TILE_ELEMENTS
            and self.context.output.shape == tuple(map(max, zip(*self._get_broadcast_shapes(), strict=True)))
            and all(type.dtype.element is None for type in (*self.context.inputs, self.context.output))
        )

    def _get_broadcast_shapes(self) -> list[tuple[int, ...]]:
        declared = expand_operands(self.operator.inputs, len(self.operands))
        return [
            type.shape
            for operand, type in zip(declared, self.context.inputs, strict=True)
            if not operand.parameter
        ]

    def _slice_operands(self, index: Index) -> list[Value]:
        declared = expand_operands(self.operator.inputs, len(self.operands))
        return [
            value if operand.parameter or isinstance(value, Scaled) else slice_broadcast_operand(value, index)
            for operand, value in zip(declared, self.operands, strict=True)
        ]
