"""The config schema of a sweep. It imports neither numpy nor the operators."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from workers.job import Case, Settings, SweepCase

RANDOM_GRAPH = "random_graph"  # the key of its recipe
DEFAULT_GRAPH_COUNT = 3000
MAX_NODE_COUNT = 1000
MIN_MAX_NODES = 24  # the largest pair of operators, two loops, needs about this many nodes

Count = Annotated[int, Meta(ge=1)]


class SweepError(Exception):
    """A sweep has an unknown name, or no feasible case. The message starts with the key."""


class Grid(Settings, frozen=True):
    """Operators x types x shapes x attributes. What is left out means all, or is drawn from the seed."""

    name: str = ""  # the directory of its tests
    version: Literal["1.0", "1.1"] = "1.0"
    operators: tuple[str, ...] = ()  # names or globs
    types: tuple[str, ...] = ()  # "i8", "i8xi4", "i16xi8->i48"
    shapes: tuple[str, ...] = ()  # of the first input: "1x8x8x3", "scalar"
    attributes: dict[str, list[Any]] = field(default_factory=dict)  # the values to try for each
    # The data sets of Appendix A. With any, the grid has floating-point dot products only.
    test_sets: tuple[Annotated[int, Meta(ge=0, le=5)], ...] = ()
    repeats: Annotated[int, Meta(ge=0)] = 1  # positive cases at each point
    sample: Count | None = None  # keep only this many of them
    negative: bool = False  # add one case for each ERROR_IF rule of each operator
    skip: tuple[str, ...] = ()  # globs on the names of negative cases to leave out


class RandomGraphs(Settings, frozen=True):
    """Multi-operator graphs of TOSA 1.0. Node counts include constants and the nodes of bodies."""

    count: Count | None = None  # None: DEFAULT_GRAPH_COUNT, or as many as the run's time budget allows
    min_nodes: Annotated[int, Meta(ge=2)] = 2
    max_nodes: Annotated[int, Meta(ge=MIN_MAX_NODES, le=MAX_NODE_COUNT)] = 50
    operators: tuple[str, ...] = ()  # names or globs; empty means all
    skip_operators: tuple[str, ...] = ()
    types: tuple[str, ...] = ()  # "i8", "f*"; empty means all


class Sweep(Settings, frozen=True):
    name: str
    grids: tuple[Grid, ...] = ()
    random_graphs: RandomGraphs | None = None
    seed: int = 0
    as_tree: bool = False
    digests: str | None = None  # a file


def is_random_graph(case: Case) -> bool:
    return isinstance(case, SweepCase) and RANDOM_GRAPH in case.recipe
