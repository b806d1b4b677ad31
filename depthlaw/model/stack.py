"""The model that every engine trains: its shape and its costs."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace

from depthlaw.model.code import ModelCode
from depthlaw.settings.sweep import HIDDEN_TARGET, Recipe

MOST_FITTED_CHANNELS = 1 << 30


@dataclass(frozen=True)
class Counts:
    """What a module costs, counted from the module itself."""

    channels: int
    values: int
    macs: int
    features: int


@dataclass(frozen=True)
class Sight:
    """How the square of the image that one output position sees grows with depth."""

    radius: int = 1
    """How much further each layer or block sees on every side."""
    stem: int = 1
    """The side that a position sees before the first layer or block that counts as depth."""

    def side(self, depth: int) -> int:
        return self.stem + 2 * self.radius * depth

    def reach_depth(self, grid: float) -> int:
        """The least depth at which one position sees the whole image. The radius must not be zero."""
        return max(1, math.ceil((grid - self.stem) / (2 * self.radius)))


@dataclass(frozen=True)
class Stack:
    """`depth` layers of 3x3 convolution, whole-image norm and ReLU, then a linear head.

    With another `model`, it has the arguments that build that module, and its `counts`.
    """

    grid: int
    depth: int
    channels: int
    inputs: int = 1
    classes: int = 10
    pooled: bool = False
    residual: bool = False
    scaled_branches: bool = False
    kernel: int = 3
    dilation: int = 1
    model: str = "stack"
    code: ModelCode | None = None
    counts: Counts | None = None

    @classmethod
    def of(cls, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> "Stack":
        """It has no channels if the recipe's target for values or multiplies is too small for one."""
        channels = recipe.channels or max(1, (recipe.hidden_target or HIDDEN_TARGET) // grid**2)
        options = (recipe.head == "pooled", recipe.residual, recipe.branch_gain == "scaled")
        stack = cls(grid, depth, channels, inputs, classes, *options, recipe.kernel, recipe.dilation, recipe.model)
        if not (target := recipe.values_target or recipe.macs_target) or recipe.model != "stack":
            return stack

        def cost(channels: int) -> int:
            wider = replace(stack, channels=channels)
            return wider.values if recipe.values_target else wider.macs

        return replace(stack, channels=bisect_right(range(1, MOST_FITTED_CHANNELS), target, key=cost))

    def inputs_of(self, layer: int) -> int:
        return self.channels if layer else self.inputs

    @property
    def hidden(self) -> int:
        return self.channels * self.grid**2

    @property
    def features(self) -> int:
        """How many numbers the head reads."""
        return self.counts.features if self.counts else self.channels if self.pooled else self.hidden

    @property
    def kernel_values(self) -> int:
        return self.kernel**2 * self.channels * (self.inputs + (self.depth - 1) * self.channels)

    @property
    def head_values(self) -> int:
        return (self.features + 1) * self.classes

    @property
    def script_values(self) -> int:
        """The original script's `K`: kernels, outside weights and head, but not the norm's gains and biases."""
        return self.counts.values if self.counts else self.kernel_values + self.depth + self.head_values

    @property
    def values(self) -> int:
        """Every stored value."""
        return self.counts.values if self.counts else self.script_values + 2 * self.depth * self.hidden

    @property
    def macs(self) -> int:
        """Multiplies for one image as a direct convolution, padding included."""
        return self.counts.macs if self.counts else self.kernel_values * self.grid**2 + self.features * self.classes

    @property
    def radius(self) -> int:
        """How much further each layer or block sees. It is 0 for a user's model, where it is not known."""
        return self.dilation * (self.kernel // 2) if self.model == "stack" else 2 * (self.model in ("resnet", "plain"))

    @property
    def sight(self) -> Sight | None:
        """A ResNet has a 3x3 stem before its blocks. What a user's model sees is not known."""
        if self.model == "stack":
            return Sight(self.radius)
        return Sight(self.radius, stem=3) if self.radius else None

    @property
    def reach(self) -> int | None:
        """The side of the square that one output position sees."""
        return min(self.grid, self.sight.side(self.depth)) if self.sight else None
