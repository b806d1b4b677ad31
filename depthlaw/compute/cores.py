"""Lends the cores that no run has to the runs that can use several."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from depthlaw.engines.base import Progress

SETTLING_SECONDS = 0.05
"""A core must stay free this long before it is lent, since the next run usually starts on it at once."""
POLL_SECONDS = 0.002


class Appetite(NamedTuple):
    most_cores: int
    bytes_each: int
    """The run takes at most this much memory for each core that it has."""


class CorePool:
    """Sets `Progress.cores` of the runs under way, so that together they use at most `cores` cores and `memory` bytes.

    Every run has one core, whatever the limits. Keeping the runs themselves within them is the scheduler's job.
    """

    def __init__(self, cores: int, memory: float) -> None:
        self.cores, self.memory = cores, memory
        self._runs: dict[Progress, Appetite] = {}
        self._waiting: set[Progress] = set()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, progress: Progress, appetite: Appetite) -> Iterator[None]:
        """Counts a run as under way. If its core was lent out, this first waits for the borrower to let go of it."""
        with self._lock:
            self._runs[progress] = appetite
            self._waiting.add(progress)
            borrowers = {}
            for run, share in self._shares().items():
                if share < run.cores:
                    run.cores = share
                    borrowers[run] = run.passes
        try:
            # A trainer reads its cores again each time that it has reported progress.
            while any(run in self._runs and run.passes == passes for run, passes in borrowers.items()):
                time.sleep(POLL_SECONDS)
            self._waiting.remove(progress)
            self._lend_soon()
            yield
        finally:
            with self._lock:
                del self._runs[progress]
            self._lend_soon()

    def _shares(self) -> dict[Progress, int]:
        """Deals out the spare cores one at a time, each to a run that has the fewest."""
        shares = dict.fromkeys(self._runs, 1)
        memory = self.memory - sum(appetite.bytes_each for appetite in self._runs.values())
        for _ in range(self.cores - len(shares)):
            able = [run for run, its in self._runs.items() if shares[run] < its.most_cores and its.bytes_each <= memory]
            if able:
                run = min(able, key=shares.__getitem__)
                shares[run] += 1
                memory -= self._runs[run].bytes_each
        return shares

    def _lend(self) -> None:
        with self._lock:
            shares = self._shares()
            if not self._waiting and all(share >= run.cores for run, share in shares.items()):
                for run, share in shares.items():
                    run.cores = share

    def _lend_soon(self) -> None:
        with self._lock:
            wanted = any(appetite.most_cores > 1 for appetite in self._runs.values())
        if wanted:
            timer = threading.Timer(SETTLING_SECONDS, self._lend)
            timer.daemon = True
            timer.start()
