"""`mobile` is the family with the best accuracy for each multiply: depthwise layers, 1x1 layers and shortcuts."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from depthlaw.model.convnet import WITH_GAINS, ConvnetFamily
from depthlaw.model.family import Family, Guide, Lead
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import (
    BatchNorm,
    DepthwiseConvolution,
    GlobalAveragePool,
    Layer,
    LinearHead,
    PlainConvolution,
    ReLU,
    Residual,
    Shape,
)
from depthlaw.model.widths import CHANNEL_PARTS, filled, fitted
from depthlaw.settings.recipe import Recipe

LARGEST_LAST_SIDE = 5
"""Sides halve, rounding up, until they are no larger than this."""
LARGEST_FIRST_SIDE = 32
"""The stem halves the grid twice if once would leave a larger side than this."""
EXPANSION = 2
"""The inside of a block, and the head, are this many times as wide as the block's output."""


def _mixing(shape: Shape, channels: int, size: int = 1, stride: int = 1) -> tuple[Layer, ...]:
    """Returns a convolution, its norm and a ReLU."""
    convolution = PlainConvolution(shape, channels, size, stride=stride)
    return convolution, BatchNorm(convolution.output, initial_gain=1), ReLU(convolution.output)


def _block(shape: Shape, channels: int, stride: int) -> tuple[Layer, ...]:
    """Returns a block. One that keeps its shape adds its input, and starts as that shortcut alone."""
    depthwise = DepthwiseConvolution(shape, shape.channels, stride=stride)
    inside = _mixing(depthwise.output, EXPANSION * channels)
    narrowing = PlainConvolution(inside[-1].output, channels, size=1)
    has_shortcut = stride == 1 and channels == shape.channels
    branch = (depthwise, *inside, narrowing, BatchNorm(narrowing.output, initial_gain=0 if has_shortcut else 1))
    return (Residual(shape, branch),) if has_shortcut else branch


@dataclass(frozen=True)
class Mobile(LayeredNetwork):
    """A strided 4x4 stem, `depth` blocks and a pooled head. The first block at each smaller side has a stride of 2."""

    widening: float = 2
    """The width grows by this factor wherever the side halves."""
    extra_parts: int = 0
    """The smaller sides are widened as if `channels` were larger by this many `CHANNEL_PARTS`."""

    @property
    def model(self) -> str:
        return "mobile"

    @property
    def hidden(self) -> int:
        return EXPANSION * self._stem[-1].output.size

    @cached_property
    def _stem(self) -> tuple[Layer, ...]:
        stride = 2 if self.grid <= 2 * LARGEST_FIRST_SIDE else 4
        return _mixing(Shape(self.inputs, self.grid, self.grid), self.channels, size=4, stride=stride)

    def blocks_by_side(self) -> list[int]:
        """Counts the blocks at the stem's side and at each halving of it. A shallow network stops before the last."""
        side, halvings = self._stem[-1].output.rows, 0
        while side > LARGEST_LAST_SIDE:
            side, halvings = -(-side // 2), halvings + 1
        if self.depth <= halvings:
            return [0] + [1] * self.depth
        counts = [1] * (halvings + 1)
        for turn in range(self.depth - len(counts)):  # the two smallest sides share the rest
            counts[max(0, halvings - 1 + turn % 2)] += 1
        return counts

    def _width(self, halvings: int) -> int:
        if not halvings:
            return self.channels
        first = self.channels + Fraction(self.extra_parts, CHANNEL_PARTS)
        return int(first * Fraction(str(self.widening)) ** halvings)

    @cached_property
    def _stages(self) -> list[Stage]:
        stages = [Stage(self._stem)]
        for halvings, count in enumerate(self.blocks_by_side()):
            if halvings:
                stages.append(Stage(_block(stages[-1].block[-1].output, self._width(halvings), stride=2)))
            if (shape := stages[-1].block[-1].output) and (repeats := count - bool(halvings)):
                stages.append(Stage(_block(shape, shape.channels, stride=1), repeats))
        return stages

    def stages(self) -> list[Stage]:
        return self._stages

    def head(self) -> list[Layer]:
        last = self._stages[-1].block[-1].output
        inside = _mixing(last, EXPANSION * last.channels)
        pool = GlobalAveragePool(inside[-1].output)
        return [*inside, pool, LinearHead(pool.output, self.classes)]


class MobileFamily(Family):
    name = "mobile"
    own_settings = ("widening",)
    default_width = {"channels": 16}  # noqa: RUF012
    is_made_of_units = True
    guide = Guide(
        recipe={**ConvnetFamily.guide.recipe, **WITH_GAINS, "widening": 1.8},
        rates=(),
        depths=(2, 3, 4, 5, 7, 9, 12, 16, 20, 24, 32),
        first_depths=(7, 5, 12, 3),
        trusts_first_depth=True,
        channels=None,
        macs_for_a_pixel=500,
        wide_shift=0.125,
        search_share=1 / 16,
        narrow_shift=0.03,
        # It trails the convnet on Fashion-MNIST's small, grey images, and is known to lead only on many photos.
        lead=Lead(passes=300_000, images=5000, grid=24, channels=3),
        for_little_flash=({"widening": 1.5}, {"widening": 1.25}),
    )

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> Mobile:
        mobile = Mobile(grid, depth, recipe.as_stored()["channels"] or 1, inputs, classes, recipe.widening)
        targets = recipe.values_target, recipe.macs_target
        mobile = fitted(mobile, *targets)
        return filled(mobile, *targets) if len(mobile.blocks_by_side()) > 1 else mobile
