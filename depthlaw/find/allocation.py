"""Chooses a grid and depth from the fitted curves, and says where one more run is likeliest to change that choice."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from depthlaw.analysis.fit import Fit
from depthlaw.search.base import Place


class Worth:
    """When one more run is worth training. An arm is a grid and a depth, with its runs."""

    most_seeds = 16
    seed_share = 0.25
    """An arm needs no more seeds once they give its mean this share of the variance that the held-out images do."""
    settled = 0.0005
    """The choice is clear once knowing every arm's true score on the held-out images would gain less than this."""
    least_chance = 0.02
    """An arm that is less likely than this to be the best gets no more runs."""
    promising = 0.1
    """The depths next to an arm get a run if it is this likely to be the best."""


class Outlook:
    """What the curves of all the grids say about the best arm."""

    def __init__(self, fits: Sequence[Fit], bonus: Callable[[Place], float] = lambda place: 0) -> None:
        """An arm's `bonus` is added to its score. It stands for what is known beside these runs."""
        self.places = [(int(fit.curve.grid), int(depth)) for fit in fits for depth in fit.curve.depths]
        bonuses = np.array(list(map(bonus, self.places)))
        means = np.hstack([fit.at_arms.mean(axis=0) for fit in fits])
        self.expected = dict(zip(self.places, means + bonuses, strict=True))
        """Each arm's score on its fitted curve, which its neighbours' runs help to fix."""
        draws = np.hstack([fit.on_images for fit in fits]) + bonuses
        wins = np.bincount(draws.argmax(axis=1), minlength=len(self.places)) / len(draws)
        self.chances = dict(zip(self.places, wins, strict=True))
        """The chance that each arm would lead on the held-out images, given any number of seeds."""
        self.is_settled = bool(draws.max(axis=1).mean() - draws.mean(axis=0).max() <= Worth.settled)
        self.useful_seeds = dict(zip(self.places, np.hstack(list(map(_useful_seeds, fits))), strict=True))

    def untried_neighbours(self, ladder: Sequence[int]) -> list[Place]:
        """Lists the arms with no result that lie next to a promising one on the ladder of depths, the best first."""
        ranked = sorted(self.places, key=self.chances.__getitem__)
        promising = [place for place in ranked if self.chances[place] >= Worth.promising]
        found = []
        for grid, depth in reversed(promising):
            deeper, shallower = [each for each in ladder if each > depth], [each for each in ladder if each < depth]
            found += [(grid, each) for each in (*deeper[:1], *shallower[-1:]) if (grid, each) not in self.chances]
        return found

    def next_pick(
        self, asked: Mapping[Place, int], ladder: Sequence[int], possible: Callable[[Place], bool]
    ) -> Place | None:
        """Returns the arm of the next run, or None if the choice is clear or no run that is possible would help.

        `asked` counts each arm's runs, with those under way. A new depth comes first. Then every depth of the leading
        grid gets a second seed, which shows the noise. After that, runs go by the root of an arm's chance to be the
        best, since telling two arms apart takes runs of both.
        """
        leading = max(self.chances, key=self.chances.__getitem__)[0]
        firsts = [place for place in self.untried_neighbours(ladder) if not asked.get(place)]
        seconds = [place for place in self.places if place[0] == leading and asked[place] < 2]
        likely = [] if self.is_settled else [each for each in self.places if self.chances[each] >= Worth.least_chance]
        open_arms = [place for place in likely if asked[place] < self.useful_seeds[place]]
        seconds.sort(key=lambda place: -self.chances[place])
        open_arms.sort(key=lambda place: asked[place] / self.chances[place] ** 0.5)
        return next(filter(possible, [*firsts, *seconds, *open_arms]), None)


def difference_variance(fits: Sequence[Fit]) -> float:
    """Returns the usual variance of the difference between two arms' means, from seeds and held-out images."""
    each = [np.diag(fit.curve.image_differences()) + fit.run_variance / fit.curve.seeds for fit in fits]
    return 2 * float(np.median(np.hstack(each)))


def _useful_seeds(fit: Fit) -> np.ndarray:
    floor = max(Worth.seed_share * np.median(np.diag(fit.curve.image_differences())), 1e-30)
    return np.clip(fit.run_variance / floor, 2, Worth.most_seeds)
