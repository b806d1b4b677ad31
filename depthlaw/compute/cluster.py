"""Trains groups on a Dask cluster: one that exists, or one with a worker for each of this machine's GPUs."""

import logging
import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, NamedTuple

import dask
from distributed import Client, KilledWorker, Nanny, Scheduler, SpecCluster, get_client, get_worker

from depthlaw.compute.card_trial import WRONG_BITS, gives_the_cpus_bits
from depthlaw.compute.estimate import finish_time, time_groups
from depthlaw.compute.training import RunGroup, train_group
from depthlaw.compute.workers import USABLE_MEMORY, in_a_thread, needs_the_machine
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, grid_data, grid_data_key
from depthlaw.engines import layout
from depthlaw.engines.base import Engine, Progress, check_implemented
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.cuda.engine import STREAMS
from depthlaw.errors import DepthlawError
from depthlaw.store.study import Run
from depthlaw.support.locks import SharedLock
from depthlaw.support.terminal import counted

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
PATIENCE_SECONDS = 120
"""How long a cluster may be without workers."""
ASK_SECONDS = 2

_choosing = threading.Lock()
_chosen = cache(choose_engine)
_machine = SharedLock()
_trusted: set[str] = set()
"""The models for which a worker's GPU has given the CPU's bits."""


class Description(NamedTuple):
    arithmetic: str
    engine: str
    most_runs: int
    implements: frozenset[str]


def gpu_cluster(devices: Sequence[str]) -> SpecCluster:
    """A process for each GPU, which sees only that one. Every port is on loopback."""
    local = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    options = local | {"nthreads": STREAMS, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    workers = {gpu: {"cls": Nanny, "options": options | {"env": {"CUDA_VISIBLE_DEVICES": gpu}}} for gpu in devices}
    # Dask would otherwise set OMP_NUM_THREADS=1 and the like in this process, for good.
    with dask.config.set({"distributed.nanny.pre-spawn-environ": {}}):
        return SpecCluster(workers, {"cls": Scheduler, "options": local | {"port": 0}}, silence_logs=logging.CRITICAL)


def visible_gpus(count: int) -> list[str]:
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in names.split(",")][:count] if names else list(map(str, range(count)))


