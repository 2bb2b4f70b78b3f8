"""Integer operators against the spec's pseudocode in Python's unbounded integers."""

from itertools import product

import numpy as np
import pytest

from tests.support import build_single_node_graph, evaluate_graph, get_violated_rules, values
from workers.dtypes import BY_SHORT_NAME
from workers.errors import Unpredictable

NEWEST = (1, 1)


def get_bit_width(name):
    return BY_SHORT_NAME[name].bits


def wrap_integer(number, width):
    return (number + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def check_range(number, width):
    """None stands for a broken REQUIRE."""
    return number if wrap_integer(number, width) == number else None


def get_edge_values(name):
    high = 2 ** (get_bit_width(name) - 1)
    return [
        -high,
        -high + 1,
        -high // 2 - 1,
        -7,
        -2,
        -1,
        0,
        1,
        2,
        7,
        high // 2,
        high // 3,
        high - 2,
        high - 1,
    ]


def get_outcome(case):
    try:
        return evaluate_graph(case).tolist()
    except Unpredictable:
        return None


def evaluate_scalars(op, name, *numbers, out=None, parameters=(), version=NEWEST, **attrs):
    operands = [values(name, number) for number in numbers]
    return get_outcome(
        build_single_node_graph(op, *operands, *parameters, out=f"{out or name}[]", version=version, **attrs)
    )


def divide_toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "ADD": lambda a, b, width: check_range(a + b, width),
    "SUB": lambda a, b, width: check_range(a - b, width),
    "INTDIV": lambda a, b, width: check_range(divide_toward_zero(a, b), width) if b else None,
    "MAXIMUM": lambda a, b, width: max(a, b),
    "MINIMUM": lambda a, b, width: min(a, b),
    "BITWISE_AND": lambda a, b, width: a & b,
    "BITWISE_OR": lambda a, b, width: a | b,
    "BITWISE_XOR": lambda a, b, width: a ^ b,
    "EQUAL": lambda a, b, width: a == b,
    "GREATER": lambda a, b, width: a > b,
    "GREATER_EQUAL": lambda a, b, width: a >= b,
}


@pytest.mark.parametrize("name", ["i32", "i64"])
@pytest.mark.parametrize("op", BINARY)
def test_binary_operators_at_range_boundaries(op, name):
    out = "b" if op in ("EQUAL", "GREATER", "GREATER_EQUAL") else name
    for a, b in product(get_edge_values(name), repeat=2):
        assert evaluate_scalars(op, name, a, b, out=out) == BINARY[op](a, b, get_bit_width(name)), (a, b)


@pytest.mark.parametrize(
    ("op", "expected"),
    [("LOGICAL_AND", [0, 0, 0, 1]), ("LOGICAL_OR", [0, 1, 1, 1]), ("LOGICAL_XOR", [0, 1, 1, 0])],
)
def test_truth_tables(op, expected):
    assert (
        get_outcome(
            build_single_node_graph(op, values("b", [0, 0, 1, 1]), values("b", [0, 1, 0, 1]), out="b[4]")
        )
        == expected
    )


def test_not():
    assert get_outcome(build_single_node_graph("LOGICAL_NOT", values("b", [0, 1]), out="b[2]")) == [
        True,
        False,
    ]
    assert get_outcome(build_single_node_graph("BITWISE_NOT", values("i8", [0, -128, 5]), out="i8[3]")) == [
        -1,
        127,
        -6,
    ]


@pytest.mark.parametrize("name", ["i8", "i16", "i32", "i64"])
def test_shifts(name):
    width, numbers = get_bit_width(name), get_edge_values(name)
    operands = values(name, [[number] for number in numbers]), values(name, [list(range(width))])
    for op, rounds, shift in [
        ("LOGICAL_LEFT_SHIFT", False, lambda x, n: wrap_integer(x << n, width)),
        ("LOGICAL_RIGHT_SHIFT", False, lambda x, n: wrap_integer(x % 2**width >> n, width)),
        ("ARITHMETIC_RIGHT_SHIFT", False, lambda x, n: x >> n),
        ("ARITHMETIC_RIGHT_SHIFT", True, lambda x, n: (x >> n) + (n and x >> (n - 1) & 1)),
    ]:
        case = build_single_node_graph(
            op, *operands, out=f"{name}[{len(numbers)},{width}]", version=NEWEST, round=rounds
        )
        assert get_outcome(case) == [[shift(x, n) for n in range(width)] for x in numbers]
        assert [evaluate_scalars(op, name, 1, amount, round=rounds) for amount in (-1, width)] == [None, None]


@pytest.mark.parametrize("op", ["LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"])
def test_old_logical_shifts_reach_31_at_every_width(op):
    assert [evaluate_scalars(op, "i8", -1, amount, version=(0, 70)) for amount in (8, 31, 32)] == [0, 0, None]


@pytest.mark.parametrize("shift", [0, 1, 15, 31, 32, 62, 63])
def test_mul_of_i32_rounds_when_it_shifts_and_wraps_when_not(shift):
    for a, b in product(get_edge_values("i32"), repeat=2):
        expected = check_range((a * b + 2 ** (shift - 1)) >> shift, 32) if shift else wrap_integer(a * b, 32)
        assert evaluate_scalars("MUL", "i32", a, b, parameters=[values("i8", [shift])]) == expected, (a, b)


@pytest.mark.parametrize(("name", "out"), [("i8", "i32"), ("i16", "i32"), ("i64", "i64")])
def test_mul_of_other_integers_keeps_the_low_bits(name, out):
    for a, b in product(get_edge_values(name), repeat=2):
        assert evaluate_scalars("MUL", name, a, b, out=out, parameters=[values("i8", [0])]) == wrap_integer(
            a * b, get_bit_width(out)
        )


