"""Everything that a set of arms supports, in one call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from depthlaw.analysis.best_sets import ALPHA, BestSet, find_best_set
from depthlaw.analysis.currencies import Currencies, in_each_currency, recommend
from depthlaw.analysis.fit import Fit, fit_curves
from depthlaw.analysis.forms import Change, Form, Name, changes_without_one, fit_forms
from depthlaw.analysis.law import Judgement, Law, Word, exponent_range, fit_law, judge_rules, moves, verdict_of
from depthlaw.analysis.noise import Arm, Curve, curves
from depthlaw.analysis.peaks import Estimate, find_enough, find_peak
from depthlaw.model.network import Sight
from depthlaw.settings.goal import Goal

Reason = Literal["no result", "one grid", "few depths", "one seed", "ties", "mixed", "edge", "noise"]
FEWEST_SPARE_POINTS = 2
"""Single runs give an estimate of the noise only if they outnumber the parabolas' coefficients by this many."""
CLEAR_FALL = 0.005
"""A fall in training accuracy gets a caution when it exceeds three standard errors by this much."""
STACK_SIGHT = Sight()
"""How the receptive field grows with depth in a stack of 3x3 convolutions."""


@dataclass(frozen=True)
class Verdict:
    word: Word
    reasons: tuple[Reason, ...] = ()
    """Why the verdict is unresolved, if it is."""


class Underfit(NamedTuple):
    """At one grid, the arm that fits the training images best, and the deepest, which fits them clearly worse."""

    best: Arm
    deepest: Arm

    @property
    def fall(self) -> float:
        return (self.best.train_mean or 0) - (self.deepest.train_mean or 0)


@dataclass(frozen=True)
class Findings:
    """All that some arms support. Each dict is keyed by grid, in ascending order.

    A grid with no result is in none of them, and one with fewer than three depths has no fit.
    """

    verdict: Verdict
    recommendation: Arm | None
    curves: dict[float, Curve]
    fits: dict[float, Fit]
    peaks: dict[float, Estimate]
    enough: dict[float, Estimate]
    law: Law | None
    enough_law: Law | None
    rules: list[Judgement]
    best_sets: dict[float, BestSet]
    set_exponents: tuple[float, float] | None
    """The exponents that the best sets alone leave open."""
    currencies: dict[float, Currencies]
    intervals: dict[tuple[float, float], tuple[float, float]]
    """The 95% interval of each mean, by grid and depth, for the arms that have two seeds or more."""
    underfit: dict[float, Underfit]
    goal: Goal
    sight: Sight | None
    judging: dict[float, Estimate]
    """The peaks at the grids whose noise is known. The law, the rules and the forms rest on these alone."""
    predict: tuple[float, ...] = ()
    """The sizes at which each form is to give a depth."""

    @cached_property
    def forms(self) -> dict[Name, Form]:
        """The forms that the law may have. They are fitted on first use, since a search has no need of them."""
        return fit_forms(self.judging, self.law, self.sight, self.predict)

    @cached_property
    def without_one(self) -> dict[float, Change]:
        """What would change on leaving out a grid, for each grid where something would."""
        return changes_without_one(self.judging, self.law, self.sight)


def analyse(arms: Sequence[Arm], images: int, goal: Goal | None = None, sight: Sight | None = STACK_SIGHT) -> Findings:
    """Fits the curves, and judges how the best depth moves with the grid.

    `images` is the size of the held-out set, or 0 for a table of any scores, where single runs can give a verdict.
    `sight` is how far the models see, or None where sizes are not the sides of images.
    """
    goal, found = goal or Goal(), {curve.grid: curve for curve in curves(arms, images)}
    fits = {fit.curve.grid: fit for fit in fit_curves(list(found.values()))}
    peaks = {grid: find_peak(fit) for grid, fit in fits.items()}
    enough = {grid: find_enough(fit, goal.margin) for grid, fit in fits.items()}
    spare = sum(found[grid].seeds.sum() - 3 for grid in fits)
    judging = {
        grid: peaks[grid] for grid in fits if (found[grid].seeds.max() > 1 if images else spare >= FEWEST_SPARE_POINTS)
    }
    # Each grid gets its share of ALPHA, so that all the best sets hold together.
    law, sets = fit_law(judging), {grid: find_best_set(curve, ALPHA / len(found)) for grid, curve in found.items()}
    word = verdict_of(law, judging)
    limits = (0.0, 1.0) if images else (-math.inf, math.inf)
    return Findings(
        verdict=Verdict(word, _reasons(sets, peaks, judging) if word == "unresolved" else ()),
        recommendation=recommend([arm for arm in arms if not arm.failure(images)], goal),
        curves=found,
        fits=fits,
        peaks=peaks,
        enough=enough,
        law=law,
        enough_law=fit_law({grid: enough[grid] for grid in judging}),
        rules=judge_rules(judging, list(found), law, sight),
        best_sets=sets,
        set_exponents=exponent_range({grid: each.open_range() for grid, each in sets.items()}),
        currencies={
            grid: in_each_currency(arms, curve, sets[grid], goal, ALPHA / len(found))
            for grid, curve in found.items()
            if all(arm.values and arm.macs for arm in arms)
        },
        intervals={
            (grid, depth): (max(limits[0], float(mean - half)), min(limits[1], float(mean + half)))
            for grid, curve in found.items()
            for depth, mean, half in zip(curve.depths.tolist(), curve.means, curve.half_widths(ALPHA), strict=True)
            if np.isfinite(half)
        },
        underfit={grid: fall for grid in found if (fall := _underfit([arm for arm in arms if arm.grid == grid]))},
        goal=goal,
        sight=sight,
        judging=judging,
    )


def _reasons(
    sets: dict[float, BestSet], peaks: dict[float, Estimate], judging: dict[float, Estimate]
) -> tuple[Reason, ...]:
    """Why the verdict is unresolved."""
    if not sets:
        return ("no result",)
    holds: dict[Reason, bool] = {
        "one grid": len(sets) == 1,
        "few depths": len(peaks) < len(sets),
        "one seed": len(judging) < len(peaks),
        "ties": any(len(each.top) == len(each.depths) > 1 for each in sets.values()),
        "mixed": len(set(moves(judging).values())) > 1,
        "edge": any(peak.is_bound() and sets[grid].excludes_any() for grid, peak in peaks.items()),
        "noise": any(not sets[grid].excludes_any() for grid in judging),
    }
    return tuple(reason for reason, true in holds.items() if true) or ("noise",)


def _underfit(arms: Sequence[Arm]) -> Underfit | None:
    trained = [arm for arm in arms if arm.train_mean is not None]
    if not trained:
        return None
    best, deepest = max(trained, key=lambda arm: arm.train_mean or 0), max(trained, key=lambda arm: arm.depth)
    error = math.hypot(*(arm.train_sd / math.sqrt(max(1, arm.seeds - 1)) for arm in (best, deepest)))
    underfit = Underfit(best, deepest)
    return underfit if underfit.fall > CLEAR_FALL + 3 * error else None
