"""What this process may use of its machine: the container's share, where that is less."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_bytes() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


def cache_bytes() -> int:
    """A core's second-level cache, or a common size where the system doesn't say."""
    kibibytes = _read(Path("/sys/devices/system/cpu/cpu0/cache/index2/size")).strip().removesuffix("K")
    return 1024 * int(kibibytes or 1024)


def private_bytes(pid: int) -> int:
    """What a process has in memory, apart from files that it maps. It is 0 where the system doesn't say."""
    pages = _read(Path(f"/proc/{pid}/statm")).split()
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def cpu_features() -> str:
    """Names the instructions that a binary built here may use."""
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return platform.machine() + next((line for line in lines if line.startswith(("flags", "Features"))), "")


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's control group and each one above it that sets a limit."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            words = [word for file in files for word in _read(CGROUPS / controllers / folder / file).split()]
            if words and all(word.isdigit() for word in words):
                yield [int(word) for word in words]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
