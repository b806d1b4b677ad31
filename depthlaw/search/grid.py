"""The search of a sweep: every grid, depth and seed, for each variant."""

from itertools import product

from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.search.tune import Tuner
from depthlaw.settings.sweep import RunKey, RunRange
from depthlaw.store.experiment import Variant
from depthlaw.store.trials import Trials


class GridSearch(Search):
    def __init__(self, setups: list[Setup], wanted: RunRange, tuner: Tuner | None = None) -> None:
        self.setups, self.wanted, self.tuner = setups, wanted, tuner
        self.arms = {}
        """For each variant, the grids and depths at which a network fits its target."""
        for setup in setups:
            setup.check_grid(wanted.grids[-1])
            self.arms[setup] = [arm for arm in product(wanted.grids, wanted.depths) if setup.network(*arm).channels]

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        wanted, later = [], []
        for setup, arms in self.arms.items():
            if self.tuner:
                proposal = self.tuner.propose(setup, dict.fromkeys(arms, self.wanted.seeds), trials)
                wanted += proposal.trials
                later += proposal.later
                continue
            wanted += [Trial(setup, RunKey(*arm, seed)) for arm in arms for seed in self.wanted.seeds]
            if trials.experiment:
                variant = Variant(values=setup.values, folder=setup.study_in(trials).folder.name)
                trials.experiment = trials.experiment.with_variant(variant)
        return Proposal(wanted, later, None if self.tuner else self.wanted)
