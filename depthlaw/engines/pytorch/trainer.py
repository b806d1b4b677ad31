"""The loops that train and run a PyTorch module, for sweeps and for `depthlaw resnet train` alike."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from depthlaw.engines.pytorch.augment import augment
from depthlaw.engines.pytorch.grid_inputs import GridInputs
from depthlaw.engines.pytorch.inputs import Scaler
from depthlaw.engines.pytorch.modules import logits_of, parameter_groups
from depthlaw.engines.pytorch.muon import Muon, takes_muon
from depthlaw.engines.pytorch.precision import true_fp32

Phase = Literal["forward", "backward", "update", "predicting"]
Guard = Callable[[Phase], AbstractContextManager[object]]
"""Gives the context that a phase runs in, which is how a sweep contains a user's errors and random numbers."""


@dataclass(frozen=True)
class Method:
    """How a module is trained, apart from the order of the images and the learning rates."""

    optimiser: Literal["adam", "sgd", "muon"]
    weight_decay: float
    label_smoothing: float = 0
    shift: int = 0
    flip: bool = False
    erase: int = 0
    bf16: bool = False
    compiled: bool = False
    fixed_moments: bool = False
    """If this is set, BatchNorm keeps the moments that it has, and normalises by them in training too."""


class ModuleTrainer:
    """Trains one module on images that are on its device. Nothing in a step waits for that device."""

    def __init__(
        self,
        module: nn.Module,
        method: Method,
        images: Tensor | GridInputs,
        labels: np.ndarray,
        scaler: Scaler | None = None,
        guard: Guard = nullcontext,
        log_shares: np.ndarray | None = None,
    ) -> None:
        """With a `scaler`, `images` are the pixels that it uploaded. Without one, they are the module's inputs.

        Any `log_shares` are added to the logits in training.
        """
        self.log_shares = None if log_shares is None else torch.tensor(log_shares, device=images.device)
        self.module, self.method, self.scaler, self.guard = module, method, scaler, guard
        self.images, self.labels = images, torch.tensor(labels, dtype=torch.long, device=images.device)
        self.forward = torch.compile(module) if method.compiled else module
        self.optimisers = _optimisers(module, method)
        self.totals = torch.zeros(2, dtype=torch.float64, device=images.device)
        """The summed loss and the count of right answers, over the epoch so far."""

    def epoch(
        self, order: np.ndarray, batch_sizes: list[int], rates: Iterable[Sequence[float]], draws: Tensor | None = None
    ) -> Iterator[int]:
        """Trains on the images in `order`, and yields each batch's size once its step is under way.

        `rates` has, for each step, a learning rate for each of the module's `parameter_groups`. Images are augmented
        if there are `draws`, which has a row for each place in the order: random numbers, or for `GridInputs` a move.
        """
        batches = torch.tensor(order, dtype=torch.long, device=self.images.device).split(batch_sizes)
        if isinstance(self.images, GridInputs):
            inputs = self.images.batches(order, batch_sizes, draws)
        else:
            batch_draws = [None] * len(batches) if draws is None else draws.to(self.images.device).split(batch_sizes)
            inputs = map(partial(self._inputs, self.images), batches, batch_draws)
        self.totals.zero_()
        with self.guard("update"):
            self.module.train(not self.method.fixed_moments)
        for batch, step_rates, images in zip(batches, rates, inputs, strict=True):
            self._step(images, self.labels[batch], step_rates)
            yield len(batch)

    def _inputs(self, uploaded: Tensor, batch: Tensor, draws: Tensor | None) -> Tensor:
        images = self.scaler(uploaded[batch]) if self.scaler else uploaded[batch]
        if draws is not None:
            images = augment(images, draws, self.method.shift, self.method.flip, self.method.erase)
        return self.scaler.for_model(images) if self.scaler else images.contiguous()

    @true_fp32()
    def _step(self, images: Tensor, labels: Tensor, rates: Sequence[float]) -> None:
        count = len(labels)
        if count == 1:  # BatchNorm cannot train on one value, and an image twice has the gradient of that image
            images, labels = images.repeat(2, 1, 1, 1), labels.repeat(2)
        groups = [group for optimiser in self.optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        with self.guard("forward"):
            with torch.autocast(images.device.type, torch.bfloat16) if self.method.bf16 else nullcontext():
                logits = self.forward(images)
            logits = logits.float() if self.method.bf16 else logits
            logits = logits if self.log_shares is None else logits + self.log_shares
            loss = nn.functional.cross_entropy(logits, labels, label_smoothing=self.method.label_smoothing)
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        with self.guard("backward"):
            loss.backward()
        with self.guard("update"):
            for optimiser in self.optimisers:
                optimiser.step()
        self.totals += torch.stack([loss.detach() * count, (logits.argmax(dim=1) == labels)[:count].sum()])

    def momentum(self) -> dict[str, Tensor]:
        """Returns SGD's momentum for each parameter, by its name."""
        state = self.optimisers[0].state
        return {name: state[each]["momentum_buffer"] for name, each in self.module.named_parameters()}

    def resume(self, weights: dict[str, Tensor], momentum: dict[str, Tensor]) -> None:
        self.module.load_state_dict(weights)
        for name, each in self.module.named_parameters():
            self.optimisers[0].state[each]["momentum_buffer"] = torch.empty_like(each).copy_(momentum[name])


def _optimisers(module: nn.Module, method: Method) -> list[torch.optim.Optimizer]:
    """Returns optimisers whose parameter groups, taken one after another, are the module's `parameter_groups`."""
    kernels, head, others = parameter_groups(module)
    if method.optimiser == "muon":
        others += [each for each in kernels if not takes_muon(each)]
    groups: list[dict[str, Any]] = [
        {"params": kernels, "weight_decay": method.weight_decay},
        {"params": head, "weight_decay": method.weight_decay},
        {"params": others, "weight_decay": 0.0},
    ]
    if method.optimiser == "sgd":
        return [torch.optim.SGD(groups, momentum=0.9, nesterov=True, foreach=True)]
    if method.optimiser == "muon":
        return [Muon(filter(takes_muon, kernels), method.weight_decay), torch.optim.AdamW(groups[1:], foreach=True)]
    return [torch.optim.AdamW(groups, foreach=True)]


def predict(module: nn.Module, batches: Iterable[Tensor], guard: Guard = nullcontext) -> Iterator[Tensor]:
    """Yields the module's outputs for each batch of its inputs, in eval mode."""
    for images in batches:
        with guard("predicting"), true_fp32(), torch.no_grad():
            outputs = logits_of(module.eval(), images)
        yield outputs


def classify(module: nn.Module, batches: Iterable[Tensor], guard: Guard = nullcontext) -> np.ndarray:
    """Returns each image's likeliest class, or -1 where its logits are not finite."""
    outputs = predict(module, batches, guard)
    classes = [torch.where(logits.isfinite().all(dim=1), logits.argmax(dim=1), -1) for logits in outputs]
    return torch.cat(classes).cpu().numpy()
