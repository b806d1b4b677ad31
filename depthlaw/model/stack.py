"""The stack is the family of the original study: every layer keeps the grid's side and has the same width."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from depthlaw.model.family import Family
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import Convolution, GlobalAveragePool, Layer, LayerNorm, LinearHead, ReLU, Residual, Shape
from depthlaw.model.network import Sight
from depthlaw.model.widths import fitted, stated_channels
from depthlaw.settings.recipe import HIDDEN_TARGET, Recipe

LARGEST_GRID = 64


@dataclass(frozen=True)
class Stack(LayeredNetwork):
    """A stack is `depth` blocks of a convolution, a norm over the whole image and a ReLU, and then a linear head."""

    pooled: bool = False
    """If this is set, the head reads each channel's mean instead of every position."""
    residual: bool = False
    """If this is set, each block but the first adds its input before the ReLU."""
    scaled_branches: bool = False
    """If this is set, the gains of each block but the first start at 1 / sqrt(depth)."""
    kernel: int = 3
    dilation: int = 1

    @classmethod
    def of(cls, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> "Stack":
        """Returns the stack that a recipe trains at this grid and depth."""
        stack = cls(
            grid,
            depth,
            stated_channels(recipe, grid),
            inputs,
            classes,
            pooled=recipe.head == "pooled",
            residual=recipe.residual,
            scaled_branches=recipe.branch_gain == "scaled",
            kernel=recipe.kernel,
            dilation=recipe.dilation,
        )
        return fitted(stack, recipe.values_target, recipe.macs_target)

    def stages(self) -> list[Stage]:
        hidden = Shape(self.channels, self.grid, self.grid)
        first = (self._convolution(self.inputs), LayerNorm(hidden), ReLU(hidden))
        gain = 1 / math.sqrt(self.depth) if self.scaled_branches else 1
        branch = (self._convolution(self.channels), LayerNorm(hidden, gain))
        later = (Residual(hidden, branch), ReLU(hidden)) if self.residual else (*branch, ReLU(hidden))
        return [Stage(first), Stage(later, repeats=self.depth - 1)]

    def head(self) -> list[Layer]:
        hidden = Shape(self.channels, self.grid, self.grid)
        if not self.pooled:
            return [LinearHead(hidden, self.classes)]
        pool = GlobalAveragePool(hidden)
        return [pool, LinearHead(pool.output, self.classes)]

    def _convolution(self, inputs: int) -> Convolution:
        return Convolution(Shape(inputs, self.grid, self.grid), self.channels, self.kernel, self.dilation)

    def inputs_of(self, block: int) -> int:
        """Counts the channels that the convolution of a block reads."""
        return self.channels if block else self.inputs

    @property
    def model(self) -> str:
        return "stack"

    @property
    def sight(self) -> Sight:
        return Sight(radius=self._convolution(self.channels).window // 2)

    @cached_property
    def script_values(self) -> int:
        """Counts the values as the original script does, which leaves out the norms' gains and biases."""
        counted = (each for each in self.repeated_layers() if not isinstance(each[0], LayerNorm))
        return sum(repeats * layer.values for layer, repeats in counted)


class StackFamily(Family):
    name = "stack"
    own_settings = ("outside", "head", "residual", "branch_gain", "kernel", "dilation", "hidden_target")
    default_width: ClassVar = {"hidden_target": HIDDEN_TARGET}
    format = 1
    has_uniform_layers = True
    needs_images_in_memory = True

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> Stack:
        return Stack.of(recipe, grid, depth, inputs, classes)

    def problem_at(self, grid: int) -> str | None:
        if grid <= LARGEST_GRID:
            return None
        return f"grids must be at most {LARGEST_GRID} for the stack; got {grid}. Lower it, or give --model convnet."
