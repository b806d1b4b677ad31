"""These protocols say what every engine offers, and the functions are those that the engines share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.errors import DepthlawError
from depthlaw.model.moves import MOVE_NUMBERS
from depthlaw.model.network import Network
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.recipe import ENGINE_SETTINGS, Recipe

UNITS = "units"
FAST_ENGINES_IMPLEMENT = frozenset({"batch", "outside", "head", "residual", "head_lr", "weight_decay", UNITS})
"""`cpu` and `cuda` train the same things, so that `auto` may take either."""


class StoppedError(Exception):
    """A worker raises this once its `Progress` has been told to stop."""


class Progress:
    """Tells whoever waits for a worker how far it has come, and tells the worker when to stop."""

    def __init__(self) -> None:
        self.passes = 0.0
        """This counts the images that each run has trained on. An image that it predicted counts as a third."""
        self.stop_flag = np.zeros(1, np.int32)
        """The flag is an array, so that the CPU kernels can read it in the middle of a step."""
        self.cores = 1
        """One run may use this many threads. It may change between steps, and it changes no bit of the result."""

    def stop(self) -> None:
        self.stop_flag[0] = 1

    def advance(self, images: int, training: bool) -> None:
        if self.stop_flag[0]:
            raise StoppedError
        self.passes += images if training else images / 3


class Trainer(Protocol):
    """Trains a group of runs that share a network and data, and advance together."""

    def epoch(self, orders: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Trains each run on the images `orders[run]`, at each step's `rates`. Returns each run's mean loss."""

    def predict(self) -> np.ndarray:
        """Returns [run, image]: the predicted class of every image, or -1 where the logits are not finite."""

    def weights(self) -> Sequence[Weights | ModuleState]: ...


class MovingTrainer(Trainer, Protocol):
    """An engine that implements `flip`, `shift`, `erase` and `light` has such a trainer. No other is given moves."""

    def epoch(self, orders: np.ndarray, rates: np.ndarray, moves: np.ndarray | None = None) -> np.ndarray:
        """Also makes the `moves`, which are int16 [run, place in the order, number]. `model.moves` describes them."""


class UnitsTrainer(MovingTrainer, Protocol):
    """The fast engines have such a trainer for a network of units. Its runs can be stored, and go on with either."""

    def predict(self, images: slice = ...) -> np.ndarray: ...

    def training_guesses(self) -> np.ndarray:
        """Returns [run, place in the last epoch's order]: the class that each image got when it was trained on."""

    def weights(self) -> Sequence[Weights]: ...

    def moments(self) -> list[list[Weights]]:
        """Returns the optimizer's two moments for each run."""

    def resume(self, moments: Sequence[Sequence[Weights]], steps_taken: int) -> None: ...


class Engine(Protocol):
    name: str
    implements: frozenset[str]
    """This names the settings that the engine supports, among those that are declared with `engine=True`. With
    `UNITS`, it also trains each family that is made of units, with all of that family's settings."""

    def hardware(self) -> str: ...

    def versions(self) -> dict[str, str]:
        """Returns the versions of the libraries that only this engine uses."""

    def workers(self, jobs: int) -> int:
        """Returns how many groups to train at a time, given `jobs` cores."""

    def most_runs(self) -> int:
        """Returns the most runs that are worth training as one group."""

    def free_bytes(self) -> int: ...

    def bytes_needed(self, network: Network, recipe: Recipe, runs: int, images: int) -> int:
        """Returns the memory that a group of runs takes, on data of that many images."""

    def trainer(
        self, network: Network, recipe: Recipe, data: GridData, initial: Sequence[Any], progress: Progress
    ) -> Trainer:
        """Returns a trainer of the network, or raises `cannot_train` if the engine lacks one of its layers.

        `initial` has each run's `Weights`, or its `ModuleState` if the network is a PyTorch module.
        """


def cannot_train(engines: str, what: str) -> DepthlawError:
    """Returns the error with which an engine refuses a network or a layer, rather than train something else."""
    return DepthlawError(f"{engines} cannot train {what}. Choose another engine.")


def unimplemented(recipe: Recipe, implements: frozenset[str]) -> list[str]:
    """Lists the recipe's settings that an engine with this `implements` would ignore, with any model first."""
    if recipe.family.is_made_of_units and UNITS in implements:
        return []
    lacking = [key for key in recipe.changed() if key in ENGINE_SETTINGS and key not in implements]
    return sorted(lacking, key=lambda key: key != "model")


def check_implemented(recipe: Recipe, engine_name: str, implements: frozenset[str]) -> None:
    """Refuses a setting that an engine would otherwise ignore."""
    for key in unimplemented(recipe, implements):
        what = f"model {recipe.model}" if key == "model" else f"{key} for the model {recipe.model}"
        raise DepthlawError(f"the {engine_name} engine has no {what}. Leave out that setting, or --engine.")


def check_moves(moves: np.ndarray, orders: np.ndarray, grid: int) -> None:
    """Refuses moves with which a kernel would read outside an image."""
    if moves.shape != (*orders.shape, MOVE_NUMBERS) or np.abs(moves[..., :2]).max() >= grid:
        raise ValueError("expected a move for each image, with shifts that are less than the side")


def mean_loss(parts: np.ndarray) -> np.ndarray:
    """Returns each run's mean cross-entropy from the [run, image, 2] that the C++ and CUDA kernels write.

    The two numbers are the softmax's denominator, and how far the label's logit is below the largest.
    """
    with np.errstate(all="ignore"):
        return (np.log(parts[..., 0], dtype=np.float64) + parts[..., 1]).mean(axis=-1)
