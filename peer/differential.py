"""Random valid graphs of every integer operator through us and Arm's model, compared bit for bit.

python -m peer.differential [--cases 20000] [--seed 0]
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from peer.arm_model import ArmModel
from workers.builder.single_node import SingleNodeGraph
from workers.data.seeded import SeededRandom
from workers.dtypes import BY_SHORT_NAME
from workers.errors import Illegal, Unpredictable
from workers.generation.names import TypeBinding, format_signature, format_types
from workers.generation.recipe import Recipe, generate_case
from workers.generation.registry import InfeasibleCase, get_type_bindings, list_sweepable_operators
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.result import Outcome

LARGE_PROBABILITY = 0.05  # of the cases get an input that spans several tiles
LARGE_ELEMENTS = 200_000


class OperatorResult(NamedTuple):
    op: str
    cases: int
    disagreements: list[str]


def list_integer_recipes() -> dict[str, list[Recipe]]:
    """Every type row without floats, in the first version that has it."""
    recipes: dict[str, dict[str, Recipe]] = {}
    for version in (Version(1, 0), Version(1, 1)):
        for op in list_sweepable_operators(version):
            for row in get_type_bindings(op, version):
                if not any(dtype.is_float for dtype in row.values()) and not has_fixed_float(op, row):
                    types = {variable: dtype.name for variable, dtype in row.items()}
                    recipe = Recipe(op, version[:2], f"{op.lower()}_{format_types(op, row)}", types)
                    recipes.setdefault(op, {}).setdefault(recipe.seed, recipe)
    return {op: list(by_name.values()) for op, by_name in recipes.items()}


def has_fixed_float(op: str, row: TypeBinding) -> bool:
    return any(BY_SHORT_NAME[name].is_float for side in format_signature(op, row) for name in side)


def iter_cases(seed: int) -> Iterator[SingleNodeGraph]:
    """An infinite stream, round-robin over the operators."""
    by_operator = list_integer_recipes()
    for iteration in count():
        for recipes in by_operator.values():
            recipe = recipes[iteration % len(recipes)]
            recipe = replace(recipe, seed=f"{seed}/{recipe.seed}", repeat=iteration)
            case, random = generate_case(recipe), SeededRandom(f"{recipe.seed}/{iteration}/size")
            if random.draw_boolean(LARGE_PROBABILITY) and (rank := case.inputs[0].type.rank):
                side = round(LARGE_ELEMENTS ** (1 / rank))
                shape = tuple(random.draw_integer(side // 2, side) for _ in range(rank))
                with suppress(InfeasibleCase):
                    case = generate_case(replace(recipe, shape=shape))
            if case.attrs.get("rounding_mode") != "INEXACT_ROUND":  # which has no unique result
                yield case


def find_disagreement(case: SingleNodeGraph) -> str | None:
    graph, inputs = case.build_graph(), case.get_input_values()
    try:
        outputs = execute_graph(graph, inputs)
    except (Illegal, Unpredictable) as violation:
        return f"the reference rejects it: {violation}"
    answer = ArmModel(graph, inputs).run()
    if answer.outcome is not Outcome.VALID:
        return f"Arm's outcome is {answer.outcome} {answer.log.strip()[-300:]}"
    for name, value in outputs.items():
        expected = answer.outputs[name]
        assert isinstance(value, np.ndarray) and isinstance(expected, np.ndarray)
        if not np.array_equal(value, expected):
            index = tuple(np.argwhere(value != expected)[0].tolist())
            return f"{name} at {list(index)}: ours is {value[index]}, Arm's is {expected[index]}"
    return None


def compare_with_arm(cases: int = 20_000, seed: int = 0) -> list[OperatorResult]:
    counts: Counter[str] = Counter()
    disagreements: dict[str, list[str]] = {}
    for case in islice(iter_cases(seed), cases):
        counts[case.op] += 1
        if problem := find_disagreement(case):
            disagreements.setdefault(case.op, []).append(f"{case.seed} {case.attrs}: {problem}")
    return [OperatorResult(op, number, disagreements.get(op, [])) for op, number in counts.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = compare_with_arm(args.cases, args.seed)
    for row in rows:
        for problem in row.disagreements:
            print(problem)
    total = sum(len(row.disagreements) for row in rows)
    print(f"{args.cases} cases of {len(rows)} operators: {total} disagreements")
    return 1 if total else 0


if __name__ == "__main__":
    sys.exit(main())
