import json
import math

import json5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.workers.formats.samples import make_add_document
from workers.errors import Malformed
from workers.formats import graph_text
from workers.formats.document_writer import serialize_text
from workers.formats.text import parse_text

CLEAN = json.dumps(make_add_document(), indent=2)


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("// nan, don't\n" + CLEAN.replace("{", "{ /* inf */", 1)).encode(),
        json5.dumps(make_add_document(), indent=1).encode(),  # bare keys and trailing commas
        json.dumps(make_add_document(), sort_keys=True).encode(),
    ],
)
def test_text_as_users_save_it(contents):
    assert parse_text(contents, "test.json") == make_add_document()


def test_flatc_floats_are_numbers_only_outside_strings():
    parsed = parse_text(rb'{name: "nan \" inf", /* " */ low: -inf, high: inf, odd: -nan, nan_mode: 1}', "t")
    assert math.isnan(parsed.pop("odd"))
    assert parsed == {"name": 'nan " inf', "low": -math.inf, "high": math.inf, "nan_mode": 1}


@pytest.mark.parametrize(
    "template",
    [
        '{"data": [%s]}',
        "{a: [{scale_data: [%s,]}]}",
        '{"data": [%s, 256]}',
        '{"name": "data: [%s]"}',
        "{/* data: [%s] */}",
    ],
)
def test_long_payloads_are_read_like_short_ones(template, monkeypatch):
    monkeypatch.setattr(graph_text, "_CHUNK_BYTES", 100)
    text = template % ", ".join(str(index % 256) for index in range(3000))
    parsed = graph_text.parse_graph_text(text.encode(), "t")
    assert json.loads(json.dumps(parsed, default=list)) == json5.loads(text)
    assert isinstance(parsed.get("data"), memoryview) == (template == '{"data": [%s]}')


TEXT = st.text("a1 \"'\\/*\n\0é\u2028\U0001f600", max_size=6)
LEAVES = st.booleans() | st.integers(-(2**63), 2**64) | st.floats(allow_nan=False) | TEXT
TREES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)


@given(TREES)
def test_parser_agrees_with_json5(tree):
    text = json5.dumps({"a": tree})
    assert parse_text(text.encode(), "t") == json5.loads(text)


@given(TREES)
def test_written_text_reads_back(tree):
    assert parse_text(serialize_text({"a": tree, "data": b"\1\2"}).encode(), "t") == {
        "a": tree,
        "data": [1, 2],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{\n  "a": 1\n  "b": 2}', "line 3, column 3"),
        (b'{\n  "a": [1, 2', "line 2, column 13: the text ends early"),
        (b'{"a": "caf\xe9"}', "byte 10 is not utf-8"),
        (b"[1]", "holds a list"),
        (b"[" * 100_000, "past the limit of 100 levels"),
        (b'{"a": "\\UFFFFFFFF"}', "t.json"),
    ],
)
def test_bad_text_names_position_and_cause(text, cause):
    with pytest.raises(Malformed, match=cause):
        parse_text(text, "t.json")
