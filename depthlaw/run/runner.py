"""The one loop: ask the search for trials, train those that are missing, and ask again."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import NamedTuple

from depthlaw.compute.placement import find_workers
from depthlaw.compute.scheduler import Scheduler, arms_of, make_groups
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import Workers
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.errors import DepthlawError
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.settings.study import Settings
from depthlaw.settings.sweep import Placement, RunKey
from depthlaw.store.folders import is_published
from depthlaw.store.study import Run, Study
from depthlaw.store.trials import Trials

PATIENCE = 10
"""While no worker is idle, the search is asked so seldom that asking takes at most 1 / `PATIENCE` of the time."""


class Update(NamedTuple):
    runs: list[tuple[Setup, Run]]
    """The runs that were just stored."""
    work_done: float
    """The share of the work that is done, from 0 to 1."""
    runs_left: int
    """The runs that are still to train. Tuning may add more."""


class Runner:
    """Carries out a search. Making one writes nothing."""

    def __init__(self, search: Search, trials: Trials, where: Placement, publish: bool = False) -> None:
        self.search, self.trials, self.where, self.folder = search, trials, where, trials.folder
        self.datasets = {setup.settings.data: setup.dataset for setup in search.setups}
        self._queued: dict[Settings, set[RunKey]] = defaultdict(set)
        self._setups: dict[Settings, Setup] = {}
        self.frozen = bool(trials.studies) and is_published(self.folder) and not publish
        if self.missing(self.proposal().trials) and self.frozen:
            raise DepthlawError(
                f"{self.folder} is published, and this sweep would add to it. Choose another --out, or give --publish."
            )

    def proposal(self) -> Proposal:
        """What the search wants before anything trains."""
        return self.search.propose(self.trials, Capacity())

    def missing(self, wanted: Iterable[Trial]) -> dict[Setup, list[RunKey]]:
        """The trials that have no stored run. Variants with the same settings share theirs."""
        by_settings = {setup.settings: (setup, keys) for setup, keys in _by_setup(wanted).items()}
        stored = {setup: setup.study_in(self.trials).runs for setup, _ in by_settings.values()}
        missing = {setup: [key for key in keys if key not in stored[setup]] for setup, keys in by_settings.values()}
        return {setup: keys for setup, keys in missing.items() if keys}

    def workers(self) -> tuple[Workers, str | None]:
        """The workers to train on, and why a GPU goes unused if one does."""
        missing = self.missing(self.proposal().trials) if self.where.engine == "auto" and gpu_count() else {}
        arms = [arm for setup, keys in missing.items() for arm in arms_of(setup.manifest, keys)]
        return find_workers(self.where, self.datasets, [setup.settings for setup in self.search.setups], arms)

    def groups(self, workers: Workers, proposal: Proposal) -> list[RunGroup]:
        """The groups that are still to train. Runs that wait for tuning are included at a provisional value."""
        missing = [*self.missing(proposal.trials).items(), *_by_setup(proposal.later).items()]
        return [group for setup, keys in missing for group in make_groups(setup.manifest, keys, workers)]

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext() if self.frozen else self.trials.writing()

    def train(self, workers: Workers) -> Generator[Update, None, None]:
        """Stores each run as it finishes, and yields several times a second. Use it within `writing`."""
        if self.frozen:
            return
        with closing(Scheduler(workers)) as scheduler:
            runs: list[Run] = []
            is_stale, next_look = True, 0.0
            while True:
                if is_stale and (scheduler.idle_slots() > 0 or time.monotonic() > next_look):
                    started = time.monotonic()
                    total, left = self._queue(scheduler)
                    is_stale, next_look = False, started + PATIENCE * (time.monotonic() - started)
                yield Update([(self._setups[run.settings], run) for run in runs], scheduler.work_done() / total, left)
                if not scheduler.busy() or self.search.is_out_of_time():
                    return
                for run in (runs := scheduler.advance()):
                    self.trials.add(run)
                is_stale, left = is_stale or bool(runs), left - len(runs)

    def _queue(self, scheduler: Scheduler) -> tuple[float, int]:
        """Hands each missing trial over once. Returns the work of the whole search, and the runs that are left."""
        workers = scheduler.workers
        proposal = self.search.propose(self.trials, Capacity(workers.slots(), workers.most_runs()))
        rest = self.groups(workers, proposal)
        self.trials.describe()
        for setup in _by_setup(proposal.trials):
            self.trials.begin(setup.study_in(self.trials), proposal.planned, setup.source)
        for setup, keys in self.missing(proposal.trials).items():
            new = [key for key in keys if key not in self._queued[setup.settings]]
            self._queued[setup.settings].update(new)
            self._setups[setup.settings] = setup
            scheduler.add(make_groups(setup.manifest, new, workers), urgent=setup.tuning)
        total = scheduler.work_finished + sum(group.work for group in rest)
        return total or 1, sum(len(group.seeds) for group in rest)

    def results(self) -> Study | Trials:
        return self.trials if self.trials.experiment else self.search.setups[0].study_in(self.trials)

    def finish(self) -> Study | Trials:
        workers, _ = self.workers()
        with closing(workers), self.writing():
            for _ in self.train(workers):
                pass
        return self.results()


def _by_setup(trials: Iterable[Trial]) -> dict[Setup, list[RunKey]]:
    keys = defaultdict(list)
    for setup, key in trials:
        keys[setup].append(key)
    return keys
