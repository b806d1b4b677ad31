"""Gives up early on work that would run past a deadline."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from depthlaw.errors import DepthlawError
from depthlaw.support.terminal import duration

TIMING_SECONDS = 0.3
"""Steps are timed for this long before their pace is trusted."""

Step = TypeVar("Step")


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
