"""The change to a study that would narrow its answer most, judged from simulations of the larger study."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from depthlaw.analysis.findings import Findings
from depthlaw.analysis.fit import Fit, fit_curves
from depthlaw.analysis.law import fit_law
from depthlaw.analysis.noise import Curve
from depthlaw.analysis.peaks import find_peak
from depthlaw.settings.sweep import MAX_DEPTH

SIMULATIONS = 9
SIMULATION_DRAWS = 500
"""A simulated study's fit draws only this many curves, since its widths are averaged with the others'."""
FIRST_SEEDS = 4
MOST_SEEDS = 32
WORTHWHILE = 0.85
"""A step has to leave the peaks' intervals at most this share of their width, in log depth."""
WORTH_A_NEW_STUDY = 0.75
"""The same for more held-out images. It is stricter, since every run then has to be trained again."""
AFFORDABLE = 4
"""A step may take this many times as long as the study has so far, or `ALWAYS_AFFORDABLE` seconds."""
ALWAYS_AFFORDABLE = 900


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

    The new runs are simulated with noise, since scores that lay exactly on the fitted curve would understate the
    widths.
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


@dataclass(frozen=True)
class NextStep:
    kind: Literal["rate", "grids", "depths", "seeds", "images", "none"]
    """What to change. With `none`, nothing affordable would help."""
    depths: tuple[int, ...] = ()
    """The depths to add."""
    seeds: int = 0
    """The number of seeds that each arm would then have."""
    images: int = 0
    widths: tuple[Widths, Widths] | None = None
    """The widths of the intervals now, and those to expect after the step."""
    narrows_peaks: bool = False
    """Whether the step narrows the intervals of the best depths, and not only those of differences in score."""


def find_next_step(
    findings: Findings, most_images: int, seconds_a_seed: float, in_budget: Callable[[int], bool]
) -> NextStep | None:
    """The most useful change to a study, or None if its answer is tight already.

    `most_images` is the largest held-out set that the data allows.
    """
    reasons, curves, peaks = findings.verdict.reasons, list(findings.curves.values()), findings.peaks
    if "no result" in reasons:
        return NextStep("rate")
    if "one grid" in reasons:
        return NextStep("grids")
    run = sorted({int(depth) for curve in curves for depth in curve.depths})
    deeper = tuple(sorted(filter(in_budget, {min(MAX_DEPTH, run[-1] * halves // 2) for halves in (3, 4)} - set(run))))
    shallower = tuple(sorted({1, run[0] // 2} - {0, *run}))
    if "few depths" in reasons and len(run) < 3:
        more = sorted(filter(in_budget, {1, 2, 4, 8, *deeper} - set(run)))
        return NextStep("depths", depths=tuple(more)) if more else NextStep("none")
    if "one seed" in reasons:
        return NextStep("seeds", seeds=max(FIRST_SEEDS, *(int(curve.seeds.max()) for curve in curves)))
    if not peaks:
        return NextStep("none")
    if findings.verdict.word != "unresolved" and all(peak.is_tight() for peak in peaks.values()):
        return None
    # An edge calls for more depths only where the curve is seen to run towards it, and is not merely flat.
    sets = findings.best_sets
    if deeper and any(each.edge == "deep" and sets[n].rising and sets[n].lowest > 1 for n, each in peaks.items()):
        return NextStep("depths", depths=deeper)
    if shallower and any(peak.edge == "shallow" for peak in peaks.values()):
        return NextStep("depths", depths=shallower)

    now, images = min(int(np.median(curve.seeds)) for curve in curves), curves[0].images
    allowance = max(ALWAYS_AFFORDABLE, AFFORDABLE * now * seconds_a_seed)
    counts = sorted({min(MOST_SEEDS, max(FIRST_SEEDS, times * now)) for times in (2, 4, 16)})
    options = [NextStep("seeds", seeds=count, images=images) for count in counts if count > now]
    options += [NextStep("images", seeds=max(now, counts[0]), images=most_images)] * (most_images > 1.5 * images)
    fits, fallback = list(findings.fits.values()), NextStep("none")
    before = widths_of(fits)
    for option in options:
        if (option.seeds - now * (option.kind == "seeds")) * seconds_a_seed <= allowance:
            after = project_widths(fits, option.seeds, option.images)
            if after.all_peaks <= (WORTH_A_NEW_STUDY if option.kind == "images" else WORTHWHILE) * before.all_peaks:
                return replace(option, widths=(before, after), narrows_peaks=True)
            # Failing that, a step is still advised if noise now hides differences that exceed the margin.
            if (
                fallback.kind == "none"
                and findings.goal.margin < before.difference
                and after.difference <= WORTHWHILE**3 * before.difference
            ):
                fallback = replace(option, widths=(before, after))
    return fallback
