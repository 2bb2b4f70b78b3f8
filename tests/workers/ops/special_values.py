"""Seeded operands that are rich in ties, extremes and, for floats, special values."""

import numpy as np

from workers.dtypes import BY_SHORT_NAME
from workers.values import narrow_to_dtype, view_bits


def draw_edge_values(random, name, shape, fraction=0.3):
    dtype = BY_SHORT_NAME[name]
    if not dtype.is_float:
        return random.choice([dtype.min, dtype.min + 1, -1, 0, 1, dtype.max - 1, dtype.max], shape).astype(
            dtype.storage
        )
    special = [
        np.nan,
        np.inf,
        -np.inf,
        0.0,
        -0.0,
        dtype.min,
        dtype.max,
        dtype.normal_min / 2,
        -dtype.normal_min / 2,
    ]
    numbers = np.where(
        random.random(shape) < fraction, random.choice(special, shape), random.integers(-8, 8, shape) / 4
    )
    x = narrow_to_dtype(numbers, dtype)
    view_bits(x)[random.random(shape) < fraction / 8] = 2**dtype.bits - 1  # a NaN with its sign set
    return x


def format_type(name, shape):
    return f"{name}[{','.join(map(str, shape))}]"


def assemble_reference(execution):
    """The references and the bounds of all tiles, by output."""
    references, bounds = ([np.full(type.shape, -7.0) for type in execution.context.outputs] for _ in range(2))
    for tile in execution.iter_tiles():
        references[tile.output][tile.slices] = tile.reference
        bounds[tile.output][tile.slices] = tile.bound
    return references, bounds
