"""Trains one run on all the cores, and keeps its weights."""

from collections.abc import Callable
from concurrent.futures import wait

from depthlaw.compute.scheduler import TICK
from depthlaw.compute.training import Pace, RunGroup, Trained, train_models
from depthlaw.compute.workers import LocalWorkers, in_a_thread
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData
from depthlaw.engines.base import Engine, Progress


class LoneRun:
    """A run that trains in a thread from the moment that it is made. An interrupt of `wait` leaves it running."""

    data: GridData
    """The images as the run takes them, once it has begun."""

    def __init__(
        self, engine: Engine, group: RunGroup, dataset: Dataset, cores: int, pacer: Pace | None = None
    ) -> None:
        self.engine, self.group, self.dataset, self.pacer, self.progress = engine, group, dataset, pacer, Progress()
        # This is made here, since the limit on the threads of BLAS holds only if the same thread always sets it.
        self._workers = LocalWorkers(engine, cores, {group.settings.data: dataset})
        self._future = in_a_thread(self._train)

    def _train(self) -> Trained:
        workers, group = self._workers, self.group
        workers.divide(group)  # refuses a run that does not fit
        self.data = workers.data(group)
        self.progress.cores = max(1, min(workers.most_cores(group), int(workers.budget // group.bytes_on(self.engine))))
        return train_models(self.engine, group, self.data, self.progress, self.pacer)[0]

    def wait(self, tick: Callable[[], None]) -> Trained:
        """Returns the trained run, and calls `tick` several times a second until then."""
        while not wait([self._future], TICK).done:
            tick()
        return self._future.result()

    def close(self) -> None:
        self.progress.stop()
        self._workers.close()
