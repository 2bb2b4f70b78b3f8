import errno
import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import host_limits
from pipeline.driver.circuit_breaker import CircuitBreaker
from pipeline.driver.intake import estimate_element_count
from pipeline.driver.pending_tests import PendingTest, PendingTests
from pipeline.driver.retries import record_attempt, record_worker_loss
from pipeline.driver.selection import get_shard_index
from pipeline.errors import RunStopped
from pipeline.fingerprint import HashedFile
from workers.job import SweepCase
from workers.result import DISK_FULL, LAUNCH_FAILURE, Result, Status
from workers.sandbox.batch import PROCESS_KILLED


def make_test(number, cost=0):
    return PendingTest(SweepCase(str(number), {}), cost)


def make_pending(*batches):
    pending, indexes = PendingTests(), iter(range(10**6))
    for costs in batches:
        pending.add([make_test(next(indexes), cost) for cost in costs])
    pending.mark_complete()
    return pending


def get_indexes(shard):
    return [int(test.case.test_id) for test in shard]


@given(st.lists(st.lists(st.integers(0, 10**9), min_size=1), max_size=4), st.integers(1, 9), st.randoms())
def test_every_test_finishes_once_however_shards_are_cut_short_or_lost(batches, thread_count, random):
    pending, finished = make_pending(*batches), []
    while not pending.is_finished:
        shard, _ = pending.take_shard(thread_count)
        pending.end_shard(shard)
        ran = random.randint(0, len(shard))
        pending.record_duration(shard, random.random())
        ended = shard[:ran] + [test for test in shard[ran:] if not ran and record_worker_loss(test, "w")]
        pending.requeue([test for test in shard if test not in ended])
        for test in ended:
            pending.mark_finished(test)
        finished += get_indexes(ended)
    assert sorted(finished) == list(range(sum(map(len, batches))))
    pending.close()


def test_the_largest_test_goes_first_and_alone_while_small_ones_share_a_shard():
    pending = make_pending([10] * 50 + [10**9] + [10] * 50)
    assert get_indexes(pending.take_shard(2)[0]) == [50]
    assert len(pending.take_shard(2)[0]) > 10


def test_shards_shrink_once_tests_prove_slow():
    pending = make_pending([10] * 5000)
    shard, _ = pending.take_shard(2)
    pending.record_duration(shard[:1], 3.0)
    assert len(shard) > 100
    assert len(pending.take_shard(2)[0]) == 1


def test_tests_that_saw_two_workers_die_never_run_at_the_same_time():
    pending = make_pending([10] * 4)
    isolated, _ = pending.take_shard(2)
    for test in isolated:
        test.worker_losses = 2
    pending.requeue(isolated)
    first, _ = pending.take_shard(2)
    assert (get_indexes(first), get_indexes(pending.take_shard(1)[0])) == ([0], [2, 3])
    assert pending.take_shard(2)[0] == []
    pending.end_shard(first)
    assert get_indexes(pending.take_shard(2)[0]) == [1]


KILLED = Result(test_id="t", status=Status.CRASHED, rule=PROCESS_KILLED)
FAIL = Result(test_id="t", status=Status.FAIL, message="off by one")
PASS = Result(test_id="t", status=Status.PASS)


@pytest.mark.parametrize(
    ("retries", "rows", "status", "flaky"),
    [
        (0, [FAIL], "fail", False),
        (2, [FAIL, PASS], "pass", True),
        (2, [FAIL, FAIL, FAIL], "fail", False),
        (2, [Result(test_id="t", status=Status.MALFORMED)], "malformed", False),
        (1, [FAIL, Result(test_id="t", status=Status.MALFORMED)], "malformed", False),
        (0, [KILLED, PASS], "pass", False),
        (0, [KILLED, KILLED], "crashed", False),
        (1, [KILLED, FAIL, PASS], "pass", True),
    ],
)
def test_only_the_last_attempt_gives_a_row(retries, rows, status, flaky):
    test = make_test(0)
    *earlier, last = (record_attempt(test, row.__copy__(), retries) for row in rows)
    assert earlier == [None] * len(earlier)
    assert (last.status, last.flaky, last.attempts) == (status, flaky, len(rows))
    assert ("off by one" in (last.message or "")) == (flaky or status == "fail")


def test_failed_launches_are_recorded_once_one_works_at_the_same_location():
    failed, breaker = Result(test_id="t", status=Status.CRASHED, rule=LAUNCH_FAILURE), CircuitBreaker()
    assert breaker.filter_rows("a", [failed] * 19) == []
    assert breaker.filter_rows("b", [PASS]) == [PASS]
    breaker.raise_if_tripped("a")
    assert breaker.filter_rows("a", [PASS, failed]) == [*[failed] * 19, PASS]
    assert breaker.get_withheld_rows() == [failed]


def test_tests_that_find_the_scratch_disk_full_get_no_row_from_a_run_that_stops():
    message = str(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    full, breaker = (
        Result(test_id="t", status=Status.CRASHED, rule=DISK_FULL, message=message),
        CircuitBreaker(),
    )
    assert breaker.filter_rows("a", [full, PASS] * 20) == [PASS] * 20
    with pytest.raises(RunStopped, match="20 tests found the disk"):
        breaker.raise_if_tripped("a")


def test_shards_of_a_suite_are_even_and_stable():
    sizes = Counter(get_shard_index(f"add/add_{number}", 4) for number in range(4000))
    assert sorted(sizes) == [1, 2, 3, 4]
    assert min(sizes.values()) > 900
    assert get_shard_index("", 1000) == 0x2D06800538D394C2 % 1000 + 1  # XXH3's published hash of no bytes


def test_the_cost_of_lazy_data_comes_from_its_declared_shapes():
    files = {
        "desc.json": HashedFile(
            "desc.json", 80, b'{"a": {"shape": [\n 1000,\n 1000\n]}, "b": {"shape": [5]}}', b""
        )
    }
    assert estimate_element_count(files, is_negative_test=False) == 1_000_005
    assert estimate_element_count(files, is_negative_test=True) == 20


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job", {"job/cpu.max": "max 100000"}, 8),
        (
            "2:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cores_follow_affinity_and_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host_limits, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_limits, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    assert host_limits.count_usable_cores() == expected
