"""The search of `find`, which spends a time allowance on the runs that narrow the best depth most."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from depthlaw.analysis.allocation import FIRST_DEPTHS, FIRST_SEEDS, LADDER, Prospects, next_pick
from depthlaw.analysis.findings import Findings, analyse
from depthlaw.analysis.series import Series, series_of
from depthlaw.model.network import Network
from depthlaw.search.base import Capacity, Proposal, Search, Setup
from depthlaw.search.tune import Place, Tuner
from depthlaw.settings.sweep import Budget, Goal
from depthlaw.store.experiment import ExperimentManifest
from depthlaw.store.trials import Trials

LARGEST_GRID = 32
TUNED_DEPTHS = (2, 8, 20)
"""The depths whose learning rate is tuned. Another takes that of the nearest, in the logarithm."""
FIRST_SHARE = 0.75
"""The runs that the grids need for their first curves may be expected to take this share of the time."""
TUNING_RUNS = 5
"""About how many runs it takes to tune a depth."""
SLACK = 1.2
"""A run is started only if it would fit the time at this multiple of its estimate."""
CLOSING_SECONDS = 2


def usual_grids(height: int, width: int) -> list[int]:
    side = min(LARGEST_GRID, height, width)
    return sorted({side // part for part in (1, 2, 4) if side // part >= 4} or {side})


class Choices:
    """The grids and depths that `find` may train, and how many seeds it has asked for at each."""

    def __init__(self, network: Callable[[int, int], Network], grids: Sequence[int], budget: Budget) -> None:
        networks = [network(grid, depth) for grid in grids for depth in LADDER]
        self.depths: dict[int, list[int]] = {}
        for each in networks:
            if budget.allows(each.values, each.macs):
                self.depths.setdefault(each.grid, []).append(each.depth)
        self.seeds: dict[Place, int] = {}

    def take_stored(self, series: Series) -> None:
        self.seeds = {place: runs[-1].seed + 1 for place, runs in series.runs.items()}

    def first_runs(self, grid: int) -> dict[Place, int]:
        """The seeds that a grid still needs before it has a curve."""
        places = [(grid, depth) for depth in self.depths[grid][: len(FIRST_DEPTHS)]]
        return {place: FIRST_SEEDS for place in places if self.seeds.get(place, 0) < FIRST_SEEDS}

    def tuned_at(self, place: Place) -> Place:
        grid, depth = place
        nearest = min(TUNED_DEPTHS, key=lambda each: abs(math.log(each / depth)) + 1e-9 / each)
        return grid, min(nearest, self.depths.get(grid, [depth])[-1])

    def seconds_to_start(self, series: Series, place: Place) -> float:
        """The time that has to be left for one more run, with any tuning that it waits for."""
        is_tuned = self.tuned_at(place) in map(self.tuned_at, self.seeds)
        return SLACK * _cost(series, *place) * (1 if is_tuned else 1 + TUNING_RUNS)

    def pick(self, series: Series, prospects: dict[int, Prospects], seconds_left: float) -> Place | None:
        def possible(grid: int, depth: int) -> bool:
            return depth in self.depths[grid] and self.seconds_to_start(series, (grid, depth)) < seconds_left

        return next_pick(prospects, self.seeds, lambda grid, depth: _cost(series, grid, depth), possible)

    def prospects(self, findings: Findings) -> dict[int, Prospects]:
        return {int(grid): Prospects(fit) for grid, fit in findings.fits.items() if grid in self.depths}


def _cost(series: Series, grid: int, depth: int) -> float:
    return series.seconds(grid, depth) + 0.01


def _closing_seconds(series: Series, findings: Findings) -> float:
    """The time to keep for the report, and for training the recommended model again."""
    arm = findings.recommendation
    return CLOSING_SECONDS + (SLACK * series.seconds(int(arm.grid), int(arm.depth)) if arm else 0)


def seconds_to_go_on(series: Series, findings: Findings) -> float | None:
    """The time on one core in which `find` would add a run to these results, or None if it would add none."""
    assert series.experiment
    grids = series.experiment.named_grids or usual_grids(*series.manifest.data.shape[:2])
    choices = Choices(series.manifest.network, grids, findings.goal)
    choices.take_stored(series)
    if pick := choices.pick(series, choices.prospects(findings), math.inf):
        return choices.seconds_to_start(series, pick) + _closing_seconds(series, findings)
    first = next(filter(None, map(choices.first_runs, choices.depths)), {})
    return sum((FIRST_SEEDS + TUNING_RUNS) * _cost(series, *place) for place in first) / FIRST_SHARE or None


class FindSearch(Search):
    cheapest_first = True  # so that there is an answer early

    def __init__(
        self, setup: Setup, choices: Choices, goal: Goal, experiment: ExperimentManifest, time_left: Callable[[], float]
    ) -> None:
        self.setups, self.choices, self.goal, self.time_left = [setup], choices, goal, time_left
        earlier = {(each.grid, each.depth): each for each in experiment.choices_of({})}
        self.tuner = Tuner("lr", earlier, choices.tuned_at)
        self.findings: Findings | None = None
        """The answer so far."""
        self._closing: float = CLOSING_SECONDS

    def is_out_of_time(self) -> bool:
        return self.time_left() < self._closing

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        proposal = self._asked(trials)
        if not capacity.groups or not (series := next(iter(series_of(trials)), None)):
            return proposal
        self.findings = findings = analyse(series.arms(), series.settings.n_test, self.goal)
        self._closing, prospects = _closing_seconds(series, findings), self.choices.prospects(findings)
        left = self.time_left() - self._closing
        while _groups_to_train(proposal, trials, capacity) < capacity.groups and (
            pick := self.choices.pick(series, prospects, left)
        ):
            # A GPU trains several seeds as one group, so there an arm may double while its seeds are of use.
            asked = self.choices.seeds.get(pick, 0)
            useful, affordable = prospects[pick[0]].useful_seeds(pick[1]) - asked, left / (SLACK * _cost(series, *pick))
            self.choices.seeds[pick] = asked + max(1, int(min(capacity.seeds, asked, useful, affordable)))
            proposal = self._asked(trials)
        if trials.experiment and not _groups_to_train(proposal, trials, capacity):
            trials.experiment = trials.experiment.model_copy(update={"stopped": self._ending(series, findings)})
        return proposal

    def _asked(self, trials: Trials) -> Proposal:
        seeds = {place: range(count) for place, count in sorted(self.choices.seeds.items())}
        return self.tuner.propose(self.setups[0], seeds, trials)

    def _ending(self, series: Series, findings: Findings) -> Literal["tight", "flat", "time"]:
        if seconds_to_go_on(series, findings):
            return "time"
        return "tight" if findings.peaks and all(peak.is_tight() for peak in findings.peaks.values()) else "flat"


def _groups_to_train(proposal: Proposal, trials: Trials, capacity: Capacity) -> int:
    arms = Counter((trial.setup, trial.key[:2]) for trial in proposal.trials if not trial.run_in(trials))
    return sum(math.ceil(count / capacity.seeds) for count in arms.values())
