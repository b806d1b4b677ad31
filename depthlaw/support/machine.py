"""Facts about this computer, as far as this process may use it."""

import math
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

import loky
import psutil
from platformdirs import user_cache_path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
"""In cgroups v2 and v1, these hold the CPU time that may be used, and the period that it is for."""
MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
"""In cgroups v2 and v1: the cap, what is in use, and the key in memory.stat of the cache that can be given back."""


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, and of those above them, whose caps hold too."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (own, *own.parents))


def cores() -> int:
    """The number of cores that this process may use, given its affinity and any quota of CPU time."""
    found = [loky.cpu_count()]
    # loky reads the quota of a container, and not that of a group below the root, such as a systemd unit's.
    for group, files in product(_cgroups("cpu"), QUOTA_FILES):
        with suppress(OSError, ValueError):  # the other version's files, or a quota of "max"
            quota, period = (int(word) for name in files for word in (group / name).read_text().split())
            found += [math.ceil(quota / period)] * (quota > 0)
    return min(found)


def free_bytes() -> int:
    """The memory that this process may still take, within any cap of a container, a job or `ulimit`."""
    found, used = [psutil.virtual_memory().available], psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            found.append(cap - taken)
    for group in _cgroups("memory"):
        for *files, cached in MEMORY_FILES:
            with suppress(OSError, ValueError):  # the other version's files, or a cap of "max"
                cap, taken = (int((group / name).read_text()) for name in files)
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                found.append(cap - taken + int(stats.get(cached, 0)))
    return max(0, int(min(found)))


@cache
def _cpuinfo(key: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def processor() -> str:
    return _cpuinfo("model name") or platform.machine()


def has_bf16_instructions() -> bool:
    return not {"amx_bf16", "avx512_bf16"}.isdisjoint(_cpuinfo("flags").split())


def cache_folder() -> Path:
    """Returns the folder in which downloaded data is kept."""
    return Path(os.environ.get("DEPTHLAW_CACHE") or user_cache_path("depthlaw"))
