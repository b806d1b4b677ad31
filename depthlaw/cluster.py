"""Trains packs on a Dask cluster: one that exists, or one with a worker for each of this machine's GPUs."""

import logging
import os
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

import dask
from distributed import Client, KilledWorker, Nanny, Scheduler, SpecCluster, get_worker

from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, at_grid
from depthlaw.data.splits import Parts
from depthlaw.engines import layout
from depthlaw.engines.base import Engine, Watch
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cuda import STREAMS
from depthlaw.errors import DepthlawError
from depthlaw.estimate import finish_time, time_packs
from depthlaw.store import Run
from depthlaw.terminal import counted
from depthlaw.training import Pack, train_pack
from depthlaw.workers import USABLE_MEMORY

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
PATIENCE_SECONDS = 120
"""How long a cluster may be without workers."""

# What follows, up to ClusterWorkers, runs on the workers.

_engine = cache(lambda name: choose_engine(name)[0])


class Description(NamedTuple):
    arithmetic: str
    engine: str
    most_runs: int


def _describe(engine_name: str) -> Description:
    engine: Engine = _engine(engine_name)
    return Description(layout.ARITHMETIC, f"{engine.name} on {engine.hardware()}", engine.most_runs())


def _check_arithmetic(address: str, there: str, here: str) -> None:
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


def _train(engine_name: str, arithmetic: str, pack: Pack, data: GridData) -> list[Run]:
    _check_arithmetic(get_worker().address, layout.ARITHMETIC, arithmetic)  # a worker may have joined late
    engine = _engine(engine_name)
    if pack.bytes_on(engine) > USABLE_MEMORY * engine.free_bytes():
        raise MemoryError
    try:
        return train_pack(engine, pack, data, _TaskWatch())
    except MemoryError:
        raise MemoryError from None  # CuPy's own kind would need CuPy on the sweep's machine


def _time(engine_name: str, packs: Sequence[Pack]) -> list[float]:
    return time_packs(_engine(engine_name), packs)


def _same(dataset: Dataset) -> Dataset:
    return dataset


def gpu_cluster(devices: Sequence[str]) -> SpecCluster:
    """A process for each GPU, which sees only that one. Every port is on loopback."""
    local = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    workers = {
        device: {
            "cls": Nanny,
            "options": local
            | {
                "nthreads": STREAMS,
                "memory_limit": 0,
                "env": {"CUDA_VISIBLE_DEVICES": device},
                "silence_logs": logging.CRITICAL,
            },
        }
        for device in devices
    }
    # Dask would otherwise set OMP_NUM_THREADS=1 and the like in this process, for good.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        return SpecCluster(workers, {"cls": Scheduler, "options": local | {"port": 0}}, silence_logs=logging.CRITICAL)


def visible_gpus(count: int) -> list[str]:
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in names.split(",")][:count] if names else list(map(str, range(count)))


class ClusterWorkers:
    """The data goes to the workers and the results come back through Dask, so no disk is shared."""

    def __init__(self, cluster: str | Sequence[str], engine_name: str, dataset: Dataset, parts: Parts) -> None:
        """`cluster` is a scheduler's address, or the GPUs of this machine to start one for."""
        self.engine_name, self.dataset, self.parts = engine_name, dataset, parts
        self._data: dict[int | None, Any] = {}
        self._tasks: set[Any] = set()
        self._threads, self._counted, self._last_seen = 0, 0.0, time.monotonic()
        with ExitStack() as stack:
            for name in ("distributed", "distributed.client", "tornado.application"):
                logging.getLogger(name).setLevel(logging.CRITICAL)  # what matters comes back as an exception
            target = cluster if isinstance(cluster, str) else stack.enter_context(gpu_cluster(cluster))
            try:
                self.client = stack.enter_context(Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise DepthlawError(
                    f"no Dask scheduler answers at {cluster}. Check that it runs, and give it as tcp://HOST:PORT."
                ) from error
            self.address = self.client.scheduler.address
            while not self.slots():
                time.sleep(0.2)
            self.descriptions = self._check_workers()
            self._resources = stack.pop_all()

    def _check_workers(self) -> list[Description]:
        try:
            found = self.client.run(_describe, self.engine_name, on_error="return")
        except Exception as error:  # a worker that cannot unpickle the call raises whatever its import raised
            found = {self.address: error}
        for address, description in found.items():
            if isinstance(description, Exception):
                raise DepthlawError(
                    f"a worker at {address} cannot train: {description} Install the same depthlaw on every worker."
                )
            _check_arithmetic(address, description.arithmetic, layout.ARITHMETIC)
        return list(found.values())

    def describe(self) -> str:
        engines = "; ".join(sorted({description.engine for description in self.descriptions}))
        return (
            f"{engines}, {self.slots()} at a time on {counted(len(self.descriptions), 'Dask worker')} at {self.address}"
        )

    def slots(self) -> int:
        """Asked again each second, since workers come and go."""
        now = time.monotonic()
        if now > self._counted + 1 or not self._threads:
            try:
                self._threads, self._counted = sum(self.client.nthreads().values()), now
            except (OSError, AttributeError, RuntimeError) as error:
                raise self._lost() from error
        if self._threads:
            self._last_seen = now
        elif now > self._last_seen + PATIENCE_SECONDS:
            raise DepthlawError(
                f"the cluster at {self.address} has had no workers for {PATIENCE_SECONDS} s. Start some, and run the "
                "command again. Finished runs are kept."
            )
        return self._threads

    def _lost(self) -> DepthlawError:
        return DepthlawError(f"lost the cluster at {self.address}. Run the command again; finished runs are kept.")

    def divide(self, arm: Pack) -> list[Pack]:
        return arm.split(-(-len(arm.seeds) // min(description.most_runs for description in self.descriptions)))

    def fit(self, packs: Sequence[Pack]) -> bool:
        return True  # each worker checks its own memory

    def _grid(self, grid: int) -> Any:
        # As tasks and not scattered data, so that the scheduler can make them again when a worker dies.
        with warnings.catch_warnings(action="ignore"):  # Dask warns of a large argument
            if not self._data:
                self._data[None] = self.client.submit(_same, self.dataset, pure=False)
            if grid not in self._data:
                self._data[grid] = self.client.submit(at_grid, self._data[None], self.parts, grid, pure=False)
        return self._data[grid]

    def start(self, pack: Pack, watch: Watch) -> "Future[list[Run]]":
        result: Future[list[Run]] = Future()

        def finished(task: Any) -> None:
            try:
                result.set_result(task.result())
            except KilledWorker:
                result.set_exception(
                    DepthlawError(
                        f"workers died again and again on grid {pack.stack.grid}, depth {pack.stack.depth}. "
                        "See their logs, and check their memory limit. Finished runs are kept."
                    )
                )
            except (DepthlawError, MemoryError) as error:
                result.set_exception(error)
            except BaseException as error:
                result.set_exception(
                    DepthlawError(
                        f"the cluster at {self.address} failed ({type(error).__name__}: {str(error)[:200]}). "
                        "Run the command again; finished runs are kept."
                    )
                )
            self._tasks.discard(task)

        data = self._grid(pack.stack.grid)
        task = self.client.submit(_train, self.engine_name, layout.ARITHMETIC, pack, data, pure=False)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return result

    def estimate(self, packs: Sequence[Pack]) -> float:
        seconds = self.client.submit(_time, self.engine_name, packs, pure=False).result()
        on_gpus = min(description.most_runs for description in self.descriptions) > 1
        return finish_time(seconds, len(self.descriptions) if on_gpus else self.slots())

    def close(self) -> None:
        with suppress(OSError):
            self._resources.close()
