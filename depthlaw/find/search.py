"""The search of `find`: short runs over grids and depths, and then more where they could change the choice."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal

from depthlaw.analysis.currencies import recommend
from depthlaw.analysis.fit import Fit, fit_curves
from depthlaw.analysis.noise import Arm, curves
from depthlaw.analysis.series import Series, series_of
from depthlaw.find.allocation import Outlook, difference_variance
from depthlaw.find.candidates import Depths
from depthlaw.find.plan import ShortRuns
from depthlaw.search.base import Capacity, Place, Proposal, Search, Setup, Trial
from depthlaw.search.tune import Tuner
from depthlaw.settings.goal import Goal
from depthlaw.settings.sweep import RunKey
from depthlaw.store.experiment import SearchPlan, Variant
from depthlaw.store.trials import Trials


class Tuning:
    """How the learning rate is tuned, for a family that has no known one."""

    depths = (2, 8, 20)
    """Only these depths are tuned. Another takes the rate of the nearest, in the logarithm."""
    runs = 5
    """It takes about this many runs to tune a depth."""


class Switches:
    """How each of these ways of changing the training images is tried against doing without it."""

    settings = ("flip", "light")
    seeds = 2
    harm = 1.2
    """One is dropped if it raises the short runs' errors by this factor. Less harm does not last in a long run."""


class Prior:
    """What is expected of the grids and depths before any run. docs/method.md gives the reasons."""

    usual_loss = 0.04
    """A unit of log grid below the largest, or of squared log depth off the likeliest, usually costs this score."""
    usual_surprise = 0.03
    """The real difference between two arms departs from the usual one by about this much."""
    most_weight = 2
    """The usual losses count in proportion to the short runs' noise, and more if those are far too short, up to this
    many times."""
    long_run = 4
    """A family's `depth_gain` applies if the final run may have this many times the epochs of a short one."""


def bonus_for(depths: Depths, plan: SearchPlan, arms: Sequence[Arm], fits: Sequence[Fit]) -> Callable[[Place], float]:
    """Returns a function that gives what to add to an arm's score, for what is known beside the short runs."""
    guide, is_long = depths.guide, (plan.request.epochs or math.inf) >= Prior.long_run * depths.setup.training.epochs
    gain = guide.depth_gain * (1 - max(arm.train_mean or 0 for arm in arms)) * is_long
    short = depths.setup.settings
    good_passes = min(ShortRuns.good_passes, ShortRuns.epochs[1] * (short.held_out_from or short.n_train))
    shortfall = max(0, 1 - short.epochs * short.n_train / good_passes) * guide.trusts_first_depth * is_long
    weight = min(
        Prior.most_weight, difference_variance(fits) / Prior.usual_surprise**2 + Prior.most_weight * shortfall**2
    )

    def bonus(place: Place) -> float:
        grid, depth = place
        off_depth = math.log(depth / depths.first(grid)[0]) ** 2 if guide.trusts_first_depth else 0
        return gain * math.log(depth) - weight * Prior.usual_loss * (off_depth + math.log(plan.grids[-1] / grid))

    return bonus