@pytest.mark.parametrize(
    ("version", "expected"), [((0, 60), "shift_not_allowed"), ((0, 70), "mul_shift_out_of_range")]
)
def test_a_shift_on_i8_turns_from_an_error_into_unpredictable(version, expected):
    case = build_single_node_graph("MUL", "i8[2]", "i8[2]", values("i8", [1]), out="i32[2]", version=version)
    assert get_violated_rules(case) == {expected}


@pytest.mark.parametrize("name", ["i32", "i64"])
def test_abs_negate_and_clz(name):
    width, zero_points = get_bit_width(name), [values(name, [0])] * 2
    for x in (*get_edge_values(name), *(2**n - less for n in range(width - 1) for less in (0, 1))):
        assert evaluate_scalars("ABS", name, x) == check_range(abs(x), width)
        assert evaluate_scalars("NEGATE", name, x, parameters=zero_points) == check_range(-x, width)
        assert evaluate_scalars("CLZ", name, x) == width - (x % 2**width).bit_length()


@pytest.mark.parametrize(
    ("name", "input_zp", "output_zp"), [("i8", 0, 0), ("i8", 127, 127), ("i8", -128, -128), ("i16", 0, 0)]
)
def test_negate_of_narrow_types_saturates(name, input_zp, output_zp):
    high, parameters = 2 ** (get_bit_width(name) - 1), [values(name, [input_zp]), values(name, [output_zp])]
    for x in get_edge_values(name):
        expected = min(max(input_zp - x + output_zp, -high), high - 1)
        assert evaluate_scalars("NEGATE", name, x, parameters=parameters) == expected


def test_old_clamp_bounds_may_be_wider_than_the_tensor():
    case = build_single_node_graph(
        "CLAMP", values("i8", [-128, 9]), out="i8[2]", version=(0, 60), min_val=-300, max_val=5
    )
    assert get_outcome(case) == [-128, 5]


def test_table_of_i8_counts_from_the_minimum():
    table = values("i8", [wrap_integer(7 * entry + 3, 8) for entry in range(256)])
    for x in get_edge_values("i8"):
        assert evaluate_scalars("TABLE", "i8", x, parameters=[table]) == wrap_integer(7 * (x + 128) + 3, 8)


def test_table_of_i16_interpolates():
    entries = np.random.default_rng(1).integers(-16000, 16000, 513).tolist()
    expected = []
    for x in range(-32768, 32768):
        base, following = entries[(x + 32768) >> 7], entries[((x + 32768) >> 7) + 1]
        expected.append((base << 7) + (following - base) * (x & 0x7F))
    inputs = np.arange(-32768, 32768, dtype=np.int16)
    assert (
        get_outcome(build_single_node_graph("TABLE", inputs, values("i16", entries), out="i32[65536]"))
        == expected
    )


def test_a_slope_overflow_is_unpredictable_only_where_it_is_used():
    table = values("i16", [-32768, 0, *[32767] * 511])
    results = [
        evaluate_scalars("TABLE", "i16", x, out="i32", parameters=[table]) for x in (-32768, -32768 + 129)
    ]
    assert results == [None, 32767]


@pytest.mark.parametrize(
    ("a", "b", "out", "version", "expected"),
    [
        ("[2,1]", "[1,3]", "[2,3]", (1, 0), None),
        ("[3]", "[2,3]", "[2,3]", (1, 0), "rank_mismatch"),  # numpy would broadcast these
        ("[2,3]", "[2,4]", "[2,4]", (1, 0), "broadcast_shapes_mismatch"),
        ("[2,3]", "[2,4]", "[2,4]", (0, 70), "dimension_mismatch"),
        ("[2,3]", "[2,3]", "[2,1]", (1, 0), "dimension_mismatch"),
        ("[2,1]", "[2,1]", "[2,3]", (0, 70), "dimension_mismatch"),
        ("[2,1]", "[2,1]", "[2,3]", (0, 60), None),
    ],
)
def test_broadcast_rules(a, b, out, version, expected):
    case = build_single_node_graph("ADD", f"i32{a}", f"i32{b}", out=f"i32{out}", version=version)
    assert get_violated_rules(case) == ({expected} if expected else set())


@pytest.mark.parametrize("length", [3, 70000])
def test_up_to_0_60_an_output_may_be_larger_than_its_inputs(length):
    operands = values("i32", [[1], [2]]), values("i32", [[10], [20]])
    assert get_outcome(
        build_single_node_graph("ADD", *operands, out=f"i32[2,{length}]", version=(0, 60))
    ) == [
        [11] * length,
        [22] * length,
    ]


def test_select_broadcasts_all_three_over_many_tiles():
    random = np.random.default_rng(2)
    condition = random.random((300, 1, 3)) < 0.5
    chosen, other = (random.integers(-99, 99, shape, np.int16) for shape in [(1, 400, 3), (300, 400, 1)])
    result = evaluate_graph(build_single_node_graph("SELECT", condition, chosen, other, out="i16[300,400,3]"))
    assert np.array_equal(result, np.where(condition, chosen, other))


def test_overflow_in_the_last_tile_is_named():
    a = np.zeros(300_000, np.int32)
    a[-1] = 2**31 - 1
    with pytest.raises(Unpredictable, match=r"2147483647 \+ 1 does not fit i32"):
        evaluate_graph(build_single_node_graph("ADD", a, values("i32", [1]), out="i32[300000]"))
