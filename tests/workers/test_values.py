"""Rounding, seeded values and digests."""

import numpy as np
import pytest

from tests.support import build_single_node_graph, parse_type
from workers import dtypes
from workers.data.digest import compute_digest
from workers.data.digest_file import read_digests
from workers.data.seeded import SeededRandom
from workers.errors import Malformed
from workers.values import narrow_to_dtype, view_bits, widen_value


@pytest.mark.parametrize("name", ["f16", "bf16", "f8e4m3", "f8e5m2", "f6e2m3", "f6e3m2", "f4e2m1"])
def test_narrowing_rounds_once_to_the_nearest_and_ties_to_even(name):
    dtype = dtypes.BY_SHORT_NAME[name]
    patterns = np.arange(2 ** (dtype.bits - 1)).astype(f"u{dtype.storage.itemsize}")
    with np.errstate(invalid="ignore"):
        numbers = widen_value(patterns.view(dtype.storage))
    patterns, numbers = patterns[np.isfinite(numbers)], numbers[np.isfinite(numbers)]
    low, high, middle = patterns[:-1], patterns[1:], (numbers[:-1] + numbers[1:]) / 2
    given = np.stack([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)])
    assert np.array_equal(view_bits(narrow_to_dtype(given, dtype)), [low, np.where(low % 2, high, low), high])


@pytest.mark.parametrize("name", ["b", "i4", "i8", "i16", "i32", "i48", "i64"])
def test_seeded_values_depend_on_the_name_alone_and_fit_their_type(name):
    type = parse_type(f"{name}[500]")
    drawn = SeededRandom("a").draw_tensor(type)
    assert np.array_equal(drawn, SeededRandom("a").draw_tensor(type))
    assert not np.array_equal(drawn, SeededRandom("b").draw_tensor(type))
    assert type.dtype.min <= drawn.min() < drawn.max() <= type.dtype.max


def compute_array_digest(type, array):
    return compute_digest(
        build_single_node_graph("IDENTITY", type, out=type).build_graph(), {"result-0": array}
    )


def test_a_digest_tells_values_shapes_and_types_apart():
    ones = np.ones((2, 3), np.int8)
    cases = [
        ("i8[2,3]", ones),
        ("i4[2,3]", ones),
        ("i8[3,2]", ones.T),
        ("i8[2,3]", ones + np.eye(2, 3, dtype="i1")),
    ]
    cases += [("f32[1]", np.float32([number])) for number in (0.0, -0.0, np.inf, -np.inf, np.nan)]
    assert len({compute_array_digest(*case) for case in cases}) == len(cases)


def test_a_digest_ignores_memory_layout_and_the_bits_of_a_nan():
    numbers = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert compute_array_digest("i32[2,3]", numbers) == compute_array_digest(
        "i32[2,3]", np.asfortranarray(numbers)
    )
    nans = [np.uint32([bits, 0]).view(np.float32) for bits in (0x7FC00000, 0xFFC00000, 0x7F800001)]
    assert len({compute_array_digest("f32[2]", array) for array in nans}) == 1


def test_a_digest_file_may_be_saved_on_windows(tmp_path):
    path = tmp_path / "digests"
    path.write_bytes(b"\xef\xbb\xbf# note\r\n\r\n00000000000000AB  a b/c\r\n")
    assert read_digests(path) == {"a b/c": "00000000000000ab"}
    path.write_text("\nab  c\n")
    with pytest.raises(Malformed, match="line 2"):
        read_digests(path)


def test_a_numpy_scalar_is_rounded_once():
    just_above_tie = np.float64(1 + 2**-8 + 2**-40)
    assert narrow_to_dtype(just_above_tie, dtypes.BF16) == 1 + 2**-7