class FindSearch(Search):
    def __init__(self, setup: Setup, plan: SearchPlan, goal: Goal, time_left: Callable[[], float]) -> None:
        """`time_left` gives the seconds that the search may still take."""
        self.plan, self.goal, self.time_left, self.depths = plan, goal, time_left, Depths(setup, goal)
        guide, self.tries_each_place_once = self.depths.guide, setup.training.family.is_frozen
        """Runs of a frozen network share one pass over the images at each grid, and its seeds would agree."""
        self.tuner = Tuner("lr", {}, self._tuned_at) if guide.rates else None
        self.switches = [key for key in Switches.settings if getattr(setup.training, key)]
        self.switches = [key for key in self.switches if getattr(plan.request, key) is None]
        self._setups = {
            off: self._named(setup.changed(**dict.fromkeys(off, False)))
            for count in range(len(self.switches) + 1)
            for off in combinations(self.switches, count)
        }
        self.setups = list(self._setups.values())
        self.dropped: tuple[str, ...] = ()
        """The switches that were seen to do harm."""
        # The largest grid is the likeliest to win, but with a rate to tune the smallest gives an answer soonest.
        grids = plan.grids if self.tuner else plan.grids[::-1]
        self.first = [(grid, depth) for grid in grids for depth in self.depths.first(grid)]
        self.seeds: dict[Place, int] = {}
        """How many seeds have been asked for at each place."""
        self.arms: list[Arm] = []
        self.outlook: Outlook | None = None

    def _named(self, setup: Setup) -> Setup:
        used = [key for key in Switches.settings if getattr(setup.training, key)]
        return replace(setup, name=None if self.tuner else "_".join(["search", *used]))

    @property
    def setup(self) -> Setup:
        """The setup whose runs make the curves."""
        return self._setups[self.dropped]

    def is_out_of_time(self) -> bool:
        return self.time_left() <= 0

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        switch_trials = self._try_switches(trials)
        self._asked(trials)
        series = self.look(trials)
        for place, runs in series.runs.items() if series else ():
            self.seeds[place] = max(runs[-1].seed + 1, self.seeds.get(place, 0))
        if not all(trial.run_in(trials) for trial in switch_trials):
            return Proposal(switch_trials, [])
        proposal, wanted = self._asked(trials), capacity.groups + 1  # one waits, so that no core does
        while _groups_to_train(proposal, trials, capacity) < wanted and (pick := self._pick(series, self.time_left())):
            self.seeds[pick] = self.seeds.get(pick, 0) + self._seeds_to_add(pick, series, capacity)
            proposal = self._asked(trials)
        if trials.experiment and not _groups_to_train(proposal, trials, capacity):
            trials.experiment = trials.experiment.model_copy(update={"stopped": self._ending(series)})
        return proposal

    def look(self, trials: Trials) -> Series | None:
        """Fits the runs so far, and returns their series."""
        if series := next(iter(series_of(trials)), None):
            self.arms = [arm for arm in series.arms() if arm.grid in self.plan.grids]
            fits = fit_curves(curves(self.arms, series.settings.n_test))
            self.outlook = Outlook(fits, bonus_for(self.depths, self.plan, self.arms, fits)) if fits else None
        return series

    def choice(self) -> Place:
        """Returns the best place on the fitted curves. Until there are any, it is the likeliest place beforehand."""
        if not self.outlook:
            trained = [(int(arm.grid), int(arm.depth)) for arm in self.arms if arm.seeds]
            return trained[0] if self.tuner and trained else self.depths.likeliest_place(self.plan.grids)
        expected = self.outlook.expected
        if self.setup.training.macs_target:  # all cost the same
            return max(expected, key=expected.__getitem__)
        arms = {
            replace(arm, mean=expected[place]): place
            for arm in self.arms
            if (place := (int(arm.grid), int(arm.depth))) in expected
        }
        cheapest_good = recommend(list(arms), Goal(margin=self.goal.margin))
        assert cheapest_good
        return arms[cheapest_good]

    def setup_at(self, place: Place, trials: Trials) -> Setup:
        """Returns the setup of the short runs at a place, with any rate that was tuned for it."""
        choices = trials.experiment.choices_of({}) if trials.experiment else ()
        rate = next((each.value for each in choices if (each.grid, each.depth) == place), self.setup.training.lr)
        return self.setup.changed(lr=rate)

    def _try_switches(self, trials: Trials) -> list[Trial]:
        """Returns the trials that compare each switch with none, and follows their outcome once they are all stored."""
        if not self.switches:
            return []
        setups = [self._setups[off] for off in ((), *zip(self.switches, strict=True))]
        wanted = [Trial(setup, RunKey(*self.first[0], seed)) for seed in range(Switches.seeds) for setup in setups]
        if all(runs := [trial.run_in(trials) for trial in wanted]):
            errors = [1 - ((run and run.score) or 0) for run in runs]
            with_all, *without = (sum(errors[at :: len(setups)]) for at in range(len(setups)))
            floors = (Switches.harm * each + 1 / self.setup.settings.n_test for each in without)
            self.dropped = tuple(key for key, floor in zip(self.switches, floors, strict=True) if with_all > floor)
        return wanted

    def _asked(self, trials: Trials) -> Proposal:
        """Returns the trials for all the seeds that have been asked for so far."""
        assert trials.experiment
        seeds = {place: range(count) for place, count in self.seeds.items()}
        if self.tuner:
            return self.tuner.propose(self.setup, seeds, trials)
        variant = Variant(values={}, folder=self.setup.study_in(trials).folder.name)
        trials.experiment = trials.experiment.with_variant(variant)
        return Proposal([Trial(self.setup, RunKey(*place, seed)) for place in seeds for seed in seeds[place]], [])

    def _tuned_at(self, place: Place) -> Place:
        grid, depth = place
        nearest = min(Tuning.depths, key=lambda each: abs(math.log(each / depth)) + 1e-9 / each)
        return grid, next(each for each in range(nearest, 0, -1) if each == 1 or self.depths.fits(grid, each))

    def _seconds_to_finish(self, series: Series | None, place: Place) -> float:
        """Returns the time that must be left for one more run and any tuning that it waits for, with a fifth spare."""
        if self.tries_each_place_once or not series:
            return 0
        has_a_rate = not self.tuner or self._tuned_at(place) in map(self._tuned_at, self.seeds)
        return 1.2 * series.seconds(*place) * (1 if has_a_rate else 1 + Tuning.runs)

    def _pick(self, series: Series | None, seconds: float) -> Place | None:
        def possible(place: Place) -> bool:
            return self.depths.fits(*place) and self._seconds_to_finish(series, place) < seconds

        if first := next((place for place in self.first if place not in self.seeds and possible(place)), None):
            return first
        if self.tries_each_place_once or not self.outlook:
            return None
        return self.outlook.next_pick(self.seeds, self.depths.guide.depths, possible)

    def _seeds_to_add(self, place: Place, series: Series | None, capacity: Capacity) -> int:
        """Returns one, except that a GPU trains several seeds as a group, and so may double an arm's seeds."""
        asked = self.seeds.get(place, 0)
        useful = self.outlook.useful_seeds.get(place, 0) - asked if self.outlook else 0
        affordable = self.time_left() / (self._seconds_to_finish(series, place) + 1e-9)
        return max(1, int(min(capacity.seeds, asked, useful, affordable)))

    def _ending(self, series: Series | None) -> Literal["tight", "flat", "time"]:
        if self._pick(series, math.inf):
            return "time"
        return "tight" if self.outlook and self.outlook.is_settled else "flat"


def _groups_to_train(proposal: Proposal, trials: Trials, capacity: Capacity) -> int:
    arms = Counter((trial.setup, trial.key[:2]) for trial in proposal.trials if not trial.run_in(trials))
    return sum(math.ceil(count / capacity.seeds) for count in arms.values())
