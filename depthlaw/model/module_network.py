"""A user's own model is a PyTorch module, and so is a ResNet whose norms take the whole batch."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from depthlaw.model.code import IN_MEMORY, ModelCode
from depthlaw.model.family import Family
from depthlaw.model.network import Counts, Network, Sight
from depthlaw.model.stack import Stack, StackFamily
from depthlaw.model.widths import stated_channels
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.resnet import Architecture

RESNETS = ("resnet", "plain")
RESNET_SIGHT = Sight(radius=2, stem=3)
"""A ResNet has one 3x3 convolution as its stem, and two in each block."""


@dataclass(frozen=True)
class ModuleNetwork(Network):
    """Holds the arguments that build a PyTorch module, and the module's costs. It imports no PyTorch itself."""

    model: str = "resnet"
    code: ModelCode | None = None
    counts: Counts | None = None

    def with_sources(self, code: ModelCode | None, counts: Counts | None, revision: str | None) -> Self:
        return replace(self, code=code, counts=counts, channels=counts.channels if counts else self.channels)

    @property
    def architecture(self) -> Architecture | None:
        """Describes the built-in ResNet, which has one stage of `depth` blocks. A user's model has no description."""
        if self.model not in RESNETS:
            return None
        sizes = {"base_width": self.channels, "classes": self.classes, "inputs": self.inputs, "side": self.grid}
        return Architecture.named(20, layers=[self.depth], plain=self.model == "plain", zero_init=False, **sizes)

    @cached_property
    def _costs(self) -> Counts | Network:
        """Gives the counts, or for a module that has not been built yet a guess: the costs of a stack of its size.

        The guess lets a module that is far too large be refused unbuilt, and lets advice weigh an untrained depth.
        """
        return self.counts or Stack(self.grid, self.depth, self.channels, self.inputs, self.classes)

    @property
    def values(self) -> int:
        return self._costs.values

    @property
    def macs(self) -> int:
        return self._costs.macs

    @property
    def features(self) -> int:
        return self._costs.features

    @property
    def sight(self) -> Sight | None:
        return RESNET_SIGHT if self.model in RESNETS else None

    @property
    def reach(self) -> int | None:
        return min(self.grid, self.sight.side(self.depth)) if self.sight else None


class ModuleFamily(Family):
    own_settings = ("hidden_target",)
    default_width = StackFamily.default_width
    format = 2
    has_uniform_layers = True
    is_measured = True

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> ModuleNetwork:
        return ModuleNetwork(grid, depth, stated_channels(recipe, grid), inputs, classes, self.model)


class UsersFamily(ModuleFamily):
    name = "FILE.py:FUNCTION"
    needs_code = True

    @classmethod
    def has(cls, model: str) -> bool:
        return bool(re.fullmatch(rf"(.+\.py:|{IN_MEMORY})\w+", model))
