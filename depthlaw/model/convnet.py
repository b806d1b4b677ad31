"""The convnet is the family for practical use: its layers get smaller and wider, and its depth is still one number."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from depthlaw.model.family import Family, Guide
from depthlaw.model.layered import LayeredNetwork, Stage
from depthlaw.model.layers import (
    AveragePool,
    BatchNorm,
    Layer,
    LinearHead,
    MaxPool,
    PlainConvolution,
    ReLU,
    Residual,
    Shape,
)
from depthlaw.model.network import Sight
from depthlaw.model.widths import CHANNEL_PARTS, filled, fitted, share_of_targets
from depthlaw.settings.recipe import MUON_LR, Recipe

LARGEST_LAST_SIDE = 5
"""Sides halve until they are no larger than this."""
AVERAGED_SIDE = 4
"""Without downsampling, the head reads the last layer averaged to this side."""
LEAST_SHARE_OF_TARGET = 0.85
MUON_RECIPE = {"optimizer": "muon", "lr": MUON_LR, "schedule": "linear", "warmup": 0.1, "head_lr": "scaled"}
"""`find` and `resnet train` train every network of units in this way."""
WITH_GAINS = {"adam_share": 0.5}
"""A network whose blocks start with gains of zero learns much sooner if those, and depthwise kernels, move quickly."""


def count_sides(grid: int) -> int:
    """Counts the sides that a convnet's images pass through, from the grid to the head's."""
    return 1 if grid <= LARGEST_LAST_SIDE else 1 + count_sides(grid // 2)


class Block(NamedTuple):
    """A block is a 3x3 convolution of a square image, a max-pool, a batch norm and a ReLU."""

    side: int
    inputs: int
    channels: int
    pool: int
    """This is the window and the stride of the max-pool. With 1 there is none."""
    has_shortcut: bool = False

    def layers(self) -> tuple[Layer, ...]:
        convolution = PlainConvolution(shape := Shape(self.inputs, self.side, self.side), self.channels)
        if self.has_shortcut:
            return Residual(shape, (convolution, BatchNorm(shape, initial_gain=0))), ReLU(shape)
        pool = MaxPool(convolution.output, self.pool)
        return convolution, *([pool] if self.pool > 1 else []), BatchNorm(pool.output), ReLU(pool.output)


@dataclass(frozen=True)
class Convnet(LayeredNetwork):
    """A convnet is `depth` blocks and a linear head. The first block sees the grid, and the head a side of at most 5.

    Blocks have `channels` channels at the grid's side and at half of it, and twice as many at each further halving.
    """

    downsample: bool = True
    """If this is not set, every block keeps the grid's side and the first block's width."""
    extra_parts: int = 0
    """The blocks after the first are widened as if `channels` were larger by this many `CHANNEL_PARTS`."""
    pools_evenly: bool = False
    """If this is set, the halvings are spread evenly over the blocks, and the last block ends in one."""
    residual: bool = False
    """If this is set, each block but the first that keeps its shape adds its input, and starts as that shortcut."""

    @classmethod
    def of(cls, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> "Convnet":
        """Returns the convnet that a recipe trains at this grid and depth."""
        convnet = cls(grid, depth, recipe.as_stored()["channels"] or 1, inputs, classes, recipe.downsample)
        convnet = replace(convnet, pools_evenly=recipe.pooling == "even", residual=recipe.residual)
        targets = recipe.values_target, recipe.macs_target
        whole = fitted(convnet, *targets)
        # Without downsampling all the blocks keep one width, unless that leaves much of the target unused.
        keeps_one_width = not recipe.downsample and share_of_targets(whole, *targets) >= LEAST_SHARE_OF_TARGET
        return whole if depth == 1 or keeps_one_width else filled(whole, *targets)

    @property
    def model(self) -> str:
        return "convnet"

    @property
    def sight(self) -> Sight | None:
        return None if self.downsample else Sight()

    def _halvings(self) -> list[int]:
        """Says how many times the grid has been halved before each block, and then before the head.

        Usually the blocks after the first share the smaller sides, and the smallest sides get those that are left over.
        """
        last = count_sides(self.grid) - 1 if self.downsample else 0
        if self.pools_evenly:
            return [index * last // self.depth for index in range(self.depth + 1)]
        later = [last - turn % last if last else 0 for turn in range(self.depth - 1)]
        return [0, *sorted(later), last]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        halvings, blocks = self._halvings(), list[Block]()
        for index in range(self.depth):
            multiple = 1 << max(0, halvings[index] - 1)
            # Each block rounds up at a different point, so the cost grows in small steps. Shortcuts need equal widths.
            turn = halvings.index(halvings[index]) if self.residual else index
            extra = (multiple * self.extra_parts + turn * CHANNEL_PARTS // self.depth) // CHANNEL_PARTS
            inputs, extra = (blocks[-1].channels, extra) if blocks else (self.inputs, 0)
            pool, channels = 1 << (halvings[index + 1] - halvings[index]), multiple * self.channels + extra
            has_shortcut = self.residual and index > 0 and (inputs, pool) == (channels, 1)
            blocks.append(Block(self.grid >> halvings[index], inputs, channels, pool, has_shortcut))
        return tuple(blocks)

    def stages(self) -> list[Stage]:
        return [Stage(block.layers()) for block in self.blocks]

    def head(self) -> list[Layer]:
        last = self.blocks[-1].layers()[-1].output
        if self.downsample or self.grid <= AVERAGED_SIDE:
            return [LinearHead(last, self.classes)]
        pool = AveragePool(last, AVERAGED_SIDE)
        return [pool, LinearHead(pool.output, self.classes)]


class ConvnetFamily(Family):
    name = "convnet"
    own_settings = ("downsample", "pooling", "residual")
    later_settings = ("residual",)
    format = 3
    is_made_of_units = True
    guide = Guide(
        recipe=MUON_RECIPE | {"flip": True, "shift": 0.05, "label_smoothing": 0.1},
        rates=(),
        depths=(1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32),
        first_depths=(4, 6, 2, 10),  # four layers is the rule in docs/findings.md, and the others shape the curve
        trusts_first_depth=True,
        depth_gain=0.15,  # deep convnets learn slowly, so short runs that underfit also underrate them
        channels=None,
        macs_for_a_pixel=700,  # with fewer, the first layers are too narrow
        wide_shift=0.125,
        search_share=1 / 6,
    )

    def network(self, recipe: Recipe, grid: int, depth: int, inputs: int, classes: int) -> Convnet:
        return Convnet.of(recipe, grid, depth, inputs, classes)
