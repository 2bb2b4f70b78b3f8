import random
from collections import Counter

import pytest
from msgspec.structs import replace

from pipeline.reports.groups import FailureGroups
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import is_in
from tests.pipeline.reports.factories import make_row, make_run, save_run_to
from workers.result import FAILING_STATUSES, NodeError

WRONG = {"status": "fail", "mismatches": 3, "rule": "exact", "message": "3 values differ"}
OPERATORS = [
    "CONV2D",
    "DEPTHWISE_CONV2D",
    "MAX_POOL2D",
    "ADD",
    "MUL",
    "RESCALE",
    "PAD",
    "TILE",
    "CAST",
    "EXP",
]


def group_rows(rows):
    table = make_run(rows).table
    return FailureGroups(RowReader(table), is_in(table["status"], FAILING_STATUSES))


def list_groups(rows):
    return group_rows(rows).describe_largest(len(rows))


def list_causes(rows):
    return [(group.cause, group.count, group.passing) for group in list_groups(rows)]


def make_convolution_rows(fails):
    rng, rows = random.Random(1), []
    for n in range(2000):
        test = {
            "types": rng.choice(["i8xi4->i32", "i8xi8->i32", "f16xf16->f16"]),
            "dilation": (rng.randint(1, 3), rng.randint(1, 2)),
            "pad": (rng.randint(0, 2), rng.randint(0, 2)),
            "mode": rng.choice(["NEAR", "FAR"]),
            "width": rng.choice([8, 100, 4096, 65536]),
            "noise": rng.random(),
        }
        attributes = "dilation={0[0]},{0[1]} pad={1[0]},{1[1]} mode={2}".format(
            test["dilation"], test["pad"], test["mode"]
        )
        columns = {"types": test["types"], "attributes": attributes, "shapes": f"1x{test['width']},3x3->1x4"}
        rows.append(make_row(f"t{n}", op="CONV2D", **columns | (WRONG if fails(**test) else {})))
    return rows


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda types, dilation, **_: "i4" in types and max(dilation) > 1, {"i4, dilation > 1"}),
        (lambda mode, **_: mode == "FAR", {"mode = FAR"}),
        (lambda width, **_: width > 5000, {"element count > 4096"}),
        (lambda pad, mode, **_: max(pad) > 1 and mode == "NEAR", {"pad > 1, mode = NEAR"}),
        (lambda types, **_: "i8" in types, {"i8"}),
        (
            lambda types, pad, dilation, **_: (
                max(dilation) > 2 if "i4" in types else "f" in types and max(pad) > 1
            ),
            {"i4, dilation > 2", "f16, pad > 1"},
        ),
    ],
)
def test_a_planted_cause_is_named(fails, expected):
    rows = make_convolution_rows(fails)
    found = list_causes(rows)
    assert {cause.removeprefix("CONV2D, ") for cause, _, _ in found} == expected
    assert sum(count for _, count, _ in found) == sum(each.status == "fail" for each in rows)
    assert {passing for _, _, passing in found} == {0}


def test_random_failures_get_no_invented_cause():
    rows = make_convolution_rows(lambda noise, **_: noise < 0.01)
    failures = sum(each.status == "fail" for each in rows)
    assert list_causes(rows) == [("CONV2D", failures, None)]


def test_tests_that_cannot_be_read_are_grouped_by_message_across_operators():
    rows = [
        make_row(f"t{n}", "malformed", op=f"OP{n}", message=f"t{n}/test.json: line {n}: cut off")
        for n in range(9)
    ]
    rows += [make_row("u", "malformed", message="u/input.npy: a Git LFS pointer"), make_row("v", "crashed")]
    assert [count for _, count, _ in list_causes(rows)] == [9, 1, 1]


def make_suite(rng):
    rows = []
    for index in range(3000):
        op, dtype = rng.choice(OPERATORS), rng.choice(["i8", "i16", "i32", "f16", "f32"])
        attributes = (
            f"stride={rng.choice([1, 1, 1, 2])},1"
            if op in OPERATORS[:3]
            else f"input_zp={rng.choice([0, 0, -5, 9])}"
        )
        extensions = ["EXT-DYNAMIC"] * (rng.random() < 0.015)
        shape = "x".join(str(rng.randint(1, 40)) for _ in range(rng.randint(1, 4)))
        columns = {"types": f"{dtype}->{dtype}", "shapes": f"{shape}->{shape}", "attributes": attributes}
        rows.append(make_row(f"{op}/{index}", op=op, extensions=extensions, **columns))
    return rows


def make_crash(stderr):
    return {
        "status": "crashed",
        "rule": "implementation_crashed",
        "message": f"the command exited with 9\n{stderr}",
    }


