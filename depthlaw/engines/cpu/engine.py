"""The `cpu` engine trains with SIMD kernels: the stack on one core, and any network of units on several."""

from collections.abc import Iterator, Sequence

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.engines.base import FAST_ENGINES_IMPLEMENT, Progress, mean_loss
from depthlaw.engines.cpu import _kernels
from depthlaw.engines.cpu.buffers import kernel_numbers
from depthlaw.engines.cpu.calls import CALL_MACS, address, aligned_zeros, initial_states, slices
from depthlaw.engines.cpu.units import UnitTrainer, most_threads
from depthlaw.engines.layout import Layout
from depthlaw.engines.unit_layout import UnitLayout
from depthlaw.model.network import Network
from depthlaw.model.stack import Stack
from depthlaw.model.weights import Weights
from depthlaw.settings.sweep import Recipe
from depthlaw.support import machine


def simd_paths() -> list[str]:
    """Lists the instruction sets that this processor can run, fastest first."""
    return [name for name, usable in _kernels.paths().items() if usable]


class CpuEngine:
    name = "cpu"
    implements = FAST_ENGINES_IMPLEMENT

    def __init__(self, path: str | None = None) -> None:
        self.path = path or simd_paths()[0]

    def hardware(self) -> str:
        return f"{machine.processor()} ({self.path})"

    def versions(self) -> dict[str, str]:
        return {}

    def workers(self, jobs: int) -> int:
        return jobs

    def most_runs(self) -> int:
        return 1

    def most_cores(self, network: Network, recipe: Recipe) -> int:
        """Returns the most cores that one run can keep busy."""
        return 1 if isinstance(network, Stack) else most_threads(recipe)

    def free_bytes(self) -> int:
        return machine.free_bytes()

    def bytes_needed(self, network: Network, recipe: Recipe, runs: int, images: int) -> int:
        layout: Layout | UnitLayout
        if not isinstance(network, Stack):
            layout = UnitLayout(network, recipe.optimizer == "muon")
            workspace = _kernels.unit_workspace_floats(self.path, kernel_numbers(layout), 1)
        else:
            layout = Layout(network, True)
            workspace = _kernels.workspace_floats(self.path, layout.numbers())
        # Beside the workspace: Adam's three arrays, and the initial and final weights as Python sees them.
        return 4 * (workspace + 6 * runs * layout.size)

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> "CpuTrainer | UnitTrainer":
        if not isinstance(network, Stack):
            return UnitTrainer(_kernels, self.path, network, recipe, data, initial, progress)
        layout = Layout(network, recipe.outside == "learned")
        return CpuTrainer(self.path, layout, recipe.batch, data, initial, progress)


class CpuTrainer:
    def __init__(
        self, path: str, layout: Layout, batch: int, data: GridData, initial: Sequence[Weights], progress: Progress
    ) -> None:
        data.check(layout.stack.inputs, layout.stack.grid, layout.stack.classes)
        self.path, self.layout, self.batch, self.data, self.progress = path, layout, batch, data, progress
        self.shape = layout.numbers()
        self.workspace = aligned_zeros(_kernels.workspace_floats(path, self.shape))
        self.states = initial_states(layout, initial)

    def _slices(self, images: int, unit: int) -> Iterator[slice]:
        return slices(images, unit, CALL_MACS // self.layout.stack.macs)

    def _run(self, state: np.ndarray, order: np.ndarray, *rates_losses_guesses: np.ndarray | None) -> None:
        inputs = (self.workspace, state, self.data.images, self.data.labels, order)
        outputs = (*rates_losses_guesses, self.progress.stop_flag)
        _kernels.run(self.path, self.shape, *map(address, inputs), len(order), self.batch, *map(address, outputs))

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        orders, rates = np.ascontiguousarray(orders, np.int32), np.ascontiguousarray(rates, np.float32)
        losses = np.empty((*orders.shape, 2), np.float32)
        for part in self._slices(orders.shape[1], self.batch):
            for state, order, loss in zip(self.states, orders, losses, strict=True):
                self._run(state, order[part], rates[part.start // self.batch :], loss[part], None)
            self.progress.advance(len(orders[0, part]), training=True)
        return mean_loss(losses)

    def predict(self) -> np.ndarray:
        order = np.arange(len(self.data.labels), dtype=np.int32)
        guesses = np.empty((len(self.states), len(order)), np.int32)
        for part in self._slices(len(order), 256):
            for state, guess in zip(self.states, guesses, strict=True):
                self._run(state, order[part], None, None, guess[part])
            self.progress.advance(len(order[part]), training=False)
        return guesses

    def weights(self) -> list[Weights]:
        return [self.layout.unpack(state[0]) for state in self.states]
