"""Trains published results again from nothing, to compare with them."""

from itertools import count
from pathlib import Path

from depthlaw.data.dataset import Dataset
from depthlaw.data.sources import DataFinder
from depthlaw.errors import DepthlawError
from depthlaw.run.runner import Runner
from depthlaw.run.verify import data_of
from depthlaw.search.base import Capacity, Proposal, Search, Setup, Trial
from depthlaw.settings.sweep import Placement, Training
from depthlaw.store.folders import RESULTS
from depthlaw.store.study import Study, run_path
from depthlaw.store.trials import Trials


class Replay(Search):
    """Proposes the runs that some studies hold already."""

    def __init__(self, studies: list[tuple[Study, Dataset]]) -> None:
        self.setups, self.trials = [], []
        for study, dataset in studies:
            training = Training(**study.settings.model_dump(include=set(Training.model_fields)))
            self.setups.append(setup := Setup(training, dataset))
            self.trials += [Trial(setup, key) for key in sorted(study.runs)]

    def propose(self, trials: Trials, capacity: Capacity) -> Proposal:
        return Proposal(self.trials, [])


class Reproduction(Runner):
    """Every run of a published study or experiment, in a folder of its own.

    It resumes an unfinished attempt, but never takes a finished one's runs.
    """

    def __init__(self, folder: Path, finder: DataFinder, where: Placement) -> None:
        self.published = published = Trials(folder)
        runs = [(place, key) for place, study in published.studies.items() for key in study.runs]
        if not runs:
            raise DepthlawError(f"{folder} has no runs to compare with. Restore it from the repository.")
        search = Replay([(study, data_of(study, finder)) for study in published.studies.values()])
        for number in count(1):
            attempt = RESULTS / "reproduce" / (f"{folder.name}-{number}" if number > 1 else folder.name)
            if not all(run_path(attempt / place, key).exists() for place, key in runs):
                break
        trials = Trials(attempt)
        trials.experiment, trials.places = published.experiment, dict(published.places)
        super().__init__(search, trials, where)

    def pairs(self) -> list[tuple[Study, Study]]:
        """Each published study with its fresh one."""
        fresh = (setup.study_in(self.trials) for setup in self.search.setups)
        return list(zip(self.published.studies.values(), fresh, strict=True))
