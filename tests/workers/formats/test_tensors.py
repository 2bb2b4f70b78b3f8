import json
import os

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.support import parse_type
from tests.workers.formats.samples import get_exact_contents
from workers.data.seeded import SeededRandom
from workers.dtypes import BLOCK_SCALED, DTYPES, U8, U16
from workers.errors import Malformed
from workers.formats import json_tensor
from workers.formats.npy import read_npy
from workers.formats.schema import DTYPE
from workers.formats.tensors import read_expected_result, read_output, read_tensor, write_tensor
from workers.graph import TensorType, Version
from workers.values import widen_value

BIG_ENDIAN_BF16 = np.dtype(ml_dtypes.bfloat16).newbyteorder(">")
OLD, NEW = Version(0, 70), Version(1, 1)


@pytest.fixture
def save_file(tmp_path):
    """Saves an array as t.npy, or text as t.json, and returns the name that desc.json would give."""

    def save(content):
        if isinstance(content, str):
            (tmp_path / "t.json").write_text(content)
        else:
            np.save(tmp_path / "t.npy", content)
        return tmp_path / "t.npy"

    return save


def format_json_tensor(type, data):
    return f'{{"type": "{type}", "data": {data}}}'


@pytest.mark.parametrize(
    ("content", "type", "version", "numbers"),
    [
        (np.int32([-128, 127]), "i8[2]", OLD, [-128, 127]),
        (np.int32([3]), "i32[]", OLD, 3),
        (np.int8([15, -1, 7]), "i4[3]", NEW, [-1, -1, 7]),
        (np.uint8([200]), "i8[1]", NEW, [-56]),
        (np.float32([1.5]), "bf16[1]", OLD, [1.5]),
        (np.uint16([0x3FC0]).view("V2"), "bf16[1]", NEW, [1.5]),
        (np.uint8([62]), "f8e5m2[1]", NEW, [1.5]),
        (np.uint8([[0xF1], [0x02]]), "f4e2m1[2,2]", NEW, [[0.5, -6], [1, 0]]),
        (np.array([[1, 2], [3, 4]], ">i2", order="F"), "i16[2,2]", NEW, [[1, 2], [3, 4]]),
        (format_json_tensor("uint8", "[62]"), "f8e5m2[1]", NEW, [1.5]),
        (format_json_tensor("bfloat16", "[1.5, -Infinity]"), "bf16[2]", NEW, [1.5, -np.inf]),
        (format_json_tensor("float32", "[inf, 2]"), "f32[2]", OLD, [np.inf, 2]),
        (format_json_tensor("float8_e8m0fnu", "[0.25]"), "f8ue8m0[1]", NEW, [0.25]),
        (format_json_tensor("bool", "[true, false]"), "b[2]", OLD, [1, 0]),
        (format_json_tensor("int32", "7"), "i32[]", OLD, 7),
        ('\ufeff{data: [[1, 2.0,], /* [3] */], type: "int32"}', "i16[1,2]", OLD, [[1, 2]]),
    ],
)
def test_inputs(save_file, content, type, version, numbers):
    value = read_tensor(save_file(content), parse_type(type), version)
    assert value.dtype == parse_type(type).dtype.storage
    assert widen_value(value).tolist() == numbers


@pytest.mark.parametrize(
    ("content", "type", "cause"),
    [
        (np.int32([0, 128]), "i8[2]", r"t.npy: element \[1\] is 128, outside the range of INT8"),
        (np.int64([2**47]), "i48[1]", "outside the range of INT48"),
        (np.uint8([2]).view(bool), "b[1]", "outside the range of BOOL"),
        (np.float32([1.001]), "bf16[1]", "BF16 cannot hold exactly"),
        (np.float32([1]), "i32[1]", "holds float32"),
        (np.int32([1]), "f32[1]", "holds int32"),
        (np.zeros((3, 2), np.int8), "i8[2,3]", r"has the shape \[3, 2\]"),
        (np.ones(1, ml_dtypes.float8_e5m2), "f8e4m3[1]", "holds float8_e5m2"),
        (np.array([{}]), "i8[1]", "pickled"),
        (np.array(["a"]), "i8[1]", "not a tensor type"),
        (
            format_json_tensor("int8", "[[1, 2], [3], [4, 5, 6]]"),
            "i8[3,2]",
            r"t.json: .*ragged: data\[1\] has 1",
        ),
        (format_json_tensor("int8", "[[1, 2], [[3], 4]]"), "i8[2,2]", r"data\[1\]\[0\] is \[3\]"),
        (format_json_tensor("int8", "[[1], []]"), "i8[2,1]", "ragged"),
        (format_json_tensor("int8", "[1 2]"), "i8[1]", "line 1, column 29"),
        (format_json_tensor("int8", "[1, 1.5]"), "i8[2]", r"data\[1\] is 1.5"),
        (format_json_tensor("int8", "[1, true]"), "i8[2]", r"data\[1\] is True"),
        (format_json_tensor("int8", "[200]"), "i8[1]", "outside the range of int8"),
        (format_json_tensor("int64", f"[{2**63}]"), "i64[1]", "too large"),
        (format_json_tensor("float16", "[1e6]"), "f16[1]", "outside the range of float16"),
        (format_json_tensor("float32", '[1, "2"]'), "f32[2]", r"data\[1\] is '2'"),
        (format_json_tensor("object", "[1]"), "i8[1]", '"type" is'),
        ('{"type": "int8", "values": [1]}', "i8[1]", 'needs the key "data"'),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "i8[1]", "git lfs pull"),
        ("", "i8[1]", "empty"),
    ],
)
def test_bad_inputs(save_file, content, type, cause):
    with pytest.raises(Malformed, match=cause):
        read_tensor(save_file(content), parse_type(type), NEW)


