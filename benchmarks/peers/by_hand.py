"""Two ways in which people get `mobile` from PyTorch in a given time: one sensible network, and Optuna with pruning.

Both have depthlaw's family and recipe, so only the engine and the use of the time differ from `find`.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.layers_torch import muon_and_adam, usual_module
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import GridData, at_grid
from depthlaw.data.splits import Split, pool_of, set_test_aside
from depthlaw.find.candidates import usual_grids
from depthlaw.model.families import network_of
from depthlaw.model.layered import LayeredNetwork
from depthlaw.model.mobile import MobileFamily
from depthlaw.model.schedule import FULL_RATE_FEATURES
from depthlaw.model.weights import initial_weights
from depthlaw.settings.recipe import ADAM_SHARE, Recipe, in_pixels

GUIDE = MobileFamily.guide
BATCH = 128
WARMUP = 0.1
SEARCH_SHARE = 0.5
FULL_TRIALS = 8
"""Optuna's search has the time for this many trials that are not pruned."""
LOOKS = 4
VALIDATION_IMAGES = 2000


class Candidate(NamedTuple):
    grid: int
    depth: int
    lr: float
    flip: bool


class Outcome(NamedTuple):
    candidate: Candidate
    epochs: float
    test_acc: float
    trials: int = 0


def _accuracy(module: nn.Module, data: GridData) -> float:
    images, labels = torch.from_numpy(data.images[data.n_train :]), data.labels[data.n_train :]
    with torch.no_grad():
        guesses = torch.cat([module.eval()(batch).argmax(dim=1) for batch in images.split(256)])
    module.train()
    return float((guesses.numpy() == labels).mean())


def _moved(images: Tensor, rng: np.random.Generator, most: int, flip: bool) -> Tensor:
    """Shifts and mirrors [image, row, column, channel], and returns them as channels-last input."""
    count, side = images.shape[:2]
    lines = np.arange(side) + rng.integers(-most, most + 1, (count, 2, 1))
    mirrored = rng.integers(0, 2, count).astype(bool) & flip
    lines[mirrored, 1] = lines[mirrored, 1, ::-1]
    lines = torch.from_numpy(side - 1 - abs(side - 1 - abs(lines)))
    pixels = (torch.arange(count)[:, None, None] * side + lines[:, 0, :, None]) * side + lines[:, 1, None, :]
    return images.flatten(0, 2).index_select(0, pixels.flatten()).view_as(images).permute(0, 3, 1, 2)


def _network(dataset: Dataset, macs: int, candidate: Candidate) -> LayeredNetwork:
    """Returns a network within the budget. Its widths are multiples of 8, which suit PyTorch, if those fill it."""
    shape = candidate.grid, candidate.depth, dataset.images.shape[3], len(dataset.classes)
    filled = network_of(Recipe(model="mobile", macs_target=macs), *shape)
    in_eights = replace(filled, channels=filled.channels // 8 * 8, extra_parts=0)
    return in_eights if in_eights.macs >= 0.75 * macs else filled


def train(
    dataset: Dataset,
    data: GridData,
    macs: int,
    candidate: Candidate,
    seconds: float,
    look: Callable[[int, float], None] | None = None,
) -> Outcome:
    """Trains for so long, with a schedule that follows the clock, and scores the images after the training ones."""
    started, network = time.monotonic(), _network(dataset, macs, candidate)
    module = usual_module(network, initial_weights(network, 0)).to(memory_format=torch.channels_last)
    muon, adam = muon_and_adam(module)
    shares = (1, ADAM_SHARE * min(1, FULL_RATE_FEATURES / network.features), GUIDE.recipe["adam_share"])
    images = torch.from_numpy(data.images[: data.n_train]).permute(0, 2, 3, 1).contiguous()
    labels, rng, seen, looks = torch.tensor(data.labels).long(), np.random.default_rng(0), 0, 1
    while True:
        for batch in torch.from_numpy(rng.permutation(data.n_train)).split(BATCH)[: max(1, data.n_train // BATCH)]:
            if (done := (time.monotonic() - started) / seconds) >= 1:
                return Outcome(candidate, seen / data.n_train, _accuracy(module, data))
            if look and done > looks / LOOKS:
                look(looks, _accuracy(module, data))
                looks += 1
            for group, share in zip([*muon.param_groups, *adam.param_groups], shares, strict=True):
                group["lr"] = share * candidate.lr * (1 - done) * min(1, done / WARMUP)
            inputs = _moved(images[batch], rng, in_pixels(GUIDE.recipe["shift"], candidate.grid), candidate.flip)
            functional.cross_entropy(
                module(inputs), labels[batch], label_smoothing=GUIDE.recipe["label_smoothing"]
            ).backward()
            for optimiser in (muon, adam):
                optimiser.step()
                optimiser.zero_grad()
            seen += len(batch)


def _final(dataset: Dataset, macs: int, candidate: Candidate, deadline: float) -> Outcome:
    usable, test = set_test_aside(dataset, "separated")
    data = at_grid(dataset, Split(pool_of(dataset, "separated").order[:usable], test, test[:0]), candidate.grid)
    return train(dataset, data, macs, candidate, deadline - time.monotonic())


def _sensible(dataset: Dataset, macs: int) -> Candidate:
    grid = usual_grids(dataset.images.shape[1:], GUIDE, macs)[-1]
    return Candidate(grid, 6, 0.1, True)


def one_network(dataset: Dataset, macs: int, deadline: float) -> Outcome:
    """Trains six blocks, with flips, for the whole time."""
    return _final(dataset, macs, _sensible(dataset, macs), deadline)


def with_optuna(dataset: Dataset, macs: int, deadline: float) -> Outcome:
    """Searches from the sensible network with TPE and median pruning, and then trains the best trial for the rest."""
    import optuna

    seconds, usable = SEARCH_SHARE * (deadline - time.monotonic()), set_test_aside(dataset, "separated")[0]
    train_part, validation = np.split(
        pool_of(dataset, "separated").order[:usable], [-min(VALIDATION_IMAGES, usable // 3)]
    )
    data_at = cache(lambda grid: at_grid(dataset, Split(train_part, validation, validation[:0]), grid))

    def objective(trial: optuna.Trial) -> float:
        def look(number: int, accuracy: float) -> None:
            trial.report(accuracy, number)
            if trial.should_prune():
                raise optuna.TrialPruned

        candidate = Candidate(
            trial.suggest_categorical("grid", usual_grids(dataset.images.shape[1:], GUIDE, macs)),
            trial.suggest_int("depth", 3, 14, log=True),
            trial.suggest_float("lr", 0.03, 0.2, log=True),
            trial.suggest_categorical("flip", [True, False]),
        )
        return train(dataset, data_at(candidate.grid), macs, candidate, seconds / FULL_TRIALS, look).test_acc

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler, pruner = optuna.samplers.TPESampler(seed=0, n_startup_trials=5), optuna.pruners.MedianPruner(2)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.enqueue_trial(_sensible(dataset, macs)._asdict())
    study.optimize(objective, timeout=seconds * (1 - 0.5 / FULL_TRIALS))
    return _final(dataset, macs, Candidate(**study.best_params), deadline)._replace(trials=len(study.trials))
