import numpy as np
import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, values
from workers.errors import Unpredictable
from workers.values import widen_value

INDICES = [[3, 0], [1, 2]]
TYPES = pytest.mark.parametrize("name", ["b", "i16", "bf16", "f8e4m3", "bs32-f8ue8m0-mxint8"])


def build_node(op, *operands, out, **attrs):
    return build_single_node_graph(op, *operands, out=out, version=(1, 1), **attrs)


@TYPES
@pytest.mark.parametrize("count", [None, 1, 2])
def test_gathers_take_rows_from_their_own_batch(name, count):
    op, more = ("ROW_GATHER", [values("i32", [count])]) if count else ("GATHER", [])
    case = build_node(
        op, f"{name}[2,5,64]", values("i64", INDICES), *more, out=f"{name}[2,{2 * (count or 1)},64]"
    )
    x = widen_value(case.get_value(0))
    expected = [[x[n, k + row] for k in INDICES[n] for row in range(count or 1)] for n in range(2)]
    np.testing.assert_array_equal(widen_value(evaluate_graph(case)), expected)


@TYPES
def test_scatter_replaces_the_indexed_rows_in_a_copy(name):
    case = build_node(
        "SCATTER", f"{name}[2,5,64]", values("i32", INDICES), f"{name}[2,2,64]", out=f"{name}[2,5,64]"
    )
    before = widen_value(case.get_value(0))
    expected = before.copy()
    for n, w in np.ndindex(2, 2):
        expected[n, INDICES[n][w]] = widen_value(case.get_value(2))[n, w]
    np.testing.assert_array_equal(widen_value(evaluate_graph(case)), expected)
    np.testing.assert_array_equal(widen_value(case.get_value(0)), before)


@pytest.mark.parametrize(
    ("op", "indices", "more", "rows", "rule"),
    [
        ("GATHER", [[0, -1], [0, 0]], [], 2, "index_out_of_range"),
        ("GATHER", [[0, 5], [0, 0]], [], 2, "index_out_of_range"),  # a row of the next batch
        ("ROW_GATHER", [[0, 4], [0, 0]], [values("i32", [2])], 4, "index_out_of_range"),
        ("SCATTER", [[0, 5], [1, 2]], ["i8[2,2,1]"], 5, "index_out_of_range"),
        ("SCATTER", [[0, 1], [2, 2]], ["i8[2,2,1]"], 5, "index_repeated"),
    ],
)
def test_bad_indices_are_unpredictable(op, indices, more, rows, rule):
    with pytest.raises(Unpredictable) as raised:
        evaluate_graph(build_node(op, "i8[2,5,1]", values("i32", indices), *more, out=f"i8[2,{rows},1]"))
    assert raised.value.rule == rule


@pytest.mark.parametrize(
    ("op", "operands", "out", "rule"),
    [
        ("GATHER", ["i32[1,2]"], "i8[2,2,3]", "indices_batch_mismatch"),
        ("GATHER", ["i32[2,2]"], "i8[2,2,4]", "indexed_rows_shape_mismatch"),
        ("ROW_GATHER", ["i32[2,2]", values("i32", [0])], "i8[2,2,3]", "row_count_smaller_one"),
        ("SCATTER", ["i32[2,2]", "i8[2,3,3]"], "i8[2,5,3]", "indexed_rows_shape_mismatch"),
        ("SCATTER", ["i32[2,2]", "i8[2,2,3]"], "i8[2,4,3]", "output_shape_mismatch"),
    ],
)
def test_reports_violated_rule(op, operands, out, rule):
    assert get_violated_rules(build_node(op, "i8[2,5,3]", *operands, out=out)) == {rule}
