"""A network is a model at one grid, depth and width. This module says what every network tells about itself."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

from depthlaw.model.code import ModelCode
from depthlaw.model.footprint import Footprint


@dataclass(frozen=True)
class Counts:
    """These are the costs of a PyTorch module, counted by running it. A study stores them."""

    channels: int
    values: int
    macs: int
    features: int


@dataclass(frozen=True)
class Sight:
    """Describes a receptive field that grows by the same amount with each unit of depth."""

    radius: int = 1
    """Each unit of depth sees this many positions further on every side."""
    stem: int = 1
    """This is the side of the receptive field before the first layer or block that counts as depth."""

    def side(self, depth: int) -> int:
        return self.stem + 2 * self.radius * depth

    def reach_depth(self, grid: float) -> int:
        """Returns the least depth at which one position sees the whole image. The radius must not be zero."""
        return max(1, math.ceil((grid - self.stem) / (2 * self.radius)))


@dataclass(frozen=True)
class Network(ABC):
    """Maps images of `inputs` channels and side `grid` to a logit for each of `classes` classes.

    A network is either a `LayeredNetwork` or a `ModuleNetwork`. It holds no weights.
    """

    grid: int
    depth: int
    channels: int
    """This is the width of the first hidden layer. It is 0 if not even one channel fits the target for the cost."""
    inputs: int = 1
    classes: int = 10

    @property
    @abstractmethod
    def model(self) -> str:
        """Gives the value of the `model` setting that makes this network."""

    @property
    @abstractmethod
    def values(self) -> int:
        """Counts the stored values, which are all the parameters."""

    @property
    @abstractmethod
    def macs(self) -> int:
        """Counts the multiply-accumulates of the forward pass for one image."""

    @property
    @abstractmethod
    def features(self) -> int:
        """Counts the numbers that the head reads."""

    @property
    @abstractmethod
    def reach(self) -> int | None:
        """Gives the side of the receptive field of a position before the head, up to the grid, if it is known."""

    @property
    def sight(self) -> Sight | None:
        """Says how the receptive field grows with depth, if it is known to grow evenly."""
        return None

    @property
    def script_values(self) -> int:
        """Counts the values that `depth_law.json` reports as `K`."""
        return self.values

    @property
    def head_values(self) -> int:
        """Counts the head's weights and biases."""
        return (self.features + 1) * self.classes

    @property
    def hidden(self) -> int:
        """Counts the activations of a hidden layer at the grid's side, for one image."""
        return self.channels * self.grid**2

    @property
    def activations(self) -> int:
        """Counts the outputs of all the convolutions for one image, taking each to be as large as the first."""
        return self.depth * self.hidden

    @property
    def footprint(self) -> Footprint | None:
        """Gives the bytes that the network takes on a microcontroller, if it can be written for one."""
        return None

    @property
    def counts(self) -> Counts | None:
        """Gives the costs that were counted by running the network, if it is a PyTorch module."""
        return None

    @property
    def code(self) -> ModelCode | None:
        """Gives the user's function that builds the network, if there is one and the user has named it."""
        return None

    def with_sources(self, code: ModelCode | None, counts: Counts | None, revision: str | None) -> Self:
        """Returns the network with whichever of these it needs. A list of layers needs none.

        They are a user's function, the costs that were counted for a module, and the Hub's commit of given weights.
        """
        return self
