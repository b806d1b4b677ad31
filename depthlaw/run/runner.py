"""Trains the runs that a plan wants and its folders lack."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from depthlaw.compute.placement import find_workers
from depthlaw.compute.scheduler import Scheduler, make_groups
from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import Workers
from depthlaw.errors import DepthlawError
from depthlaw.run.plans import Plan, Wanted
from depthlaw.run.workspace import Workspace
from depthlaw.settings.sweep import Placement, RunKey, Settings
from depthlaw.store.experiment import Experiment
from depthlaw.store.folders import is_published
from depthlaw.store.study import EXPERIMENT, MANIFEST, Run, Study


class Update(NamedTuple):
    """How far a sweep has come."""

    runs: list[tuple[str, Run]]
    """Those that were just stored, each with the label of its study."""
    share: float
    """Of the work."""
    left: int
    """Runs still to train, as far as is known."""


class Runner:
    """Carries out a plan. Making one writes nothing."""

    def __init__(self, plan: Plan, workspace: Workspace, where: Placement, publish: bool = False) -> None:
        self.plan, self.workspace, self.where, self.folder = plan, workspace, where, plan.folder
        self._queued: set[tuple[Path, RunKey]] = set()
        self._wanted_of: dict[Settings, Wanted] = {}
        begun = any((self.folder / name).exists() for name in (MANIFEST, EXPERIMENT))
        self.frozen = begun and is_published(self.folder) and not publish
        if self.missing() and self.frozen:
            raise DepthlawError(
                f"{self.folder} is published, and this sweep would add to it. Choose another --out, or give --publish."
            )

    def missing(self) -> list[Wanted]:
        """What the plan wants, less the stored runs."""
        distinct = {(each.folder, *each.keys): each for each in self.plan.wanted()}  # two variants may share a study
        return [each for each in map(self._unstored, distinct.values()) if each.keys]

    def _unstored(self, wanted: Wanted) -> Wanted:
        stored = {} if wanted.provisional else self.workspace.study(wanted.folder, wanted.config).runs
        return wanted._replace(keys=[key for key in wanted.keys if key not in stored])

    def workers(self) -> tuple[Workers, str | None]:
        on_torch = all(self.workspace.manifest(each).settings.arithmetic == "torch" for each in self.plan.configs)
        return find_workers(
            self.where.model_copy(update={"engine": "torch"}) if on_torch else self.where, self.workspace.datasets
        )

    def groups(self, workers: Workers) -> list[RunGroup]:
        """All that is still to train."""
        return [
            g for each in self.missing() for g in make_groups(self.workspace.manifest(each.config), each.keys, workers)
        ]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder against other sweeps."""
        with nullcontext() if self.frozen else self.workspace.writing(self.folder):
            yield

    def train(self, workers: Workers) -> Generator[Update, None, None]:
        """Trains what is missing, and stores each run as it finishes. Yields several times a second."""
        if self.frozen:
            return
        with closing(Scheduler(workers)) as scheduler:
            total, left = self._outlook(scheduler)
            self.queue(scheduler)
            stale = False
            while scheduler.busy():
                runs = self.store(scheduler.advance())
                left -= len(runs)
                # Planning walks every arm, so it waits until all the tuning runs that are known have started.
                stale |= any(self._wanted_of[run.settings].tuning for _, run in runs)
                if stale and not scheduler.has_urgent_waiting():
                    stale = False
                    total, left = self._outlook(scheduler)
                    self.queue(scheduler)
                yield Update(runs, scheduler.work_done() / total, left)

    def _outlook(self, scheduler: Scheduler) -> tuple[float, int]:
        """The work of the whole sweep and the count of runs that are left, both of which tuning can add to."""
        rest = self.groups(scheduler.workers)
        return scheduler.work_finished + sum(group.work for group in rest), sum(len(group.seeds) for group in rest)

    def queue(self, scheduler: Scheduler) -> None:
        """Hands over each missing run whose study is known, once."""
        wanted = [each for each in self.plan.wanted() if not each.provisional]
        self.plan.record()
        groups: dict[bool, list[RunGroup]] = {False: [], True: []}
        for each in wanted:
            self.workspace.begin(each.folder, each.config, each.planned)
            manifest = self.workspace.manifest(each.config)
            keys = [key for key in self._unstored(each).keys if (each.folder, key) not in self._queued]
            self._queued.update((each.folder, key) for key in keys)
            self._wanted_of[manifest.settings] = each
            groups[each.tuning] += make_groups(manifest, keys, scheduler.workers)
        for urgent, some in groups.items():
            scheduler.add(some, urgent)

    def store(self, runs: list[Run]) -> list[tuple[str, Run]]:
        for run in runs:
            self.workspace.store(run)
        return [(self._wanted_of[run.settings].label, run) for run in runs]

    def finish(self) -> Study | Experiment:
        workers, _ = self.workers()
        with closing(workers), self.writing():
            for _ in self.train(workers):
                pass
        return self.plan.results()
