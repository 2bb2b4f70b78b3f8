import tracemalloc
from itertools import islice

import pytest

from workers.comparison.graph import compare_outputs
from workers.generation.names import format_types
from workers.generation.plan import plan_sweep
from workers.generation.recipe import load_case
from workers.generation.registry import get_type_bindings, list_sweepable_operators
from workers.generation.settings import Grid, Sweep, SweepError
from workers.graph import Version
from workers.interpreter import execute_plan, validate_graph


def plan_cases(seed=0, **grid):
    return (case for case, _ in plan_sweep(Sweep(name="s", seed=seed, grids=(Grid(**grid),))))


def list_test_ids(**grid):
    return [case.test_id for case in plan_cases(**grid)]


def read_inputs(case):
    test = load_case(case)
    return [test.read_input(name).tolist() for name in test.graph.main.inputs]


def test_a_whole_grid_is_the_product_of_its_axes():
    test_ids = list_test_ids(
        name="g",
        operators=("reduce_max",),
        types=("i8", "f32"),
        shapes=("2x3",),
        attributes={"axis": [0, 1]},
        repeats=2,
    )
    assert sorted(test_ids) == [
        f"g/reduce_max/reduce_max_{type}_2x3_axis={axis}_{repeat}"
        for type in ("f32", "i8")
        for axis in (0, 1)
        for repeat in (0, 1)
    ]


def test_a_case_has_the_types_shape_and_attributes_of_its_point():
    attributes = {"stride": [[2, 1]], "kernel": [[3, 2]]}
    (case,) = plan_cases(
        operators=("CONV2D",), types=("i16xi8->i48",), shapes=("1x9x8x2",), attributes=attributes
    )
    main = load_case(case).graph.main
    node = main.nodes[-1]
    input, weight = (main.tensors[name].type for name in node.inputs[:2])
    assert (str(input), weight.shape[1:3], node.attrs["stride"]) == ("i16[1,9,8,2]", (3, 2), (2, 1))
    assert main.tensors[node.outputs[0]].type.dtype.short == "i48"


def test_points_without_a_legal_graph_are_skipped():
    test_ids = list_test_ids(
        operators=("REVERSE",), types=("i8",), shapes=("4", "2x3"), attributes={"axis": [0, 1]}
    )
    assert [name.split("_i8_")[1] for name in test_ids] == ["4_axis=0_0", "2x3_axis=0_0", "2x3_axis=1_0"]


def test_every_repeat_is_legal_although_some_draws_conflict_with_the_grid():
    for case in plan_cases(operators=("REVERSE",), types=("i8",), attributes={"axis": [3]}, repeats=50):
        test = load_case(case)
        assert test.graph.main.nodes[-1].attrs["axis"] == 3
        execute_plan(validate_graph(test.graph, test.read_input))


def test_an_attribute_multiplies_only_the_operators_that_have_it():
    test_ids = list_test_ids(
        operators=("ABS", "MAXIMUM"), types=("f32",), attributes={"nan_mode": ["IGNORE", "PROPAGATE"]}
    )
    assert len(test_ids) == 3


def test_an_attribute_multiplies_only_the_types_that_have_it():
    test_ids = list_test_ids(operators=("MUL",), types=("i32", "f32"), attributes={"shift": [0, 3]})
    assert sorted(test_ids) == ["mul/mul_f32_0", "mul/mul_i32_shift=0_0", "mul/mul_i32_shift=3_0"]


def test_a_sample_is_a_spread_subset_of_the_whole():
    all_ids, sample = list_test_ids(repeats=2), list_test_ids(repeats=2, sample=100)
    assert len(set(all_ids)) == len(all_ids)
    assert len(set(sample)) == 100
    assert set(sample) < set(all_ids)
    assert len({name.split("/")[0] for name in sample}) > 40
    assert sorted(list_test_ids(repeats=2, sample=10**6)) == sorted(all_ids)


@pytest.mark.parametrize("version", [Version(1, 0), Version(1, 1)], ids=str)
def test_type_rows_have_distinct_labels(version):
    for op in list_sweepable_operators(version):
        rows = {frozenset(row.items()) for row in get_type_bindings(op, version)}
        assert len({format_types(op, dict(row)) for row in rows}) == len(rows), op


def test_a_case_depends_on_the_seed_but_not_on_the_rest_of_the_grid():
    (alone,) = plan_cases(operators=("ABS",), types=("i32",))
    (among,) = (case for case in plan_cases(repeats=3) if case.test_id == alone.test_id)
    (reseeded,) = plan_cases(seed=1, operators=("ABS",), types=("i32",))
    assert read_inputs(alone) == read_inputs(among) != read_inputs(reseeded)


