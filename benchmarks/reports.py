"""Times `report` and `diff` on runs of 1,000,000 synthetic rows, beside merely reading those rows.

python -m benchmarks.reports [--rows N] [--failing SHARE] [--keep DIR] [--history]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from pipeline.reports.rows import to_tuples
from pipeline.store import RESULTS, SCHEMA, RunInfo, SystemUnderTest, write_rows
from workers.ops import OPERATORS

TYPES = [
    "i8->i8",
    "i8xi4->i32",
    "i16xi8->i48",
    "i32->i32",
    "f16->f16",
    "bf16->bf16",
    "f32->f32",
    "f8e4m3->f16",
]
BATCH_SIZE = 100_000
SHARD_COUNT = 4
HISTORY_RUNS, HISTORY_TESTS = 100, 15_000


def iter_batches(rows: int, failing_share: float, night: int) -> Iterator[pa.Table]:
    """The same tests each night, in another order and with other failures."""
    for start in range(0, rows, BATCH_SIZE):
        size = min(BATCH_SIZE, rows - start)
        yield generate_batch(start, size, failing_share, night).take(
            np.random.default_rng(night).permutation(size)
        )


def generate_batch(start: int, size: int, failing_share: float, night: int) -> pa.Table:
    test_rng, night_rng = np.random.default_rng(start), np.random.default_rng([start, night])

    def draw_numbers(upper_bound: int) -> pa.Array:
        return pa.array(test_rng.integers(1, upper_bound, size)).cast(pa.string())

    def draw_choices(values: list[str]) -> pa.Array:
        return pa.array(values).take(test_rng.integers(len(values), size=size))

    def join(*parts: str | pa.Array) -> pa.Array:
        return pc.binary_join_element_wise(*parts, "")

    op, types = draw_choices(sorted(OPERATORS)), draw_choices(TYPES)
    shape = join("1x", draw_numbers(200), "x", draw_numbers(200), "x", draw_numbers(64))
    serial = pa.array(np.arange(start, start + size)).cast(pa.string())
    test_id = join("operators/", pc.utf8_lower(op), "/", pc.utf8_lower(op), "_", shape, "_", serial)
    failed = pa.array(night_rng.random(size) < failing_share)
    message = join(
        'output "result": ',
        draw_numbers(4096),
        " of 4096 values differ; worst at [1,",
        draw_numbers(200),
        "]",
    )
    digest = join(draw_numbers(10**16), draw_numbers(10**16))
    columns = {
        "test_id": test_id,
        "status": pc.if_else(failed, "fail", "pass"),
        **{name: pa.repeat("valid", size) for name in ("outcome", "expected", "implementation_outcome")},
        "oracle": pa.repeat("reference", size),
        "op": op,
        "tosa_version": pa.repeat("1.0.2", size),
        "rule": pc.if_else(failed, "exact", None),
        "message": pc.if_else(failed, message, None),
        "mismatches": pc.if_else(failed, 1, 0),
        "digest": digest,
        "implementation_digest": digest,
        "types": types,
        "shapes": join(shape, "->", shape),
        "attributes": join(
            "dilation=",
            draw_numbers(4),
            ",",
            draw_numbers(4),
            " pad=0,",
            draw_numbers(4),
            " zp=",
            draw_numbers(256),
        ),
        "profiles": pa.repeat(["PRO-INT"], size),
        "error_share": pa.array(test_rng.random(size)),
        **{
            name: pa.array(night_rng.exponential(0.01, size))
            for name in SCHEMA.names
            if name.endswith("seconds")
        },
        "worker": draw_numbers(33),
        "attempts": pa.repeat(1, size),
        "flaky": pa.repeat(False, size),
        "reproduce": pc.if_else(failed, join("python -m pipeline explain ", test_id), None),
    }
    return pa.table([columns.get(field.name, pa.nulls(size, field.type)) for field in SCHEMA], SCHEMA)


def select_shard(table: pa.Table, index: int) -> pa.Table:
    """As in a real shard, the other tests are there as not_run."""
    is_own = np.arange(table.num_rows) % SHARD_COUNT == index - 1
    rest = table.filter(~is_own)
    size = rest.num_rows
    kept = {name: rest[name] for name in ("test_id", "attempts", "flaky")} | {
        "status": pa.repeat("not_run", size)
    }
    not_run = pa.table([kept.get(field.name, pa.nulls(size, field.type)) for field in SCHEMA], SCHEMA)
    return pa.concat_tables([table.filter(is_own), not_run])


def write_runs(directory: Path, rows: int, failing_share: float) -> None:
    subject, now = SystemUnderTest(kind="implementation", name="npu", build="1"), datetime.now(UTC)
    info = RunInfo(subject=subject, suite_fingerprint="0", suite_size=rows, started=now, complete=True)
    runs = {
        name: (info, iter_batches(rows, failing_share, night)) for night, name in enumerate(["old", "new"])
    }
    for index in range(1, SHARD_COUNT + 1):
        tables = map(select_shard, iter_batches(rows, failing_share, 1), itertools.repeat(index))
        runs[f"shard{index}"] = replace(info, shard=(index, SHARD_COUNT)), tables
    for name, (run_info, parts) in runs.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        write_rows(directory / name / RESULTS, run_info, parts)


def write_history(directory: Path, run_count: int = HISTORY_RUNS) -> dict[str, str]:
    """Writes nightly runs with flaky tests and regressions, and returns each regression's first build."""
    rng, table = np.random.default_rng(0), generate_batch(0, HISTORY_TESTS, 0, 0)
    planted = rng.choice(HISTORY_TESTS, 300, replace=False)
    regressions, flaky = planted[:100], planted[100:]
    first_nights, flaky_rates = rng.integers(1, run_count, 100), rng.uniform(0.05, 0.5, 200)
    for night in range(run_count):
        has_failed = np.zeros(HISTORY_TESTS, bool)
        has_failed[regressions], has_failed[flaky] = first_nights <= night, rng.random(200) < flaky_rates
        rows = table.set_column(1, SCHEMA.field("status"), pc.if_else(has_failed, "fail", "pass"))
        subject = SystemUnderTest(kind="implementation", name="npu", build=f"b{night}")
        info = RunInfo(subject=subject, started=datetime.fromtimestamp(86_400 * night, UTC), complete=True)
        (directory / f"b{night}").mkdir(parents=True, exist_ok=True)
        # Shuffled, which is the slower case: sorted runs of one suite need no join.
        write_rows(directory / f"b{night}" / RESULTS, info, [rows.take(rng.permutation(HISTORY_TESTS))])
    test_ids = table["test_id"].take(regressions).to_pylist()
    return {test_id: f"b{night}" for test_id, night in zip(test_ids, first_nights, strict=True)}


