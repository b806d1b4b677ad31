"""The ResNet of He et al. (2016) as layers, and the plain network that is the same without its shortcuts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from depthlaw.model.convnet import WITH_GAINS, ConvnetFamily
from depthlaw.model.family import Family, Guide
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import (
    BatchNorm,
    GlobalAveragePool,
    Layer,
    LinearHead,
    PlainConvolution,
    ReLU,
    Residual,
    Shape,
)
from depthlaw.model.module_network import ModuleFamily
from depthlaw.model.network import Sight
from depthlaw.model.widths import fitted, stated_channels
from depthlaw.settings.recipe import Recipe

BOTTLENECK_EXPANSION = 4


def _normed(shape: Shape, channels: int, size: int, stride: int = 1, gain: float = 1) -> tuple[Layer, Layer]:
    convolution = PlainConvolution(shape, channels, size, stride=stride, is_centred=True)
    return convolution, BatchNorm(convolution.output, gain)


@dataclass(frozen=True)
class ResNet(LayeredNetwork):
    """A 3x3 stem, stages of blocks and a pooled head. A stage after the first halves the side and doubles the width."""

    blocks: tuple[int, ...] = (1,)
    """This counts the blocks of each stage. They add up to the depth."""
    has_bottlenecks: bool = False
    is_plain: bool = False
    zero_init: bool = False
    """If this is set, each block that has a shortcut starts as that alone."""

    @property
    def model(self) -> str:
        return "plain" if self.is_plain else "resnet"

    @property
    def sight(self) -> Sight | None:
        return None if self.blocks[1:] else Sight(radius=1 if self.has_bottlenecks else 2, stem=3)

    def _block(self, shape: Shape, width: int, stride: int) -> tuple[Layer, ...]:
        if self.has_bottlenecks:
            steps = [(width, 1, 1), (width, 3, stride), (BOTTLENECK_EXPANSION * width, 1, 1)]
        else:
            steps = [(width, 3, stride), (width, 3, 1)]
        branch: tuple[Layer, ...] = ()
        for step in steps[:-1]:
            branch += _normed(branch[-1].output if branch else shape, *step)
            branch += (ReLU(branch[-1].output),)
        branch += _normed(branch[-1].output, *steps[-1], gain=0 if self.zero_init and not self.is_plain else 1)
        output = branch[-1].output
        if self.is_plain:
            return *branch, ReLU(output)
        projection = _normed(shape, output.channels, 1, stride) if output != shape else ()
        return Residual(shape, branch, projection), ReLU(output)

    @cached_property
    def _stages(self) -> list[Stage]:
        stem = _normed(Shape(self.inputs, self.grid, self.grid), self.channels, 3)
        stages = [Stage((*stem, ReLU(stem[-1].output)))]
        for stage, count in enumerate(self.blocks):
            first = self._block(stages[-1].block[-1].output, self.channels << stage, 2 if stage else 1)
            stages += [Stage(first), Stage(self._block(first[-1].output, self.channels << stage, 1), count - 1)]
        return stages

    def stages(self) -> list[Stage]:
        return self._stages

    def head(self) -> list[Layer]:
        pool = GlobalAveragePool(self._stages[-1].block[-1].output)
        return [pool, LinearHead(pool.output, self.classes)]


class ResNetFamily(Family):
    name = "resnet"
    own_settings = ("hidden_target", "norm", "stages", "block", "zero_init")
    default_width = ModuleFamily.default_width
    new_study_defaults: ClassVar = {"norm": "chunk"}
    is_made_of_units = True
    guide: Guide = replace(
        ConvnetFamily.guide,
        recipe={**ConvnetFamily.guide.recipe, **WITH_GAINS, "norm": "chunk", "stages": 3, "zero_init": True},
        first_depths=(3, 6, 9, 2),
    )

    def for_recipe(self, recipe: Recipe) -> Family:
        """A norm over the whole batch needs a PyTorch module."""
        return self if recipe.norm == "chunk" else ModuleFamily(self.model, self.foreign_settings)

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> ResNet:
        stages = min(depth, recipe.stages)
        resnet = ResNet(
            grid,
            depth,
            stated_channels(recipe, grid),
            inputs,
            classes,
            blocks=tuple((depth + stage) // stages for stage in range(stages)),
            has_bottlenecks=recipe.block == "bottleneck",
            is_plain=self.model == "plain",
            zero_init=recipe.zero_init,
        )
        return fitted(resnet, recipe.values_target, recipe.macs_target)


class PlainFamily(ResNetFamily):
    name = "plain"
