"""Smooth curves of score over log depth that could have given one grid's runs.

A curve is a parabola plus a Gaussian process, which lets it be lopsided, level off or turn sharply. How large and how
smooth that departure is, and how noisy a run is, are not known, so each drawn curve draws its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import softmax

from depthlaw.analysis.noise import Curve

DRAWS = 4000
POINTS = 80
"""Curves are drawn at this many depths, evenly spaced in the logarithm, and are straight in between."""
LENGTHS = (1 / 6, 1 / 3, 2 / 3)
"""The length scales of the departure from the parabola, as shares of the range of log depth."""
TILTS = (0, -4)
"""The changes in the departure's log size over the depths tried. With -4, a steep rise leaves a flat top smooth."""
KNEES = (0.35, 0.55, 0.75, 1)
"""A curve may also have no parabola, and be level from one of these shares of the range on."""
LEVEL_ODDS = 0.06
"""The prior odds of a kind of curve that levels off, against a kind that has a parabola."""
AMPLITUDES = 2.0 ** np.arange(-2, 7)
"""The sizes that the departure may have, in standard errors of a mean."""
PARABOLA = 3
"""The prior standard deviation of the parabola's coefficients, in standard deviations of the means."""
BORROWED_FREEDOM = 4
"""An arm's variance is pulled towards the trend over depth, as strongly as this many more seeds would pull it."""
FEWEST_FREEDOM = 3
"""With fewer repeated runs than this at a grid, the noise comes from the scatter about the curve."""
SLOPES = np.linspace(-6, 6, 25)
"""How much the logarithm of a run's variance may change over the whole range of depth."""
NOISE_LEVELS = 2.0 ** np.arange(-9, 1.6, 0.5)
"""The noise that one run may have where there are no repeats, in standard deviations of the means."""
FEWEST_DEPTHS = 3

