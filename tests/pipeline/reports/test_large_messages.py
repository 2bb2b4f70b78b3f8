"""An Arrow string array holds at most 2 GiB, and `take` concatenates the chunks of a column."""

from dataclasses import replace
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.reports import rows as queries
from pipeline.reports.diff import diff_runs
from pipeline.reports.junit import save_junit
from tests.pipeline.reports.factories import make_row, make_run

MESSAGE = "x" * 2**20
CHUNK_ROWS, CHUNK_COUNT = 32, 65


@pytest.fixture(scope="module")
def large_run():
    rows = [
        make_row(f"t{index}", "pass" if index % 1000 else "crashed", op="ADD")
        for index in range(CHUNK_ROWS * CHUNK_COUNT)
    ]
    run = make_run(rows)
    messages = pa.chunked_array([pa.array([MESSAGE] * CHUNK_ROWS)] * CHUNK_COUNT)
    assert messages.nbytes > 2**31
    index = run.table.schema.get_field_index("message")
    return replace(run, table=run.table.set_column(index, "message", messages))


def test_diff_handles_more_than_2_gib_of_messages(large_run):
    changes = diff_runs(
        large_run, make_run([make_row(f"t{index}") for index in range(large_run.table.num_rows)])
    ).table
    assert changes["test_id"].to_pylist() == ["t0", "t1000", "t2000"]
    assert changes["old_message"].to_pylist() == [MESSAGE] * 3


def test_junit_handles_more_than_2_gib_of_messages(large_run, tmp_path):
    save_junit(large_run, None, tmp_path / "junit.xml")
    assert [error.text for error in ElementTree.parse(tmp_path / "junit.xml").iter("error")] == [MESSAGE] * 3


@given(st.lists(st.lists(st.none() | st.text(max_size=5), max_size=4), min_size=1, max_size=4), st.randoms())
def test_taking_chunk_by_chunk_equals_arrows_take(chunks, rng):
    table = pa.table({"message": pa.chunked_array(chunks, pa.string())})
    indices = pa.array(rng.sample([None, None, *range(table.num_rows)], table.num_rows), pa.int32())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queries, "MAX_STRING_ARRAY_BYTES", 0)
        patch.setattr(queries, "TEXT_BATCH_BYTES", 4)
        assert queries.take_rows(table, indices) == table.take(indices)
