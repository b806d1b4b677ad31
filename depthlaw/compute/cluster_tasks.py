"""What runs on a Dask worker."""

import threading
import time
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from distributed import get_client, get_worker

from depthlaw.compute.estimate import time_groups
from depthlaw.compute.training import RunGroup, train_group
from depthlaw.compute.workers import USABLE_MEMORY, needs_the_machine
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData
from depthlaw.engines import layout
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.errors import DepthlawError
from depthlaw.store.study import Run
from depthlaw.support.locks import SharedLock

ASK_SECONDS = 2

_choosing = threading.Lock()
_chosen = cache(choose_engine)
_machine = SharedLock()


def _engine(name: str) -> Engine:
    """A worker's threads share one engine, also when their first tasks start together."""
    with _choosing:
        return _chosen(name)[0]


def _engine_for(name: str, group: RunGroup) -> Engine:
    return _engine(group.engine_name(name))


class Description(NamedTuple):
    arithmetic: str
    engine: str
    most_runs: int
    implements: frozenset[str]


def describe(engine_name: str) -> Description:
    engine: Engine = _engine(engine_name)
    return Description(
        layout.ARITHMETIC, f"{engine.name} on {engine.hardware()}", engine.most_runs(), engine.implements
    )


def check_arithmetic(address: str, there: str, here: str) -> None:
    if there != here:
        raise DepthlawError(
            f"the worker at {address} has arithmetic version {there}, and this depthlaw has {here}. "
            "Install the same depthlaw on every worker."
        )


class _TaskProgress(Progress):
    """Stops a group whose sweep has gone away."""

    def __init__(self) -> None:
        super().__init__()
        self.worker, self.key = get_worker().address, get_worker().get_current_task()
        self.asked = time.monotonic()

    def advance(self, images: int, training: bool) -> None:
        if time.monotonic() > self.asked + ASK_SECONDS:
            self.asked = time.monotonic()
            # The scheduler forgets a task once no client waits for it.
            if self.key not in get_client().processing([self.worker]).get(self.worker, ()):
                self.stop()
        super().advance(images, training)


def train(engine_name: str, arithmetic: str, group: RunGroup, data: GridData) -> list[Run]:
    check_arithmetic(get_worker().address, layout.ARITHMETIC, arithmetic)  # a worker may have joined late
    engine = _engine_for(engine_name, group)
    with _machine.hold(alone=needs_the_machine(engine)):
        if group.bytes_on(engine) > USABLE_MEMORY * engine.free_bytes():
            raise MemoryError
        try:
            return train_group(engine, group, data, _TaskProgress())
        except MemoryError:
            raise MemoryError from None  # CuPy's own kind would need CuPy on the sweep's machine


def time_here(engine_name: str, groups: Sequence[RunGroup]) -> list[float]:
    return time_groups(partial(_engine_for, engine_name), groups)


def same(dataset: Dataset) -> Dataset:
    return dataset
