"""A pretrained network is the first blocks of one of timm's ResNets, frozen, under a linear head.

Its name says how it is built, so its costs are known without PyTorch and without a download.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

from depthlaw.errors import DepthlawError
from depthlaw.model.code import ModelCode
from depthlaw.model.family import Family, Guide
from depthlaw.model.network import Counts, Network
from depthlaw.settings.recipe import Recipe
from depthlaw.settings.resnet import Architecture

EXAMPLE = "timm/resnet18.a1_in1k"
TIMM_RESNETS = "resnet(18|34|50|101|152)"
COLOURS = 3
MOST_SEARCHED_DEPTHS = 17


def unsupported(name: str) -> DepthlawError:
    return DepthlawError(f"{name} is not a timm ResNet-18, 34, 50, 101 or 152. Try {EXAMPLE}.")


def named_architecture(model: str) -> Architecture:
    """Returns the whole ResNet that a name such as timm/resnet18.a1_in1k stands for, or refuses the name."""
    if not (found := re.fullmatch(rf"timm/{TIMM_RESNETS}\.[\w.-]+", model)):
        raise unsupported(model)
    return Architecture.named(found[1])


def count_blocks(model: str) -> int:
    """Returns the number of residual blocks in a pretrained model, which is its greatest depth."""
    return sum(named_architecture(model).layers)


class _Body(NamedTuple):
    """Describes a ResNet from its input to the end of some layer."""

    side: int
    channels: int = COLOURS
    values: int = 0
    macs: int = 0
    activations: int = 0
    reach: int = 1
    step: int = 1
    """Neighbouring positions are this many pixels of the image apart."""

    def window(self, size: int, stride: int) -> "_Body":
        reach = self.reach + (size - 1) * self.step
        return self._replace(side=-(-self.side // stride), reach=reach, step=self.step * stride)

    def convolved(self, channels: int, size: int, stride: int = 1) -> "_Body":
        """Adds a convolution and its BatchNorm."""
        after, weights = self.window(size, stride), self.channels * channels * size**2
        return after._replace(
            channels=channels,
            values=self.values + weights + 2 * channels,
            macs=self.macs + weights * after.side**2,
            activations=self.activations + channels * after.side**2,
        )

    def with_block(self, kind: str, width: int, stride: int) -> "_Body":
        if kind == "basic":
            after = self.convolved(width, 3, stride).convolved(width, 3)
        else:
            after = self.convolved(width, 1).convolved(width, 3, stride).convolved(4 * width, 1)
        if (stride, self.channels) == (1, after.channels):
            return after
        shortcut = _Body(self.side, self.channels).convolved(after.channels, 1, stride)
        return after._replace(values=after.values + shortcut.values, macs=after.macs + shortcut.macs)


@dataclass(frozen=True)
class PretrainedNetwork(Network):
    """Keeps `depth` blocks. Its `channels` are those of the last, and are 0 if the model has too few blocks."""

    model: str = EXAMPLE
    revision: str | None = None
    """The commit on the Hub that has the weights, if a study names one."""

    @classmethod
    def of(cls, model: str, grid: int, depth: int, inputs: int, classes: int) -> Self:
        network = cls(grid, depth, 0, inputs, classes, model)
        return replace(network, channels=network.features) if depth <= count_blocks(model) else network

    def with_sources(self, code: ModelCode | None, counts: Counts | None, revision: str | None) -> Self:
        return replace(self, revision=revision)

    def whole(self) -> Self:
        """Returns the network with all the blocks, which is the one that the images pass through."""
        return self.of(self.model, self.grid, count_blocks(self.model), self.inputs, self.classes)

    @cached_property
    def architecture(self) -> Architecture:
        """Describes the kept blocks and the head, as a ResNet whose later stages are short or absent."""
        whole = named_architecture(self.model)
        kept = [min(count, self.depth - sum(whole.layers[:stage])) for stage, count in enumerate(whole.layers)]
        return whole.model_copy(update={"layers": tuple(count for count in kept if count > 0), "classes": self.classes})

    @cached_property
    def _bodies(self) -> list[_Body]:
        """Describes the network up to the end of the stem, and of each kept block."""
        shape = self.architecture
        bodies = [_Body(self.grid).convolved(shape.base_width, 7, 2).window(3, 2)]
        for stage, count in enumerate(shape.layers):
            for index in range(count):
                stride = 2 if stage and not index else 1
                bodies.append(bodies[-1].with_block(shape.block, shape.base_width << stage, stride))
        return bodies

    @property
    def features_so_far(self) -> int:
        """Counts the pooled features of all the kept blocks together."""
        return sum(body.channels for body in self._bodies[1:])

    @property
    def features(self) -> int:
        return self._bodies[-1].channels

    @property
    def values(self) -> int:
        return self._bodies[-1].values + self.head_values

    @property
    def macs(self) -> int:
        return self._bodies[-1].macs + self.features * self.classes

    @property
    def reach(self) -> int:
        return min(self.grid, self._bodies[-1].reach)

    @property
    def hidden(self) -> int:
        """Counts the outputs of the stem's convolution for one image."""
        return self._bodies[0].activations

    @property
    def activations(self) -> int:
        return self._bodies[-1].activations


class PretrainedFamily(Family):
    name = "timm/NAME"
    idle_settings = tuple(
        key
        for key in Recipe.model_fields
        if key not in ("model", "split", "held_out_from", "detail", "balance", "metric")
    )
    default_width: ClassVar = {}
    format = 3
    prepares_images = True
    is_frozen = True

    @classmethod
    def has(cls, model: str) -> bool:
        return bool(re.fullmatch(r"timm/[\w.-]+", model))

    @property
    def guide(self) -> Guide:
        """Every depth is tried, from the deepest, since one pass gives the features of all. timm trained at 224."""
        blocks = count_blocks(self.model)
        depths = range(blocks, 0, -math.ceil(blocks / MOST_SEARCHED_DEPTHS))
        return Guide({}, rates=(), depths=depths[::-1], first_depths=depths, trusts_first_depth=True, photo_side=224)

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> PretrainedNetwork:
        return PretrainedNetwork.of(self.model, grid, depth, inputs, classes)

    def describe(self, depth: int, epochs: int) -> tuple[str, str]:
        return f"{depth} of the {count_blocks(self.model)} blocks of {self.model}", "frozen, under a head fitted"
