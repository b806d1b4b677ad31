"""Keeps this machine's cores or GPU busy with groups."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from threadpoolctl import threadpool_limits

from depthlaw.compute.estimate import finish_time, time_groups
from depthlaw.compute.training import RunGroup, train_group
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, grid_data, grid_data_key
from depthlaw.engines.base import Engine, Progress, check_implemented
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cpu.engine import CpuEngine
from depthlaw.errors import DepthlawError
from depthlaw.store.study import Run
from depthlaw.support.locks import SharedLock

USABLE_MEMORY = 0.9

Outcome = TypeVar("Outcome")
SETTLING_SECONDS = 0.05
"""A core must stay free this long before it is lent, since the next run usually starts on it at once."""
POLL_SECONDS = 0.002


class Workers(Protocol):
    """Somewhere to train: this machine, or a cluster."""

    def describe(self) -> str: ...

    def slots(self) -> int:
        """How many groups can train at once."""

    def most_runs(self) -> int:
        """The most runs that are worth training as one group."""

    def divide(self, arm: RunGroup) -> list[RunGroup]:
        """Cuts an arm's seeds into groups that fit, or refuses an arm that cannot train here."""

    def fit(self, groups: Sequence[RunGroup]) -> bool:
        """Whether there is memory for all of these at once."""

    def start(self, group: RunGroup, progress: Progress) -> "Future[list[Run]]": ...

    def estimate(self, groups: Sequence[RunGroup]) -> float:
        """Seconds to train them all, from a few timed steps."""

    def close(self) -> None: ...


def too_large(group: RunGroup, detail: str) -> DepthlawError:
    network = group.network
    return DepthlawError(
        f"out of memory: a run of grid {network.grid}, depth {network.depth} and {network.channels:,} channels "
        f"{detail}. Free some memory, or lower the width, --depths or --batch. Finished runs are kept."
    )


def in_a_thread(task: Callable[[], Outcome]) -> "Future[Outcome]":
    """Not a ThreadPoolExecutor, whose threads would hold up the exit after Ctrl-C."""
    future: Future[Outcome] = Future()

    def work() -> None:
        try:
            future.set_result(task())
        except MemoryError:
            future.set_exception(MemoryError())  # without the traceback, which would keep the buffers alive
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def needs_the_machine(engine: Engine) -> bool:
    """Whether an engine trains one group at a time however many cores there are, as PyTorch does on a GPU.

    No other engine's group may train beside such a one: when cuDNN times its kernels it waits for the whole card, and
    that spoils any graph that the `cuda` engine is recording.
    """
    return engine.workers(jobs=2) == 1


class LocalWorkers:
    """Trains each group in a thread, since the kernels release the GIL. A run may also take spare cores."""

    def __init__(self, engine: Engine, jobs: int, datasets: Mapping[str, Dataset], asked: str | None = None) -> None:
        """`datasets` has the data of every group to come, by the hash in its settings. `asked` is the `--engine`."""
        self.asked, self._other_engine = asked or engine.name, cache(choose_engine)
        self.engine, self.jobs, self.datasets = engine, jobs, datasets
        self.budget = USABLE_MEMORY * engine.free_bytes()
        self._cores = CorePool(jobs, self.budget)
        self._grids: WeakValueDictionary[object, GridData] = WeakValueDictionary()
        self._recent: deque[GridData] = deque(maxlen=3)
        self._lock = threading.Lock()
        self._machine = SharedLock()
        self._blas = threadpool_limits(1, "blas")  # so that `jobs` is the number of cores used

    def describe(self) -> str:
        return f"{self.engine.name} on {self.engine.hardware()}, {self.slots()} at a time"

    def slots(self) -> int:
        return self.engine.workers(self.jobs)

    def most_runs(self) -> int:
        return self.engine.most_runs()

    def engine_for(self, group: RunGroup) -> Engine:
        name = group.engine_name(self.asked)
        return self.engine if name in (self.asked, self.engine.name) else self._other_engine(name)[0]

    def divide(self, arm: RunGroup) -> list[RunGroup]:
        engine = self.engine_for(arm)
        check_implemented(arm.settings, engine.name, engine.implements)
        needed = arm.split(len(arm.seeds))[0].bytes_on(engine)
        if needed > self.budget:
            raise too_large(arm, f"needs {needed / 1e9:,.1f} GB, and {self.budget / 1e9:,.1f} GB is free")
        most = min(engine.most_runs(), int(self.budget // needed))
        return arm.split(-(-len(arm.seeds) // most))

    def fit(self, groups: Sequence[RunGroup]) -> bool:
        return sum(group.bytes_on(self.engine_for(group)) for group in groups) <= self.budget

    def data(self, group: RunGroup) -> GridData:
        """Returns a group's images at its grid. They are cached while in use, and while among the last few made."""
        with self._lock:
            settings, grid = group.settings, group.network.grid
            data = self._grids.get(key := grid_data_key(settings, grid))
            if data is None:
                data = self._grids[key] = grid_data(self.datasets[settings.data], settings, grid)
                self._recent.append(data)
            return data

    def most_cores(self, group: RunGroup) -> int:
        """Returns how many cores the group uses if nothing else is training."""
        engine = self.engine_for(group)
        return min(self.jobs, engine.most_cores(group.network, group.settings)) if isinstance(engine, CpuEngine) else 1

    def start(self, group: RunGroup, progress: Progress) -> "Future[list[Run]]":
        engine = self.engine_for(group)

        def train() -> list[Run]:
            with self._machine.hold(alone=needs_the_machine(engine)):
                data = self.data(group)
                with self._cores.hold(progress, Appetite(self.most_cores(group), group.bytes_on(engine))):
                    return train_group(engine, group, data, progress)

        return in_a_thread(train)

    def estimate(self, groups: Sequence[RunGroup]) -> float:
        alone = [group for group in groups if needs_the_machine(self.engine_for(group))]
        others = [group for group in groups if not needs_the_machine(self.engine_for(group))]
        seconds = time_groups(self.engine_for, others, min(self.slots(), len(others)))
        most_cores = min(map(self.most_cores, others), default=1)
        return sum(time_groups(self.engine_for, alone)) + finish_time(seconds, self.slots(), most_cores)

    def close(self) -> None:
        self._recent.clear()
        self._blas.restore_original_limits()


class Appetite(NamedTuple):
    most_cores: int
    bytes_each: int
    """The run takes at most this much memory for each core that it has."""


class CorePool:
    """Lends spare cores to the runs that can use several, within `cores` cores and `memory` bytes in all.

    It does so by setting their `Progress.cores`. Every run has one core, whatever the limits, so the scheduler must
    not start too many.
    """

    def __init__(self, cores: int, memory: float) -> None:
        self.cores, self.memory = cores, memory
        self._runs: dict[Progress, Appetite] = {}
        self._waiting: set[Progress] = set()
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, progress: Progress, appetite: Appetite) -> Iterator[None]:
        """Registers a run while it trains. If its core was lent to another run, this first waits to get it back."""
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
