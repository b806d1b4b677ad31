"""Trains a group of runs on an engine, and turns the outcome into result records."""

import hashlib
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, Protocol, cast

import numpy as np

from depthlaw import __version__
from depthlaw.data.grids import GridData
from depthlaw.engines.base import Engine, MovingTrainer, Progress, Trainer
from depthlaw.engines.choice import engine_name_for, initial_state
from depthlaw.model.moves import epoch_moves
from depthlaw.model.network import Network
from depthlaw.model.schedule import Horizon, epoch_orders, epoch_rates
from depthlaw.model.scores import Scores, balanced_accuracy
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.study import Settings
from depthlaw.store.study import Hashes, Run, pack_bits


@dataclass(frozen=True)
class RunGroup:
    """A group is some runs that differ only by seed, and that an engine trains together."""

    settings: Settings
    network: Network
    seeds: tuple[int, ...]
    images: int
    """This counts the images in all parts of the data: training, held-out and test."""

    @property
    def passes(self) -> float:
        """Gives the value that `Progress.passes` has when the group has finished."""
        return self.settings.epochs_trained() * self.settings.n_train + self.images / 3

    @property
    def work(self) -> float:
        """Gives a number roughly proportional to the group's time. A norm costs about 60 MACs for each element."""
        return len(self.seeds) * self.passes * (self.network.macs + 60 * self.network.activations)

    @property
    def on_torch(self) -> bool:
        return self.settings.arithmetic == "torch"

    def engine_name(self, asked: str) -> str:
        """Names this group's engine, since an experiment may have variants that the engine `asked` for cannot train."""
        return "torch" if self.on_torch else engine_name_for(self.settings, asked)

    def bytes_on(self, engine: Engine) -> int:
        return engine.bytes_needed(self.network, self.settings, len(self.seeds), self.images)

    def split(self, parts: int) -> list["RunGroup"]:
        return [replace(self, seeds=self.seeds[start::parts]) for start in range(min(parts, len(self.seeds)))]


class Pace(Protocol):
    """Decides a run's length while it trains."""

    def __call__(self, done: int) -> int:
        """Returns how many epochs the run is to have in all, once so many are done."""

    def paced(self, settings: Settings) -> Settings:
        """Returns the settings with which the same run needs no clock."""


class Trained(NamedTuple):
    run: Run
    state: Weights | ModuleState
    guesses: np.ndarray
    """This is the class that the model gives to each held-out image."""


def train_group(engine: Engine, group: RunGroup, data: GridData, progress: Progress) -> list[Run]:
    return [each.run for each in train_models(engine, group, data, progress)]


def train_epochs(
    trainer: Trainer,
    network: Network,
    recipe: Recipe,
    seeds: Sequence[int],
    images: int,
    horizon: Horizon | None = None,
    done: int = 0,
) -> Iterator[np.ndarray]:
    """Trains the runs of these seeds on the first `images` images, and yields their mean losses after each epoch.

    A trainer that has resumed leaves out the epochs that are `done`.
    """
    shuffles = [islice(epoch_orders(seed, images), done, None) for seed in seeds]
    movers = [islice(epoch_moves(recipe, network.grid, seed, images), done, None) for seed in seeds]
    for rates in islice(epoch_rates(recipe, images, network.features, horizon), done, None):
        orders = np.stack([next(shuffle) for shuffle in shuffles])
        if recipe.moves_images():
            moves = np.stack([next(mover)[order] for mover, order in zip(movers, orders, strict=True)])
            yield cast(MovingTrainer, trainer).epoch(orders, rates, moves)
        else:
            yield trainer.epoch(orders, rates)


def train_models(
    engine: Engine, group: RunGroup, data: GridData, progress: Progress, pacer: Pace | None = None
) -> list[Trained]:
    """Trains the group. With a `pacer`, that decides the epochs, and the records' settings say what it decided."""
    started = time.perf_counter()
    settings, network, n_train = group.settings, group.network, data.n_train
    initial = [initial_state(network, seed) for seed in group.seeds]
    trainer = engine.trainer(network, settings, data, initial, progress)
    history = []
    for losses in train_epochs(trainer, network, settings, group.seeds, n_train, pacer or settings.horizon):
        history.append(losses)
        if not np.isfinite(losses).any():
            guesses = np.full((len(initial), len(data.labels)), -1)
            break
    else:
        guesses = trainer.predict()

    settings = pacer.paced(settings) if pacer else settings
    shared = {
        "format": settings.format(),
        "grid": network.grid,
        "depth": network.depth,
        "settings": settings,
        "engine": engine.name,
        "hardware": engine.hardware(),
        "versions": {"depthlaw": __version__, "python": platform.python_version(), "numpy": np.__version__}
        | engine.versions(),
        "seconds": round((time.perf_counter() - started) / len(initial), 3),
        "finished": datetime.now(UTC),
    }
    runs, ends = [], [n_train, n_train + settings.n_test]
    outcomes = zip(group.seeds, initial, trainer.weights(), np.transpose(history), guesses, strict=True)
    for seed, first, last, losses, guess in outcomes:
        ok = np.isfinite(losses).all() and last.finite() and guess.min() >= 0
        train, held_out, test = np.split(guess == data.labels, ends)
        order = next(epoch_orders(seed, n_train)).astype("<i4")
        outcome = {
            "seed": seed,
            "status": "ok" if ok else "diverged",
            "acc": held_out.mean() if ok else None,
            "train_acc": train.mean() if ok else None,
            "test_acc": test.mean() if ok and len(test) else None,
            "balanced": _balanced(guess, data.labels, ends) if ok and settings.metric == "balanced" else None,
            "loss": _recorded(losses),
            "correct": pack_bits(held_out) if ok else None,
            "hashes": Hashes(
                data=data.sha256,
                initial=first.sha256(),
                order=hashlib.sha256(order.tobytes()).hexdigest(),
                weights=last.sha256() if ok else None,
            ),
        }
        runs.append(Trained(Run.model_validate(shared | outcome), last, guess[slice(*ends)]))
    return runs


def _balanced(guesses: np.ndarray, labels: np.ndarray, ends: list[int]) -> Scores:
    """Scores the three parts of the data, of which the first two end at `ends`, by their balanced accuracy."""
    parts = zip(np.split(guesses == labels, ends), np.split(labels, ends), strict=True)
    train, held_out, test = (balanced_accuracy(*part) if len(part[0]) else None for part in parts)
    return Scores(acc=held_out, train_acc=train, test_acc=test)


def _recorded(losses: np.ndarray) -> list[float | None]:
    """Rounds the losses up to the first that is not finite, so the record does not depend on the rest of the group."""
    bad = np.flatnonzero(~np.isfinite(losses))
    return [round(float(loss), 6) for loss in losses[: bad[0] if len(bad) else None]] + [None] * bool(len(bad))
