"""Keeps this machine's cores or GPU busy with packs."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol
from weakref import WeakValueDictionary

from threadpoolctl import threadpool_limits

from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, at_grid
from depthlaw.data.splits import Parts
from depthlaw.engines.base import Engine, Watch
from depthlaw.errors import DepthlawError
from depthlaw.estimate import finish_time, time_packs
from depthlaw.store import Run
from depthlaw.training import Pack, train_pack

TICK = 0.2
USABLE_MEMORY = 0.9


class Workers(Protocol):
    """Somewhere to train: this machine, or a cluster."""

    def describe(self) -> str: ...

    def slots(self) -> int:
        """How many packs can train at once."""

    def divide(self, arm: Pack) -> list[Pack]:
        """Cut an arm's seeds into packs that fit."""

    def fit(self, packs: Sequence[Pack]) -> bool:
        """Whether there is memory for all of these at once."""

    def start(self, pack: Pack, watch: Watch) -> "Future[list[Run]]": ...

    def estimate(self, packs: Sequence[Pack]) -> float:
        """Seconds to train them all, from a few timed steps."""

    def close(self) -> None: ...


def too_large(pack: Pack, detail: str) -> DepthlawError:
    stack = pack.stack
    return DepthlawError(
        f"out of memory: a run of grid {stack.grid}, depth {stack.depth} and {stack.channels:,} channels {detail}. "
        "Free some memory, or lower --channels, --hidden-target, --depths or --batch. Finished runs are kept."
    )


class LocalWorkers:
    """A thread for each pack. The kernels release the GIL."""

    def __init__(self, engine: Engine, jobs: int, dataset: Dataset, parts: Parts) -> None:
        self.engine, self.jobs, self.dataset, self.parts = engine, jobs, dataset, parts
        self.budget = USABLE_MEMORY * engine.free_bytes()
        self._grids: WeakValueDictionary[int, GridData] = WeakValueDictionary()
        self._recent: deque[GridData] = deque(maxlen=3)
        self._lock = threading.Lock()
        self._blas = threadpool_limits(1, "blas")  # so that `jobs` is the number of cores used

    def describe(self) -> str:
        return f"{self.engine.name} on {self.engine.hardware()}, {self.slots()} at a time"

    def slots(self) -> int:
        return self.engine.workers(self.jobs)

    def divide(self, arm: Pack) -> list[Pack]:
        needed = arm.split(len(arm.seeds))[0].bytes_on(self.engine)
        if needed > self.budget:
            raise too_large(arm, f"needs {needed / 1e9:,.1f} GB, and {self.budget / 1e9:,.1f} GB is free")
        most = min(self.engine.most_runs(), int(self.budget // needed))
        return arm.split(-(-len(arm.seeds) // most))

    def fit(self, packs: Sequence[Pack]) -> bool:
        return sum(pack.bytes_on(self.engine) for pack in packs) <= self.budget

    def data(self, grid: int) -> GridData:
        """Kept while a pack uses it, or while it is among the last few made."""
        with self._lock:
            data = self._grids.get(grid)
            if data is None:
                data = self._grids[grid] = at_grid(self.dataset, self.parts, grid)
                self._recent.append(data)
            return data

    def start(self, pack: Pack, watch: Watch) -> "Future[list[Run]]":
        future: Future[list[Run]] = Future()

        def work() -> None:
            try:
                future.set_result(train_pack(self.engine, pack, self.data(pack.stack.grid), watch))
            except MemoryError:
                future.set_exception(MemoryError())  # without the traceback, which would keep the buffers alive
            except BaseException as error:
                future.set_exception(error)

        # Not a ThreadPoolExecutor, whose threads would hold up the exit after Ctrl-C.
        threading.Thread(target=work, daemon=True).start()
        return future

    def estimate(self, packs: Sequence[Pack]) -> float:
        # A GPU's slots share one card, so there the sum is an upper bound.
        return finish_time(time_packs(self.engine, packs), self.slots() if self.engine.most_runs() == 1 else 1)

    def close(self) -> None:
        self._recent.clear()
        self._blas.restore_original_limits()


def train_all(workers: Workers, packs: Sequence[Pack]) -> Generator[tuple[list[Run], float], None, None]:
    """Yields, several times a second, the runs that just finished and the share of the work that is done.

    The longest packs start first, so that no core idles long at the end. When memory runs out after all, the pack is
    halved and fewer train at once. Closing the iterator stops the workers.
    """
    waiting = deque(sorted(packs, key=lambda pack: -pack.work))
    running: dict[Future[list[Run]], tuple[Pack, Watch]] = {}
    total, done = sum(pack.work for pack in packs), 0.0
    most = len(packs)
    try:
        while waiting or running:
            slots = min(most, workers.slots())
            while waiting and len(running) < slots:
                if running and not workers.fit([waiting[0], *(pack for pack, _ in running.values())]):
                    break
                pack, watch = waiting.popleft(), Watch()
                running[workers.start(pack, watch)] = pack, watch

            runs: list[Run] = []
            failure = None
            for future in wait(running, TICK, FIRST_COMPLETED).done:
                pack, _ = running.pop(future)
                error = future.exception()
                if error is None:
                    runs += future.result()
                    done += pack.work
                elif not isinstance(error, MemoryError):
                    failure = error
                elif len(pack.seeds) == 1 and most == 1 and not running:
                    failure = too_large(pack, "does not fit")
                else:
                    most = max(1, len(running))
                    waiting.extendleft(pack.split(2))
            under_way = sum(pack.work * watch.passes / pack.passes for pack, watch in running.values())
            yield runs, (done + under_way) / total
            if failure:
                raise failure
    finally:
        for _, watch in running.values():
            watch.stop()
