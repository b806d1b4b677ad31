"""These protocols say what every engine offers, and the functions are those that the engines share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from depthlaw.data.grids import GridData
from depthlaw.errors import DepthlawError
from depthlaw.model.weights import ModuleState, Weights
from depthlaw.settings.sweep import Recipe


class StoppedError(Exception):
    """A worker raises this once its `Progress` has been told to stop."""


class Progress:
    """Tells whoever waits for a worker how far it has come, and tells the worker when to stop."""

    def __init__(self) -> None:
        self.passes = 0.0
        """This counts the images that each run has trained on. An image that it predicted counts as a third."""
        self.stop_flag = np.zeros(1, np.int32)
        """The flag is an array, so that the CPU kernels can read it in the middle of a step."""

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


class Engine(Protocol):
    name: str
    implements: frozenset[str]
    """This names the settings that the engine supports, among those that are declared with `engine=True`."""

    def hardware(self) -> str: ...

    def versions(self) -> dict[str, str]:
        """Returns the versions of the libraries that only this engine uses."""

    def workers(self, jobs: int) -> int:
        """Returns how many groups to train at a time, given `jobs` cores."""

    def most_runs(self) -> int:
        """Returns the most runs that are worth training as one group."""

    def free_bytes(self) -> int: ...

    def bytes_needed(self, network: Any, recipe: Recipe, runs: int, images: int, /) -> int:
        """Returns the memory that a group of runs takes, on data of that many images."""

    def trainer(
        self, network: Any, recipe: Recipe, data: GridData, initial: Sequence[Any], progress: Progress, /
    ) -> Trainer:
        """Returns a trainer of the network, or raises `cannot_train` if the engine lacks one of its layers.

        `initial` has each run's `Weights`, or its `ModuleState` if the network is a PyTorch module.
        """


def cannot_train(engines: str, what: str) -> DepthlawError:
    """Returns the error with which an engine refuses a network or a layer, rather than train something else."""
    return DepthlawError(f"{engines} cannot train {what}. Choose another engine.")


def check_implemented(recipe: Recipe, engine_name: str, implements: frozenset[str]) -> None:
    """Refuses a setting that an engine would otherwise ignore."""
    changed = recipe.changed()
    for key, setting in recipe.declared().items():
        if setting.engine and key in changed and key not in implements:
            raise DepthlawError(f"the {engine_name} engine has no {key}. Leave out that setting, or --engine.")


def mean_loss(parts: np.ndarray) -> np.ndarray:
    """Returns each run's mean cross-entropy from the [run, image, 2] that the C++ and CUDA kernels write.

    The two numbers are the softmax's denominator, and how far the label's logit is below the largest.
    """
    with np.errstate(all="ignore"):
        return (np.log(parts[..., 0], dtype=np.float64) + parts[..., 1]).mean(axis=-1)
