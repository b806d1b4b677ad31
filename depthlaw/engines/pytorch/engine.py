"""Trains any `torch.nn.Module` with the sweep's recipe, on a CPU or a GPU."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import nn

from depthlaw.data.grids import GridData
from depthlaw.engines.base import Progress
from depthlaw.engines.pytorch.measure import find_draws
from depthlaw.engines.pytorch.modules import (
    logits_of,
    module_to_train,
    parameter_groups,
    users_code,
    weights_of,
    where,
)
from depthlaw.engines.pytorch.precision import true_fp32
from depthlaw.engines.pytorch.randomness import RandomStream
from depthlaw.model.schedule import OTHERS
from depthlaw.model.stack import Stack
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.sweep import Recipe
from depthlaw.support import machine

PREDICT_BATCH = 256


class TorchEngine:
    name = "torch"
    implements = frozenset(
        {"batch", "outside", "head", "residual", "head_lr", "weight_decay", "model", "kernel", "dilation"}
    )

    def __init__(self, device: str | None = None) -> None:
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def hardware(self) -> str:
        return machine.processor() if self.device.type == "cpu" else torch.cuda.get_device_name(self.device)

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def workers(self, jobs: int) -> int:
        return jobs if self.device.type == "cpu" else 1

    def most_runs(self) -> int:
        return 1

    def free_bytes(self) -> int:
        return machine.free_bytes() if self.device.type == "cpu" else torch.cuda.mem_get_info(self.device)[0]

    def bytes_needed(self, stack: Stack, recipe: Recipe, runs: int, images: int) -> int:
        """A guess, for a module whose layers are about as large as the stack's."""
        activations = 6 * stack.depth * stack.hidden * min(recipe.batch, images)
        return 4 * (activations + 6 * runs * stack.values + images * stack.inputs * stack.grid**2)

    def trainer(
        self, stack: Stack, recipe: Recipe, data: GridData, initial: Sequence[Weights | ModuleState], progress: Progress
    ) -> "TorchTrainer":
        return TorchTrainer(self.device, stack, recipe, data, initial, progress)


class TorchTrainer:
    def __init__(
        self,
        device: torch.device,
        stack: Stack,
        recipe: Recipe,
        data: GridData,
        initial: Sequence[Weights | ModuleState],
        progress: Progress,
    ) -> None:
        self.stack, self.batch, self.progress, self.steps = stack, recipe.batch, progress, 0
        if device.type == "cpu":
            torch.set_num_threads(1)  # each run has one core
        with users_code(stack.code, where(stack)):
            self.images = torch.from_numpy(data.images).to(device)
            self.labels = torch.tensor(data.labels, dtype=torch.long, device=device)
            self.modules = [module_to_train(stack, recipe, each).to(device) for each in initial]
        self.optimisers = [_optimiser(module, recipe.weight_decay) for module in self.modules]
        self.draws = find_draws(stack)
        # Each seed is mixed, so that training does not draw again the numbers that made the initial weights.
        seeds = [np.random.SeedSequence(each.seed) for each in initial if isinstance(each, ModuleState)]
        self.streams = [RandomStream(int(seed.generate_state(1)[0]), device) for seed in seeds]

    def _drawing(self, run: int, draws: bool) -> AbstractContextManager[None]:
        """A pass that draws random numbers takes turns with those of other runs. Any other pass runs beside them."""
        return self.streams[run].active() if draws else nullcontext()

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        totals = torch.zeros(len(orders), dtype=torch.float64, device=self.images.device)
        batches = torch.tensor(orders, dtype=torch.long, device=self.images.device).split(self.batch, dim=1)
        for batch, step_rates in zip(batches, rates.tolist(), strict=True):
            self.steps += 1
            for run, (module, optimiser) in enumerate(zip(self.modules, self.optimisers, strict=True)):
                for group, (rate, _, _) in zip(optimiser.param_groups, step_rates, strict=True):
                    group["lr"] = rate * (1 - 0.9**self.steps)  # AdamW makes the correction that `rate` has already
                # BatchNorm cannot train on one value, and an image twice has the gradient of that image.
                chosen = batch[run].repeat(2 if batch.shape[1] == 1 else 1)
                with users_code(self.stack.code, "in training"), true_fp32():
                    with self._drawing(run, self.draws.forward or self.draws.backward):
                        loss = nn.functional.cross_entropy(module.train()(self.images[chosen]), self.labels[chosen])
                    optimiser.zero_grad()
                    with self._drawing(run, self.draws.backward):
                        loss.backward()
                    optimiser.step()
                totals[run] += loss.detach() * batch.shape[1]
            self.progress.advance(batch.shape[1], training=True)
        return totals.cpu().numpy() / orders.shape[1]

    def predict(self) -> np.ndarray:
        guesses = []
        for images in self.images.split(PREDICT_BATCH):
            logits = torch.stack([self._logits(run, images) for run in range(len(self.modules))])
            guesses.append(torch.where(logits.isfinite().all(dim=2), logits.argmax(dim=2), -1))
            self.progress.advance(len(images), training=False)
        return torch.cat(guesses, dim=1).cpu().numpy()

    def _logits(self, run: int, images: torch.Tensor) -> torch.Tensor:
        drawing = self._drawing(run, self.draws.predicting)
        with users_code(self.stack.code, "in predicting"), true_fp32(), torch.no_grad(), drawing:
            return logits_of(self.modules[run].eval(), images.clone())

    def weights(self) -> list[Weights | ModuleState]:
        return [weights_of(module) for module in self.modules]


def _optimiser(module: nn.Module, decay: float) -> torch.optim.Optimizer:
    """With the groups of `schedule.epoch_rates`, in their order."""
    groups = [
        {"params": parameters, "weight_decay": decay * (kind != OTHERS)}
        for kind, parameters in enumerate(parameter_groups(module))
    ]
    return torch.optim.AdamW(groups, foreach=True)
