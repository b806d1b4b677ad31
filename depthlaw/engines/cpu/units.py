"""Trains a network of units with the `cpu` engine's kernels, on as many cores as its `Progress` allows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress, check_moves, mean_loss
from depthlaw.engines.cpu.buffers import kernel_numbers
from depthlaw.engines.cpu.calls import CALL_MACS, address, aligned_zeros, initial_states, slices
from depthlaw.engines.unit_layout import UnitLayout
from depthlaw.model.layers import NORM_IMAGES
from depthlaw.model.network import Network
from depthlaw.model.weights import Weights
from depthlaw.settings.sweep import Recipe

CALL_PIXELS = 1 << 23
"""A call into the kernels reads at most about this many pixel values, which large data makes just before the call."""
PREDICTED_TOGETHER = 128


def most_threads(recipe: Recipe) -> int:
    """Returns the most threads that a step can keep busy, which is one for each chunk of its batch."""
    return -(-recipe.batch // NORM_IMAGES)


def _taken(data: GridData, order: np.ndarray, threads: int) -> np.ndarray:
    """Returns `data.take(order)`, made by this many threads."""
    if threads == 1:
        return data.take(order)
    images = np.empty((len(order), *data.source.shape[1:]), np.float32)

    def fill(part: slice) -> None:
        images[part] = data.take(order[part])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, slices(len(order), NORM_IMAGES, NORM_IMAGES)))
    return images


class UnitTrainer:
    """Trains the runs in turn. It is given the extension module, so that a test can give it another build."""

    def __init__(
        self,
        kernels: ModuleType,
        path: str,
        network: Network,
        recipe: Recipe,
        data: GridData,
        initial: Sequence[Weights],
        progress: Progress,
    ) -> None:
        data.check(network.inputs, network.grid, network.classes)
        self.kernels, self.path, self.network = kernels, path, network
        self.recipe, self.data, self.progress = recipe, data, progress
        self.layout = UnitLayout(network, recipe.optimizer == "muon")
        self.shape = kernel_numbers(self.layout)
        self.log_shares = data.log_shares(network.classes) if recipe.balance else None
        self.states = initial_states(self.layout, initial)
        self.steps_taken = 0
        self._workspace, self._workspace_threads = aligned_zeros(0), 0

    def _slices(self, images: int, unit: int) -> Iterator[slice]:
        pixels = self.network.inputs * self.network.grid**2
        return slices(images, unit, min(2 * CALL_MACS // self.network.macs, CALL_PIXELS // pixels))

    def _threads(self) -> int:
        """Returns how many threads the next call uses, and makes room for them in the workspace."""
        threads = max(1, min(self.progress.cores, most_threads(self.recipe)))
        if threads != self._workspace_threads:
            self._workspace = aligned_zeros(self.kernels.unit_workspace_floats(self.path, self.shape, threads))
            self._workspace_threads = threads
        return threads

    def _run(
        self,
        state: np.ndarray,
        order: np.ndarray,
        *,
        moves: np.ndarray | None = None,
        rates: np.ndarray | None = None,
        losses: np.ndarray | None = None,
        guesses: np.ndarray | None = None,
    ) -> None:
        """Trains one run on these images if there are rates, and otherwise predicts their classes."""
        threads = self._threads()
        if self.data.is_held:
            images, labels = self.data.images, self.data.labels
        else:
            images, labels = _taken(self.data, order, threads), self.data.labels[order]
            order = np.arange(len(order), dtype=np.int32)
        self.kernels.run_units(
            self.path,
            self.shape,
            threads,
            *map(address, (self._workspace, state, images, labels, order, moves)),
            len(order),
            self.recipe.batch,
            self.steps_taken,
            *map(address, (rates, self.log_shares)),
            self.recipe.label_smoothing,
            *map(address, (losses, guesses, self.progress.stop_flag)),
        )

    def epoch(self, orders: np.ndarray, rates: np.ndarray, moves: np.ndarray | None = None) -> np.ndarray:
        orders, rates = np.ascontiguousarray(orders, np.int32), np.ascontiguousarray(rates, np.float32)
        if moves is not None:
            moves = np.ascontiguousarray(moves, np.int32)
            check_moves(moves, orders, self.network.grid)
        self._guesses = np.empty(orders.shape, np.int32)
        losses, batch = np.empty((*orders.shape, 2), np.float32), self.recipe.batch
        for part in self._slices(orders.shape[1], batch):
            for run, state in enumerate(self.states):
                self._run(
                    state,
                    orders[run, part],
                    moves=None if moves is None else moves[run, part],
                    rates=rates[part.start // batch :],
                    losses=losses[run, part],
                    guesses=self._guesses[run, part],
                )
            images = len(orders[0, part])
            self.steps_taken += -(-images // batch)
            self.progress.advance(images, training=True)
        return mean_loss(losses)

    def predict(self, images: slice = slice(None)) -> np.ndarray:
        order = np.arange(len(self.data.labels), dtype=np.int32)[images]
        guesses = np.empty((len(self.states), len(order)), np.int32)
        for part in self._slices(len(order), PREDICTED_TOGETHER):
            for state, guess in zip(self.states, guesses, strict=True):
                self._run(state, order[part], guesses=guess[part])
            self.progress.advance(len(order[part]), training=False)
        return guesses

    def weights(self) -> list[Weights]:
        return [self.layout.unpack(state[0]) for state in self.states]

    def training_guesses(self) -> np.ndarray:
        return self._guesses

    def moments(self) -> list[list[Weights]]:
        return [list(map(self.layout.unpack, state[1:])) for state in self.states]

    def resume(self, moments: Sequence[Sequence[Weights]], steps_taken: int) -> None:
        self.states[:, 1:], self.steps_taken = [list(map(self.layout.pack, each)) for each in moments], steps_taken
