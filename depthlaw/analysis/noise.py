"""How far a measured accuracy, or a difference of two, can be trusted.

There are two sources of noise. Seeds differ, and more seeds shrink that. The held-out images are one sample that all
runs share, and only more images shrink that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from depthlaw.model.network import Network
from depthlaw.settings.goal import Budget

DIVERGED_SHARE = 0.25
CHANCE_ERRORS = 3
"""An arm must beat the commonest class by this many standard errors, since many arms each get a try."""
UNSEEN_IMAGES = 2
"""Variances over images count this many more disagreements, so that a small held-out set never gives zero."""


def at_least(scores: np.ndarray | float, floor: float) -> np.ndarray:
    """Whether scores reach a floor, or miss it only by the rounding of their sums."""
    return np.greater_equal(scores, floor - 1e-12 * abs(floor))


@dataclass(frozen=True, eq=False)
class Arm:
    """The runs of one grid and depth."""

    grid: float
    depth: float
    """The grid and the depth are whole numbers, except in other people's tables."""
    seeds: int
    """The number of runs that did not diverge. `mean` and `sd` are over those, and None if there are none."""
    mean: float | None
    sd: float | None
    """The standard deviation between seeds, with ddof 0."""
    values: int | None = None
    script_values: int | None = None
    macs: int | None = None
    channels: int | None = None
    diverged: int = 0
    accuracies: tuple[float, ...] = ()
    hits: np.ndarray | None = None
    """For each held-out image, how many of the runs got it right. None if that was not recorded."""
    baseline: float | None = None
    """The accuracy of always naming the commonest class, where that is known."""
    train_mean: float | None = None
    """The mean accuracy on the training images."""
    train_sd: float = 0
    labels: np.ndarray | None = None
    """The held-out labels if the scores are balanced accuracies, and otherwise None."""
    groups: np.ndarray | None = None
    """The number of each held-out image's group, if some are near-copies or related, and so not independent."""
    resizing_macs: int = 0
    """An exported model adds these multiplies to `macs`, to bring an image to the grid."""
    filled: float | None = None
    """Its cost as a share of `macs_target` or `values_target`. Rounding the widths leaves it below 1."""
    network: Network | None = None
    """Other people's tables have none."""

    def is_within(self, budget: Budget) -> bool:
        """Whether the exported model would be within the budget."""
        macs = self.macs and self.macs + self.resizing_macs
        return budget.allows_counts(self.values, macs) and budget.fits_device(self.network)

    def failure(self, images: int) -> Literal["diverged", "chance"] | None:
        """Why the arm supports no conclusion, if so. Where many seeds diverged, the rest are a biased sample."""
        if self.mean is None or self.diverged >= DIVERGED_SHARE * (self.seeds + self.diverged):
            return "diverged"
        if self.baseline is None:
            return None
        worth = images if self.labels is None else images / np.mean(_image_weights(self.labels) ** 2)
        if self.groups is not None:
            worth /= np.bincount(self.groups)[self.groups].mean()
        luck = CHANCE_ERRORS * np.sqrt(self.baseline * (1 - self.baseline) / worth)
        return "chance" if self.mean <= self.baseline + luck else None


