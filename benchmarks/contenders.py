"""Times training steps of a study's arms on one of our engines, on PyTorch or on JAX."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import GridData, at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Progress
from depthlaw.engines.choice import choose_engine
from depthlaw.engines.dense import DenseEngine
from depthlaw.model.schedule import epoch_rates
from depthlaw.model.stack import Stack
from depthlaw.model.weights import initial_weights
from depthlaw.settings.sweep import SweepConfig

BLOCKS = 4
"""The first block of steps warms up, and the fastest of the others counts."""
SPAWN = multiprocessing.get_context("spawn")

Place = tuple[int, int]


class Timing(NamedTuple):
    step: float
    """Seconds for one step of one seed."""
    step_in_turn: float
    """The same when each arm waits for the one before it, which shows whether they otherwise overlap."""
    start_up: float
    """Seconds to build and compile, without the imports."""
    losses: np.ndarray
    """Of the first seed, by block and arm."""


Measurement = tuple[str, Callable[[], list[Timing]]]
"""A contender's name, and a call that returns its timings or raises what stopped it."""


def steps_in_a_block(form: str, device: str) -> int:
    return 100 if device == "cuda" and form != "dense" else 2


def arms_of(config: SweepConfig) -> list[Place]:
    return sorted({key[:2] for key in config.runs()}, key=lambda arm: -Stack.of(config, *arm, 1, 10).macs)


def _builder(form: str, device: str) -> Callable[..., Any]:
    """Returns what makes a contender's trainer from a stack, a recipe, data and initial weights."""
    if form.startswith("PyTorch"):
        return partial(import_module("benchmarks.peers.with_torch").TorchTrainer, device=device, form=form)
    if form.startswith("JAX"):
        return partial(import_module("benchmarks.peers.with_jax").JaxTrainer, device=device, form=form)
    engine = DenseEngine() if (form, device) == ("dense", "cpu") else choose_engine(form)[0]
    return partial(engine.trainer, progress=Progress())


def _data(grid: int, images: int) -> GridData:
    sample = load_sample()
    data = at_grid(sample, split_dataset(sample, "pooled", min(images, 5000), 1), grid)
    repeated = np.arange(images) % data.n_train
    return GridData(data.images[repeated], data.labels[repeated], images)


def time_arms(form: str, device: str, config: SweepConfig, arms: list[Place], steps: int) -> Timing:
    """Times one arm on a CPU, or all of them together on a GPU."""
    seeds, images = len(config.seeds) if device == "cuda" or "vmap" in form else 1, steps * config.batch
    orders = np.tile(np.arange(images, dtype=np.int32), (seeds, 1))
    build, data = _builder(form, device), {grid: _data(grid, images) for grid in {grid for grid, _ in arms}}
    started = time.perf_counter()
    trainers = [
        build(stack, config, data[stack.grid], [initial_weights(stack, seed) for seed in range(seeds)])
        for stack in (Stack.of(config, *arm, 1, 10) for arm in arms)
    ]
    seconds, losses = [], []
    with ThreadPoolExecutor(len(arms)) as pool:
        for rates in epoch_rates(config.model_copy(update={"epochs": BLOCKS}), images, features=1):
            losses.append([loss[0] for loss in pool.map(lambda each, rates=rates: each.epoch(orders, rates), trainers)])
            seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
    best = in_turn = min(seconds[1:])
    if len(arms) > 1:
        for trainer in trainers:
            trainer.epoch(orders, rates)
        in_turn = time.perf_counter() - started
    return Timing(best / steps / seeds, in_turn / steps / seeds, max(0, seconds[0] - best), np.array(losses))


def within(seconds: float, work: Callable[[], Timing]) -> list[Timing]:
    """Does the work in a new process, so that a crash or a hang ends only that."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        others = set(multiprocessing.active_children())
        future = pool.submit(work)
        try:
            return [future.result(seconds)]
        except TimeoutError:
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise TimeoutError(f"it did not finish in {seconds:g} s") from None


def on_the_gpu(config: SweepConfig, forms: Sequence[str], limit: float) -> Iterator[Measurement]:
    """Gives the card to one contender at a time, for at most `limit` seconds."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    for form in forms:
        work = partial(time_arms, form, "cuda", config, arms_of(config), steps_in_a_block(form, "cuda"))
        yield form, partial(within, limit, work)


def _pin(free_cores: Any) -> None:
    core = free_cores.get()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})


def on_cores(config: SweepConfig, forms: Sequence[str], cores: int) -> Iterator[Measurement]:
    """The contenders take turns on each arm, so that other work on the machine slows them alike."""
    os.environ |= {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }
    free_cores, arms = SPAWN.Queue(), arms_of(config)
    for core in range(cores):
        free_cores.put(core)
    with ProcessPoolExecutor(cores, SPAWN, _pin, (free_cores,)) as pool:
        tasks = {
            (arm, form): pool.submit(time_arms, form, "cpu", config, [arm], steps_in_a_block(form, "cpu"))
            for arm in arms
            for form in forms
        }
        for form in forms:
            yield form, lambda form=form: [tasks[arm, form].result() for arm in arms]
