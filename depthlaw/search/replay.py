"""The search of a reproduction: the runs that some studies hold already."""

from depthlaw.data.dataset import Dataset
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.settings.sweep import Training
from depthlaw.store.study import Study
from depthlaw.store.trials import Trials


class Replay(Search):
    def __init__(self, studies: list[tuple[Study, Dataset]]) -> None:
        self.setups, self.trials = [], []
        for study, dataset in studies:
            training = Training(**study.settings.model_dump(include=set(Training.model_fields)))
            self.setups.append(setup := Setup(training, dataset))
            self.trials += [Trial(setup, key) for key in sorted(study.runs)]

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        return Proposal(self.trials, [])
