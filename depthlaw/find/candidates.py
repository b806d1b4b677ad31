"""The grids and depths that `find` tries, before any run has said which are good."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from depthlaw.data.averaging import resizing_macs
from depthlaw.errors import DepthlawError
from depthlaw.model.family import Guide
from depthlaw.model.widths import narrowest
from depthlaw.search.base import Place, Setup
from depthlaw.settings.goal import Budget
from depthlaw.settings.recipe import MAX_GRID


class UsualGrids:
    """The bounds on the grids that `find` picks when the user names none."""

    smallest = 4
    largest = 32
    """Only a family that says how many MACs it needs for a pixel gets a larger grid."""
    nearby = 1.26
    """A grid moves by up to this factor to one that divides the images, since pooling to it needs no MACs."""
    resizing_share = 0.1
    """It moves further if resizing would take more than this share of the MACs."""


def usual_grids(shape: tuple[int, ...], guide: Guide, macs: int | None) -> list[int]:
    """Returns two or three grids for images of [row, column, channel], and for models of about so many MACs."""
    side = min(shape[:2])
    if guide.macs_for_a_pixel:
        top = min(side, MAX_GRID, max(8, math.isqrt((macs or 0) // guide.macs_for_a_pixel)))
        wanted = [top / part for part in ((1, 1.5, 2.25) if top > UsualGrids.largest else (1, 2))]
    else:
        top = min(side, UsualGrids.largest)
        wanted = [top // part for part in (1, 2, 4)]
    return sorted({_nearby_grid(shape, each, macs) for each in wanted if each >= min(top, UsualGrids.smallest)})


def _nearby_grid(shape: tuple[int, ...], wanted: float, macs: int | None) -> int:
    """Returns the nearest grid that divides the images, if it is near or if resizing would cost too much."""
    common = math.gcd(*shape[:2])
    dividing = [grid for grid in range(UsualGrids.smallest, min(common, MAX_GRID) + 1) if common % grid == 0]
    nearest = min(dividing, key=lambda grid: abs(math.log(grid / wanted)), default=None)
    plain = max(2, int(wanted) // 4 * 4 if 16 < wanted < min(shape[:2]) else int(wanted))  # pooling drops no row of it
    too_dear = macs and resizing_macs(shape, plain) > UsualGrids.resizing_share * macs
    return (
        nearest if nearest and (too_dear or 1 / UsualGrids.nearby <= nearest / wanted <= UsualGrids.nearby) else plain
    )


@dataclass(frozen=True)
class Depths:
    """The depths that `find` may train with one setup. A module is built only when its depth is asked about."""

    setup: Setup
    budget: Budget | None = None
    """A model that has a target is made to fit this later, so only its narrowest form has to."""

    @property
    def guide(self) -> Guide:
        return self.setup.training.family.guide

    def fits(self, grid: int, depth: int) -> bool:
        try:
            network = self.setup.network(grid, depth)
        except DepthlawError:
            if self.setup.training.family.is_measured and depth <= max(self.guide.first_depths):
                raise  # a fault of the user's module, which is named before anything trains
            return False  # deeper than the module can be built, or so shallow that its width is past a limit
        resizing = resizing_macs(self.setup.dataset.images.shape[1:], grid)
        if not (self.budget and network.channels):
            return network.channels > 0
        if self.setup.training.macs_target:
            return self.budget.fits_device(narrowest(network))
        return self.budget.allows(network, resizing)

    def first(self, grid: int) -> list[int]:
        """Lists the depths that give a grid its first curve, with the likeliest to be good first."""
        fitting = [depth for depth in self.guide.first_depths if self.fits(grid, depth)]
        if len(fitting) < 3:  # too few for a curve, so the shallowest fill in
            fitting += [depth for depth in self.guide.depths[:3] if depth not in fitting and self.fits(grid, depth)]
        return fitting

    def likeliest_place(self, grids: Sequence[int]) -> Place:
        """Returns the largest grid at which a model fits, with its likeliest depth."""
        for grid in reversed(grids):
            if depths := self.first(grid):
                return grid, depths[0]
        raise DepthlawError("no model is within the budget. Raise --max-macs or --max-values, or lower --grids.")
