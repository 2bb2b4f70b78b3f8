"""Conversion between a whole result and its tiles."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from workers.error_bounds import Tile
from workers.kernels.copying import copy_into
from workers.ops.table import Shape
from workers.tiling import iter_tile_indices, view_tile
from workers.values import Scaled, Value, widen_value


def iter_result_tiles(output_index: int, result: Value, bound: np.ndarray | None = None) -> Iterator[Tile]:
    """Widens one tile at a time, so that no float64 copy of the whole result exists."""
    array = widen_value(result) if isinstance(result, Scaled) else result
    bounds = None if bound is None else np.broadcast_to(bound, array.shape)
    for index in iter_tile_indices(array.shape):
        reference = widen_value(view_tile(array, index))
        yield Tile(output_index, index, reference, None if bounds is None else view_tile(bounds, index))


def assemble_tiles(shape: Shape, tiles: Iterable[tuple[Any, np.ndarray]], storage: DTypeLike) -> np.ndarray:
    """`tiles` holds (basic index, values) pairs that cover `shape`."""
    output = np.empty(shape, storage)
    for index, values in tiles:
        copy_into(output[index], values)
    return output
