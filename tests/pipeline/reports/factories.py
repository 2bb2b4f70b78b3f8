"""Runs made of rows that a test states, with no worker involved."""

from pathlib import Path

from pipeline.store import RESULTS, Run, RunInfo, SystemUnderTest, build_table, write_rows
from workers.result import Result, Status

NPU = SystemUnderTest(kind="implementation", name="npu", build="b17")
MARKUP_TEXT = (
    "</script><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>"
    ' [a](b) `c` **d** | "e" &amp; ]]> @all [red]f[/red] :smile: \x1b[2J\x00\u202e'
)


def make_row(test_id, status="pass", **columns):
    return Result(test_id=test_id, status=Status(status), **columns)


def make_run(rows, **info):
    defaults = {"subject": NPU, "complete": True, "suite_fingerprint": "f00d", "suite_size": len(rows)}
    return Run(RunInfo(**defaults | info), build_table(rows), Path("run"))


def make_shards(rows, total, **info):
    return [
        make_run(
            [
                row if position % total == index else make_row(row.test_id, "not_run")
                for position, row in enumerate(rows)
            ],
            shard=(index + 1, total),
            **info,
        )
        for index in range(total)
    ]


def save_run_to(directory, run):
    directory.mkdir(parents=True, exist_ok=True)
    write_rows(directory / RESULTS, run.info, [run.table])
    return directory
