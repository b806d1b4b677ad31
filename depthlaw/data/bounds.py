"""The limits on the size of data and on the time to read it. Each is checked before the memory or time is spent."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from depthlaw.errors import DepthlawError
from depthlaw.support import machine
from depthlaw.support.terminal import duration

MAX_BYTES = 8 * 10**9
MAX_CSV_BYTES = 10**9
MAX_CSV_LINE = 8 * 10**6
MAX_CSV_CELLS = 5 * 10**8
MAX_IMAGES = 5_000_000
MAX_SIDE = 4096
MAX_CLASSES = 1000
MAX_NESTING = 64
TIMING_SECONDS = 0.3
"""Steps are timed for at least this long before their total time is predicted."""

Step = TypeVar("Step")


def check_at_most(source: object, size: int, limit: int, unit: str, cure: str = "Use a part of the data") -> None:
    if size > limit:
        raise DepthlawError(f"{source} has {size:,} {unit}; the limit is {limit:,}. {cure}.")


def check_memory(source: object, size: int) -> None:
    """Refuses to read what needs `size` bytes if they are not free, since the system would kill the process."""
    if size > (free := machine.free_bytes()):
        raise DepthlawError(
            f"{source} needs {size / 1e9:,.1f} GB of memory to read, and {free / 1e9:,.1f} GB is free. "
            "Free some memory, raise the cap on it, or use a part of the data."
        )


def check_unpacked(source: object, size: int) -> None:
    """Refuses `size` bytes of pixels if they are over the limit, or could not be held twice while being sorted."""
    check_at_most(source, size, MAX_BYTES, "bytes unpacked")
    check_memory(source, 2 * size)


def check_in_time(work: str, seconds: float, deadline: float) -> None:
    """Refuses work that needs `seconds` more, if that is past the `deadline`, which is a `time.monotonic`."""
    if time.monotonic() + seconds > deadline:
        needed = f"at least {duration(max(1, seconds))}" if seconds else "too long"
        raise DepthlawError(f"{work} would take {needed}, which leaves no time to train. Give more --time.")


def in_time(work: str, steps: Sequence[Step], deadline: float) -> Iterator[Step]:
    """Yields steps of about equal length, and refuses as soon as their pace shows that the last would be too late."""
    started = time.monotonic()
    for done, step in enumerate(steps):
        if done and (taken := time.monotonic() - started) > TIMING_SECONDS:
            check_in_time(work, taken * (len(steps) - done) / done, deadline)
        yield step
