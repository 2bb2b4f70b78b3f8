import re
from pathlib import Path

from pipeline import api
from pipeline.reports.diff import REGRESSIONS, Change
from pipeline.store import FORMAT_VERSION, SCHEMA, RunInfo

DOCS = Path(__file__).parents[3] / "docs"


def test_the_documented_format_is_the_real_one():
    text = (DOCS / "reports.md").read_text().split("## The Parquet format")[1]
    columns, keys = text.split("The file's metadata")
    types = {field.name: re.sub(r"<\w+: (\w+).*", r" of \1", str(field.type)) for field in SCHEMA}
    assert dict(re.findall(r"^\| `(\w+)` \| ([\w ]+) \|", columns, re.M)) == types
    assert set(re.findall(r"^\| `(\w+)` \|", keys, re.M)) == set(RunInfo.__struct_fields__)
    assert f"format version {FORMAT_VERSION}*" in text


def test_the_documented_changes_are_the_real_ones_in_order():
    text = (DOCS / "reports.md").read_text().split("## diff")[1].split("## report")[0]
    documented = re.findall(r"^\| `(\w+)` \|.*\| (yes )?\|$", text, re.M)
    assert documented == [(change, "yes " * (change in REGRESSIONS)) for change in Change]


def test_the_examples_of_the_api_page_run_and_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.S):
        exec(example, names)
    rows = names["old"].table.to_pylist()
    passed = sum(each["status"] == "pass" for each in rows)
    assert passed > 0
    assert sorted(names["unchecked"]) == sorted(each["test_id"] for each in rows if each["op"] != "CONV2D")
    assert names["by_operator"]["pass"].sum() == passed
    assert names["slowest"]["seconds"].iloc[0] == max(each["seconds"] for each in rows)
    assert names["nights"][0][:3] == ("monday", passed, 0)
    assert names["complete"] is True
    assert api.exit_code("monday") == 0
    assert api.load("monday", "tuesday").table.num_rows == len(rows)