class ClusterWorkers:
    """The data goes to the workers and the results come back through Dask, so no disk is shared."""

    def __init__(self, cluster: str | Sequence[str], engine_name: str, datasets: Mapping[str, Dataset]) -> None:
        """`cluster` is a scheduler's address, or the GPUs of this machine to start one for."""
        self.engine_name, self.datasets = engine_name, datasets
        self._data: dict[object, Any] = {}
        self._running: dict[Any, str | None] = {}
        """Each task, and the worker that it was sent to."""
        self._threads: dict[str, int] = {}
        self._counted, self._last_seen = 0.0, time.monotonic()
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
            found = self.client.run(_describe_here, self.engine_name, on_error="return")
        except Exception as error:  # a worker that cannot unpickle the call raises whatever its import raised
            found = {self.address: error}
        for address, description in found.items():
            if isinstance(description, Exception):
                raise DepthlawError(
                    f"a worker at {address} cannot train: {description} Install the same depthlaw on every worker."
                )
            check_arithmetic(address, description.arithmetic, layout.ARITHMETIC)
        return list(found.values())

    def describe(self) -> str:
        engines = "; ".join(sorted({description.engine for description in self.descriptions}))
        return (
            f"{engines}, {self.slots()} at a time on {counted(len(self.descriptions), 'Dask worker')} at {self.address}"
        )

    def slots(self) -> int:
        """The cluster's threads. They are counted again each second, since workers come and go."""
        now = time.monotonic()
        if now > self._counted + 1 or not self._threads:
            try:
                self._threads, self._counted = self.client.nthreads(), now
            except (OSError, AttributeError, RuntimeError) as error:
                raise self._failed(error) from error
        if self._threads:
            self._last_seen = now
        elif now > self._last_seen + PATIENCE_SECONDS:
            raise DepthlawError(
                f"the cluster at {self.address} has had no workers for {PATIENCE_SECONDS} s. Start some, and run the "
                "command again. Finished runs are kept."
            )
        return sum(self._threads.values())

    def most_runs(self) -> int:
        return min(description.most_runs for description in self.descriptions)

    def _failed(self, error: BaseException) -> DepthlawError:
        return DepthlawError(
            f"the cluster at {self.address} failed ({type(error).__name__}: {' '.join(str(error).split())[:200]}). "
            "Run the command again; finished runs are kept."
        )

    def divide(self, arm: RunGroup) -> list[RunGroup]:
        if arm.engine_name(self.engine_name) == "torch":
            return arm.split(len(arm.seeds))
        for description in self.descriptions:
            check_implemented(arm.settings, description.engine, description.implements)
        return arm.split(-(-len(arm.seeds) // self.most_runs()))

    def fit(self, groups: Sequence[RunGroup]) -> bool:
        return True  # each worker checks its own memory

    def _grid_data(self, group: RunGroup) -> Any:
        settings, key = group.settings, grid_data_key(group.settings, group.network.grid)
        # As tasks and not scattered data, so that the scheduler can make them again when a worker dies.
        with warnings.catch_warnings(action="ignore"):  # Dask warns of a large argument
            if settings.data not in self._data:
                self._data[settings.data] = self.client.submit(_same, self.datasets[settings.data], pure=False)
            if key not in self._data:
                arguments = (self._data[settings.data], settings, group.network.grid)
                self._data[key] = self.client.submit(grid_data, *arguments, pure=False)
        return self._data[key]

    def start(self, group: RunGroup, progress: Progress) -> "Future[list[Run]]":
        # Left to itself, Dask piles tasks on the worker that has their data, not knowing how long they take.
        load = Counter(list(self._running.values()))
        idlest = min(self._threads, key=lambda worker: (load[worker] + 1) / self._threads[worker], default=None)
        arguments = (self.engine_name, layout.ARITHMETIC, group, self._grid_data(group))
        task = self.client.submit(_train_here, *arguments, pure=False, workers=idlest, allow_other_workers=bool(idlest))
        self._running[task] = idlest
        # Not a callback: Dask has one thread for all of those, and a result from a closing client can block it.
        return in_a_thread(lambda: self._result(task, group))

    def _result(self, task: Any, group: RunGroup) -> list[Run]:
        try:
            return task.result()
        except KilledWorker as error:
            raise DepthlawError(
                f"workers died again and again on grid {group.network.grid}, depth {group.network.depth}. "
                "See their logs, and check their memory limit. Finished runs are kept."
            ) from error
        except (DepthlawError, MemoryError):
            raise
        except BaseException as error:
            raise self._failed(error) from error
        finally:
            del self._running[task]

    def estimate(self, groups: Sequence[RunGroup]) -> float:
        seconds = self.client.submit(_time_here, self.engine_name, groups, pure=False).result()
        return finish_time(seconds, len(self.descriptions) if self.most_runs() > 1 else self.slots())

    def close(self) -> None:
        with suppress(OSError):
            self._resources.close()


# The rest runs on the workers.


def _engine(name: str) -> Engine:
    """A worker's threads share one engine, also when their first tasks start together."""
    with _choosing:
        return _chosen(name)[0]


def _describe_here(engine_name: str) -> Description:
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


def _train_here(engine_name: str, arithmetic: str, group: RunGroup, data: GridData) -> list[Run]:
    check_arithmetic(get_worker().address, layout.ARITHMETIC, arithmetic)  # a worker may have joined late
    engine = _engine(group.engine_name(engine_name))
    with _machine.hold(alone=needs_the_machine(engine)):
        if group.bytes_on(engine) > USABLE_MEMORY * engine.free_bytes():
            raise MemoryError
        try:
            if engine.name == "cuda" and group.settings.model not in _trusted:
                if not gives_the_cpus_bits(engine, group):
                    raise DepthlawError(
                        f"the GPU of {get_worker().address} is faulty: {WRONG_BITS}, or give --engine cpu."
                    )
                _trusted.add(group.settings.model)
            return train_group(engine, group, data, _TaskProgress())
        except MemoryError:
            raise MemoryError from None  # CuPy's own kind would need CuPy on the sweep's machine


def _time_here(engine_name: str, groups: Sequence[RunGroup]) -> list[float]:
    return time_groups(lambda group: _engine(group.engine_name(engine_name)), groups)


def _same(dataset: Dataset) -> Dataset:
    return dataset
