"""Every operator but the convolutions and matrix products, beside Arm's model in process.

python -m benchmarks.operators [OPERATOR...] [--shapes small tall wide large] [--types GLOB]
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.timing import measure_cpu_seconds, restart_with_test_environment
from peer.arm_model import ArmModel
from workers.builder.single_node import SingleNodeGraph
from workers.dtypes import BOOL, F32, I8, I16, I32
from workers.formats.graph_file import GraphFile, parse_graph
from workers.generation.names import format_types
from workers.generation.recipe import Recipe, generate_case
from workers.generation.registry import InfeasibleCase, get_type_bindings, list_sweepable_operators
from workers.graph import Version
from workers.interpreter import execute_graph
from workers.ops import OPERATORS
from workers.ops.attributes import AXIS
from workers.ops.table import Shape
from workers.values import Scaled

# An operator gets the first shape of a class that it accepts. All but the small ones have a million elements.
SHAPES: dict[str, tuple[Shape, ...]] = {
    "small": ((1, 8, 8, 32), (4, 16, 32)),
    "tall": ((500_000, 2), (1, 500_000, 2), (32, 8192, 2, 2)),
    "wide": ((2, 500_000), (1, 2, 500_000), (1, 2, 2, 250_000)),
    "large": ((2, 128, 128, 32), (16, 256, 256)),
}
THIN_CLASSES = ("tall", "wide")
# Arm's model computes an FFT by its definition, which takes minutes on larger planes.
FFT_SHAPES: dict[str, Shape] = {
    "small": (8, 16, 16),
    "tall": (16384, 32, 2),
    "wide": (16384, 2, 32),
    "large": (4096, 16, 16),
}
SHAPE_OVERRIDES: dict[str, dict[str, Shape]] = {
    "FFT2D": FFT_SHAPES,
    "RFFT2D": FFT_SHAPES,
    "CAST_TO_BLOCK_SCALED": {
        "large": (1, 32, 32, 32)
    },  # a million elements take Arm's model 6 s for each type
}
# Arm's model is fastest on these types, so thin shapes are measured on them alone.
NATIVE_TYPES = frozenset({BOOL, I8, I16, I32, F32})
# Typical settings, where a case generator would draw unusual ones.
WINDOW = {"kernel": [3, 3], "stride": [2, 2], "pad": [0, 1, 0, 1]}
ATTRIBUTES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("AVG_POOL2D", "AVG_POOL2D_ADAPTIVE", "MAX_POOL2D", "MAX_POOL2D_ADAPTIVE"), WINDOW),
    "CONCAT": {"count": 3},
    "WHILE_LOOP": {"iterations": 3},
}
PERMUTATIONS = {2: [1, 0], 4: [0, 3, 1, 2]}  # by rank
# Shape values have a few elements, and the others have a benchmark of their own.
EXCLUDED_NAME_PARTS = ("_SHAPE", "DIM", "CONV", "MATMUL")
MANY_ROWS = 100
# Calls are repeated until they have taken about this CPU time.
TIMING_SECONDS = 0.02
MAX_REPEATS = 20
TARGET_SPEEDUP = 1.5


class Row(NamedTuple):
    op: str
    shape_class: str
    label: str
    seconds: float
    arm_seconds: float

    @property
    def speedup(self) -> float:
        return self.arm_seconds / self.seconds


def generate_cases(recipe: Recipe, shape_class: str) -> list[SingleNodeGraph]:
    """One case, or one for each axis of a thin shape if the operator has an `axis` attribute."""
    op = recipe.op
    override = SHAPE_OVERRIDES.get(op, {}).get(shape_class)
    for shape in [override] if override else SHAPES[shape_class]:
        attributes = ATTRIBUTES.get(op, {})
        if op == "TRANSPOSE" and len(shape) in PERMUTATIONS:
            attributes = {"perms": PERMUTATIONS[len(shape)]}
        variants = [attributes]
        if shape_class in THIN_CLASSES and AXIS in OPERATORS[op].attributes:
            variants = [{**attributes, "axis": axis} for axis in range(len(shape))]
        with suppress(InfeasibleCase):
            return [generate_case(replace(recipe, shape=shape, attributes=each)) for each in variants]
    raise AssertionError(f"{op} with types {recipe.types} accepts no {shape_class} shape")


def iter_cases(
    op: str, version: Version, shape_class: str, type_glob: str = "*"
) -> Iterator[tuple[str, SingleNodeGraph]]:
    """The label and case of each type row, or of an even sample of a very long table."""
    rows = [
        (types, row)
        for types, row in {format_types(op, row): row for row in get_type_bindings(op, version)}.items()
        if shape_class not in THIN_CLASSES or NATIVE_TYPES.issuperset(row.values())
    ]
    for types, row in rows[:: len(rows) // MANY_ROWS * 8 or 1]:
        if fnmatchcase(types, type_glob):
            # The seed varies the broadcasts, axes and modes that the case generator draws.
            seed, names = f"{op}/{types}/{shape_class}", {name: dtype.name for name, dtype in row.items()}
            for case in generate_cases(Recipe(op, version[:2], seed, names), shape_class):
                shapes = ["x".join(map(str, each.type.shape)) for each in case.inputs if not each.constant]
                axis = f" axis={case.attrs['axis']}" if "axis" in case.attrs else ""
                yield f"{types} {','.join(shapes)}{axis}", case


def measure_min_seconds(function: Callable[[], object], min_repeats: int) -> float:
    first_seconds = measure_cpu_seconds(function, 1)
    repeats = min(max(int(TIMING_SECONDS / first_seconds), min_repeats), MAX_REPEATS)
    return min(first_seconds, measure_cpu_seconds(function, repeats)) if repeats else first_seconds


def measure_case(shape_class: str, label: str, case: SingleNodeGraph) -> Row:
    """Both sides start from the .tosa file's bytes and end with outputs in memory of their own."""
    inputs = case.get_input_values()
    model = ArmModel(case.build_graph(), inputs)

    def evaluate_graph() -> list[np.ndarray]:
        outputs = execute_graph(parse_graph(GraphFile("test.tosa", model.binary)), inputs)
        arrays = (value.values if isinstance(value, Scaled) else value for value in outputs.values())
        return [np.require(array, requirements=["C", "O"]) for array in arrays]

    with model.prepare_call() as call_model:

        def run_arm_model() -> None:
            if (status := call_model()[1]).value:
                raise AssertionError(f"{case.op} of {label}: Arm's model gives {status}")

        arm_seconds = measure_min_seconds(run_arm_model, 0)
    return Row(case.op, shape_class, label, measure_min_seconds(evaluate_graph, 2), arm_seconds)


