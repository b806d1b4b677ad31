"""How a depth moves with the grid: the power law through the grids' estimates, the verdict, and the named rules."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

import numpy as np

from depthlaw.analysis.lines import least_squares, passes, slopes_between
from depthlaw.analysis.peaks import TAIL, Estimate
from depthlaw.model.network import Sight

CENTRE = 14
"""The law is `depth = a * (n / CENTRE)^b`."""
CONSTANT_WITHIN = 0.25
LAW_TAIL = 0.02
"""Each tail of the exponent's interval. It is under 0.025 to allow for users who add seeds and test again."""
MOST_PLAIN_GRIDS = 9
"""With more grids than this the intervals are widened, since a true law would often miss one of so many."""

Word = Literal["grows", "shrinks", "constant", "unresolved"]
Status = Literal["rejected", "not rejected", "not tested"]


@dataclass(frozen=True)
class Law:
    """The power law that links a depth to the grid, with the interval of its exponent."""

    exponent: float | None
    """The median exponent, or None if the estimates only bound it."""
    low: float
    high: float
    """`low` and `high` are the ends of the exponent's interval, and either may be infinite."""
    fits: bool
    """Whether some power law passes through every grid's interval."""
    log_factor: float | None = None
    """The logarithm of the law's `a`, which itself overflows where the sizes are far from `CENTRE`."""


def exponent_range(intervals: Mapping[float, tuple[float, float]]) -> tuple[float, float] | None:
    """The exponents of the power laws that pass through an interval of depth at each grid, or None if none does.

    Each grid allows an interval of `log a`, and intervals share a point exactly when every two of them do.
    """
    grids = sorted(intervals)
    with np.errstate(divide="ignore"):
        least, most = np.log([intervals[grid] for grid in grids]).reshape(-1, 2).T
    (low,), (high,) = slopes_between(np.log(grids), least[None], most[None])
    return (float(low), float(high)) if low < high else None


def log_intervals(estimates: Mapping[float, Estimate]) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper ends of log depth, by ascending grid, between which a law must pass in order to fit."""
    share = min(1, MOST_PLAIN_GRIDS / len(estimates))
    with np.errstate(divide="ignore"):
        least, most = np.log([estimates[grid].bounds(share * estimates[grid].tail) for grid in sorted(estimates)]).T
    return least, most


def log_draws(estimates: Mapping[float, Estimate]) -> tuple[np.ndarray, np.ndarray]:
    """[draw, grid]: the least and the most that log depth is in each draw, by ascending grid."""
    grids = sorted(estimates)
    least, most = (np.array([getattr(estimates[grid], end) for grid in grids]).T for end in ("least", "most"))
    for at, grid in enumerate(grids):
        # If many draws have no peak, those that do are biased, so every draw is treated as only a bound.
        if estimates[grid].is_bound():
            low, high = estimates[grid].bounds()
            least[:, at], most[:, at] = least[:, at] if low else -np.inf, most[:, at] if high < np.inf else np.inf
    return least, most


def fit_law(estimates: Mapping[float, Estimate]) -> Law | None:
    """The power law through each grid's estimate. It is None for one grid, or if nothing bounds the exponent."""
    grids = sorted(estimates)
    if len(grids) < 2:
        return None
    logs, (least, most) = np.log(np.array(grids) / CENTRE), log_draws(estimates)
    known, ends = (least == most).sum(axis=1) >= 2, np.empty((2, len(least)))
    ends[:, ~known] = np.sort(slopes_between(logs, least[~known], most[~known]), axis=0)
    slopes, intercepts = least_squares(logs, least[known], most[known])
    ends[:, known] = slopes
    low, high = np.quantile(ends[0], LAW_TAIL, method="lower"), np.quantile(ends[1], 1 - LAW_TAIL, method="higher")
    if math.isinf(low) and math.isinf(high):
        return None
    fits = passes(logs, *log_intervals(estimates))
    if known.mean() < 0.5:
        return Law(None, float(low), float(high), fits)
    return Law(float(np.median(slopes)), float(low), float(high), fits, float(np.median(intercepts)))


def moves(estimates: Mapping[float, Estimate]) -> dict[tuple[float, float], bool]:
    """For each two grids whose intervals do not meet, whether the larger has the greater depth."""
    bounds = {grid: estimates[grid].bounds() for grid in sorted(estimates)}
    pairs = combinations(bounds, 2)
    return {
        (a, b): bounds[a] < bounds[b] for a, b in pairs if bounds[a][1] < bounds[b][0] or bounds[b][1] < bounds[a][0]
    }


def verdict_of(law: Law | None, estimates: Mapping[float, Estimate]) -> Word:
    """Whether the depth grows, shrinks or stays constant as the grid grows.

    Where no law fits, the exponent is an average, and stands only if no two grids move against it.
    """
    if law is None:
        return "unresolved"
    directions = set() if law.fits else set(moves(estimates).values())
    if law.low > 0 and False not in directions:
        return "grows"
    if law.high < 0 and True not in directions:
        return "shrinks"
    level = law.low >= -CONSTANT_WITHIN and law.low <= 0 <= law.high <= CONSTANT_WITHIN
    return (
        "constant" if level and law.fits and not any(each.is_bound() for each in estimates.values()) else "unresolved"
    )


@dataclass(frozen=True)
class Judgement:
    rule: str
    status: Status
    grids: tuple[float, ...] = ()
    """The grids at which the rule is rejected."""
    untested: tuple[float, ...] = ()
    """The grids at which the runs could not have rejected the rule."""


def log_depth(grid: float) -> int:
    return math.ceil(math.log2(grid))


def judge_rules(
    peaks: Mapping[float, Estimate], grids: list[float], law: Law | None, sight: Sight | None
) -> list[Judgement]:
    """Tests each named rule for the best depth against the peaks' intervals.

    `peaks` has only those of the `grids` whose noise is known, and `law` is the power law through them. With no
    `sight`, sizes are not the sides of images, and only the rule of a constant depth is tested.
    """
    # The intervals are widened to hold at all the grids together, and by half a layer, since rules give whole depths.
    bounds = {grid: peak.bounds(TAIL / len(peaks)) for grid, peak in peaks.items()}
    bounds = {grid: (low - 0.5, high + 0.5) for grid, (low, high) in bounds.items()}

    def judge(rule: str, depth_at: Callable[[float], int], at_least: bool) -> Judgement:
        rejected = [
            n for n, (low, high) in bounds.items() if depth_at(n) > high or (depth_at(n) < low and not at_least)
        ]
        untested = [n for n in grids if n not in peaks or (peaks[n].edge == "deep" and depth_at(n) > peaks[n].high)]
        status = "rejected" if rejected else "not tested" if len(untested) == len(grids) else "not rejected"
        return Judgement(rule, status, tuple(rejected), tuple(untested))  # type: ignore[arg-type]

    constant = Judgement("constant", "not tested")
    if len(peaks) > 1:
        apart = max(low for low, _ in bounds.values()) > min(high for _, high in bounds.values())
        # A constant is a power law too, so it cannot stand where none fits.
        moving = law is not None and (not law.fits or verdict_of(law, peaks) in ("grows", "shrinks"))
        constant = Judgement("constant", "rejected" if apart or moving else "not rejected")
    if sight is None:
        return [constant]
    # Reach asks for at least its depth, so a best depth beyond it does not count against it.
    return [constant, judge("reach", sight.reach_depth, True), judge("logarithmic", log_depth, False)]