@dataclass(frozen=True, eq=False)
class Curve:
    """One grid's accuracy by depth, with its noise. Arrays are indexed like `depths`."""

    grid: float
    depths: np.ndarray
    means: np.ndarray
    seeds: np.ndarray
    seed_variance: np.ndarray
    """The variance of one run's accuracy between seeds."""
    image_covariance: np.ndarray
    """[depth, depth]: the covariance, over images, of the chance that a run gets an image right."""
    images: int
    """The number of held-out images, or 0 for scores that are not known to be accuracies."""
    paired: bool
    disagreement: float = 0
    """The part of a typical `seed_variance` that comes of runs disagreeing on single images. More images shrink it."""

    def only(self, kept: np.ndarray) -> "Curve":
        return replace(
            self,
            depths=self.depths[kept],
            means=self.means[kept],
            seeds=self.seeds[kept],
            seed_variance=self.seed_variance[kept],
            image_covariance=self.image_covariance[kept][:, kept],
        )

    def binned(self, most: int) -> "Curve":
        """The curve with close depths merged, if it has more than `most` depths."""
        if len(self.depths) <= most:
            return self
        logs = np.log(self.depths)
        bins = np.round((logs - logs[0]) / np.ptp(logs) * (most - 1))
        members = np.unique(bins)[:, None] == bins
        seeds = members @ self.seeds
        shares = members * self.seeds / seeds[:, None]
        means = shares @ self.means
        squares = members @ ((self.seeds - 1) * self.seed_variance + self.seeds * (self.means - means @ members) ** 2)
        depths = np.exp(shares @ logs)
        depths[[0, -1]] = self.depths[[0, -1]]
        covariance = shares @ self.image_covariance @ shares.T
        variance = squares / np.maximum(seeds - 1, 1)
        return replace(
            self, depths=depths, means=means, seeds=seeds, seed_variance=variance, image_covariance=covariance
        )

    def shared_noise(self) -> np.ndarray:
        """[depth, depth]: the covariance that the choice of held-out images gives the means."""
        return self._per_mean(self.image_covariance, np.eye(len(self.depths)))

    def image_differences(self) -> np.ndarray:
        """`shared_noise` without the part that moves all the means together, which cancels between depths."""
        centring = np.eye(len(self.depths)) - 1 / len(self.depths)
        return centring @ self.shared_noise() @ centring

    def _per_mean(self, variance: np.ndarray, unseen: np.ndarray | float = 1) -> np.ndarray:
        if not self.images:
            return 0 * variance
        return (variance + self.paired * unseen * UNSEEN_IMAGES / self.images) / self.images

    def half_widths(self, alpha: float) -> np.ndarray:
        """Half the width of each mean's two-sided interval at level `1 - alpha`. It is infinite with one seed."""
        seed, spread = self._seed_terms()
        return self._bound(seed, spread, np.diag(self.image_covariance), alpha / 2)

    def gap_bounds(self, alpha: float) -> np.ndarray:
        """[depth, depth]: noise alone makes one mean exceed the other by more than this with chance `alpha`."""
        seed, spread = self._seed_terms()
        own = np.diag(self.image_covariance)
        image = own[:, None] + own - 2 * self.image_covariance
        bounds = self._bound(seed[:, None] + seed, spread[:, None] + spread, image, alpha)
        np.fill_diagonal(bounds, 0)
        return bounds

    def _seed_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Each mean's variance from seeds, and its share of Satterthwaite's denominator (NaN with one seed)."""
        seed = np.maximum(self.seed_variance / self.seeds, 1e-30)
        return seed, seed**2 / np.where(self.seeds > 1, self.seeds - 1, np.nan)

    def _bound(self, seed: np.ndarray, spread: np.ndarray, image: np.ndarray, alpha: float) -> np.ndarray:
        image = self._per_mean(np.maximum(image, 0))
        if self.paired:
            # Each source gets its own quantile. One Satterthwaite count for both is too bold with few seeds: when the
            # seeds happen to agree, it hands them the images' many degrees of freedom.
            bound = np.sqrt(stdtrit(seed**2 / spread, 1 - alpha) ** 2 * seed + ndtri(1 - alpha) ** 2 * image)
        else:
            bound = stdtrit((seed + image) ** 2 / spread, 1 - alpha) * np.sqrt(seed + image)
        return np.where(np.isnan(spread), np.inf, bound)


def curves(arms: Sequence[Arm], images: int) -> list[Curve]:
    """A curve for each grid that has a result, in ascending order. Arms that failed take no part."""
    alive = sorted((arm for arm in arms if not arm.failure(images)), key=lambda arm: arm.depth)
    return [
        curve_of([arm for arm in alive if arm.grid == grid], images) for grid in sorted({arm.grid for arm in alive})
    ]


def _image_weights(labels: np.ndarray) -> np.ndarray:
    """The weights, of mean 1, with which the images count in a balanced accuracy."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])


def _products(centred: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """[arm, arm]: sums of products over the independent units, which are the groups of images if there are any."""
    if groups is not None:
        centred = np.array([np.bincount(groups, each) for each in centred])
    return centred @ centred.T


def _balanced_noise(
    rates: np.ndarray, labels: np.ndarray, seeds: np.ndarray, variance: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The image covariance of balanced accuracies, and the least variance that each arm's seeds can have.

    `rates` is [arm, image]: the share of the runs that got an image right. This is the analysis of variance in
    `curve_of`, with the images weighted, and each compared with its own class, whose share of the score is fixed.
    """
    images, counts, weights = len(labels), np.bincount(labels), _image_weights(labels)
    sizes = counts[labels]
    recalls = np.array([np.bincount(labels, each)[labels] for each in rates]) / sizes
    centred = weights * (rates - recalls) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    squares = seeds * ((rates * (1 - rates)) @ weights**2) - images * (seeds - 1) * variance
    residual = np.maximum(squares, 0) / (np.maximum(seeds - 1, 1) * (images - 1))
    # The unseen disagreements are shared among the classes, so they weigh more than `Curve` takes them to.
    unseen = UNSEEN_IMAGES * (np.sum(weights**3) / images - 1) / images
    return _products(centred, groups) / images + np.diag(unseen - residual / seeds), residual / images


def curve_of(arms: Sequence[Arm], images: int) -> Curve:
    """The curve through some arms, with the noise from seeds told apart from that of the held-out images."""
    means, seeds = np.array([arm.mean for arm in arms], float), np.array([arm.seeds for arm in arms])
    freedom = np.maximum(seeds - 1, 1)
    variance = np.array([arm.sd for arm in arms], float) ** 2 * seeds / freedom
    hits = [arm.hits for arm in arms if arm.hits is not None]
    paired = len(hits) == len(arms) and images > 1
    if paired and arms[0].labels is not None:
        covariance, floor = _balanced_noise(
            np.array(hits) / seeds[:, None], arms[0].labels, seeds, variance, arms[0].groups
        )
    elif paired:
        # A two-way analysis of variance of each arm's seeds x images table. Its entries are 0 or 1, so the row and
        # column totals give every sum of squares.
        centred = np.array(hits) / seeds[:, None] - means[:, None]
        squares = (
            seeds * (images * means * (1 - means) - np.diag(centred @ centred.T)) - images * (seeds - 1) * variance
        )
        residual = np.maximum(squares, 0) / (freedom * (images - 1))
        covariance = _products(centred, arms[0].groups) / (images - 1) - np.diag(residual / seeds)
        floor = residual / images
    else:
        covariance = np.diag(np.maximum(means * (1 - means), UNSEEN_IMAGES / max(images, 1)))
        floor = np.zeros(len(arms))
    # Runs that disagree on single images vary by at least `floor`, however close their totals fell.
    depths, variance = np.array([arm.depth for arm in arms]), np.maximum(variance, floor)
    return Curve(arms[0].grid, depths, means, seeds, variance, covariance, images, paired, float(np.median(floor)))
