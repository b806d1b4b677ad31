"""How wide a study's intervals would be with more seeds or held-out images, from simulations of the larger study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from depthlaw.analysis.fit import Fit, fit_curves
from depthlaw.analysis.law import fit_law
from depthlaw.analysis.noise import Curve
from depthlaw.analysis.peaks import find_peak

SIMULATIONS = 9
SIMULATION_DRAWS = 500
"""A simulated study's fit draws only this many curves, since its widths are averaged with the others'."""


@dataclass(frozen=True)
class Widths:
    """The widths of a study's 95% intervals."""

    peaks: dict[float, float]
    """The width of each grid's peak, in log depth."""
    exponent: float
    """The width of the law's exponent, which is infinite if it has no interval."""
    difference: float
    """About half the width of the difference between a depth's score and the others' at its grid."""

    @property
    def all_peaks(self) -> float:
        return sum(self.peaks.values())


def widths_of(fits: Sequence[Fit]) -> Widths:
    """Returns the widths that these fits give."""
    peaks = {fit.curve.grid: find_peak(fit) for fit in fits}
    law = fit_law(peaks)
    spreads = [(fit.draws - fit.draws.mean(axis=1, keepdims=True)).std(axis=0).mean() for fit in fits]
    return Widths(
        peaks={grid: math.log(peak.high / peak.low) for grid, peak in peaks.items()},
        exponent=law.high - law.low if law else math.inf,
        difference=2 * float(np.mean(spreads)),
    )


def project_widths(fits: Sequence[Fit], seeds: int, images: int) -> Widths:
    """Returns the typical widths once each arm has this many seeds and held-out images.

    The new runs are simulated with their noise. Means that lay on the fitted curve would promise too much.
    """
    rng = np.random.default_rng(0)
    studies = ([_larger(fit, draw, seeds, images, rng) for fit in fits] for draw in range(SIMULATIONS))
    found = [widths_of(fit_curves(curves, SIMULATION_DRAWS)) for curves in studies]
    return Widths(
        peaks={grid: float(np.mean([each.peaks[grid] for each in found])) for grid in found[0].peaks},
        exponent=float(np.median([each.exponent for each in found])),
        difference=float(np.mean([each.difference for each in found])),
    )


def _larger(fit: Fit, draw: int, seeds: int, images: int, rng: np.random.Generator) -> Curve:
    """Simulates one grid of the larger study, in which one of the fit's drawn curves is the truth."""
    now, truth, variance, kept = fit.curve, fit.on_images[draw], fit.run_variance, fit.curve.seeds
    larger = replace(now, seeds=np.maximum(now.seeds, seeds), images=images)
    if images > now.images:
        # Every run is scored anew. The present images stay among the held-out ones, so their luck is only diluted.
        share_new, kept = 1 - now.images / images, 0 * kept
        luck = rng.multivariate_normal(0 * truth, share_new * larger.shared_noise(), check_valid="ignore")
        truth = truth + share_new * (fit.at_arms[draw] - truth) + luck
        variance = variance - share_new * np.minimum(variance, now.disagreement)
    added, freedom, kept_freedom = larger.seeds - kept, larger.seeds - 1, np.maximum(kept - 1, 0)
    sums = kept * now.means + rng.normal(added * truth, np.sqrt(added * variance))
    squares = kept_freedom * now.seed_variance + variance * rng.gamma((freedom - kept_freedom) / 2, 2)
    return replace(larger, means=sums / larger.seeds, seed_variance=squares / np.maximum(freedom, 1))
