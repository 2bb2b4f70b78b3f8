"""Plants 8 random causes in the rows of a passing run, and counts how often the groups recover them.

python -m benchmarks.failure_groups RUN [--seeds FIRST COUNT] [--failure-rate SHARE]

The passing rows of RUN are used. Some seeds plant two causes that the rows cannot tell from one. They
count like all others, and the misses are reported by kind.
"""

import argparse
import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.reports.groups import COLUMNS, FailureGroups
from pipeline.reports.row_reader import RowReader
from pipeline.reports.rows import parse_type_names, select_by_status
from pipeline.store import load_run
from workers.result import Status

type Row = dict[str, Any]

CAUSE_COUNT = 8
CAUSE_SIZES = range(15, 80)
CRASH_MESSAGES = [
    "npu: {op} at 0x{number:x}: DMA descriptor error in /tmp/run{number}/{test_id}",
    "compiling {test_id}\nsim: src/tiler.cc:212: Assertion `offset < {number}' failed.\nAborted",
    "pass {number} of 9000\nsim: src/tiler.cc:340: Assertion `offset < {number}' failed.\nAborted",
    'Traceback (most recent call last):\n  File "/opt/sim.py", line 7\nKeyError: {number}',
]


def iter_properties(row: Row) -> Iterator[tuple[str, str]]:
    """Yields the family and the name of each cause that would hit the test."""
    if row["expected"] == "error":
        yield "accepted illegal graph", row["rule"]
        return
    op = row["op"]
    yield "operator", op
    for first_type in parse_type_names(row["types"])[0][:1]:
        yield "type", first_type
        yield "operator and type", f"{op} {first_type}"
    yield from (("extension", name) for name in row["extensions"] or ())
    if (row["shapes"] or "").split("->")[0].split(",")[0].count("x") >= 3:
        yield "operator and rank", f"{op} rank > 3"
    for name, _, value in (pair.partition("=") for pair in (row["attributes"] or "").split()):
        if value.replace(",", "").replace("-", "").isdecimal():
            numbers = list(map(int, value.split(",")))
            names = (
                [f"{name} != 0"] * any(numbers)
                if name.endswith("zp")
                else [f"{name} > 1"] * (max(numbers) > 1)
            )
        else:
            names = [f"{name} = {value}"]
        for text in names:
            yield "attribute", text
            yield "operator and attribute", f"{op} {text}"


def index_causes(rows: list[Row]) -> dict[str, dict[str, set[int]]]:
    """The indices of the rows that each cause would hit, by its family and name."""
    members: dict[str, dict[str, set[int]]] = {}
    for index, row in enumerate(rows):
        for family, name in iter_properties(row):
            members.setdefault(family, {}).setdefault(name, set()).add(index)
    return members


def plant_causes(
    rows: list[Row], members: dict[str, dict[str, set[int]]], rng: random.Random, failure_rate: float
) -> tuple[list[Row], dict[int, str]]:
    """Returns the changed rows, and the cause of each failing row by its index. Causes do not overlap."""
    rows, causes = list(rows), dict[int, str]()
    crash_messages = rng.sample(CRASH_MESSAGES, rng.randint(1, 3))
    while len(set(causes.values())) < CAUSE_COUNT:
        if crash_messages:  # on tests that have nothing in common
            template = name = crash_messages.pop()
            indices = set(rng.sample(sorted(set(range(len(rows))) - causes.keys()), rng.choice(CAUSE_SIZES)))
            for index in indices:
                stderr = template.format(number=rng.getrandbits(24), **rows[index])
                rows[index] = rows[index] | {
                    "status": "crashed",
                    "rule": "crash",
                    "message": f"killed by signal 6\n{stderr}",
                }
                causes[index] = name
            continue
        name, indices = rng.choice(sorted(members[rng.choice(sorted(members))].items()))
        planted = {index for index, cause in causes.items() if cause not in CRASH_MESSAGES}
        if len(indices - causes.keys()) in CAUSE_SIZES and not indices & planted:
            for index in sorted(indices - causes.keys()):
                if rng.random() < failure_rate:
                    mismatches = None if rows[index]["expected"] == "error" else 1
                    rows[index] = rows[index] | {
                        "status": "fail",
                        "mismatches": mismatches,
                        "implementation_outcome": "valid",
                    }
                    causes[index] = name
    return rows, causes


def find_ambiguity(members: dict[str, dict[str, set[int]]], causes: dict[int, str]) -> str | None:
    """Why two of the planted causes read as one. It does not look at the groups."""
    crashed = {index for index, cause in causes.items() if cause in CRASH_MESSAGES}
    hits = {name: indices - crashed for family in members.values() for name, indices in family.items()}
    pairs = list(itertools.combinations(sorted(set(causes.values()).difference(CRASH_MESSAGES)), 2))
    if any(hits[first] | hits[second] in hits.values() for first, second in pairs):
        return "two causes hit exactly the tests of a third"
    for name in (*members.get("attribute", ()), *members.get("extension", ())):
        by_operator = [hits[name] & hits[op] for op in members["operator"]]
        if any(hits[first] in by_operator and hits[second] in by_operator for first, second in pairs):
            return "two operators fail under the same attribute or extension"
    return None


def score_groups(result: FailureGroups, causes: dict[int, str]) -> tuple[bool, float]:
    """Whether the largest groups are the causes, and the share of failures that are in their own cause's."""
    ids = result.ids.to_pylist()
    majorities = [
        Counter(cause for index, cause in causes.items() if ids[index] == group.id).most_common(1)[0]
        for group in result.describe_largest(CAUSE_COUNT)
    ]
    return len(dict(majorities)) == CAUSE_COUNT, sum(dict(reversed(majorities)).values()) / len(causes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), metavar=("FIRST", "COUNT"))
    parser.add_argument("--failure-rate", type=float, default=1.0, help="of the tests that a cause hits")
    args = parser.parse_args()
    table = select_by_status(load_run(args.run, COLUMNS).table, [Status.PASS])
    passing_rows, scores, seconds = table.to_pylist(), [], 0.0
    members, misses = index_causes(passing_rows), Counter[str]()
    for seed in range(args.seeds[0], sum(args.seeds)):
        rows, causes = plant_causes(passing_rows, members, random.Random(seed), args.failure_rate)
        planted = pa.Table.from_pylist(rows, table.schema)
        start_time = time.process_time()
        result = FailureGroups(RowReader(planted), pa.array([index in causes for index in range(len(rows))]))
        seconds += time.process_time() - start_time
        are_distinct, share = score_groups(result, causes)
        scores.append((are_distinct and share >= 0.95, share, len(causes)))
        if not scores[-1][0]:
            misses[kind := find_ambiguity(members, causes) or "other"] += 1
            print(f"seed {seed}: {share:.0%}, {kind}")
            print("  planted", Counter(name[:40] for name in causes.values()))
            print("  found", [(group.cause[:70], group.count) for group in result.describe_largest(14)])
    successes, share, failure_count = (sum(values) / len(scores) for values in zip(*scores, strict=True))
    print(f"{len(passing_rows):,} tests, {failure_count:.0f} failing, {seconds / len(scores):.2f} CPU s")
    print(f"causes recovered for {successes:.1%} of the seeds; {share:.1%} of failures in the right group")
    for kind, count in misses.most_common():
        print(f"{count} missed: {kind}")


if __name__ == "__main__":
    main()