def test_a_huge_grid_streams():
    shapes = tuple(f"{rows}x{columns}" for rows in range(1, 9) for columns in range(1, 9))
    stream = plan_cases(operators=("ADD", "SUB"), shapes=shapes, repeats=10**12)
    tracemalloc.start()
    count = sum(1 for _ in islice(stream, 20_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 20_000
    assert peak < 500_000


def test_negative_cases_are_named_after_their_rules():
    test_ids = list_test_ids(operators=("CONV2D",), repeats=0, negative=True, skip=("*_Wrong*",))
    assert "conv2d/conv2d_ERRORIF_DilationSmallerOne" in test_ids
    assert not any("Wrong" in name for name in test_ids)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"operators": ("CONV2",)}, 'operators: "CONV2" is no operator; did you mean "CONV.D"'),
        ({"operators": ("ARGMIN",)}, "TOSA 1.0 has no ARGMIN"),
        ({"operators": ("CUSTOM",)}, "has no CUSTOM"),
        ({"operators": ("ADD",), "types": ("i8",)}, 'types: "i8" is no type of these operators'),
        (
            {"operators": ("ADD", "CLZ"), "types": ("f32",)},
            "CLZ has no legal case: it has none of these types",
        ),
        ({"operators": ("CONV2D",), "shapes": ("3x3",)}, "shapes: 3x3 has no legal case.*rank 2"),
        ({"operators": ("ADD", "CONV2D"), "shapes": ("3x3",)}, "operators: CONV2D has no legal case"),
        ({"operators": ("ADD",), "shapes": ("3,3",)}, '"3,3" is not a shape'),
        ({"operators": ("ABS",), "shapes": ("99999x99999",)}, "past the limit"),
        ({"operators": ("ABS",), "types": ("i32",), "shapes": ("32768x32768",)}, "level 8K allows"),
        ({"operators": ("CONV2D",), "attributes": {"strid": [[1, 1]]}}, 'did you mean "stride"'),
        ({"operators": ("CONV2D",), "attributes": {"stride": []}}, "the list of values is empty"),
        (
            {"operators": ("CONV2D",), "attributes": {"stride": [2, 2]}},
            r"stride takes a value such as \[.,.\]",
        ),
        ({"operators": ("CONV2D",), "attributes": {"stride": [[0, 1]]}}, "at least 1"),
        (
            {"operators": ("REVERSE",), "attributes": {"axis": ["last"]}},
            "attributes.axis: last has no legal case",
        ),
        (
            {"operators": ("MAXIMUM",), "attributes": {"nan_mode": ["SKIP"]}},
            "nan_mode: SKIP has no legal case",
        ),
        ({"operators": ("ARITH*",), "attributes": {"round": ["never"]}}, "round: never has no legal case"),
        ({"operators": ("ABS",), "negative": True, "skip": ("abs_Wrong",)}, "is no negative case"),
        ({"name": "../up"}, "must be a directory name"),
        ({"operators": ("ADD",), "test_sets": (0,)}, "test_sets: set=0 has no legal case"),
        ({"operators": ("REDUCE_SUM",), "shapes": ("999999",), "test_sets": (0,)}, "past the limit"),
        ({"repeats": 0}, "the grid is empty"),
    ],
)
def test_a_bad_grid_is_refused_before_the_first_case(grid, message):
    with pytest.raises(SweepError, match=rf"grids\[0\]\..*{message}|grids\[0\]\.{message}"):
        plan_sweep(Sweep(name="s", grids=(Grid(**grid),)))


def test_grids_need_different_names():
    with pytest.raises(SweepError, match=r"grids\[1\].name"):
        plan_sweep(Sweep(name="s", grids=(Grid(operators=("ABS",)), Grid(operators=("ABS",)))))


def test_a_biased_dot_product_fails_on_appendix_a_data():
    """An error of 3.9 units in every output is far inside the absolute bound."""
    grid = {"operators": ("MATMUL",), "types": ("f32",), "shapes": ("1x200x64",), "test_sets": (5,)}
    test = load_case(next(plan_cases(**grid)))
    plan = validate_graph(test.graph, test.read_input)
    a, b = (test.read_input(name).astype(float) for name in test.graph.main.inputs)
    for bias, expected_rule in ((0, None), (2**-24 * 3.9, "dot_product_bias")):
        output = (a @ b + bias * (abs(a) @ abs(b))).astype("float32")
        verdict = compare_outputs(plan, {"result-0": output}, test.compliance).summary
        assert output.size >= 1000
        assert (None if verdict.ok else verdict.rule) == expected_rule
