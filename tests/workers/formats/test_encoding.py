import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import parse_type
from workers.dtypes import BOOL, DTYPES
from workers.errors import Malformed
from workers.formats.encoding import count_bytes, decode_payload, pack_values
from workers.formats.schema import DTYPE
from workers.graph import TensorType, Version
from workers.values import narrow_to_dtype, widen_value

OLD, NEW = Version(0, 80), Version(1, 0)


@pytest.mark.parametrize(
    ("type", "version", "payload", "numbers"),
    [
        ("b[2]", NEW, [1, 0], [1, 0]),
        ("i4[3]", NEW, [0xF1, 0x09], [1, -1, -7]),
        ("i4[2,1]", OLD, [0x72, 0, 0, 0, 0, 0, 0, 0], [[2], [7]]),
        ("i16[]", NEW, [0, 128], -32768),
        ("i48[2]", OLD, [0, 0, 0, 0, 0, 128, 1, 1, 0, 0, 0, 0], [-(2**47), 257]),
        ("s[1]", OLD, [255] * 6, [-1]),
        ("s[1]", NEW, [0, 0, 0, 0, 0, 0, 1, 0], [2**48]),
        ("f16[1]", NEW, [0, 0x3E], [1.5]),
        ("bf16[1]", OLD, [0, 0, 0xC0, 0x3F], [1.5]),
        ("bf16[1]", NEW, [0xC0, 0x3F, 0, 0], [1.5]),
        ("f8e5m2[1]", NEW, [62], [1.5]),
        ("f8e4m3[1]", NEW, [0x7E], [448]),
        ("f8ue8m0[1]", NEW, [128], [2]),
        ("mxint8[2]", NEW, [64, 128], [1, -2]),
        ("f4e2m1[3]", NEW, [0xF1, 0x02], [0.5, -6, 1]),
        ("f6e2m3[5]", NEW, [0b11_001000, 0b0001_0111, 0b101000_00, 8], [1, 7.5, 0.125, -1, 1]),
    ],
)
def test_payloads(type, version, payload, numbers):
    value = decode_payload(payload, parse_type(type), version, "c")
    assert value.dtype == parse_type(type).dtype.storage
    assert widen_value(value).tolist() == numbers


@given(st.sampled_from([name for name in DTYPE.values() if name != BOOL.name]), st.integers(1, 9), st.data())
def test_packing_undoes_decoding(name, quads, data):
    type = TensorType(DTYPES[name], (quads, 4))
    size = count_bytes(type.size, type.dtype.bits)
    payload = data.draw(st.binary(min_size=size, max_size=size))
    assert pack_values(decode_payload(payload, type, NEW, "c"), type.dtype).tobytes() == payload


def test_bytes_are_not_copied():
    payload = np.arange(4, dtype=np.int32)
    assert np.shares_memory(decode_payload(memoryview(payload), parse_type("i32[4]"), NEW, "c"), payload)


@pytest.mark.parametrize(
    ("type", "payload", "cause"),
    [
        ("i48[2]", [0] * 11, r"has 11 bytes, but i48\[2\] requires 12"),
        ("i8[1]", [256], "not a list of bytes"),
        ("i8[1]", "a", "not a list of bytes"),
        ("i8[1]", 5, "not a list of bytes"),
        ("b[1]", [2], "not 0 or 1"),
        ("i8[-1]", [2], "no data can fill"),
    ],
)
def test_bad_payloads(type, payload, cause):
    with pytest.raises(Malformed, match=cause):
        decode_payload(payload, parse_type(type), NEW, "c")


@pytest.mark.parametrize("name", ["FP8E4M3", "FP8E5M2", "FP6E2M3", "FP6E3M2", "FP4E2M1", "FP8UE8M0"])
def test_narrowing_a_large_array_rounds_as_ml_dtypes_does(name):
    low_halves = np.array([0, 1, 0x8000, 0xFFFF], np.uint32)
    single = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low_halves).view(np.float32)
    with np.errstate(all="ignore"):
        expected = single.astype(DTYPES[name].storage)
    assert narrow_to_dtype(single, DTYPES[name]).tobytes() == expected.tobytes()
