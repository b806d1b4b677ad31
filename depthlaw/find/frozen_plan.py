"""Sizes the runs of `find` for a pretrained network, whose time all goes on one pass over each image at each grid."""

from functools import cache

from depthlaw.compute.estimate import head_seconds, pass_seconds
from depthlaw.compute.workers import LocalWorkers
from depthlaw.errors import DepthlawError
from depthlaw.find.candidates import Depths
from depthlaw.find.plan import FinalPlan, Planner, ShortRuns, group_at, within
from depthlaw.model.network import Network
from depthlaw.search.base import Place, Setup
from depthlaw.store.experiment import FindRequest, SearchPlan
from depthlaw.support.terminal import duration


class FrozenRuns:
    """How the runs of a frozen network are sized."""

    smallest_grid = 32
    enlarged_grid, most_enlarged = 128, 4
    """Smaller images are enlarged towards this grid, by at most this factor, since the network learnt on large ones."""
    enough_images = 1000
    """A grid is affordable if the test images and this many others can pass within the final run's time."""
    least_images = 100
    slack = 1.2
    """Each timing is raised by this factor, since a pass that runs late cannot be cut short."""


class FrozenPlanner(Planner):
    def __init__(self, base: Setup, request: FindRequest, local: LocalWorkers) -> None:
        super().__init__(base, request, local)
        self._seconds_for_an_image = cache(self._time_a_pass)
        if request.epochs:
            raise DepthlawError(f"{base.training.model} is frozen. Leave out --epochs.")

    def _time_a_pass(self, grid: int) -> float:
        group = group_at(self._short_on(self.usable), (grid, 1))
        return FrozenRuns.slack * pass_seconds(self.local.engine_for(group), group)

    def _head_seconds_for_an_image(self, network: Network) -> float:
        return head_seconds(self.usable, network.features, network.classes) / self.usable

    def _short_on(self, images: int) -> Setup:
        """Returns the setup of short runs on so many images, of which they hold out a third."""
        start = self.pool.cut_before(images - max(1, min(images // 3, ShortRuns.held_out[1]))) or self.pool.cut_from(1)
        return self.searching(self.base.changed(n_train=start, n_test=max(1, images - start)).training)

    def _default_grids(self, depths: Depths, seconds: float) -> tuple[int, ...]:
        """Returns the largest grid that the images, the budget and the time allow, with a half of it."""
        side, images = min(self.shape[:2]), len(self.test) + min(self.usable, FrozenRuns.enough_images)
        smallest, enlarged = FrozenRuns.smallest_grid, min(FrozenRuns.enlarged_grid, FrozenRuns.most_enlarged * side)
        top = max(smallest, min(side, self.guide.photo_side or side), enlarged)
        while top > smallest and (
            len(depths.first(top)) < 3 or images * self._seconds_for_an_image(top) > (1 - ShortRuns.share) * seconds
        ):
            top = max(smallest, top * 3 // 4 // 16 * 16)
        return (top // 2, top) if top // 2 >= smallest else (top,)

    def search_plan(self, seconds: float) -> SearchPlan:
        depths = Depths(self._short_on(self.usable), self.request)
        named = self.request.grids or self._default_grids(depths, seconds)
        if not (grids := tuple(grid for grid in named if depths.first(grid))):
            raise DepthlawError(f"not one block of {self.base.training.model} is within the budget. Raise it.")
        for_the_test = (len(self.test) + FrozenRuns.least_images) * self._seconds_for_an_image(grids[-1])
        if for_the_test > seconds:
            raise DepthlawError(
                f"passing the {len(self.test):,} test images through {self.base.training.model} at grid {grids[-1]} "
                f"would take about {duration(for_the_test)}. Give more --time, or smaller --grids."
            )
        network = depths.setup.network(grids[-1], depths.first(grids[-1])[0])
        heads = sum(len(depths.first(grid)) for grid in grids)
        for_an_image = sum(map(self._seconds_for_an_image, grids)) + heads * self._head_seconds_for_an_image(network)
        affordable = 0.7 * min(ShortRuns.share * seconds, seconds - for_the_test) * self.local.slots() / for_an_image
        setup = self._short_on(within(affordable, (FrozenRuns.least_images, self.usable)))
        return SearchPlan(request=self.request, grids=grids, training=setup.training)

    def final_plan(self, short: Setup, place: Place, seconds: float) -> FinalPlan:
        """Plans a final run on as many images as can pass in time. Those whose features are in memory need not."""
        network, passed = short.network(*place), short.settings.n_train + short.settings.n_test
        is_kept = any(isinstance(key, tuple) and key[0] == network.model for key in self.base.dataset.derived)
        for_a_head = FrozenRuns.slack * self._head_seconds_for_an_image(network)
        new = (seconds - passed * for_a_head) / (self._seconds_for_an_image(place[0]) + for_a_head) - len(self.test)
        images = within(passed * is_kept + new, (FrozenRuns.least_images, self.usable))
        return FinalPlan(self._on_all_images(short).changed(n_train=images), place, 1, images < self.usable)
