"""The cores and memory that this process may use. Dask knows them too, but a short run never imports it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def count_usable_cores() -> int:
    quotas = _read_cgroup_limits("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return min([os.process_cpu_count() or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def get_memory_limit() -> int:
    """In bytes."""
    limits = _read_cgroup_limits("memory", ("memory.limit_in_bytes",), "memory.max")
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for (limit,) in limits)])


def _read_cgroup_limits(controller: str, v1_files: tuple[str, ...], v2_file: str) -> Iterator[list[int]]:
    """The numbers in those files, for this process's cgroup and each of its ancestors that sets a limit."""
    with suppress(OSError):
        for line in CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            names, group = v1_files if controllers else (v2_file,), Path(path.lstrip("/"))
            for directory in (CGROUP_ROOT / controllers / ancestor for ancestor in (group, *group.parents)):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    numbers = [int(word) for name in names for word in (directory / name).read_text().split()]
                    if numbers[0] > 0:
                        yield numbers
