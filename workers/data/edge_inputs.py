"""Sets of seeded inputs that differ in scale and contain edge values, for comparing two graphs."""

import itertools
from collections.abc import Iterator

import numpy as np

from workers.data.legal_inputs import make_seeded_input_reader
from workers.data.operand_ranges import find_required_ranges
from workers.data.seeded import SeededRandom
from workers.dtypes import BF16, F16, F32, DType
from workers.graph import Graph
from workers.values import Value, narrow_to_dtype, widen_value

EDGE_SHARE = 4  # one element in this many is replaced
# The scale of the values, and whether edge values and non-finite values are mixed in.
VARIANTS = (
    (1.0, False, False),
    (1.0, True, False),
    (1 / 16, False, False),
    (8.0, False, False),
    (1 / 1024, True, False),
    (100.0, True, False),
    (1.0, False, False),
    (1.0, True, True),
)


def iter_input_sets(graph: Graph, seed: str) -> Iterator[dict[str, Value]]:
    """Without end. The first set is legal for the graph; others may make its result unpredictable."""
    main = graph.main
    has_loop = any(
        node.op == "WHILE_LOOP" for block in (main, *graph.bodies.values()) for node in block.nodes
    )
    # An index or a shift keeps its legal values, and so does whatever may be the bound of a loop.
    fixed_names = set(main.inputs if has_loop else find_required_ranges(graph))
    for index in itertools.count():
        read_input, inputs = make_seeded_input_reader(graph, f"{seed}/{index}"), {}
        for name in main.inputs:
            inputs[name], dtype = read_input(name), main.tensors[name].type.dtype
            if name not in fixed_names and (dtype.kind == "int" or dtype in (F32, F16, BF16)):
                random = SeededRandom(f"{seed}/{index}/{name}/edges")
                inputs[name] = _vary(
                    np.asarray(inputs[name]), dtype, random, *VARIANTS[index % len(VARIANTS)]
                )
        yield inputs


def _vary(
    values: np.ndarray, dtype: DType, random: SeededRandom, scale: float, has_edges: bool, has_special: bool
) -> np.ndarray:
    if dtype.is_float:
        numbers = widen_value(values) * scale
        magnitudes = [0, 0.5, 1, 1.5, 2.5, dtype.normal_min, 128, *([np.inf, np.nan] if has_special else [])]
        edges = np.array([*magnitudes, *np.negative(magnitudes, dtype=float)])
    else:
        numbers = values >> min(max(round(-np.log2(scale)), 0), dtype.bits - 2)
        # The ends of a wide type overflow in most arithmetic, so only one variant has them.
        ends = [dtype.min, dtype.min + 1, dtype.max] if dtype.bits < 32 or has_special else []
        edges = np.array([0, 1, -1, *ends], values.dtype)
    if has_edges:
        choices = edges[random.draw_integers(0, len(edges) - 1, values.shape)]
        numbers = np.where(random.draw_integers(1, EDGE_SHARE, values.shape) == 1, choices, numbers)
    return narrow_to_dtype(np.asarray(numbers), dtype)
