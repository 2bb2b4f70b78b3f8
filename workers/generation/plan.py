"""Expands a sweep into a stream of cases."""

from collections.abc import Iterable, Iterator
from itertools import chain

from workers.generation.fuzzing.cases import plan_random_graphs
from workers.generation.grid import GridCases
from workers.generation.settings import Sweep, SweepError
from workers.job import SweepCase, Target

ANY_TARGET = Target()


def plan_sweep(
    sweep: Sweep, target: Target = ANY_TARGET, has_time_budget: bool = False
) -> Iterator[tuple[SweepCase, float]]:
    """Each case with its estimated cost in elements. The whole sweep is validated before this returns.

    Random graphs stay within `target`. With a time budget and no `count`, their stream is infinite.
    """
    if not sweep.grids and not sweep.random_graphs:
        raise SweepError("grids: a sweep needs grids or random_graphs")
    if sweep.as_tree and sweep.random_graphs:
        raise SweepError("as_tree: random graphs are not cached as a tree; use the generate command")
    streams: list[Iterable[tuple[SweepCase, float]]] = []
    for index, grid in enumerate(sweep.grids):
        try:
            if grid.name.lower() in (other.name.lower() for other in sweep.grids[:index]):
                raise SweepError("name: each grid needs a unique name, for its test ids")
            streams.append(GridCases(grid, sweep.seed))
        except SweepError as error:
            raise SweepError(f"grids[{index}].{error}") from None
    if sweep.random_graphs:
        try:
            streams.append(plan_random_graphs(sweep.random_graphs, sweep.seed, target, has_time_budget))
        except SweepError as error:
            raise SweepError(f"random_graphs.{error}") from None
    return chain.from_iterable(streams)
