"""Facts about this computer."""

import os
import platform
from functools import cache
from pathlib import Path

import psutil


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_bytes() -> int:
    return int(psutil.virtual_memory().available)


@cache
def _cpuinfo(key: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def processor() -> str:
    return _cpuinfo("model name") or platform.machine()


def has_bf16_instructions() -> bool:
    return not {"amx_bf16", "avx512_bf16"}.isdisjoint(_cpuinfo("flags").split())
