"""The best depth at one grid, and the shallowest that is nearly as good, from the fitted curves."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from depthlaw.analysis.fit import Fit

TAIL = 0.025
ENOUGH_TAIL = 0.01
"""Each tail of the interval of the depth that is enough. It is under `TAIL`, since noise inflates the best score."""
TIGHT = 1.5
"""An interval that spans at most this factor needs no narrowing."""
LEAST_FALL = 0.2
"""A curve has peaked only if it then falls by this many standard errors of a mean."""
BOUND_SHARE = 0.1
"""An estimate says only "at least" or "at most" once this share of its draws is at an edge."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A depth with its 95% interval."""

    depth: float
    low: float
    high: float
    edge: Literal["deep", "shallow"] | None
    """The end of the depths tried that the interval meets, if any. The true depth may lie beyond it."""
    least: np.ndarray
    """`least` and `most` bound the log depth in each draw. They are equal, unless one is infinite at an edge."""
    most: np.ndarray
    tail: float
    _bounds: dict[float, tuple[float, float]] = field(default_factory=dict, init=False, repr=False)
    """The intervals found so far, by tail. Leaving out each of many grids in turn asks for them again and again."""

    def bounds(self, tail: float | None = None) -> tuple[float, float]:
        """The interval, or one with another `tail`, reaching to zero or infinity at an edge."""
        tail = tail or self.tail
        if tail not in self._bounds:
            low = np.quantile(self.least, tail, method="lower")
            self._bounds[tail] = math.exp(low), math.exp(np.quantile(self.most, 1 - tail, method="higher"))
        return self._bounds[tail]

    def is_tight(self) -> bool:
        return self.high <= TIGHT * self.low and not self.edge

    def is_anywhere(self) -> bool:
        """Whether the interval rules out no depth at all."""
        low, high = self.bounds()
        return math.isinf(high) and (low == 0 or self.low == 1)

    def is_bound(self) -> bool:
        """Whether the estimate says only "at least" or "at most" some depth."""
        return max(np.isinf(self.least).mean(), np.isinf(self.most).mean()) > BOUND_SHARE


def _estimate(fit: Fit, points: np.ndarray, beyond: np.ndarray, tail: float) -> Estimate:
    """An estimate from the point that each draw picks. In a draw that is `beyond`, the depth may be greater."""
    logs = np.log(fit.depths)
    # A point stands for the stretch around it, so the draws are spread over that.
    spread = (np.arange(len(points)) * 0.618034 % 1 - 0.5) * (logs[1] - logs[0])
    values = np.clip(logs[points] + spread, logs[0], logs[-1])
    below = (points == 0) & (fit.depths[0] != 1)  # nothing is shallower than one layer
    values[points == 0], values[points == len(logs) - 1] = logs[0], logs[-1]
    low, depth, high = np.exp(np.quantile(values, (tail, 0.5, 1 - tail))).tolist()
    edge: Literal["deep", "shallow"] | None = None
    if max(beyond.mean(), below.mean()) > tail:
        edge = "deep" if beyond.mean() >= below.mean() else "shallow"
    high = float(fit.depths[-1]) if beyond.mean() > tail else high
    return Estimate(depth, low, high, edge, np.where(below, -np.inf, values), np.where(beyond, np.inf, values), tail)


def find_peak(fit: Fit) -> Estimate:
    """The best depth on the fitted curves, with its interval."""
    points = fit.tops
    error = np.sqrt(np.median(fit.run_variance / fit.curve.seeds + np.diag(fit.curve.image_differences())))
    beyond = fit.draws[np.arange(len(points)), points] - fit.draws[:, -1] <= LEAST_FALL * error
    if fit.curve.means[-1] >= fit.curve.means.max():  # no fall has been seen, whatever a smooth curve suggests
        beyond |= points >= np.quantile(points, 1 - 2 * BOUND_SHARE)
    return _estimate(fit, points, beyond, TAIL)


def find_enough(fit: Fit, margin: float) -> Estimate:
    """The shallowest depth within `margin` of the best.

    A curve that still gains the margin over its last doubling of depth has no known best, so it gives a bound.
    """
    floor = np.take_along_axis(fit.draws, fit.tops[:, None], axis=1) - margin
    good = fit.at_arms >= floor
    first = np.where(good.any(axis=1), good.argmax(axis=1), fit.at_arms.argmax(axis=1))
    points = ((fit.draws >= floor) & fit.points_between(first - 1, first + 1)).argmax(axis=1)
    halved = np.searchsorted(fit.depths, fit.depths[-1] / 2)
    rising = (fit.tops == len(fit.depths) - 1) & (points > halved)
    return _estimate(fit, points, rising, ENOUGH_TAIL)
