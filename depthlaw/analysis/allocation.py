"""Chooses the grid and depth at which one more run would narrow the best depth most for its cost."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from depthlaw.analysis.fit import Fit
from depthlaw.analysis.peaks import Estimate, find_peak

LADDER = (1, 2, 3, 5, 8, 12, 20, 32)
"""The depths that `find` chooses from. None is skipped, since a gap between two widens the interval."""
FIRST_DEPTHS = LADDER[:5]
FIRST_SEEDS = 2
"""Each of the first depths gets this many seeds, which is the fewest that show the noise."""
MOST_SEEDS = 64
PAST_PEAK = 2.5
"""Runs go to the first depth beyond this many times the best depth, since only a fall shows where a peak is."""
COST_POWER = 0.6
"""A depth's share of a grid's runs is divided by the cost of one run, raised to this power."""
LEAST_INFLUENCE = 0.25
"""The least weight of a depth. Even one that does not move the peak shows how smooth the curve is."""
NARROWEST = 0.3
"""The width of a peak's interval, in log depth, that would remain with any number of seeds."""
SEED_SHARE = 0.25
"""An arm needs no more seeds once they give its mean this share of the variance that the held-out images do."""


class Prospects:
    """What more runs could tell about one grid's peak."""

    def __init__(self, fit: Fit) -> None:
        self.peak, self.tried = find_peak(fit), fit.curve.depths
        far = min(self.tried[-1], max(PAST_PEAK * self.peak.depth, self.peak.high))
        depths = [*FIRST_DEPTHS, *(depth for before, depth in pairwise(LADDER) if before <= far)]
        self.depths = [] if self.peak.is_tight() else sorted(set(depths))
        """The depths at which more runs would help to locate the peak."""
        self._weights = np.sqrt(fit.run_variance) * _influences(fit, self.peak)
        floor = max(SEED_SHARE * np.median(np.diag(fit.curve.image_differences())), 1e-30)
        self._useful = np.clip(fit.run_variance / floor, FIRST_SEEDS, MOST_SEEDS)

    def width(self, deepest: int) -> float:
        """The width of the peak's interval in log depth. An open one ends at twice the `deepest` possible depth.

        So a grid whose peak is past the budget still gets runs, which its recommendation needs.
        """
        return math.log(max(self.peak.high, min(self.peak.bounds()[1], 2 * deepest, LADDER[-1])) / self.peak.low)

    def useful_seeds(self, depth: int) -> float:
        """How many seeds are worth training at a depth. One that is new, or has failed, gets a single run."""
        return float(np.interp(depth, self.tried, self._useful)) if depth in self.tried else 1

    def share(self, depth: int, cost: float) -> float:
        """A depth's relative share of the grid's runs. It is larger if it is noisy, moves the peak or is cheap."""
        return float(np.interp(depth, self.tried, self._weights)) / cost**COST_POWER


def _influences(fit: Fit, peak: Estimate) -> np.ndarray:
    """How far each arm's mean moves the peak, relative to the average, from their covariance over the draws."""
    logs = np.clip(peak.most, *np.log(fit.depths[[0, -1]]))
    influences = np.abs((logs - logs.mean()) @ fit.on_images) * fit.curve.seeds / fit.run_variance
    return LEAST_INFLUENCE + (1 - LEAST_INFLUENCE) * influences / (influences.mean() or 1)


def next_pick(
    grids: Mapping[int, Prospects],
    asked: Mapping[tuple[int, int], int],
    cost: Callable[[int, int], float],
    possible: Callable[[int, int], bool],
) -> tuple[int, int] | None:
    """The grid and depth of the next run, or None once every grid's interval is tight, or no run would narrow it.

    `asked` counts each arm's runs, with those under way. A width falls about as the root of what its grid has cost, so
    the run goes to the grid with the most width left for its cost, and there to the depth furthest behind its share.
    """
    picks = []
    for grid, prospects in grids.items():
        behind = [
            ((count + 0.5) / prospects.share(depth, cost(grid, depth)), depth)
            for depth in prospects.depths
            if (count := asked.get((grid, depth), 0)) < prospects.useful_seeds(depth) and possible(grid, depth)
        ]
        if behind:
            spent = sum(count * cost(*arm) for arm, count in asked.items() if arm[0] == grid)
            deepest = max(depth for depth in LADDER if possible(grid, depth))
            picks.append(((prospects.width(deepest) - NARROWEST) / spent, (grid, min(behind)[1])))
    return max(picks)[1] if picks else None
