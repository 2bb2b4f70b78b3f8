"""Whether an implementation's rows show that it conforms to its target.

Conformance has to be shown: whatever is not evidence for it, or is missing, makes the verdict incomplete.
A baseline has no effect here.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import UsageError
from pipeline.reports.coverage import PROFILES, Requirement, belongs_to_claim, get_requirements
from pipeline.reports.merge import find_missing_shards, merge_runs
from pipeline.reports.rows import FAULT_STATUSES, count_by, is_in, join_list_column, parse_type_names
from pipeline.store import Run
from pipeline.text import format_count
from workers.job import Target
from workers.result import IMPLEMENTATION_UNSUPPORTED, LAUNCH_FAILURE, Outcome, Status
from workers.scope import is_in_target

COLUMNS = [
    *("test_id", "status", "outcome", "expected", "oracle", "op", "types", "tosa_version"),
    *("rule", "node", "profiles", "extensions", "flaky"),
]
TOLERANCE_ORACLE = "configured tolerance"


class Verdict(StrEnum):
    CONFORMANT = "conformant"
    INCOMPLETE = "incomplete"
    NOT_CONFORMANT = "not conformant"


class Evidence(Enum):
    CORRECT_RESULT = auto()
    CORRECT_REJECTION = auto()  # of an illegal graph
    FAILURE = auto()
    UNVERIFIED = auto()  # the test should have counted, and does not
    NOT_REQUIRED = auto()


class _TestClass(NamedTuple):
    """Tests that are equal in every column that the verdict reads."""

    evidence: Evidence
    unverified_reason: str
    test_count: int
    op: str | None
    types: str | None
    version: tuple[int, ...] | None
    profiles: list[str]
    extensions: list[str]

    def counts_for(self, claim: str) -> bool:
        has_extensions = (self.version or (1, 0)) >= (1, 0)
        return belongs_to_claim(claim, self.profiles, self.extensions if has_extensions else [])


@dataclass(frozen=True)
class Claim:
    """A profile or an extension of the target."""

    name: str
    verdict: Verdict
    test_counts: Counter[Evidence]
    operators: int
    untested_operators: list[str]  # with no correct result
    untested_types: list[str]  # of the other operators


@dataclass(frozen=True)
class Conformance:
    run: Run  # merged
    verdict: Verdict
    version: tuple[int, ...] | None  # the newest in the suite, whose operator table applies
    claims: list[Claim]
    test_counts: Counter[Evidence]  # each test once, whereas it may count for several claims
    unassigned_counts: Counter[Evidence]  # of the tests that count for no claim
    gaps: list[str]  # why the run does not show conformance


def assess_conformance(runs: Sequence[Run]) -> Conformance:
    run = _merge_parts(runs)
    info = run.info
    groups = _classify_rows(run.table, info.target)
    version = max((group.version for group in groups if group.version), default=None)
    test_counts = _count_evidence(groups)
    unverified_counts: Counter[str] = Counter()
    for group in groups:
        if group.evidence is Evidence.UNVERIFIED:
            unverified_counts[group.unverified_reason] += group.test_count

    # These could hide a failure of any claim.
    global_gaps = []
    if not info.complete:
        global_gaps.append("The run is incomplete.")
    if not info.suite_fingerprint:
        global_gaps.append("The suite has no fingerprint.")
    elif info.suite_size != run.table.num_rows:
        global_gaps.append(
            f"The suite has {info.suite_size:,} tests, but there are {run.table.num_rows:,} rows."
        )
    if not test_counts[Evidence.CORRECT_REJECTION]:
        global_gaps.append("No test shows that an illegal graph is rejected.")
    requirements = get_requirements(info.target, version or (1, 0))
    claims = [
        _assess_claim(name, required, groups, version, bool(global_gaps))
        for name, required in requirements.items()
    ]

    gaps = global_gaps + [
        f"{format_count(test_count, 'test')}: {reason}."
        for reason, test_count in unverified_counts.most_common()
    ]
    if requirements.keys().isdisjoint(PROFILES):
        gaps.append("The target names no profile.")
    verdict = _decide_verdict(
        test_counts, bool(gaps) or any(claim.verdict is not Verdict.CONFORMANT for claim in claims)
    )
    unassigned = [group for group in groups if not any(map(group.counts_for, requirements))]
    return Conformance(run, verdict, version, claims, test_counts, _count_evidence(unassigned), gaps)


def _merge_parts(runs: Sequence[Run]) -> Run:
    infos = [run.info for run in runs]
    for run in runs:
        if run.info.subject.kind != "implementation":
            raise UsageError(
                f"{run.folder}: this run verified the tree itself, so it shows no implementation's "
                "conformance; run with --results or --command"
            )
    merged = merge_runs(runs)
    problems = merged.problems or find_missing_shards(infos)
    if len({info.suite_fingerprint for info in infos} - {""}) > 1:
        problems = ["The runs are of different test suites."]
    if len(runs) > 1 and not any(info.subject.build for info in infos):
        problems = [*problems, "The runs name no build, so they may be of different ones; run with --build."]
    if problems:
        raise UsageError(f"no conformance report can be made of these runs. {' '.join(problems)}")
    return merged.run


def _classify_rows(rows: pa.Table, target: Target) -> list[_TestClass]:
    columns = {
        name: join_list_column(rows[name])
        for name in COLUMNS
        if name not in ("test_id", "oracle", "rule", "node")
    }
    columns["by_tolerance"] = pc.or_(
        is_in(rows["oracle"], [TOLERANCE_ORACLE]), is_in(rows["rule"], ["tolerance"])
    )
    columns["never_started"] = is_in(rows["rule"], [LAUNCH_FAILURE])
    columns["declared_unsupported"] = is_in(rows["rule"], [IMPLEMENTATION_UNSUPPORTED])
    groups = []
    for values, test_count in count_by(pa.table(columns), list(columns)).items():
        row = dict(zip(columns, values, strict=True))
        profiles, extensions = _split_names(row["profiles"]), _split_names(row["extensions"])
        is_claimed = is_in_target(target, profiles, extensions)
        evidence, unverified_reason = _classify_evidence(row, is_claimed, bool(profiles))
        version = tuple(map(int, re.findall(r"\d+", row["tosa_version"] or ""))) or None
        groups.append(
            _TestClass(
                evidence,
                unverified_reason,
                test_count,
                row["op"],
                row["types"],
                version,
                profiles,
                extensions,
            )
        )
    return groups


def _split_names(text: str | None) -> list[str]:
    return text.split(",") if text else []


def _classify_evidence(row: dict[str, Any], is_claimed: bool, has_profile: bool) -> tuple[Evidence, str]:
    status = row["status"]
    if row["never_started"]:
        return Evidence.UNVERIFIED, "the implementation could not be started"
    if status == Status.SUSPECT:
        return Evidence.UNVERIFIED, "suspect, so far less accurate than a conforming implementation"
    if status in FAULT_STATUSES or (row["declared_unsupported"] and is_claimed):
        return Evidence.FAILURE, ""
    if not is_claimed:
        return Evidence.NOT_REQUIRED, ""
    if status == Status.OUT_OF_SCOPE:
        # Correct if the result is unpredictable, or the test is about a limit that the level lacks.
        if has_profile and {row["outcome"], row["expected"]} <= {Outcome.VALID, None}:
            return Evidence.UNVERIFIED, "out of scope although the target covers them"
        return Evidence.NOT_REQUIRED, ""
    if status != Status.PASS:
        return Evidence.UNVERIFIED, status
    if row["flaky"]:
        return Evidence.UNVERIFIED, "flaky, so passed in some attempts only"
    if row["by_tolerance"]:
        return (
            Evidence.UNVERIFIED,
            "compared with the config's tolerance, not the specification's bound",
        )
    if row["outcome"] == Outcome.VALID:
        return Evidence.CORRECT_RESULT, ""
    return (Evidence.CORRECT_REJECTION if row["outcome"] == Outcome.ERROR else Evidence.NOT_REQUIRED), ""


def _assess_claim(
    name: str,
    requirements: set[Requirement],
    groups: list[_TestClass],
    version: tuple[int, ...] | None,
    has_global_gap: bool,
) -> Claim:
    members = [group for group in groups if group.counts_for(name)]
    # A test that failed or never ran, and whose profile is not known, may be one of this claim's.
    has_unassigned_test = any(
        not g.profiles and g.evidence in (Evidence.UNVERIFIED, Evidence.FAILURE) for g in groups
    )
    tested_types: dict[str | None, list[tuple[list[str], list[str]]]] = {}
    for group in members:
        if group.evidence is Evidence.CORRECT_RESULT and _is_compatible(group.version, version):
            tested_types.setdefault(group.op, []).append(parse_type_names(group.types))
    operators = {requirement.op for requirement in requirements}
    untested = sorted(operators - tested_types.keys())
    unmet = [
        requirement
        for requirement in requirements
        if requirement.op in tested_types
        and not any(requirement.is_met_by(*t) for t in tested_types[requirement.op])
    ]
    test_counts = _count_evidence(members)
    is_incomplete = (
        has_global_gap
        or has_unassigned_test
        or not requirements
        or untested
        or unmet
        or test_counts[Evidence.UNVERIFIED]
    )
    return Claim(
        name,
        _decide_verdict(test_counts, bool(is_incomplete)),
        test_counts,
        len(operators),
        untested,
        sorted(map(str, unmet)),
    )


def _is_compatible(version: tuple[int, ...] | None, newest: tuple[int, ...] | None) -> bool:
    """From 1.0 on, a minor version keeps the meaning of earlier graphs."""
    if version is None or newest is None:
        return False
    return version[0] == newest[0] if newest[0] else version[:2] == newest[:2]


def _count_evidence(groups: list[_TestClass]) -> Counter[Evidence]:
    test_counts: Counter[Evidence] = Counter()
    for group in groups:
        test_counts[group.evidence] += group.test_count
    return test_counts


def _decide_verdict(test_counts: Counter[Evidence], is_incomplete: bool) -> Verdict:
    if test_counts[Evidence.FAILURE]:
        return Verdict.NOT_CONFORMANT
    return Verdict.INCOMPLETE if is_incomplete else Verdict.CONFORMANT