def measure_history(directory: Path) -> None:
    with ProcessPoolExecutor(1) as pool:
        expected = pool.submit(write_history, directory / "nights").result()
    outputs = "--html", "history.html", "--parquet", "history.parquet"
    wall, cpu, peak = measure_command(directory, "-m", "pipeline", "history", "nights", *outputs)
    rows = pq.read_table(directory / "history.parquet", filters=[("trend", "in", ["new", "persistent"])])
    found = dict(to_tuples(rows, ["test_id", "first_failing_build"]))
    print(f"{HISTORY_RUNS} runs of {HISTORY_TESTS:,} tests: {wall:.2f} s, {cpu:.2f} CPU s, {peak:.0f} MB")
    print(f"{len(found.items() & expected.items())} of {len(expected)} regressions with the right build")
    print(f"{len(found.keys() - expected.keys())} flaky tests reported as regressions")


def measure_command(directory: Path, *arguments: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB of a whole command."""
    start_time = time.perf_counter()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=directory,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        errors = process.stderr.read() if process.stderr else b""
        _, _, usage = os.wait4(process.pid, 0)
    if errors:
        raise SystemExit(errors.decode())
    return time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--failing", type=float, default=0.02, help="the share of tests that fail")
    parser.add_argument("--keep", type=Path, help="a directory to keep the runs and reports in")
    parser.add_argument("--history", action="store_true", help="time `history` instead")
    args = parser.parse_args()
    commands = [
        "report new",
        "report new --baseline old --by op,types --html page.html",
        "report new --junit junit.xml",
        "report new --conformance",
        "report " + " ".join(f"shard{index}" for index in range(1, SHARD_COUNT + 1)),
        "diff old new --markdown diff.md --parquet diff.parquet",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        directory = args.keep or Path(scratch)
        if args.history:
            return measure_history(directory)
        # In another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_runs, directory, args.rows, args.failing).result()
        read_cost = measure_command(directory, "-c", "from pipeline.store import load_run; load_run('new')")
        print(f"{args.rows:,} rows, {args.failing:.0%} failing\n wall s   CPU s  x read  peak MB")
        for command in ["", *commands]:
            wall, cpu, peak = (
                measure_command(directory, "-m", "pipeline", *command.split()) if command else read_cost
            )
            print(
                f"{wall:7.2f} {cpu:7.2f} {wall / read_cost[0]:7.1f} {peak:8.0f}  {command or 'read the rows'}"
            )
        print(f"page.html: {(directory / 'page.html').stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
