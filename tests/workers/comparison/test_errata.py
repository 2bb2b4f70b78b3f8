"""Expected results are what the source of Arm's model of that version computes."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import VERSIONS, build_single_node_graph, create_plan, values
from workers.comparison.errata import ERRATA, find_erratum
from workers.comparison.expected_results import compare_expected_results
from workers.dtypes import BF16, I32, I48
from workers.errors import Unpredictable
from workers.formats.loaded_test import LoadedTest
from workers.formats.reader import load_test
from workers.graph import Version
from workers.interpreter import execute_plan, validate_graph

ZERO = {name: values(name, [0]) for name in ("i8", "i16")}


def find_erratum_name(graph, expected_result):
    readers = {"result-0": partial(np.array, expected_result)}
    test = LoadedTest("test", graph.build_graph(), {}, {}, {}, {}, graph.read_input, expected_results=readers)
    erratum = find_erratum(test, create_plan(graph))
    return erratum and erratum.name


def build_cast(source, numbers, target):
    return build_single_node_graph(
        "CAST", values(source, numbers), out=f"{target}[{len(numbers)}]", input_unsigned=False
    )


def build_shift(op):
    return build_single_node_graph(op, values("i8", [-56, 100, -8]), values("i8", [0, 1, 2]), out="i8[3]")


def build_convolution(source, accumulator):
    operands = values(source, [[[[100]]]]), values("i8", [[[[100]]], [[[-1]]]])
    bias = values(accumulator.short, [accumulator.max, 0])
    attrs = {
        "pad": (0,) * 4,
        "stride": (1, 1),
        "dilation": (1, 1),
        "local_bound": False,
        "acc_type": accumulator,
    }
    return build_single_node_graph(
        "CONV2D", *operands, bias, ZERO[source], ZERO["i8"], out=f"{accumulator}[1,1,1,2]", **attrs
    )


def build_average():
    """Each window of 3 holds one or two inputs. The first also holds one element of trailing padding."""
    x, attrs = values("i8", np.full((1, 1, 1, 1), 100)), {"kernel": (3, 3), "stride": (2, 2), "acc_type": I32}
    return build_single_node_graph(
        "AVG_POOL2D", x, values("i8", [4]), ZERO["i8"], out="i8[1,1,1,1]", pad=(1,) * 4, **attrs
    )


def build_long_average():
    """The second window along each axis is counted correctly."""
    x, attrs = (
        values("i16", np.full((1, 3, 3, 1), 1600)),
        {"kernel": (4, 4), "stride": (2, 2), "acc_type": I32},
    )
    return build_single_node_graph(
        "AVG_POOL2D", x, ZERO["i16"], ZERO["i16"], out="i16[1,2,2,1]", pad=(0, 3, 0, 3), **attrs
    )


def build_scatter(indices):
    operands = values("i8", [[[1], [2], [3]]]), values("i32", [indices]), values("i8", [[[7], [8], [9]]])
    return build_single_node_graph("SCATTER", *operands, out="i8[1,3,1]")


def build_pad():
    return build_single_node_graph(
        "PAD", values("bf16", [1]), values("s", [1, 0]), values("bf16", [5]), out="bf16[2]"
    )


def build_maximum():
    operands = values("f32", [math.nan, 1]), values("f32", [2, math.nan])
    return build_single_node_graph("MAXIMUM", *operands, out="f32[2]", nan_mode="PROPAGATE")


OLD = ["0.40.0", "0.50.0", "0.60.0", "0.70.0", "0.80.0"]
CASES = [
    ("logical_shift_stored_unsigned", build_shift("LOGICAL_LEFT_SHIFT"), [200, 200, 224], OLD[:2]),
    ("logical_shift_stored_unsigned", build_shift("LOGICAL_RIGHT_SHIFT"), [200, 50, 62], OLD[:2]),
    ("logical_right_shift_keeps_sign", build_shift("LOGICAL_RIGHT_SHIFT"), [-56, 50, -2], OLD[2:]),
    ("cast_not_truncated", build_cast("i32", [300, -5], "i8"), [300, -5], OLD),
    (
        "cast_ties_away_from_zero",
        build_cast("f32", [0.5, -2.5, 0.49999997, 999], "i8"),
        [1, -3, 0, 127],
        OLD[:2],
    ),
    ("cast_ties_away_from_zero", build_cast("bf16", [0.5, -2.5, 999], "i8"), [1, -3, 127], OLD[2:]),
    ("cast_bf16_toward_zero", build_cast("bf16", [0.75, -2.5, 256], "i8"), [0, -2, 256], OLD[1:2]),
    ("cast_overflow_not_saturated", build_cast("f32", [3e9, 1.25, -3e9], "i16"), [-32768, 1, -32768], OLD),
    ("nan_not_propagated", build_maximum(), [2, math.nan], OLD),
    ("avg_pool_counts_padding", build_average(), [[[[24]]]], OLD),
    ("avg_pool_counts_padding", build_long_average(), [[[[900], [1200]], [[1200], [1600]]]], OLD),
    ("pad_bf16_with_zero", build_pad(), [0.0, 1.0], OLD[1:2]),
    ("scatter_repeated_index", build_scatter([2, 0, 2]), [[[8], [2], [9]]], OLD),
    (
        "accumulator_overflow_unchecked",
        build_convolution("i8", I32),
        [[[[I32.min + 9999, -100]]]],
        [*OLD, "0.80.1"],
    ),
    (
        "accumulator_overflow_unchecked",
        build_convolution("i16", I48),
        [[[[I48.max, -100]]]],
        [*OLD, "0.80.1"],
    ),
]


@pytest.mark.parametrize(
    ("name", "graph", "expected_result", "versions"), CASES, ids=[case[0] for case in CASES]
)
def test_an_erratum_holds_in_its_versions_and_for_its_exact_result(name, graph, expected_result, versions):
    for version in VERSIONS[1:] if graph[0].type.dtype is BF16 else VERSIONS:
        found = find_erratum_name(replace(graph, version=version), expected_result)
        assert (found == name) == (str(version) in versions), version
    graph = replace(graph, version=Version(*map(int, versions[0].split("."))))
    for index in range(np.size(expected_result)):
        for change in (1, -1, 256, 2**32):
            changed = np.array(expected_result)
            changed.flat[index] = np.nan_to_num(changed.flat[index]) + change
            assert find_erratum_name(graph, changed) is None


def test_an_index_out_of_range_is_no_erratum():
    graph = build_scatter([-1, 0, 0])
    graph.version = Version(0, 70)
    assert find_erratum_name(graph, [[[9], [2], [7]]]) is None


def test_every_erratum_has_a_case_and_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "errata.md").read_text()
    assert {erratum.name for erratum in ERRATA} == {case[0] for case in CASES}
    assert [erratum.name for erratum in ERRATA if f"| `{erratum.name}` |" not in page] == []


def follows_the_spec(test, plan):
    try:
        return compare_expected_results(
            test, plan, execute_plan(plan), {name: read() for name, read in test.expected_results.items()}
        ).summary.ok
    except Unpredictable:
        return False


@pytest.mark.parametrize("name", ["tosa-0.50", "tosa-0.70"])
def test_errata_explain_every_departure_in_old_trees(corpus, name):
    tree, found = corpus(name), Counter()
    for op in ("cast", "logical_right_shift", "cond_if*", "avg_pool2d", "pad", "scatter"):
        for directory in tree.glob(f"operators/*/{op}/*"):
            test = load_test(directory, tree)
            if not test.expected_results:
                continue
            plan = validate_graph(test.graph, test.read_input)
            if not follows_the_spec(test, plan):
                erratum = find_erratum(test, plan)
                assert erratum, test.name
                found[erratum.name] += 1
    assert {"cast_not_truncated", "scatter_repeated_index"} < set(found)
