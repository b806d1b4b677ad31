"""What runs on a Dask worker."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from distributed import get_worker

from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData
from depthlaw.engines import layout
from depthlaw.engines.base import Engine, Watch
from depthlaw.engines.choice import choose_engine
from depthlaw.errors import DepthlawError
from depthlaw.estimate import time_packs
from depthlaw.store import Run
from depthlaw.training import Pack, train_pack
from depthlaw.workers import USABLE_MEMORY

_engine = cache(lambda name: choose_engine(name)[0])


class Description(NamedTuple):
    arithmetic: str
    engine: str
    most_runs: int


def describe(engine_name: str) -> Description:
    engine: Engine = _engine(engine_name)
    return Description(layout.ARITHMETIC, f"{engine.name} on {engine.hardware()}", engine.most_runs())


def check_arithmetic(address: str, there: str, here: str) -> None:
    if there != here:
        raise DepthlawError(
            f"the worker at {address} has arithmetic version {there}, and this depthlaw has {here}. "
            "Install the same depthlaw on every worker."
        )


class _TaskWatch(Watch):
    """Stops a pack whose sweep has gone away."""

    def __init__(self) -> None:
        super().__init__()
        self.task = get_worker().state.tasks[get_worker().get_current_task()]

    def advance(self, images: int, training: bool) -> None:
        if self.task.state == "cancelled":
            self.stop()
        super().advance(images, training)


def train(engine_name: str, arithmetic: str, pack: Pack, data: GridData) -> list[Run]:
    check_arithmetic(get_worker().address, layout.ARITHMETIC, arithmetic)  # a worker may have joined late
    engine = _engine(engine_name)
    if pack.bytes_on(engine) > USABLE_MEMORY * engine.free_bytes():
        raise MemoryError
    try:
        return train_pack(engine, pack, data, _TaskWatch())
    except MemoryError:
        raise MemoryError from None  # CuPy's own kind would need CuPy on the sweep's machine


def time_here(engine_name: str, packs: Sequence[Pack]) -> list[float]:
    return time_packs(_engine(engine_name), packs)


def same(dataset: Dataset) -> Dataset:
    return dataset