def plant_cause(row, rng):
    """Returns the index of the first of 8 causes that hits the test, and the columns of its failure."""
    address = f"0x{rng.getrandbits(32):x}"
    causes = [
        (
            rng.random() < 0.012,
            make_crash(f"lowering {row.op}\nfatal: bad DMA at {address} in /tmp/{address}/a\nbye"),
        ),
        (rng.random() < 0.012, make_crash(f"/src/tile.cc:88: Assertion `n < {rng.randrange(99)}' failed")),
        (rng.random() < 0.012, make_crash(f"/src/tile.cc:97: Assertion `n < {rng.randrange(99)}' failed")),
        (row.extensions, WRONG),
        (row.op == "CONV2D" and row.attributes != "stride=1,1", WRONG),
        (row.op == "MUL" and row.types == "i16->i16" and row.attributes != "input_zp=0", WRONG),
        (row.op == "EXP" and row.types == "f16->f16" and rng.random() < 0.7, WRONG | {"status": "suspect"}),
        (row.op == "TILE" and row.types == "f32->f32", {"status": "timeout", "message": "ran past 300 s"}),
    ]
    return next(((index, columns) for index, (hits, columns) in enumerate(causes) if hits), (None, {}))


def plant_causes(seed):
    rng = random.Random(seed)
    rows = make_suite(rng)
    causes, columns = zip(*(plant_cause(row, rng) for row in rows), strict=True)
    return [replace(row, **changes) for row, changes in zip(rows, columns, strict=True)], causes


@pytest.mark.parametrize("seed", range(4))
def test_the_8_largest_groups_are_the_8_planted_causes(seed):
    rows, causes = plant_causes(seed)
    ids = group_rows(rows).ids.to_pylist()
    assert [group_id is None for group_id in ids] == [cause is None for cause in causes]
    pairs = Counter((group_id, cause) for group_id, cause in zip(ids, causes, strict=True) if group_id)
    largest = pairs.most_common(8)
    assert sorted(group_id for (group_id, _), _ in largest) == list(range(1, 9))
    assert sorted(cause for (_, cause), _ in largest) == list(range(8))
    assert sum(count for _, count in largest) >= 0.95 * pairs.total() > 300


def test_groups_do_not_depend_on_the_order_of_the_rows():
    rows, _ = plant_causes(0)
    assert list_groups(rows) == list_groups(rows[::-1])


def test_failures_that_two_causes_cover_belong_to_the_simpler():
    rows = [
        make_row(f"{op}/{n}", op=op, attributes=f"signed={n % 4 > 0}".lower(), **WRONG if fails else {})
        for op in ("CAST", "RESCALE")
        for n in range(80)
        for fails in [op == "RESCALE" or n % 4 > 0]
    ]
    rows += [make_row(f"ADD/{n}", op="ADD") for n in range(500)]
    assert list_causes(rows) == [("RESCALE", 80, 0), ("CAST, signed = true", 60, 0)]


def test_a_shape_that_only_stands_for_operators_is_no_cause():
    shapes = {"CONV2D": "1x9x9x4", "MAX_POOL2D": "1x9x9x4", "ADD": "4", "MUL": "4"}
    rows = [
        make_row(f"{op}/{dtype}/{n}", op=op, types=f"{dtype}->{dtype}", shapes=f"{shape}->{shape}", **columns)
        for op, shape in shapes.items()
        for dtype in ("f16", "f32")
        for n in range(30)
        for columns in [WRONG if dtype == "f16" and shape != "4" else {}]
    ]
    assert list_causes(rows) == [("CONV2D, f16", 30, 0), ("MAX_POOL2D, f16", 30, 0)]


def test_one_rejection_message_is_split_by_extension():
    rejection = {
        "status": "fail",
        "rule": "refused_valid_graph",
        "message": "rejected\nerror: cannot compile",
    }
    rows = make_suite(random.Random(0))
    rows[:20] = [replace(row, extensions=["EXT-INT4"]) for row in rows[:20]]
    causes = list_causes([replace(row, **rejection) if row.extensions else row for row in rows])
    assert [cause.split(", ")[-1] for cause, _, _ in causes] == [
        f"{name}: error: cannot compile" for name in ("EXT-DYNAMIC", "EXT-INT4")
    ]


def test_graphs_are_grouped_by_the_operator_of_the_failing_node():
    node_errors = [
        NodeError(node="a", op="ADD", error_share=0.1),
        NodeError(node="b", op="EXP", error_share=9.0),
    ]
    rows = [
        make_row(f"t{n}", op="GRAPH", node=node, node_errors=node_errors, **WRONG)
        for n, node in enumerate("bab")
    ]
    assert list_causes(rows) == [("EXP in a graph", 2, None), ("ADD in a graph", 1, None)]


def test_the_summary_fits_one_screen_and_every_group_can_be_listed(cli, tmp_path):
    rows, _ = plant_causes(0)
    rows += [
        make_row(f"rare/{word}", reproduce="explain", **make_crash(f"fatal: {word}\n" * 50))
        for word in "abcdef"
    ]
    directory = save_run_to(tmp_path, make_run(rows))
    assert len(cli("report", directory).out.splitlines()) <= 24
    groups = list_groups(rows)
    assert f"  {groups[-1].example}: crashed" in cli("report", directory, "--group", len(groups)).out
    assert cli("report", directory, "--group", len(groups) + 1).code == 2


def test_a_run_without_failures_prints_a_few_lines(cli, tmp_path):
    out = cli("report", save_run_to(tmp_path, make_run(make_suite(random.Random(0))))).out
    assert out.splitlines()[1:] == ["", "3,000 tests: 3,000 pass"]