PLACES = np.linspace(0, 1, POINTS)
BASIS = np.vander(3 * (PLACES - 0.5), 3)
TERMS = np.array([[1, 1, 1]] * (len(LENGTHS) * len(TILTS)) + [[0, 0, 1]] * len(KNEES))
"""For each kind of departure, which of the parabola's terms go with it."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Many smooth curves that could have given one grid's runs, drawn from the posterior."""

    curve: Curve
    depths: np.ndarray
    """The `POINTS` depths, from the shallowest tried to the deepest."""
    draws: np.ndarray
    """[draw, point]: equally likely curves of the expected score."""
    at_arms: np.ndarray
    """[draw, arm]: the curves' values at the depths tried."""
    on_images: np.ndarray
    """[draw, arm]: the mean score of infinitely many seeds on the study's own held-out images."""
    run_variance: np.ndarray
    """The variance of one run's score, for each arm."""

    def points_between(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """[draw, point]: whether a point lies between two arms of each draw. An arm past either end is that end."""
        places = np.log(self.curve.depths / self.depths[0]) / np.log(self.depths[1] / self.depths[0])
        low, high = (np.round(places).take(arms, mode="clip")[:, None] for arms in (first, last))
        return (low <= np.arange(POINTS)) & (np.arange(POINTS) <= high)

    @cached_property
    def tops(self) -> np.ndarray:
        """The index of each drawn curve's peak, which is sought only between the neighbours of the best depth tried."""
        best = self.at_arms.argmax(axis=1)
        return np.where(self.points_between(best - 1, best + 1), self.draws, -np.inf).argmax(axis=1)


@cache
def _departures() -> tuple[np.ndarray, np.ndarray]:
    """For each kind of departure, its Matérn 3/2 covariance over the points, and draws from it."""
    distances = np.sqrt(3) * np.abs(PLACES[:, None] - PLACES) / np.array(LENGTHS)[:, None, None]
    roots = np.linalg.cholesky((1 + distances) * np.exp(-distances) + 1e-10 * np.eye(POINTS))
    tilted = [np.exp(tilt * (PLACES[:, None] - 0.5)) * roots for tilt in TILTS]
    roots = np.concatenate(
        [*tilted, *(6 * np.maximum(1 - PLACES[:, None] / knee, 0) ** 2 * roots[-1:] for knee in KNEES)]
    )
    normal = np.random.default_rng(0).standard_normal((DRAWS, POINTS))
    return roots @ roots.swapaxes(1, 2), normal @ roots.swapaxes(1, 2)


class _Model:
    """One grid's means, and the prior covariance between them for each kind of departure."""

    def __init__(self, curve: Curve, scale: float) -> None:
        logs = np.log(curve.depths)
        self.curve, self.places = curve, (logs - logs[0]) / (logs[-1] - logs[0])
        self.to_arms = np.maximum(0, 1 - np.abs(self.places[:, None] - PLACES) * (POINTS - 1))
        self.basis, self.across = self.to_arms @ BASIS, self.to_arms @ _departures()[0]
        self.parabolas, self.departures = (self.basis * TERMS[:, None]) @ self.basis.T, self.across @ self.to_arms.T
        self.centred = curve.means - curve.means.mean()
        self.scale = max(self.centred.std(), scale / 8)
        self.freedom = curve.seeds - 1
        self.repeats = self.freedom.sum() >= FEWEST_FREEDOM
        values, vectors = np.linalg.eigh(curve.shared_noise())
        self.image_root = vectors * np.sqrt(np.maximum(values, 0))

    def evidence(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log likelihood [case, amplitude, kind] of the means, for some [case, arm] variances of a run.

        The prior scales of the departure and of the parabola in each case are returned with it.
        """
        errors = np.sqrt(np.median(variances / self.curve.seeds, axis=1))
        amplitudes = np.maximum(errors, self.scale / 50)[:, None] * AMPLITUDES
        parabolas = PARABOLA * np.maximum(errors, self.scale)
        priors = amplitudes[:, :, None, None, None] ** 2 * self.departures
        priors += parabolas[:, None, None, None, None] ** 2 * self.parabolas
        roots = np.linalg.cholesky(priors + self.noise(variances)[:, None, None])
        white = np.linalg.solve(roots, self.centred[:, None])[..., 0]
        logs = -np.log(np.diagonal(roots, axis1=-2, axis2=-1)).sum(axis=-1) - (white**2).sum(axis=-1) / 2
        return logs + np.log(np.where(TERMS[:, 0], 1, LEVEL_ODDS)), amplitudes, parabolas

    def noise(self, variances: np.ndarray) -> np.ndarray:
        own = (variances / self.curve.seeds)[:, None] * np.eye(len(self.centred))
        return own + self.image_root @ self.image_root.T

    def variances(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """[draw, arm]: variances of a run that could have given the arms' own, around a trend over depth."""
        freedom, places = self.freedom, self.places - self.places.mean()
        squares = freedom * np.maximum(self.curve.seed_variance, (1e-4 * self.scale) ** 2)
        shapes = np.exp(SLOPES[:, None] * places)
        totals = (squares / shapes).sum(axis=1)
        logs = -(freedom.sum() * np.log(totals) + SLOPES * (freedom @ places)) / 2 - (SLOPES / 2.5) ** 2 / 2
        slope = rng.choice(len(SLOPES), count, p=softmax(logs))
        trends = (totals[slope] / rng.chisquare(freedom.sum(), count))[:, None] * shapes[slope]
        return (squares + BORROWED_FREEDOM * trends) / rng.chisquare(freedom + BORROWED_FREEDOM, trends.shape)

    def draw(
        self, rng: np.random.Generator, count: int, cases: np.ndarray, chances: np.ndarray, variances: np.ndarray | None
    ) -> Fit:
        """Draws curves from the posterior, by correcting draws from the prior with the real means (Matheron's rule)."""
        _, amplitudes, parabolas = self.evidence(cases)
        picked = rng.choice(chances.size, count, p=chances.ravel())
        case, size, kind = np.unravel_index(picked, chances.shape)
        amplitude, parabola = amplitudes[case, size][:, None], parabolas[case][:, None]
        variances = cases[case] if variances is None else variances
        coefficients = parabola * TERMS[kind] * rng.standard_normal((count, 3))
        draws = _departures()[1][kind, rng.permutation(DRAWS)[:count]]
        draws *= amplitude
        images = rng.standard_normal(variances.shape) @ self.image_root.T
        seeds = rng.standard_normal(variances.shape) * np.sqrt(variances / self.curve.seeds)

        total = parabola[..., None] ** 2 * self.parabolas[kind] + amplitude[..., None] ** 2 * self.departures[kind]
        wrong = self.centred - coefficients @ self.basis.T - draws @ self.to_arms.T - images - seeds
        weights = np.linalg.solve(total + self.noise(variances), wrong[..., None])[..., 0]
        coefficients += parabola**2 * TERMS[kind] * (weights @ self.basis) + [0, 0, self.curve.means.mean()]
        draws += coefficients @ BASIS.T
        for at in np.unique(kind):
            draws[kind == at] += (amplitude**2 * weights)[kind == at] @ self.across[at]
        at_arms = draws @ self.to_arms.T
        on_images = at_arms + images + weights @ self.image_root @ self.image_root.T
        depths = np.geomspace(self.curve.depths[0], self.curve.depths[-1], POINTS)
        return Fit(self.curve, depths, draws, at_arms, on_images, np.median(variances, axis=0))


def fit_curves(curves: Sequence[Curve], draws: int = DRAWS) -> list[Fit]:
    """A fit for each curve that has enough depths. The same curves always give the same draws."""
    curves = [curve.binned(POINTS // 2) for curve in curves if len(curve.depths) >= FEWEST_DEPTHS]
    scale = float(np.median([curve.means.std() for curve in curves] or [0])) or 1e-6
    models = [_Model(curve, scale) for curve in curves]

    # Without repeats, a few points say little about their noise, so the grids also learn it from each other.
    levels = {}
    for model in (each for each in models if not each.repeats):
        cases = np.repeat((scale * NOISE_LEVELS)[:, None] ** 2, len(model.centred), axis=1)
        within = model.freedom @ model.curve.seed_variance / cases[:, 0] + model.freedom.sum() * np.log(cases[:, 0])
        levels[model] = cases, softmax(model.evidence(cases)[0] - within[:, None, None] / 2)
    steps = np.log(NOISE_LEVELS)
    alike = np.exp(-(((steps[:, None] - steps) / 0.6) ** 2) / 2) + 1e-3
    hints = {model: np.log(alike @ chances.sum(axis=(1, 2))) for model, (_, chances) in levels.items()}

    fits = []
    for number, model in enumerate(models):
        rng = np.random.default_rng(number)
        if model.repeats:
            variances = model.variances(rng, draws)
            cases = np.median(variances, axis=0, keepdims=True)
            fits.append(model.draw(rng, draws, cases, softmax(model.evidence(cases)[0]), variances))
        else:
            cases, chances = levels[model]
            chances = chances * (alike @ softmax(sum(hints.values()) - hints[model]))[:, None, None]
            fits.append(model.draw(rng, draws, cases, chances / chances.sum(), None))
    return fits