@pytest.mark.parametrize("read", [read_tensor, read_output, read_expected_result])
@pytest.mark.parametrize(
    ("content", "type", "numbers"),
    [
        (np.uint8([200, 3]), "i8[2]", [-56, 3]),
        (np.array([40000], ">u2"), "i16[1]", [40000 - 65536]),
        (format_json_tensor("uint8", "[200]"), "i8[1]", [-56]),
        (np.array([1.5, -2], ml_dtypes.float8_e5m2), "f8e5m2[2]", [1.5, -2]),
        (np.array([0x3FC0, 0xC000], ">u2").view(BIG_ENDIAN_BF16), "bf16[2]", [1.5, -2]),
        (np.array([1.5, -2], ">f2"), "f16[2]", [1.5, -2]),
    ],
)
def test_unsigned_and_big_endian_files(save_file, read, content, type, numbers):
    assert widen_value(read(save_file(content), parse_type(type), NEW)).tolist() == numbers


@pytest.mark.parametrize("format_version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions_and_trailing_bytes(tmp_path, format_version):
    with (tmp_path / "t.npy").open("wb") as file:
        np.lib.format.write_array(file, np.int32([1, 2]), format_version)
        file.write(b"\0\0\0")
    assert read_output(tmp_path / "t.npy", parse_type("i32[2]"), NEW).tolist() == [1, 2]


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "t.npy")
    with pytest.raises(Malformed, match="not a regular file"):
        read_tensor(tmp_path / "t.npy", parse_type("i8[1]"), NEW)


@pytest.mark.parametrize(
    ("content", "type", "version", "cause"),
    [
        (np.int32([1]), "i8[1]", NEW, "holds int32, but INT8 is saved as int8"),
        (np.int32([200]), "i8[1]", OLD, "outside the range"),
        (np.float64([1]), "f32[1]", NEW, "holds float64"),
        (np.float32([1]), "bf16[1]", NEW, "holds float32"),
        (np.int8([1, 2]), "i8[1,2]", NEW, "has the shape"),
    ],
)
def test_outputs_are_strict(save_file, content, type, version, cause):
    with pytest.raises(Malformed, match=cause):
        read_output(save_file(content), parse_type(type), version)


def test_truncated_and_missing_outputs(save_file):
    path = save_file(np.zeros(100_000, np.int32))
    os.truncate(path, 300_000)
    with pytest.raises(Malformed, match="truncated"):
        read_output(path, parse_type("i32[100000]"), NEW)
    with pytest.raises(Malformed, match=r"u\.npy: the file is missing"):
        read_output(path.with_stem("u"), parse_type("i32[1]"), NEW)


def test_expected_integers_are_not_wrapped(save_file):
    expected_result = read_expected_result(
        save_file(format_json_tensor("int8", "[200, -1]")), parse_type("i8[2]"), OLD
    )
    assert get_exact_contents(expected_result) == get_exact_contents(np.int64([200, -1]))


ALL_TYPES = [*(DTYPES[name] for name in DTYPE.values() if name != "UNKNOWN"), *BLOCK_SCALED.values(), U8, U16]


@pytest.mark.parametrize("version", [OLD, Version(0, 80, 1), NEW])
@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_written_tensors_read_back(tmp_path, dtype, version):
    for shape in [(3, 64)] if dtype.element else [(), (3, 5)]:
        type = TensorType(dtype, shape)
        value = SeededRandom("tensors").draw_tensor(type)
        files = write_tensor(tmp_path / "t.npy", value, type, version)
        assert sorted(files) == sorted(tmp_path.iterdir())
        for read in (read_tensor, read_output):
            assert get_exact_contents(read(tmp_path / "t.npy", type, version)) == get_exact_contents(value)


@given(arrays(np.int16, array_shapes(max_dims=4, max_side=3)), st.integers(1, 40), st.data())
def test_json_in_chunks_agrees_with_the_standard_library_on_mutated_text(array, chunk_bytes, data):
    clean = json.dumps({"type": "int16", "data": array.tolist()}).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_tensor, "_CHUNK_BYTES", chunk_bytes)
        assert json_tensor._read_strict_json(clean)[0].tolist() == array.tolist()
        for _ in range(20):
            index, cut = data.draw(st.integers(0, len(clean))), data.draw(st.integers(0, 3))
            text = clean[:index] + data.draw(st.text("[],1 ", max_size=3)).encode() + clean[index + cut :]
            if plain := json_tensor._read_strict_json(text):
                assert plain[0].tolist() == json.loads(text)["data"]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8", "V1", "V2", ">i4"])
@pytest.mark.parametrize("shape", [(), (1,), (10,), (3, 0), (2, 30, 4)])
def test_npy_files_are_read_as_numpy_reads_them(tmp_path, dtype, shape):
    np.save(
        path := tmp_path / "x.npy",
        np.random.default_rng(0).integers(2, size=shape).astype(dtype.replace("V", "u")).view(dtype),
    )
    array, expected = read_npy(path), np.load(path)
    expected = expected.astype(expected.dtype.newbyteorder("="))
    assert (array.dtype, array.shape, array.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
