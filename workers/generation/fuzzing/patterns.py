"""The operator sequences that compilers fuse or fold."""

from typing import Any

import numpy as np

from workers.dtypes import I8, DType
from workers.generation.cases.common import require
from workers.generation.fuzzing.adaptation import CONVOLUTIONS
from workers.generation.fuzzing.blocks import BlockGenerator
from workers.generation.fuzzing.search_space import MAX_RANK, get_input_ranks, intersect_ranks
from workers.generation.fuzzing.shapes import draw_rank, draw_shape

WINDOWED = (*CONVOLUTIONS[:3], "AVG_POOL2D", "MAX_POOL2D")
DOT_PRODUCTS = (*CONVOLUTIONS, "MATMUL")
ACTIVATIONS = ("CLAMP", "CLAMP", "SIGMOID", "TANH", "TABLE")
ELEMENTWISE = ("ADD", "MUL", "MAXIMUM", "CLAMP", "NEGATE", "RESCALE", "CAST")
# Each step is one operator or a choice of several.
PATTERNS: tuple[tuple[str | tuple[str, ...], ...], ...] = (
    ("PAD", WINDOWED),
    ("PAD", CONVOLUTIONS[:3], ("RESCALE", "ADD"), "CLAMP"),
    (DOT_PRODUCTS, "RESCALE", "CLAMP"),
    (DOT_PRODUCTS, "RESCALE", ACTIVATIONS, ("MAX_POOL2D", "AVG_POOL2D", "RESHAPE")),
    (DOT_PRODUCTS, ("ADD", "MUL"), ACTIVATIONS),
    ("TRANSPOSE", "MATMUL"),
    ("TRANSPOSE", WINDOWED, "TRANSPOSE"),
    ("TRANSPOSE", ELEMENTWISE, "TRANSPOSE"),
    ("RESHAPE", ELEMENTWISE, "RESHAPE"),
    ("RESCALE", ("ADD", "MUL"), "RESCALE"),
    ("MUL", ("ADD", "SUB")),
    (("CONCAT", "PAD", "TILE"), "SLICE"),
    *((op,) * length for op in ("CAST", "RESHAPE", "TRANSPOSE") for length in (2, 3)),
    *((op, op) for op in ("CLAMP", "RESCALE", "SLICE", "CONCAT", "PAD")),
)
PATTERN_ATTEMPTS = 8


def add_pattern(generator: BlockGenerator, dtype: DType) -> None:
    """Adds a random pattern whose first operator reads `dtype`, if one fits."""
    random = generator.random
    for _ in range(PATTERN_ATTEMPTS):
        ops = [
            step if isinstance(step, str) else random.draw_choice(step)
            for step in random.draw_choice(PATTERNS)
        ]
        with generator.block.attempt_nodes():
            _add_sequence(generator, dtype, ops)
            return


def _add_sequence(generator: BlockGenerator, dtype: DType, ops: list[str]) -> None:
    random, ranks = generator.random, range(1, MAX_RANK + 1)
    for op in ops:
        ranks = intersect_ranks(ranks, get_input_ranks(op))
    ports = [port for port in generator.space.consumers[dtype].get(ops[0], ()) if port.operand_index == 0]
    require(ports and ranks and ("RESCALE" not in ops or not dtype.is_float), "a pattern for this type")
    rank = draw_rank(random, ranks)
    attrs: dict[str, Any] = {}
    if ops[0] == "PAD" and ops[1] in WINDOWED:  # only the spatial axes can be folded
        attrs["padding"] = (0, 0, *(random.draw_integer(0, 2) for _ in range(2 * rank - 4)), 0, 0)
    elif ops[:2] == ["TRANSPOSE", "MATMUL"]:
        attrs["perms"] = (0, 2, 1)
    (result,) = generator.add_node(random.draw_choice(ports), draw_shape(random, rank), attrs)
    first, context = generator.block.builder.nodes[-1], generator.block.builder.last_context
    pad_value = context.read_number("pad_const") if first.op == "PAD" else None
    for op in ops[1:]:
        attrs = {}
        if op == "TRANSPOSE" == first.op and result.type.rank == rank and random.draw_boolean():
            attrs["perms"] = tuple(np.argsort(first.attrs["perms"]).tolist())  # the inverse
        elif op in WINDOWED and first.op == "PAD" and dtype is I8 and random.draw_boolean(0.7):
            # Padding can be folded only if its value is the zero point.
            attrs["input_zp"] = pad_value
        (result,) = generator.add_node(generator.draw_consumer(result, [op]), result, attrs)
