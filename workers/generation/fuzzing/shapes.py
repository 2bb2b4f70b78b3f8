"""Shapes at the edges of loop tiling: 1, primes, and vector widths with their neighbours."""

import math

from workers.data.seeded import SeededRandom

DIMENSIONS = (
    1,
    1,
    1,
    2,
    2,
    3,
    3,
    3,
    4,
    5,
    5,
    7,
    7,
    8,
    9,
    11,
    13,
    15,
    16,
    17,
    31,
    32,
    33,
    63,
    64,
    65,
    127,
    129,
)
POWERS_OF_TWO = (1, 2, 4, 4, 8, 8, 16, 32)
RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 5, 6)
DEFAULT_MAX_SIZE = 640


def draw_rank(random: SeededRandom, ranks: range) -> int:
    return random.draw_choice([rank for rank in RANKS if rank in ranks])


def draw_dimension(random: SeededRandom, maximum: int, choices: tuple[int, ...] = DIMENSIONS) -> int:
    while (dimension := random.draw_choice(choices)) > maximum:
        pass
    return dimension


def draw_shape(
    random: SeededRandom, rank: int, max_size: int = DEFAULT_MAX_SIZE, choices: tuple[int, ...] = DIMENSIONS
) -> tuple[int, ...]:
    """Dimensions are drawn in a random order, as the first ones take most of `max_size`."""
    dimensions: list[int] = []
    for remaining in reversed(range(rank)):
        maximum = max_size // math.prod(dimensions)
        dimension = draw_dimension(random, max(maximum >> remaining, min(maximum, 3)), choices)
        dimensions.insert(random.draw_integer(0, len(dimensions)), dimension)
    return tuple(dimensions)
