"""Trains and scores a ResNet on the `cpu` or `cuda` engine, with the network and the recipe of a sweep."""

from collections.abc import Generator
from concurrent.futures import wait
from itertools import islice
from typing import Any, cast

import numpy as np

from depthlaw import __version__
from depthlaw.compute.card_trial import engine_for_work
from depthlaw.compute.scheduler import TICK
from depthlaw.compute.training import RunGroup, train_epochs
from depthlaw.compute.workers import USABLE_MEMORY, in_a_thread
from depthlaw.data.averaging import cell_weight
from depthlaw.data.dataset import Dataset
from depthlaw.data.grids import at_grid, grid_moments
from depthlaw.data.splits import Split
from depthlaw.engines.base import Progress, UnitsTrainer
from depthlaw.engines.layout import ARITHMETIC
from depthlaw.errors import DepthlawError
from depthlaw.model.convnet import MUON_RECIPE, WITH_GAINS
from depthlaw.model.schedule import epoch_orders
from depthlaw.model.sizing import batch_for, muon_rate
from depthlaw.model.weights import initial_weights
from depthlaw.resnet.as_layers import from_pytorch, layered, to_pytorch
from depthlaw.resnet.checkpoint import Checkpoint
from depthlaw.resnet.learner import Part
from depthlaw.resnet.record import ResNetRecord
from depthlaw.settings.resnet import MUON_EPOCHS, MUON_LEAST_PASSES, Preprocessing, ResNetConfig, ResNetRecipe
from depthlaw.settings.study import Settings
from depthlaw.support import machine


def muon_recipe(request: ResNetConfig, images: int, flip: bool) -> ResNetRecipe:
    """Fills in the defaults, which depend on the number of training images and on each other."""
    epochs = request.recipe(epochs=int(np.clip(MUON_LEAST_PASSES // images, *MUON_EPOCHS))).epochs
    batch = request.recipe(batch=batch_for(images, epochs)).batch
    return request.recipe(optimizer="muon", epochs=epochs, batch=batch, lr=muon_rate(images, epochs, batch), flip=flip)


def square_intake(dataset: Dataset, train: np.ndarray) -> Preprocessing:
    """Describes what `at_grid` does to the images: it averages them to their shorter side, and standardises them."""
    *sides, channels = dataset.images.shape[1:]
    white = np.iinfo(dataset.images.dtype).max * cell_weight(dataset.images, grid := min(sides))
    mean, sd = ((each / white,) * channels for each in grid_moments(dataset, train, grid))
    return Preprocessing(shape=(grid, grid, channels), mean=mean, sd=sd, resizing="area")


class EngineLearner:
    """Making one chooses the engine. It takes no memory for the images until it starts."""

    def __init__(self, record: ResNetRecord, dataset: Dataset, parts: Split, device: str, jobs: int | None) -> None:
        network, recipe = layered(record.architecture, record.intake), record.recipe
        assert network
        self.network, self.dataset, self.parts, self.seed = network, dataset, parts, recipe.seed
        self.progress, self.steps_in_epoch = Progress(), -(-record.n_train // recipe.batch)
        sizes = {"data": record.data_sha256, "n_train": record.n_train, "n_test": len(parts.test)}
        self.settings = Settings.model_validate(
            {**MUON_RECIPE, **WITH_GAINS, "model": network.model, "norm": "chunk", "arithmetic": ARITHMETIC}
            | recipe.model_dump(exclude={"seed"})
            | sizes
        )
        if problem := self.settings.problem_at(network.grid):
            raise DepthlawError(problem.partition(", or a share")[0] + ".")
        group, cores = RunGroup(self.settings, network, (self.seed,), len(dataset)), jobs or machine.cores()
        self.engine, self.unused_gpu = engine_for_work(device, [group], cores)
        needed, free = group.bytes_on(self.engine), USABLE_MEMORY * self.engine.free_bytes()
        if needed > free:
            raise DepthlawError(
                f"out of memory: the model needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. Free some "
                "memory, or lower --base-width or --layers."
            )
        self.progress.cores = min(cores, int(free // needed))

    def provenance(self) -> dict[str, Any]:
        versions = {"depthlaw": __version__, "arithmetic": ARITHMETIC} | self.engine.versions()
        return {"hardware": f"{self.engine.name} on {self.engine.hardware()}", "versions": versions}

    def start(self, record: ResNetRecord, checkpoint: Checkpoint | None) -> None:
        network, self._data = self.network, at_grid(self.dataset, self.parts, self.network.grid)
        weights = from_pytorch(network, checkpoint.weights) if checkpoint else initial_weights(network, self.seed)
        trainer = self.engine.trainer(network, self.settings, self._data, [weights], self.progress)
        self._trainer, done = cast(UnitsTrainer, trainer), len(record.history)
        if checkpoint:
            stored = checkpoint.momentum.items()
            moments = [{name[2:]: each for name, each in stored if name.startswith(first)} for first in ("0.", "1.")]
            self._trainer.resume([[from_pytorch(network, each) for each in moments]], done * self.steps_in_epoch)
        self._epochs = train_epochs(trainer, network, self.settings, [self.seed], self._data.n_train, done=done)
        self._orders = islice(epoch_orders(self.seed, self._data.n_train), done, None)

    def epoch(self, number: int) -> Generator[float, None, None]:
        before, losses = self.progress.passes, in_a_thread(lambda: next(self._epochs))
        try:
            while not wait([losses], TICK).done:
                yield (self.progress.passes - before) / self._data.n_train
        except BaseException:  # an interrupt, or the end of the generator
            self.progress.stop()
            raise
        loss, labels = float(losses.result()[0]), self._data.labels[next(self._orders)]
        self.outcome = loss, float(np.mean(self._trainer.training_guesses()[0] == labels))

    def guesses(self, part: Part) -> np.ndarray:
        start = len(self.parts.train) + len(self.parts.held_out) * (part == "test")
        return self._trainer.predict(slice(start, start + len(getattr(self.parts, part))))[0]

    def checkpoint(self, record: ResNetRecord) -> Checkpoint:
        weights = to_pytorch(self.network, self._trainer.weights()[0], (len(record.history) + 1) * self.steps_in_epoch)
        moments = enumerate(to_pytorch(self.network, each) for each in self._trainer.moments()[0])
        return Checkpoint(record, weights, {f"{at}.{name}": each for at, one in moments for name, each in one.items()})
