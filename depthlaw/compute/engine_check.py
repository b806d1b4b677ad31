"""Holds a fast engine against the reference on a few short runs, before hours are spent on it."""

import signal
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np

from depthlaw.data.builtin.fashion import load_sample
from depthlaw.data.grids import at_grid
from depthlaw.data.splits import split_dataset
from depthlaw.engines.base import Engine, Progress
from depthlaw.engines.choice import choose_engine, initial_state
from depthlaw.engines.cuda.device import gpu_count
from depthlaw.engines.dense import DenseEngine
from depthlaw.errors import DepthlawError
from depthlaw.model.families import network_of
from depthlaw.model.schedule import epoch_orders, epoch_rates
from depthlaw.settings.recipe import Recipe

LOSS_TOLERANCE = 1e-3


def gap_to_dense(engine: str) -> float:
    """The largest difference in loss between short runs on `engine` and on `dense`, in both kinds of layout.

    `dense` runs on NumPy here. On a GPU it would need cuBLAS, which the `cuda` engine does not.
    """
    sample, recipe = load_sample(), Recipe(epochs=2, hidden_target=600)
    parts, engines = split_dataset(sample, "pooled", 300, 100), (choose_engine(engine)[0], DenseEngine())

    def losses(chosen: Engine, grid: int) -> list[np.ndarray]:
        data, network = at_grid(sample, parts, grid), network_of(recipe, grid, 3, 1, 10)
        trainer = chosen.trainer(network, recipe, data, [initial_state(network, 0)], Progress())
        epochs = zip(epoch_orders(0, data.n_train), epoch_rates(recipe, data.n_train, network.features), strict=False)
        return [trainer.epoch(order[None], rates) for order, rates in epochs]

    fast, dense = (np.array([losses(each, grid) for grid in (7, 14)]) for each in engines)
    gap = float(np.abs(fast - dense).max())
    if not gap <= LOSS_TOLERANCE:
        raise DepthlawError(f"the {engine} engine's loss is {gap:.2g} from dense's. That is a fault: please report it.")
    return gap


class CheckedEngine(NamedTuple):
    name: str
    hardware: str
    unused_gpu: str | None
    gap: float


def _check_here(name: str) -> CheckedEngine:
    engine, unused = choose_engine(name)
    return CheckedEngine(engine.name, engine.hardware(), unused, gap_to_dense(engine.name))


def check_engine(name: str) -> CheckedEngine:
    """Holds the engine against `dense`. Where workers will own the GPUs, a passing process takes the context for it."""
    if name == "cpu" or gpu_count() < 2:
        return _check_here(name)
    with ProcessPoolExecutor(1, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return pool.submit(_check_here, name).result()
