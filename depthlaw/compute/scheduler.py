"""Keeps some workers busy with groups of runs."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing

from depthlaw.compute.training import RunGroup
from depthlaw.compute.workers import Workers, too_large
from depthlaw.engines.base import Progress
from depthlaw.settings.sweep import RunKey
from depthlaw.store.study import Manifest, Run

TICK = 0.2


def make_groups(manifest: Manifest, keys: Iterable[RunKey], workers: Workers) -> list[RunGroup]:
    return [group for arm in arms_of(manifest, keys) for group in workers.divide(arm)]


def arms_of(manifest: Manifest, keys: Iterable[RunKey]) -> list[RunGroup]:
    """Gathers the seeds of each grid and depth."""
    seeds = defaultdict(list)
    for key in keys:
        seeds[key.grid, key.depth].append(key.seed)
    return [RunGroup(manifest.settings, manifest.network(*arm), tuple(seeds[arm]), manifest.images()) for arm in seeds]


class Scheduler:
    """A queue that more groups may join while it runs.

    The longest groups start first, so that no core idles long at the end. When memory runs out after all, the group is
    halved and fewer train at once.
    """

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        self.waiting: list[RunGroup] = []
        """The next to start is the last."""
        self.running: dict[Future[list[Run]], tuple[RunGroup, Progress]] = {}
        self._urgent: set[RunGroup] = set()
        self.work_finished = 0.0
        self._most = 1 << 30
        self._failure: BaseException | None = None

    def add(self, groups: Sequence[RunGroup], urgent: bool = False) -> None:
        """Groups that others wait for are `urgent`, and start before the rest."""
        self._urgent.update(groups if urgent else ())
        self.waiting = sorted([*groups[::-1], *self.waiting], key=lambda group: (group in self._urgent, group.work))

    def busy(self) -> bool:
        return bool(self.waiting or self.running or self._failure)

    def idle_slots(self) -> int:
        return min(self._most, self.workers.slots()) - len(self.running) - len(self.waiting)

    def work_done(self) -> float:
        under_way = (group.work * progress.passes / group.passes for group, progress in self.running.values())
        return self.work_finished + sum(under_way)

    def advance(self) -> list[Run]:
        """Starts what fits, and returns the runs that finish within a moment. A failure is raised by the next call."""
        if self._failure:
            raise self._failure
        slots = min(self._most, self.workers.slots())
        while self.waiting and len(self.running) < slots:
            if self.running and not self.workers.fit([self.waiting[-1], *(g for g, _ in self.running.values())]):
                break
            group, progress = self.waiting.pop(), Progress()
            self.running[self.workers.start(group, progress)] = group, progress

        runs: list[Run] = []
        for future in wait(self.running, TICK, FIRST_COMPLETED).done:
            group, _ = self.running.pop(future)
            error = future.exception()
            if error is None:
                runs += future.result()
                self.work_finished += group.work
            elif not isinstance(error, MemoryError):
                self._failure = error
            elif len(group.seeds) == 1 and self._most == 1 and not self.running:
                self._failure = too_large(group, "does not fit")
            else:
                self._most = max(1, len(self.running))
                self.waiting += group.split(2)
        return runs

    def close(self) -> None:
        for _, progress in self.running.values():
            progress.stop()


def train_all(workers: Workers, groups: Sequence[RunGroup]) -> Generator[tuple[list[Run], float], None, None]:
    """Yields, several times a second, the runs that just finished and the share of the work that is done."""
    total = sum(group.work for group in groups)
    with closing(Scheduler(workers)) as scheduler:
        scheduler.add(groups)
        while scheduler.busy():
            yield scheduler.advance(), scheduler.work_done() / total