def iter_rows(selected_ops: Sequence[str], shape_classes: Sequence[str], type_glob: str) -> Iterator[Row]:
    """Each operator in the first version that has it."""
    versions = {
        op: version for version in (Version(1, 1), Version(1, 0)) for op in list_sweepable_operators(version)
    }
    for op, version in versions.items():
        if (op in selected_ops or not selected_ops) and not any(word in op for word in EXCLUDED_NAME_PARTS):
            for shape_class in shape_classes:
                for label, case in iter_cases(op, version, shape_class, type_glob):
                    yield measure_case(shape_class, label, case)


def format_summary(title: str, rows: Sequence[Row]) -> str:
    speedups = [row.speedup for row in rows]
    return (
        f"{title}: {len(rows)} cases of {len({row.op for row in rows})} operators, "
        f"{geometric_mean(speedups):.1f}x in geometric mean, {min(speedups):.1f}x at least, "
        f"{sum(speedup < TARGET_SPEEDUP for speedup in speedups)} under {TARGET_SPEEDUP}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", type=str.upper)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), help="shape classes")
    parser.add_argument("--types", default="*", help="a glob of the type rows, such as 'f32*'")
    arguments = parser.parse_args()
    restart_with_test_environment()
    rows = []
    for row in iter_rows(arguments.operators, arguments.shapes, arguments.types):
        rows.append(row)
        print(
            f"{row.op:24} {row.shape_class:5} {row.label:56} {row.seconds * 1e3:8.3f} ms, "
            f"Arm's model {row.arm_seconds * 1e3:8.3f} ms, {row.speedup:6.1f}x",
            flush=True,
        )
    if not rows:
        parser.error("no case matches the operators, --shapes and --types")
    for shape_class in arguments.shapes:
        if selected := [row for row in rows if row.shape_class == shape_class]:
            print(format_summary(shape_class, selected))
    print(format_summary("all", rows))


if __name__ == "__main__":
    main()
